"""For rewards that are flat over most states: the search for them, and a coarse value that leads to them.

The learned value needs thousands of updates to carry a rare reward back. This one does it at each refit.
"""

from dataclasses import replace

import numpy as np

from rmworld_gym.acquisition.selector import LabelSelector
from rmworld_gym.agents.exploration import CURIOUS, Explorer
from rmworld_gym.models.protocol import WorldModel
from rmworld_gym.planning.landmarks import LandmarkValue, flatness, imagine
from rmworld_gym.planning.task import ArrayFunction, Task


class Search:
    def __init__(self, task: Task, model: WorldModel, selector: LabelSelector, explorer: Explorer, seed: int):
        self._task, self._model, self._selector, self._explorer, self._seed = (
            task,
            model,
            selector,
            explorer,
            seed,
        )
        self._value: LandmarkValue | None = None
        self._valued_fits = 0
        self.active = False
        """Whether no reward has been found, so that the value is that of curiosity."""

    @property
    def value(self) -> ArrayFunction | None:
        """For acting well."""
        return self._value.at if self._value and not self.active else None

    def exploring(self, task: Task, curious: bool) -> Task:
        """`task` as training plans for it: with the value of the search, and if `curious` with its bonus."""
        if bonus := self._explorer.bonus(self._selector.seen, self.active) if curious else None:
            task = replace(task, bonus=bonus)
        if self.active and self._value:
            task = replace(task, guidance=task.guidance._replace(landmarks=self._value.at))
        return task

    def revalue(self) -> bool:
        """After each refit, value what lies past the horizon, if the reward within it shows no way.

        Where it does show one, or falls are the danger, so coarse a value misleads more than it helps.
        Returns whether a refit had made this due.
        """
        buffer, task, fits = self._selector.buffer, self._task, self._model.fits
        steps = max(self._selector.seen, self._selector.labels)
        if self._valued_fits == fits or steps < CURIOUS or not len(buffer):
            return False
        states = np.pad(buffer["obs"], [(0, 0), (0, task.planned - task.obs_size)])
        mostly, wholly = flatness(task, states, buffer["action"])
        self.active = mostly and wholly and not buffer["terminated"].any()
        self._valued_fits, self._value = fits, None
        if mostly and task.ending.haven is None:
            rng, bonus = (
                np.random.default_rng([self._seed, fits, 2]),
                self._explorer.bonus(steps, self.active),
            )
            self._value = imagine(replace(task, bonus=bonus), states, rng)
        return True

    def state_dict(self) -> dict[str, np.ndarray]:
        value = self._value._asdict() if self._value else {}
        return value | {"counts": np.array([self.active, self._valued_fits], np.int64)}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        active, self._valued_fits = arrays.get("counts", np.zeros(2, np.int64)).tolist()
        self.active, names = bool(active), LandmarkValue._fields
        self._value = LandmarkValue._make(arrays[name] for name in names) if "values" in arrays else None
