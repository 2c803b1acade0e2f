"""How training finds rewards: curiosity at first, a search where they are sparse, and action noise."""

from collections.abc import Callable

import numpy as np

from rmworld_gym.acquisition.curiosity import NOVEL, Bonus, curiosity
from rmworld_gym.adapters.spaces import Actions
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.planning.choices import rounded
from rmworld_gym.planning.state import ControllerState

DITHER = 0.2  # noise on the first actions of training, in half action ranges
FADING = 200  # steps after which it has fallen to 1 / sqrt(2) of that
CURIOUS = 250  # steps over which the bonus for the unknown falls to zero
BONUS = 10.0  # for a wholly unknown step, in reward scales

PolicyNoise = Callable[[np.ndarray, np.random.Generator], np.ndarray]
"""From a state to a drawn action less the likeliest."""


class Explorer:
    def __init__(self, model: WorldModel, actions: Actions, strength: float, seed: int):
        self._model, self._actions, self._strength, self._seed = model, actions, strength, seed
        self._draws = 0

    def require_way_to_learn(self) -> None:
        if not self._strength and not self._model.fits:
            raise ValueError(
                "with exploration=0 the agent would never learn what its actions do; first fit its model by "
                "observe(), query() or load(), or give a small exploration such as 0.1"
            )

    def bonus(self, steps: int, searching: bool) -> Bonus | None:
        """What training adds to the reward, after so many steps. It is `searching` if it has found none."""
        if steps < CURIOUS:
            return curiosity(self._model, self._strength * BONUS * (1 - steps / CURIOUS))
        return curiosity(self._model, self._strength * BONUS * searching, NOVEL)

    def dithered(
        self,
        state: ControllerState,
        policy_noise: PolicyNoise,
        reliance: float,
        steps: int,
        env_index: int | None = None,
    ) -> np.ndarray:
        """Noise on the action keeps its effect apart from that of the state on which it depends.

        It is the policy's own noise, as far as plans have `reliance` on the policy. For an env of training
        it is fixed by the step. Otherwise it is new at each call.
        """
        self._draws += env_index is None
        salt = [0, self._draws] if env_index is None else [env_index]
        rng = np.random.default_rng([self._seed, steps, state.steps, *salt])
        if self._strength and not self._model.fits:
            return self._actions.first_try(self._strength, rng)
        action, share = state.action, DITHER * self._strength / np.sqrt(1 + steps / FADING)
        if reliance:
            action = action + reliance * min(self._strength, 1) * policy_noise(state.state, rng)
        action = self._actions.jolted(action, (1 - reliance) * share, rng)
        return rounded(action, self._actions.edges)
