"""What the stored steps say about the end of an episode."""

import numpy as np
from numpy.typing import DTypeLike

from rmworld_gym.models.buffer import Buffer

LIFETIME = 100  # steps of the usual reward that going on is taken to be worth
BEST = 0.9  # quantile of the reward above which states count toward the haven
CALM = 10  # and of those, at most one for so many steps


def terminal_reward(buffer: Buffer) -> float:
    """The jump in the reward at an episode's end, which a smooth network cannot fit."""
    ended, reward = buffer["terminated"], buffer["reward"]
    if ended.all() or not ended.any():
        return 0.0
    before = buffer.previous(np.flatnonzero(ended))
    return float(np.median(reward[ended] - np.where(before >= 0, reward[before], np.median(reward[~ended]))))


def haven(buffer: Buffer, terminal_reward: float) -> np.ndarray | None:
    """The middle of the calmest of the best observations, if an episode has ended and going on pays more."""
    going_on = ~buffer["terminated"]
    reward = buffer["reward"][going_on]
    if going_on.all() or not going_on.any() or LIFETIME * reward.mean() <= terminal_reward:
        return None
    best = np.flatnonzero(going_on)[reward >= np.quantile(reward, BEST)]
    changes = buffer["next_obs"] - buffer["obs"]
    motion = np.square(changes[best] / (changes.std(axis=0) + 1e-12)).sum(axis=1)
    # Where every step pays alike, the typical one may be a slow drift toward the end.
    return np.median(buffer["obs"][best[np.argsort(motion)[: 1 + len(reward) // CALM]]], axis=0)


def fence(buffer: Buffer) -> np.ndarray:
    """(2, n): a box in which no episode ends, with few sides, and every ending beyond one of them.

    A network that has seen a few endings expects more in harmless places, and a planner then gives up. If
    the endings do not all lie outside the other steps, the box is empty.
    """
    ended, after = buffer["terminated"], buffer["next_obs"]
    survived = np.vstack([buffer["obs"], after[~ended]])
    box = np.array([survived.min(axis=0), survived.max(axis=0)])
    crossed = np.array([after[ended] < box[0], after[ended] > box[1]])
    if not crossed.any(axis=(0, 2)).all():
        return no_fence(after.shape[1], after.dtype)
    sides, crossed = -no_fence(after.shape[1], after.dtype), crossed.swapaxes(0, 1)
    while len(crossed):  # a pole may fall where the cart has never been, and that says nothing of the place
        side, axis = np.unravel_index(crossed.sum(axis=0).argmax(), box.shape)
        sides[side, axis], crossed = box[side, axis], crossed[~crossed[:, side, axis]]
    return sides


def no_fence(size: int, dtype: DTypeLike) -> np.ndarray:
    return np.array([[np.inf], [-np.inf]], dtype).repeat(size, axis=1)
