"""From steps as envs give them to checked, numbered transitions."""

from typing import Any, SupportsFloat

import numpy as np

from rmworld_gym.adapters.spaces import Actions, Observations, finite_vector
from rmworld_gym.models.buffer import ENV_STRIDE, Transition


class Stream:
    """Numbers the steps of each env, so that two are consecutive only if one led to the other."""

    def __init__(self, observations: Observations, actions: Actions):
        self.observations, self.actions, self.count = observations, actions, 0
        self.clocks: dict[int, int] = {0: 0}
        """The number of each env's last step."""
        self._leads_to: dict[int, np.ndarray] = {}

    def first(self, obs: Any) -> np.ndarray:
        """The flat observation of a reset."""
        return self.observations.flat(obs, f"the observation of the reset after step {self.count}")

    def flat(self, obs: Any) -> np.ndarray:
        return self.observations.flat(obs, f"the observation at step {self.count + 1}")

    def flat_action(self, action: Any) -> np.ndarray:
        return self.actions.flat(action, f"the action at step {self.count + 1}")

    def cut(self) -> None:
        """No coming step follows from an earlier one."""
        self._leads_to.clear()

    def transition(
        self,
        obs: np.ndarray,
        action: Any,
        reward: SupportsFloat,
        next_obs: Any,
        terminated: bool,
        truncated: bool,
        index: int = 0,
    ) -> Transition:
        """Copy and number the next step of env `index`, from a flat `obs`; or say what is wrong with it."""
        at = f" at step {self.count + 1}"
        clock = self.clocks.get(index, index * ENV_STRIDE + 2 * self.count)
        transition = Transition(
            obs,
            self.flat_action(action),
            float(finite_vector(reward, 1, "the reward" + at)[0]),
            self.observations.flat(next_obs, "the next observation" + at),
            bool(terminated),
            clock + (1 if np.array_equal(obs, self._leads_to.get(index, ())) else 2),
        )
        self.clocks[index], self.count = transition.step, self.count + 1
        self._leads_to[index] = np.empty(0) if terminated or truncated else transition.next_obs
        return transition
