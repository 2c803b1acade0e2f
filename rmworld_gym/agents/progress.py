"""What the agent tells SB3's callbacks and logger while it learns."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.type_aliases import MaybeCallback

from rmworld_gym.agents.episode import Episode
from rmworld_gym.agents.lanes import Step

if TYPE_CHECKING:
    from rmworld_gym.agents.world_model import WorldModelAgent


def as_callback(agent: "WorldModelAgent", callback: MaybeCallback, progress_bar: bool) -> BaseCallback:
    given = callback if isinstance(callback, list) else [] if callback is None else [callback]
    callbacks = [each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]
    listener = CallbackList(callbacks + ([ProgressBarCallback()] if progress_bar else []))
    listener.init_callback(cast(Any, agent))
    return listener


def show_steps(listener: BaseCallback, steps: list[Step], actions: list[Any]) -> None:
    """Under the names and with the batch axis of SB3's own loop, which its callbacks read."""
    seen = [step.next_obs for step in steps]
    listener.update_locals(
        {
            "new_obs": np.array(seen) if all(isinstance(obs, np.ndarray) for obs in seen) else seen,
            "actions": np.array([actions[step.lane] for step in steps]),
            "rewards": np.array([step.reward for step in steps]),
            "dones": np.array([step.terminated or step.truncated for step in steps]),
            "infos": [step.info for step in steps],
        }
    )


def log_episode(agent: "WorldModelAgent", episode: Episode) -> None:
    row = {
        "time/total_timesteps": agent.num_timesteps,
        "rollout/return": episode.reward,
        "rollout/length": episode.length,
        "rollout/violations": episode.violations,
        "train/labels": agent.num_labels,
    }
    for name, value in (
        row | {f"train/{name}": value for name, value in agent.diagnostics().items()}
    ).items():
        agent.logger.record(name, value)
    agent.logger.dump(agent.num_timesteps)
