"""Improves the value and the actor on imagined rollouts. It never acts."""

from dataclasses import replace

import numpy as np

from rmworld_gym.acquisition.selector import LabelSelector
from rmworld_gym.agents.exploration import CURIOUS, Explorer
from rmworld_gym.agents.handover import Audit, Handover
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.planning.state import ControllerState
from rmworld_gym.planning.task import Guidance, Task
from rmworld_gym.planning.value import Value, flatness, imagine


class ValueLearner:
    def __init__(
        self,
        task: Task,
        model: WorldModel,
        selector: LabelSelector,
        explorer: Explorer,
        handover: Handover,
        seed: int,
    ):
        self._task, self._model, self._selector, self._seed = task, model, selector, seed
        self._explorer, self.handover = explorer, handover
        self._value: Value | None = None
        self._searching, self._valued_fits = False, 0

    @property
    def guidance(self) -> Guidance:
        """For acting well. Until a reward is found, the value is that of curiosity, and is left out."""
        actor = self.handover.actor
        return Guidance(None if actor or self._searching else self._value, actor)

    def exploring(self, task: Task, curious: bool) -> Task:
        """`task` as training plans for it: with the value of the search, and if `curious` with its bonus."""
        bonus = self._explorer.bonus(self._selector.seen, self._searching) if curious else None
        value = self._value if self._searching else task.value
        return replace(task, bonus=bonus, value=value) if bonus or value is not task.value else task

    def improve(self) -> Guidance:
        """Do whatever the model's last fit and the steps so far have made due."""
        self.revalue()
        self.handover.practise(self._selector.seen)
        return self.guidance

    def revalue(self) -> None:
        """After each refit, value what lies past the horizon, if the reward within it shows no way.

        Where it does show one, or falls are the danger, so coarse a value misleads more than it helps.
        """
        buffer, task, fits = self._selector.buffer, self._task, self._model.fits
        steps = max(self._selector.seen, self._selector.labels)
        if self._valued_fits == fits or steps < CURIOUS or not len(buffer) or self.handover.actor:
            return
        states = np.pad(buffer["obs"], [(0, 0), (0, task.planned - task.obs_size)])
        mostly, wholly = flatness(task, states, buffer["action"])
        self._searching = mostly and wholly and not buffer["terminated"].any()
        self._valued_fits, self._value = fits, None
        if mostly and task.ending.haven is None:
            rng, bonus = (
                np.random.default_rng([self._seed, fits, 2]),
                self._explorer.bonus(steps, self._searching),
            )
            self._value = imagine(replace(task, bonus=bonus), states, rng)

    def audit(self, audit: Audit, state: ControllerState, steps: int) -> None:
        """Show an action of the agent's own. Plans that heed curiosity or a value promise no plain reward."""
        if self._value is None and steps >= CURIOUS:
            self.handover.audit(audit, state)

    def state_dict(self) -> dict[str, np.ndarray]:
        value = self._value._asdict() if self._value and not self.handover.actor else {}
        return value | {"counts": np.array([self._searching, self._valued_fits], np.int64)}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        searching, self._valued_fits = arrays.get("counts", np.zeros(2, np.int64)).tolist()
        self._searching = bool(searching)
        self._value = Value._make(arrays[name] for name in Value._fields) if "values" in arrays else None
