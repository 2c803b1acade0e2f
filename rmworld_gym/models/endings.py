"""What the stored steps say about the end of an episode."""

import numpy as np

from rmworld_gym.models.buffer import Buffer

LIFETIME = 100  # steps of the usual reward that going on is taken to be worth
BEST = 0.9  # quantile of the reward above which states count toward the haven


def prize(buffer: Buffer) -> float:
    """The jump in the reward at an episode's end, which a smooth network cannot fit."""
    ended, reward = buffer["terminated"], buffer["reward"]
    if ended.all() or not ended.any():
        return 0.0
    before = buffer.previous(np.flatnonzero(ended))
    return float(np.median(reward[ended] - np.where(before >= 0, reward[before], np.median(reward[~ended]))))


def haven(buffer: Buffer, prize: float) -> np.ndarray | None:
    """The middle of the most rewarding observations, if an episode has ended and going on pays more."""
    going_on = ~buffer["terminated"]
    reward = buffer["reward"][going_on]
    if going_on.all() or not going_on.any() or LIFETIME * reward.mean() <= prize:
        return None
    return np.median(buffer["obs"][going_on][reward >= np.quantile(reward, BEST)], axis=0)
