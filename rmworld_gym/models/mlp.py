"""The default world model: a small network with a Bayesian linear head on its features.

Gusts are correlated with the state and with any action that anticipates them, so plain least squares
would learn part of the gust as dynamics. Where the step before is stored, the fit therefore minimises
e[t] - rho e[t-1] (Prais-Winsten), with rho estimated from the residuals.
"""

import copy
import math
from collections.abc import Callable
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import DTypeLike

from rmworld_gym.interrupts import uninterrupted
from rmworld_gym.models import endings, network, relations, relevance
from rmworld_gym.models.backbone import Backbone
from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.head import BayesianHead, Head
from rmworld_gym.models.layers import descend, training_device
from rmworld_gym.models.outputs import Outputs
from rmworld_gym.models.protocol import Ending
from rmworld_gym.models.settings import NetworkSettings, default_width
from rmworld_gym.models.shapes import require_shapes
from rmworld_gym.models.sketched_head import SketchedHead

FIRST_FIT = 8  # labels
GROWTH = 0.2  # the backbone is retrained when the labels have grown by this share
SHORTEST_WAIT, LONGEST_WAIT = 16, 2000  # labels between two such times
BATCH = 128
HUBER, ENDING_WEIGHT = 0.2, 0.02  # the error past which its loss is linear; the weight of the ending's
PRIOR_PRECISION = 0.3
RANKS = {"low-rank": 24, "diagonal": 0}
DOUBT = 0.1  # variance, over the labels, added to a noise that a network measures on its own few labels
STRAIGHTNESS = 0.004  # the weight of a prior toward a linear model, in labels
MOST_CORRELATION = 0.95
REACH = 2  # predictions may pass the range of the data by this many times its width
HOPE = 0.15  # and rewards may pass the best seen by this share of theirs
FEW_INPUTS = 6  # past which training takes more updates
REWARD_WEIGHT = 8.0  # the most by which the reward's loss is raised, so that many outputs do not drown it
NEVER = -30.0  # the logit of ending, until an episode has been seen to end
BIAS = -1  # the row of the readout that belongs to the constant feature

Gradients = Callable[[int], list[torch.Tensor]]


class MlpModel:
    """Predicts the change of the observation, the reward and the chance that the episode ends."""

    memory_size = 0
    effort = 1.0
    """The share of its usual updates that a refit takes."""

    def __init__(
        self,
        obs_size: int,
        action_bounds: np.ndarray,
        settings: NetworkSettings,
        seed: int,
        dtype: DTypeLike = np.float32,
    ):
        self.obs_size, self.settings, self._seed, self.dtype = obs_size, settings, seed, dtype
        self._device, (low, high) = training_device(settings.device), action_bounds
        n = obs_size + self.memory_size
        width = settings.width or default_width(obs_size + len(low))
        self.outputs = Outputs.of(obs_size)
        regressed = self.outputs.end
        self.network = Backbone(n + len(low), width, self.outputs.total, np.random.default_rng(seed))
        shape, rank = (width + n + len(low) + 1, regressed, PRIOR_PRECISION), RANKS.get(settings.posterior)
        self.head: Head = BayesianHead(*shape) if rank is None else SketchedHead(*shape, rank)
        self._inputs = np.array([[0] * n + [*(low + high) / 2], [1] * n + [*(high - low) / 2]], dtype)
        self._targets = np.array([[0], [1]], np.float32).repeat(regressed, axis=1)
        self._bounds = np.array([[-np.inf], [np.inf]], dtype).repeat(regressed, axis=1)
        self._forms = np.zeros((0, obs_size + 1, obs_size + 1), np.float32)
        self.fits, self.correlation, self._waiting, self._can_end = 0, 0.0, 0, False
        self.ending, self._fence, self._doubt = Ending(), endings.no_fence(obs_size, dtype), DOUBT
        self.idle, self._proven = np.zeros((2, obs_size), bool)
        """Observed values that are mere noise, and which the model ignores."""
        self._own_motion, self._reward_weight = np.zeros((2, obs_size)), 1.0
        self._freeze()

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        return network.outcomes(states, actions, *self._backbone, self._readout, *self._outcome_terms)

    def features(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        features = network.features(states, actions, *self._backbone)
        features[self._idle_features] = 0
        return features.T

    @property
    def noise_root(self) -> np.ndarray:
        return np.linalg.cholesky(self.head.noise + self._doubt * np.eye(len(self.head.noise)))

    def shifted(self, change: np.ndarray) -> Self:
        twin = copy.copy(self)
        twin._readout = self._readout.copy()
        twin._readout[self.outputs.regressed] += (change * self._targets[1]).T
        return twin

    def learn(self, buffer: Buffer, rows: np.ndarray) -> None:
        """Update the head exactly with each new label, and retrain the backbone from time to time."""
        self._waiting += len(rows)
        due = min(max(SHORTEST_WAIT, GROWTH * (len(buffer) - self._waiting)), LONGEST_WAIT)
        if self._waiting >= (due if self.fits else FIRST_FIT) or (
            self.fits and self._is_refuted(buffer, rows)
        ):
            self.fit(buffer)
        elif self.fits:
            for phi, target in zip(*self._decorrelated(buffer, rows)):
                self.head.update(phi, target)
            self._fold_head()

    @uninterrupted()
    def fit(self, buffer: Buffer, scarce: bool = False) -> None:
        """Retrain the backbone, then rebuild the posterior from all labels, since the features changed."""
        rows, self._doubt = buffer.oldest_first()[-relevance.MOST :], DOUBT / len(buffer)
        obs, actions, after = (buffer[name][rows].astype(float) for name in ("obs", "action", "next_obs"))
        if len(rows) >= relevance.FEWEST and not self._proven.all():
            self._proven |= relevance.driven(obs, actions, after)
            self.idle, self._own_motion = ~self._proven, relevance.own_motion(obs, after)[0]
        errors = self._retrain(buffer, scarce)
        while self.idle.any() and (
            telling := relevance.telling(
                np.hstack([obs, actions]),
                np.flatnonzero(self.idle),
                errors[rows][:, np.append(~self.idle, True)],
            )
        ):
            self._proven[telling], self.idle[telling] = True, False
            errors = self._retrain(buffer, scarce)
        errors, before = errors[:, np.flatnonzero(~self.idle)], buffer.previous(np.arange(len(buffer)))
        now, then = errors[before >= 0], errors[before[before >= 0]]
        correlation = np.sum(now * then) / (np.sqrt(np.sum(now**2) * np.sum(then**2)) + 1e-12)
        self.correlation = float(np.clip(correlation - 1 / np.sqrt(len(now) + 1), 0, MOST_CORRELATION))
        self.fits, self._waiting = self.fits + 1, 0

    def _retrain(self, buffer: Buffer, scarce: bool) -> np.ndarray:
        """Returns the errors that are left, in the change and the reward."""
        self._rescale(buffer)
        bulk = max((np.sum(~self.idle) + buffer["action"].shape[1]) / FEW_INPUTS, 1)
        self._reward_weight = min(bulk**3, REWARD_WEIGHT)
        updates = math.ceil(
            self.effort
            * self.settings.updates
            * min(bulk**2.5, 8)
            * min(max(len(buffer) / BATCH, 1) ** 0.5, 4)
        )
        rng = np.random.default_rng([self._seed, self.fits])
        gradients = self._gradients(buffer, rng, updates, scarce * STRAIGHTNESS / len(buffer))
        try:
            descend(
                list(self.network.to(self._device).parameters()),
                gradients,
                updates,
                self.settings.learning_rate,
            )
        finally:
            self.network.cpu()
        self._freeze()
        rows = np.arange(len(buffer))
        # Crashes must not bend the fit around a haven. Elsewhere large errors mark what is still to learn.
        self.head.fit(*self._decorrelated(buffer, rows), robust=self.ending.haven is not None)
        self._fold_head()
        phi, targets = self._regression(buffer, rows)
        return targets - phi @ self.head.mean

    def state_dict(self) -> dict[str, np.ndarray]:
        weights = {f"network.{name}": value.numpy() for name, value in self.network.state_dict().items()}
        head = {f"head.{name}": value for name, value in self.head.state_dict().items()}
        counts = np.array([self.fits, self.correlation, self._waiting, self._can_end], float)
        scales = {"inputs": self._inputs, "targets": self._targets, "bounds": self._bounds}
        haven = np.empty(0, self.dtype) if self.ending.haven is None else self.ending.haven
        found = {
            "forms": self._forms,
            "fence": self._fence,
            "relevance": np.array([self.idle, self._proven]),
            "own_motion": self._own_motion,
            "haven": haven,
            "levels": np.array([self.ending.terminal_reward, self._doubt]),
        }
        return weights | head | scales | found | {"counts": counts}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        require_shapes(arrays, self.state_dict(), free=("forms", "haven"))
        self.network.load_state_dict(
            {name: torch.tensor(arrays[f"network.{name}"]) for name in self.network.state_dict()}
        )
        self.head.load_state_dict({name: arrays[f"head.{name}"] for name in self.head.state_dict()})
        self._inputs[:], self._targets[:], self._bounds[:] = (
            arrays[k] for k in ("inputs", "targets", "bounds")
        )
        self._forms = arrays.get("forms", self._forms[:0]).copy()
        self._fence[:] = arrays.get("fence", endings.no_fence(self.obs_size, self.dtype))
        self.idle, self._proven = arrays.get("relevance", np.zeros((2, self.obs_size), bool)).copy()
        self._own_motion = arrays.get("own_motion", self._own_motion).copy()
        terminal_reward, self._doubt = arrays.get("levels", np.array([0, DOUBT / 1000])).tolist()
        self.ending = Ending(
            terminal_reward, arrays["haven"].copy() if len(arrays.get("haven", ())) else None
        )
        fits, self.correlation, waiting, can_end = arrays["counts"].tolist()
        self.fits, self._waiting, self._can_end = int(fits), int(waiting), bool(can_end)
        self._freeze()

    def _is_refuted(self, buffer: Buffer, rows: np.ndarray) -> bool:
        """Whether `rows` need a refit: an ending inside the fence, or a broken identity."""
        ends = buffer["next_obs"][rows[buffer["terminated"][rows]]]
        fenced = ((self._fence[0] < ends) & (ends < self._fence[1])).all(axis=1).any()
        return fenced or not relations.hold(self._forms, self._scaled(buffer["next_obs"][rows])).all()

    def _rescale(self, buffer: Buffer) -> None:
        terminal_reward = endings.terminal_reward(buffer)
        self.ending, self._fence = (
            Ending(terminal_reward, endings.haven(buffer, terminal_reward)),
            endings.fence(buffer),
        )
        seen, targets = np.vstack([buffer["obs"], buffer["next_obs"]]), self._raw_targets(buffer, slice(None))
        self._inputs[:, : self.obs_size] = _centre_and_scale(seen)
        self._targets[:] = _centre_and_scale(targets)
        self._forms = relations.find(self._scaled(seen))
        reward = self.outputs.reward
        low, high = (np.append(end(seen, axis=0), end(targets[:, reward])) for end in (np.min, np.max))
        # Far from the data a network predicts anything, and a planner would seek that out.
        self._bounds[:] = low - REACH * (high - low), high + REACH * (high - low)
        self._bounds[1, reward] = high[reward] + HOPE * (high[reward] - low[reward])
        self._can_end = bool(buffer["terminated"].any())

    def _scaled(self, observations: np.ndarray) -> np.ndarray:
        centre, scale = self._inputs[:, : self.obs_size]
        return (observations - centre) / scale * ~self.idle

    def _gradients(self, buffer: Buffer, rng: np.random.Generator, updates: int, prior: float) -> Gradients:
        inputs, targets = self._tensors(buffer)
        before, keep, carry = self._links(buffer, np.arange(len(buffer)))
        paired = self.correlation > 0.2
        rows = rng.integers(len(buffer), size=(updates, BATCH // 2 if paired else BATCH))
        batches = torch.tensor(
            np.hstack([rows, before[rows] % len(buffer)]) if paired else rows, device=self._device
        )
        weights = inputs.new_tensor(np.stack([keep[rows], -carry[rows]], 1)) if paired else None

        def gradients(update: int) -> list[torch.Tensor]:
            batch, pairs = batches[update], None if weights is None else weights[update]
            slope = partial(self._misfit_slope, targets.index_select(0, batch), pairs)
            return self.network.gradients(inputs.index_select(0, batch), slope, prior)

        return gradients

    def _misfit_slope(
        self, targets: torch.Tensor, pairs: torch.Tensor | None, outputs: torch.Tensor
    ) -> torch.Tensor:
        """The slope of the mean Huber loss, plus a cross-entropy for the ending.

        With the weights `pairs` (2, B / 2, 1), the loss is on the weighted sum of the batch's two halves.
        """
        count, errors, end = len(outputs), outputs - targets, self.outputs.end
        terms = count * self.head.mean.shape[1]
        if pairs is None:
            slope = errors.clamp_(-HUBER, HUBER).mul_(1 / terms)
        else:
            joined = (errors.view(2, count // 2, -1) * pairs).sum(0).clamp_(-HUBER, HUBER)
            slope = (joined * pairs).view(count, -1).mul_(2 / terms)
        if self._reward_weight > 1:
            slope[:, self.outputs.reward] *= self._reward_weight
        slope[:, end] = (
            (outputs[:, end].sigmoid() - targets[:, end]).mul_(ENDING_WEIGHT / count) if self._can_end else 0
        )
        return slope

    def _tensors(self, buffer: Buffer) -> tuple[torch.Tensor, torch.Tensor]:
        """The scaled observations and actions, and the scaled targets followed by the flag of ending."""
        centre, scale = np.delete(self._inputs, np.arange(self.memory_size) + self.obs_size, axis=1)
        inputs = ((np.hstack([buffer["obs"], buffer["action"]]) - centre) / scale).astype(np.float32)
        inputs[:, : self.obs_size] *= ~self.idle
        targets = (self._raw_targets(buffer, slice(None)) - self._targets[0]) / self._targets[1]
        targets = np.column_stack([targets, buffer["terminated"]])
        return torch.from_numpy(inputs).to(self._device), torch.from_numpy(targets).to(self._device)

    def states(self, buffer: Buffer, rows: np.ndarray) -> np.ndarray:
        return buffer["obs"][rows]

    def _regression(self, buffer: Buffer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The features of `rows`, and what the network leaves for the head to explain."""
        phi = self.features(self.states(buffer, rows), buffer["action"][rows]).astype(float)
        targets = (self._raw_targets(buffer, rows) - self._targets[0]) / self._targets[1]
        return phi, targets - phi @ self._last_layer[:, self.outputs.regressed]

    def _links(self, buffer: Buffer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row before each row, and the weights of both in a residual with the correlation taken out."""
        before = buffer.previous(rows)
        linked = before[:, None] >= 0
        return before, np.where(linked, 1, np.sqrt(1 - self.correlation**2)), linked * self.correlation

    def _decorrelated(self, buffer: Buffer, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        before, keep, carry = self._links(buffer, rows)
        count = len(rows)
        phi, targets = self._regression(buffer, np.concatenate([rows, before]))
        return keep * phi[:count] - carry * phi[count:], keep * targets[:count] - carry * targets[count:]

    def _freeze(self) -> None:
        """Copy the torch weights into the layout of the kernel."""
        *layers, self._last_layer = self.network.arrays()
        self._idle_features = len(layers[0]) + np.flatnonzero(self.idle)
        layers[0][:, np.flatnonzero(self.idle)] = self._last_layer[self._idle_features] = 0
        self._backbone = np.array([self._inputs[0], 1 / self._inputs[1]]), self._forms, *layers
        columns = self.outputs.observed, self.outputs.reward, self.outputs.end
        self._outcome_terms = self._bounds, self._fence, self.ending.terminal_reward, *columns
        self.state_scale = self._inputs[1, : self.obs_size + self.memory_size].astype(float)
        self.reward_scale = float(self._targets[1, self.outputs.reward])
        self.indifferent = not (np.ptp(self._bounds[:, self.outputs.reward]) or self._can_end)
        """Whether every step seen has paid the same, and none has ended its episode."""
        # Deviations shrink as a good policy fills the buffer with like steps. Ranges do not.
        spans = np.nan_to_num(np.ptp(self._bounds[:, self.outputs.change], axis=0), posinf=0) / (
            1 + 2 * REACH
        )
        self.state_scale[: self.obs_size] = np.maximum(self.state_scale[: self.obs_size], spans / 6)
        self._fold_head()

    def _fold_head(self) -> None:
        readout, regressed = self._last_layer.copy(), self.outputs.regressed
        readout[:, regressed] = (readout[:, regressed] + self.head.mean) * self._targets[1]
        readout[BIAS, regressed] += self._targets[0]
        if len(self._idle_features):
            idle, (slope, offset) = np.flatnonzero(self.idle), self._own_motion[:, self.idle]
            readout[:, idle] = 0
            readout[self._idle_features, idle] = slope * self._inputs[1, idle]
            readout[BIAS, idle] = offset + slope * self._inputs[0, idle]
        if not self._can_end:
            readout[BIAS, self.outputs.end] = NEVER
        self._readout = readout.T.copy()

    def _raw_targets(self, buffer: Buffer, rows: np.ndarray | slice) -> np.ndarray:
        reward = buffer["reward"][rows] - np.float32(self.ending.terminal_reward) * buffer["terminated"][rows]
        changes = (buffer["next_obs"][rows] - buffer["obs"][rows]) * ~self.idle
        return np.column_stack([changes, reward]).astype(np.float32)


def _centre_and_scale(values: np.ndarray) -> np.ndarray:
    """The mean and deviation of each column; a constant column gets its own size, or 1."""
    mean, deviation = values.mean(axis=0, dtype=float), values.std(axis=0, dtype=float)
    rounding = (1e-6 if values.dtype == np.float32 else 1e-11) * np.abs(mean)
    return np.array([mean, np.where(deviation > rounding, deviation, np.abs(mean) + (mean == 0))])
