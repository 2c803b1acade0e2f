"""How the agent finds rewards: curiosity at first, a search and a value where they are sparse, and dither."""

from dataclasses import replace
from typing import cast

import numpy as np

from rmworld_gym.acquisition.curiosity import NOVEL, Bonus, curiosity
from rmworld_gym.models.protocol import LinkModel, WorldModel
from rmworld_gym.planning.following import Memory
from rmworld_gym.planning.value import Value, flatness, imagine
from rmworld_gym.wrappers.admission import DecisionWeightedAdmission
from rmworld_gym.wrappers.feedback_policy import DisturbanceFeedbackPolicy

DITHER = 0.2  # noise on the first actions of training, in half action ranges
FADING = 200  # steps after which it has fallen to 1 / sqrt(2) of that
CURIOUS = 250  # steps over which the bonus for the unknown falls to zero
BONUS = 10.0  # for a wholly unknown step, in spreads of the reward


class Explorer:
    def __init__(
        self, policy: DisturbanceFeedbackPolicy, model: WorldModel | LinkModel, strength: float, seed: int
    ):
        self._policy, self._model, self._seed = policy, cast(WorldModel, model), seed
        # A model of links knows how the env moves, so it has no use for curious or dithered actions.
        self._strength = 0.0 if isinstance(model, LinkModel) else strength
        self._searching, self._valued_fits, self._draws = False, 0, 0
        self.lure: Value | None = None
        """The value of curiosity alone, while no reward has been found. Only exploring heeds it."""

    def require_way_to_learn(self) -> None:
        if not self._strength and not self._model.fits:
            raise ValueError(
                "with exploration=0 the agent would never learn what its actions do; first fit its model by "
                "observe(), query() or load(), or give a small exploration such as 0.1"
            )

    def bonus(self, steps: int) -> Bonus | None:
        """What training adds to the reward, after so many steps."""
        if steps < CURIOUS:
            return curiosity(self._model, self._strength * BONUS * (1 - steps / CURIOUS))
        return curiosity(self._model, self._strength * BONUS * self._searching, NOVEL)

    def look_ahead(self, admission: DecisionWeightedAdmission) -> None:
        """After each refit, value what lies past the horizon, if the reward within it shows no way.

        Where it does show one, or falls are the danger, so coarse a value misleads more than it helps.
        """
        buffer, steps = admission.buffer, max(admission.core.seen, admission.core.labels)
        if (
            self._valued_fits == self._model.fits
            or steps < CURIOUS
            or not len(buffer)
            or self._policy.task.actor
        ):
            return
        self._valued_fits, task, value = self._model.fits, self._policy.task, None
        states = np.pad(buffer["obs"], [(0, 0), (0, task.planned - task.obs_size)])
        mostly, wholly = flatness(task, states, buffer["action"])
        self._searching = mostly and wholly and not buffer["terminated"].any()
        if mostly and task.ending.haven is None:
            rng = np.random.default_rng([self._seed, self._model.fits, 2])
            value = imagine(replace(task, bonus=self.bonus(steps)), states, rng)
        self._use(value)

    def _use(self, value: Value | None) -> None:
        self.lure = value if self._searching else None
        self._policy.task = replace(self._policy.task, value=None if self._searching else value)

    def dithered(self, memory: Memory, steps: int, lane: int | None = None) -> Memory:
        """Noise on the action keeps its effect apart from that of the state on which it depends.

        That of a `lane` of training is fixed by the step. Any other is new at each call.
        """
        self._draws += lane is None
        salt = [0, self._draws] if lane is None else [lane]
        rng, actions = np.random.default_rng([self._seed, steps, memory.steps, *salt]), self._policy.actions
        if actor := self._policy.task.actor:
            return memory._replace(action=actor(memory.state[None], rng)[0]) if self._strength else memory
        share = DITHER * self._strength / np.sqrt(1 + steps / FADING)
        if self._strength and not self._model.fits:
            return memory._replace(action=actions.first_try(self._strength, rng))
        return memory._replace(action=actions.jolted(memory.action, share, rng))

    def state_dict(self) -> dict[str, np.ndarray]:
        lure = {f"lure.{name}": part for name, part in self.lure._asdict().items()} if self.lure else {}
        return lure | {"counts": np.array([self._searching, self._valued_fits], np.int64)}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        searching, self._valued_fits = arrays.get("counts", np.zeros(2, np.int64)).tolist()
        self._searching = bool(searching)
        stored = Value._make(arrays[f"lure.{k}"] for k in Value._fields) if "lure.values" in arrays else None
        self._use(stored or self._policy.task.value)  # format 1 kept the lure as the policy's value
