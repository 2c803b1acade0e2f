"""What the agent tells SB3's callbacks and logger while it learns."""

from typing import TYPE_CHECKING, Any, SupportsFloat, cast

import numpy as np
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.type_aliases import MaybeCallback

if TYPE_CHECKING:
    from rmworld_gym.agents.world_model import WorldModelAgent


def as_callback(agent: "WorldModelAgent", callback: MaybeCallback, progress_bar: bool) -> BaseCallback:
    given = callback if isinstance(callback, list) else [] if callback is None else [callback]
    callbacks = [each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]
    listener = CallbackList(callbacks + ([ProgressBarCallback()] if progress_bar else []))
    listener.init_callback(cast(Any, agent))
    return listener


class Progress:
    """Sums up the running episode, and logs a row when it ends."""

    def start_episode(self) -> None:
        self._reward, self._length, self._violations = 0.0, 0, 0

    def step(
        self,
        agent: "WorldModelAgent",
        listener: BaseCallback,
        obs: Any,
        action: np.ndarray,
        reward: SupportsFloat,
        violated: bool,
        done: bool,
        info: dict[str, Any],
    ) -> None:
        self._reward += float(reward)
        self._length += 1
        self._violations += violated
        # The names and batch axis of SB3's own loop, which its callbacks read.
        values = {"new_obs": obs, "actions": action, "rewards": reward, "dones": done}
        listener.update_locals(
            {name: np.array([value]) for name, value in values.items()} | {"infos": [info]}
        )
        if not done:
            return
        row = {
            "time/total_timesteps": agent.num_timesteps,
            "rollout/return": self._reward,
            "rollout/length": self._length,
            "rollout/violations": self._violations,
            "train/labels": agent.num_labels,
        }
        for name, value in (
            row | {f"train/{name}": value for name, value in agent.diagnostics().items()}
        ).items():
            agent.logger.record(name, value)
        agent.logger.dump(agent.num_timesteps)
