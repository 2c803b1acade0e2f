"""Small SiLU networks with their gradients and Adam, compiled.

The ensemble, the policy and the value take thousands of updates on small batches, where torch would spend
most of its time on dispatch. Several networks of one shape, the members, run side by side: inputs are
(members, batch, inputs). Each member's weights are one vector: a matrix and then a bias for each layer.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy import float32

from rmworld_gym.compiled import compiler

Array = np.ndarray
ALL = slice(None)
kernel = compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})


class Tape(NamedTuple):
    """What a forward pass keeps for the backward one."""

    weights: Array
    inputs: Array
    hidden: Array
    """(members, layers, 3, batch * width): each unit's output, its slope, and its input."""
    gains: Array
    """(members, layers, batch): the factor of layer normalisation."""


class Networks:
    def __init__(self, members: int, sizes: list[int], normalised: bool, rng: np.random.Generator):
        """`sizes` run from the inputs to the outputs. All hidden layers have one width."""
        self.sizes, self.normalised = np.array(sizes), normalised
        layers = [
            np.pad(rng.normal(0, rows**-0.5, (members, rows, columns)), [(0, 0), (0, 1), (0, 0)])
            for rows, columns in pairwise(sizes)
        ]
        layers[-1] *= 0.1
        if normalised:  # without a bias, normalisation would hide the size of the inputs
            layers[0][:, -1] = rng.normal(size=(members, sizes[1]))
        self.weights = np.hstack([layer.reshape(members, -1) for layer in layers]).astype(np.float32)

    def __call__(self, inputs: Array) -> Array:
        return self.run(inputs)[0]

    def run(self, inputs: Array, members: slice = ALL) -> tuple[Array, Tape]:
        """`inputs` may have one member, which then goes to all."""
        inputs, weights = np.ascontiguousarray(inputs, np.float32), self.weights[members]
        outputs, hidden, gains = _forward(weights, self.sizes, self.normalised, inputs)
        return outputs, Tape(weights, inputs, hidden, gains)

    def back(self, tape: Tape, slopes: Array, gradient: Array | None = None) -> Array:
        """From a loss's slopes in the outputs to those in the inputs; and in the weights, into `gradient`."""
        gradient = self.weights[:0] if gradient is None else gradient
        slopes = np.ascontiguousarray(slopes, np.float32)
        return _backward(self.sizes, self.normalised, *tape, slopes, gradient)


class Adam:
    """AdamW for `weights`, on what has been added to `gradient` since the last step."""

    def __init__(self, weights: Array, longest: float, decay: float = 0.0):
        self._weights, self._longest, self._decay = weights, longest, decay
        self.gradient, self.moments = np.zeros_like(weights), np.zeros((2, weights.size), np.float32)
        self._steps = np.zeros(1, np.int64)

    @property
    def steps(self) -> int:
        return int(self._steps[0])

    def step(self, rate: float) -> None:
        self._steps += 1
        flat = self._weights.reshape(-1), self.gradient.reshape(-1)
        _adam(*flat, self.moments, self.steps, rate, self._longest, self._decay)

    def state_dict(self) -> dict[str, Array]:
        """The arrays themselves, so that writing to them loads a state."""
        return {"weights": self._weights, "moments": self.moments, "steps": self._steps}


@kernel
def _forward(weights: Array, sizes: Array, normalised: bool, inputs: Array) -> tuple[Array, Array, Array]:
    members, batch, depth, width = len(weights), inputs.shape[1], len(sizes) - 2, sizes[1]
    hidden = np.empty((members, depth, 3, batch * width), np.float32)
    gains = np.empty((members, depth, batch), np.float32)
    outputs = np.empty((members, batch, sizes[-1]), np.float32)
    for member in range(members):
        read, at = inputs[member % len(inputs)], 0
        for layer in range(depth + 1):
            rows, columns = sizes[layer], sizes[layer + 1]
            sums = outputs[member] if layer == depth else hidden[member, layer, 2].reshape(batch, width)
            np.dot(read, weights[member, at : at + rows * columns].reshape(rows, columns), sums)
            at += (rows + 1) * columns
            bias = weights[member, at - columns : at]
            for b in range(batch):
                for j in range(columns):
                    sums[b, j] += bias[j]
            if layer < depth:
                if normalised:
                    _normalise(sums, gains[member, layer])
                _silu(hidden[member, layer, 2], hidden[member, layer, 0], hidden[member, layer, 1])
                read = hidden[member, layer, 0].reshape(batch, width)
    return outputs, hidden, gains


@kernel
def _normalise(sums: Array, gains: Array) -> None:
    """Give each row a mean of 0 and a variance of 1."""
    batch, width = sums.shape
    for b in range(batch):
        mean, total = float32(0), float32(0)
        for j in range(width):
            mean += sums[b, j] / float32(width)
        for j in range(width):
            sums[b, j] -= mean
            total += sums[b, j] * sums[b, j]
        gain = gains[b] = float32(1) / np.sqrt(total / float32(width) + float32(1e-5))
        for j in range(width):
            sums[b, j] *= gain


@kernel
def _silu(sums: Array, outputs: Array, slopes: Array) -> None:
    for i in range(len(sums)):
        x = sums[i]
        gate = logistic(x)
        outputs[i], slopes[i] = x * gate, gate * (float32(1) + x * (float32(1) - gate))


@kernel
def logistic(x: Any) -> Any:
    # exp(-x) as a polynomial raised to the 16th power: numba cannot vectorise the library's exp.
    y = min(max(x * float32(-1 / 16), float32(-1.1)), float32(1.1))
    e = float32(1 / 120) + y * float32(1 / 720)
    e = float32(1 / 6) + y * (float32(1 / 24) + y * e)
    e = float32(1) + y * (float32(1) + y * (float32(0.5) + y * e))
    e *= e
    e *= e
    e *= e
    return float32(1) / (float32(1) + e * e)


@kernel
def _backward(
    sizes: Array,
    normalised: bool,
    weights: Array,
    inputs: Array,
    hidden: Array,
    gains: Array,
    slopes: Array,
    gradient: Array,
) -> Array:
    members, batch, depth, width = len(weights), inputs.shape[1], len(sizes) - 2, sizes[1]
    by_inputs = np.empty((members, batch, sizes[0]), np.float32)
    for member in range(members):
        by_sums, at = slopes[member], weights.shape[1]
        for layer in range(depth, -1, -1):
            rows, columns = sizes[layer], sizes[layer + 1]
            at -= (rows + 1) * columns
            if len(gradient):
                read = (
                    hidden[member, layer - 1, 0].reshape(batch, width)
                    if layer
                    else inputs[member % len(inputs)]
                )
                by_matrix, into = np.dot(read.T, by_sums).reshape(-1), gradient[member, at:]
                for i in range(rows * columns):
                    into[i] += by_matrix[i]
                into = into[rows * columns :]
                for b in range(batch):
                    for j in range(columns):
                        into[j] += by_sums[b, j]
            by_read = np.empty((batch, rows), np.float32) if layer else by_inputs[member]
            np.dot(by_sums, weights[member, at : at + rows * columns].reshape(rows, columns).T, by_read)
            if layer:
                flat, slope = by_read.reshape(-1), hidden[member, layer - 1, 1]
                for i in range(len(flat)):
                    flat[i] *= slope[i]
                sums = hidden[member, layer - 1, 2].reshape(batch, width)
                for b in range(batch if normalised else 0):
                    mean, along, gain = float32(0), float32(0), gains[member, layer - 1, b]
                    for j in range(width):
                        mean += by_read[b, j]
                        along += by_read[b, j] * sums[b, j]
                    mean, along = mean / float32(width), along / float32(width)
                    for j in range(width):
                        by_read[b, j] = gain * (by_read[b, j] - mean - along * sums[b, j])
            by_sums = by_read
    return by_inputs


@kernel
def _adam(
    weights: Array, gradient: Array, moments: Array, steps: int, rate: float, longest: float, decay: float
) -> None:
    """A gradient is cut to the length `longest`, and one that is not finite is dropped."""
    length = float32(0)
    for i in range(len(gradient)):
        length += gradient[i] * gradient[i]
    if length < np.inf:
        cut, kept = float32(min(longest / (np.sqrt(length) + 1e-12), 1.0)), float32(1 - rate * decay)
        size = float32(rate * np.sqrt(1 - 0.99 ** float(steps)) / (1 - 0.9 ** float(steps)))
        first, second = moments[0], moments[1]
        for i in range(len(weights)):
            slope = cut * gradient[i] + float32(1e-15)  # the last term keeps moments off slow subnormals
            first[i] += float32(0.1) * (slope - first[i])
            second[i] += float32(0.01) * (slope * slope - second[i])
            weights[i] = kept * weights[i] - size * first[i] / (np.sqrt(second[i]) + float32(1e-9))
    for i in range(len(gradient)):
        gradient[i] = 0
