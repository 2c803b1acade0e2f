"""Networks that each predict a step with its noise. Where they differ, the labels have not settled it.

They imagine the rollouts that the value and the policy learn from, so a step has gradients. States are
scaled here, z = (state - centre) / scale, and actions lie in [-1, 1]. A member's outputs are

    k = n + 3 means: the change of z and the reward, if the episode goes on; the reward if it ends; the excess
    the k logits of their deviations
    the logit of ending
"""

from typing import NamedTuple

import numpy as np
from numpy import float32

from rmworld_gym.models.dense import Adam, Networks, Tape, kernel, logistic

MEMBERS, DEPTH, BATCH = 4, 3, 128
RATE, DECAY = 2e-3, 0.02
RECENCY = 0.7  # labels are drawn at the share u^RECENCY of their order of arrival, for a uniform u
REACH, HOPE = 0.5, 0.2  # shares of the labels' range by which states and rewards may pass it
SHARPNESS = np.float32(3)  # of the logit of ending, in the network's output
LEAST_DEVIATION = np.float32(0.007)
REWARD, EXCESS, GOING_ON = range(3)  # rows of `Imagined.outcomes`

Array = np.ndarray


class Labels(NamedTuple):
    """One step a row, oldest first."""

    states: Array
    actions: Array
    next_states: Array
    rewards: Array
    excess: Array
    """Over the limit that is nearest to being broken."""
    ended: Array


class Imagined(NamedTuple):
    """One step for each of a batch."""

    states: Array
    outcomes: Array
    """(3, B): the expected reward, the excess, and the chance that the episode goes on."""
    slopes: Array
    """(B, k + 1): those of the means in the network's outputs, and the reward's in the chance."""
    tape: Tape


def recent(count: int, shape: int | tuple[int, ...], rng: np.random.Generator) -> Array:
    """Random rows out of `count`, with later ones more often."""
    return (count * rng.random(shape) ** RECENCY).astype(int)


class Ensemble:
    def __init__(self, state_size: int, action_size: int, width: int, rng: np.random.Generator):
        k = state_size + 3
        self._networks = Networks(
            MEMBERS, [state_size + action_size, *[width] * DEPTH, 2 * k + 1], False, rng
        )
        self._adam = Adam(self._networks.weights, longest=5.0, decay=DECAY)
        self.units = np.array([[0.0], [1.0]]).repeat(state_size, axis=1)
        """The states' centre and scale."""
        self._targets = np.zeros((4, k), np.float32)  # mean, deviation, and bounds on where they lead
        self._can_end = np.zeros(1, bool)

    def scaled(self, states: Array) -> Array:
        return ((states - self.units[0]) / self.units[1]).astype(np.float32)

    def fit(self, labels: Labels, scale: Array, updates: int, rng: np.random.Generator) -> None:
        """Go on training, on a Gaussian likelihood weighted by the deviation (Seitzer et al., 2022)."""
        self.units[:] = labels.states.mean(axis=0, dtype=float), scale
        z, ended, rest = (
            self.scaled(labels.states),
            labels.ended,
            (labels.rewards, labels.rewards, labels.excess),
        )
        wanted = np.column_stack([self.scaled(labels.next_states) - z, *rest, ended]).astype(np.float32)
        wanted[ended, :-3] = wanted[~ended, -3] = np.nan
        for column, values in enumerate(wanted.T[:-1]):
            known = values[~np.isnan(values)] if np.isfinite(values).any() else np.zeros(1)
            # Bounds come from the states that steps began in, since only those are known as inputs.
            seen = z[:, column] if column < z.shape[1] else known
            room = np.ptp(seen) * (REACH if column < z.shape[1] else HOPE)
            mean, deviation = known.mean(dtype=float), known.std(dtype=float) + 1e-12
            self._targets[:, column] = mean, deviation, seen.min() - room, seen.max() + room
            values[:] = (values - mean) / deviation
        self._can_end[0], inputs = ended.any(), np.hstack([z, labels.actions])
        for update in range(updates):
            rows = recent(len(inputs), (MEMBERS, BATCH), rng)
            outputs, tape = self._networks.run(inputs.take(rows, axis=0))
            _misfit_slopes(outputs.reshape(rows.size, -1), wanted.take(rows.ravel(), axis=0))
            self._networks.back(tape, outputs, self._adam.gradient)
            self._adam.step(RATE * min(2.2 * (1 - update / updates) + 0.05, 1))

    def step(self, member: int | None, z: Array, actions: Array, noise: Array) -> Imagined:
        """By one member, or with None by each for its part of the batch. `noise` (B, n) is in deviations."""
        inputs = np.concatenate([z, actions], axis=1)
        if member is None:
            outputs, tape = self._networks.run(inputs.reshape(MEMBERS, -1, inputs.shape[1]))
        else:
            outputs, tape = self._networks.run(inputs[None], slice(member, member + 1))
        outputs = outputs.reshape(len(z), -1)
        return Imagined._make((*_outcome(z, outputs, noise, self._targets, bool(self._can_end[0])), tape))

    def back(self, step: Imagined, by_states: Array, by_outcomes: Array) -> Array:
        """From a loss's slopes in one member's states and outcomes, to those in z and the action."""
        by_outputs, by_z = _output_slopes(by_states, by_outcomes, step.outcomes, step.slopes)
        by_inputs = self._networks.back(step.tape, by_outputs[None])[0]
        by_inputs[:, : by_z.shape[1]] += by_z
        return by_inputs

    def state_dict(self) -> dict[str, Array]:
        own = {"units": self.units, "targets": self._targets, "ends": self._can_end}
        return self._adam.state_dict() | own


@kernel
def _deviation(output: float32) -> float32:
    return LEAST_DEVIATION + float32(2) * logistic(output - float32(1.5))


@kernel
def _misfit_slopes(outputs: Array, wanted: Array) -> None:
    """Replace `outputs` by the loss's slopes in them. `wanted` is NaN where unknown, and ends in the flag."""
    batch, k = len(outputs), wanted.shape[1] - 1
    for b in range(batch):
        means, spreads = outputs[b, :k], outputs[b, k:]
        for j in range(k):
            deviation, weight = _deviation(spreads[j]), float32(5 / (batch * k))
            error, rise = (means[j] - wanted[b, j]) / deviation, deviation - LEAST_DEVIATION
            if np.isnan(error):
                error = weight = float32(0)
            means[j] = weight * error
            spreads[j] = weight * (float32(1) - error * error) * rise * (float32(1) - rise / float32(2))
        outputs[b, -1] = SHARPNESS * (logistic(SHARPNESS * outputs[b, -1]) - wanted[b, k]) / batch


@kernel
def _outcome(z: Array, outputs: Array, noise: Array, targets: Array, can_end: bool) -> tuple[Array, ...]:
    (batch, n), k = z.shape, targets.shape[1]
    states, outcomes = np.empty((batch, n), np.float32), np.empty((3, batch), np.float32)
    slopes, raw = np.empty((batch, k + 1), np.float32), np.empty(k, np.float32)
    for b in range(batch):
        spreads = outputs[b, k:]
        for j in range(n):
            raw[j] = _deviation(spreads[j]) * noise[b, j]
        raw[n] = raw[n + 1] = raw[n + 2] = 0
        for j in range(k):
            free = (
                targets[0, j] + targets[1, j] * (outputs[b, j] + raw[j]) + (z[b, j] if j < n else float32(0))
            )
            raw[j] = min(max(free, targets[2, j]), targets[3, j])
            slopes[b, j] = targets[1, j] if raw[j] == free else float32(0)
        for j in range(n):
            states[b, j] = raw[j]
        going_on = outcomes[GOING_ON, b] = logistic(-SHARPNESS * outputs[b, -1]) if can_end else float32(1)
        slopes[b, k] = raw[n] - raw[n + 1]
        outcomes[REWARD, b], outcomes[EXCESS, b] = raw[n + 1] + going_on * slopes[b, k], raw[n + 2]
    return states, outcomes, slopes


@kernel
def _output_slopes(
    by_states: Array, by_outcomes: Array, outcomes: Array, slopes: Array
) -> tuple[Array, Array]:
    """And those in z that do not pass through the network."""
    (batch, n), k = by_states.shape, slopes.shape[1] - 1
    by_outputs, by_z = np.zeros((batch, 2 * k + 1), np.float32), np.empty((batch, n), np.float32)
    for b in range(batch):
        for j in range(n):
            by_outputs[b, j], by_z[b, j] = (
                by_states[b, j] * slopes[b, j],
                by_states[b, j] * (slopes[b, j] > 0),
            )
        going_on, by_reward = outcomes[GOING_ON, b], by_outcomes[REWARD, b]
        by_outputs[b, n] = by_reward * going_on * slopes[b, n]
        by_outputs[b, n + 1] = by_reward * (1 - going_on) * slopes[b, n + 1]
        by_outputs[b, n + 2] = by_outcomes[EXCESS, b] * slopes[b, n + 2]
        by_going_on = by_outcomes[GOING_ON, b] + by_reward * slopes[b, k]
        by_outputs[b, -1] = -SHARPNESS * by_going_on * going_on * (1 - going_on)
    return by_outputs, by_z
