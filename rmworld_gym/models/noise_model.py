"""What a model's one-step errors are like, and how far plans must therefore keep from their limits."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rmworld_gym.control.calibration import Boost, conformal_radius
from rmworld_gym.control.risk import step_radius
from rmworld_gym.models.doubt import Doubt
from rmworld_gym.models.protocol import Dynamics
from rmworld_gym.models.residuals import Innovations, ResidualLog

REFRESH_EVERY = (
    16  # residuals between two estimates of their distribution, or 1 / 16 of all up to 8 times that
)
LEVEL_RATE, SURPRISE = 0.1, 9.0  # of an episode's running variance, and the most of it that one step may show
EARLY = 300  # residuals of a learning model that are left out once they are under half; or the first quarter
CHUNK = 128  # steps whose normals are in memory at a time


@dataclass
class Track:
    """What calibration remembers of one running episode."""

    promised: int = 0
    """Steps for which the last feasible plan still promises to keep the limits."""
    last_step: int = -1
    last_residual: int = -1
    """The last step that gave a residual, and that residual's number in the log."""


class Guarded(NamedTuple):
    """The limits that plans keep at a risk."""

    limits: int
    normals: Callable[[np.ndarray], np.ndarray]
    """From places (B, inputs) to (2, B, limits, planned): the slopes of the limits in the residual of that
    step, where the step ends and one step later."""


class NoiseModel:
    """Takes the residuals of `model`'s first `size` state entries, and owns all calibration.

    `distribution` gives their forecast and causal factor over the horizon, for `planned` entries. A place is
    those entries and an action. `surplus` (2, limits) is how many deviations more than a Gaussian each limit
    needs, one and two steps after a residual. A `fixed_alpha` stands in for that and for all adaptation.
    """

    def __init__(
        self,
        model: Dynamics,
        size: int,
        planned: int,
        action_bounds: np.ndarray,
        guarded: Guarded,
        horizon: int,
        risk: float,
        correlated: bool,
        fixed_alpha: float | None,
    ):
        self.size, self.residuals = size, ResidualLog(size, planned + action_bounds.shape[1])
        self._model, self._planned, self._horizon, self._guarded = model, planned, horizon, guarded
        self._correlated, self._fixed_alpha, self._boost = correlated, fixed_alpha, Boost(risk)
        self._doubt = Doubt(model, planned, action_bounds)
        self.refresh()

    @property
    def alpha(self) -> float:
        return self._boost.alpha if self._fixed_alpha is None else self._fixed_alpha

    @property
    def adapts(self) -> bool:
        return self._fixed_alpha is None and self._guarded.limits > 0

    def place(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return np.concatenate([states[..., : self._planned], actions], axis=-1, dtype=float)

    def doubt(self, places: np.ndarray) -> np.ndarray:
        """(B, 1): the factor on the innovations' scale that is due to the model's uncertainty."""
        return self._doubt.at(places) if self.adapts else np.ones((len(places), 1))

    def local_scales(self, places: np.ndarray) -> np.ndarray:
        """(B, size): the factor that is due to the place itself."""
        forest = self.distribution.forest
        return forest.at(places) if forest else np.ones((len(places), self.size))

    def levels(self, before: np.ndarray, innovations: np.ndarray, places: np.ndarray) -> np.ndarray:
        """Episodes' running variances (B, size) of their innovations, over those expected, after a step."""
        expected = self.distribution.deviations * self.local_scales(places) * self.doubt(places)
        squares = np.square(innovations / np.where(expected > 1e-25, expected, np.inf))
        return before + LEVEL_RATE * (np.minimum(squares, SURPRISE * np.maximum(before, 1)) - before)

    @staticmethod
    def inflation(levels: np.ndarray) -> np.ndarray:
        """Their factor on the scale. Up to 1.5 a level is chance, and from 2 it counts in full."""
        return np.sqrt(np.maximum(np.minimum(levels, 2 * levels - 2), 1))

    def add(self, residual: np.ndarray, place: np.ndarray, step: int, track: Track) -> None:
        """Take the residual of a step of training that the model has not learned from yet."""
        follows, previous = step == track.last_step + 1, track.last_residual
        track.last_step, track.last_residual = step, self.residuals.count
        self.residuals.add(residual, place, self.doubt(place[None]).item(), follows, previous)
        count, since = self.residuals.count, self.residuals.count - self._basis["count"].item()
        if since >= np.clip(count // REFRESH_EVERY, REFRESH_EVERY, 8 * REFRESH_EVERY):
            self.refresh()
            # Limits that an earlier, poorer model broke say less and less about this one.
            self._boost.log *= 1 - since / count

    def adapt(self, violated: bool, track: Track) -> None:
        """If a step broke a limit that a plan had promised to keep, the inflation rises."""
        if track.promised > 0:
            self._boost.adapt(violated)
        track.promised -= 1

    def refresh(self) -> None:
        """Estimate the distribution and each limit's radius again, from the residuals logged so far."""
        heeded = ~getattr(self._model, "idle", np.zeros(self.size, bool))
        if self._guarded.limits and not heeded.all():
            heeded |= self._guarded.normals(self.residuals.places[:CHUNK])[0].any(axis=(0, 1))[: self.size]
        scale = self._model.state_scale[: self._planned]
        self._estimate(self.residuals.state_dict() | {"scale": scale, "heeded": heeded})

    def state_dict(self) -> dict[str, np.ndarray]:
        basis = {f"basis.{name}": value for name, value in self._basis.items()}
        return self.residuals.state_dict() | basis | {"boost": np.array([self._boost.log])}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self.residuals.load_state_dict(arrays)
        self._boost.log, prefix = float(arrays["boost"][0]), "basis."
        basis = {name.removeprefix(prefix): arrays[name] for name in arrays if name.startswith(prefix)}
        self._estimate({"heeded": np.ones(self.size, bool)} | basis)

    def _estimate(self, basis: dict[str, np.ndarray]) -> None:
        # The residuals and scores behind it are kept, so that a checkpoint can rebuild it for other settings.
        self._basis = basis = {name: value.copy() for name, value in basis.items()}
        log, count = ResidualLog(self.size, self.residuals.places.shape[1]), self._guarded.limits
        log.load_state_dict(basis)
        newest = (
            log.count - min(log.count // 2, max(log.count // 4, EARLY))
            if hasattr(self._model, "fits")
            else log.count
        )
        self.distribution, innovations = log.distribution(
            self._horizon, basis["scale"], basis["heeded"], newest, self._correlated, count > 0
        )
        self._doubt.measured_at(log.places)
        self.surplus = np.zeros((2, count))
        if self.adapts:
            if np.shape(basis.get("scores", 0)) != (2, count, len(innovations.values)):
                basis["scores"] = self._scores(innovations)
            share = self._boost.risk / count
            radii = [
                [conformal_radius(each[np.isfinite(each)], share) for each in lag] for lag in basis["scores"]
            ]
            self.surplus += np.array(radii) - step_radius(share)

    def _scores(self, innovations: Innovations) -> np.ndarray:
        """(2, limits, steps): each innovation toward each limit, over its deviation; NaN where that is 0."""
        scores = np.empty((2, self._guarded.limits, len(innovations.values)), np.float32)
        for first in range(0, scores.shape[2], CHUNK):
            values, scales, places = (part[first : first + CHUNK] for part in innovations)
            normals = self._guarded.normals(places)[..., : self.size]
            deviations = np.linalg.norm((normals * scales[:, None]) @ self.distribution.root, axis=3)
            toward = np.einsum("lbpk,bk->lbp", normals, values)
            scores[..., first : first + CHUNK] = (
                toward / np.where(deviations > 1e-25, deviations, np.nan)
            ).mT
        return scores
