"""The backbone's predictions, compiled, since a plan asks for them thousands of times."""

import numpy as np
from numba import float32

from rmworld_gym.models.dense import kernel, logistic
from rmworld_gym.models.protocol import END, REWARD

STEEPNESS = 40.0  # fall of the logit of ending, for each state scale inside the fence


@kernel
def _silu_in_place(values: np.ndarray) -> None:
    flat = values.reshape(values.size)
    for i in range(len(flat)):
        flat[i] *= logistic(flat[i])


@kernel
def _settle(z: np.ndarray, forms: np.ndarray) -> None:
    """Move the columns of `z` onto each identity of `relations` in turn, by a Newton step.

    The step fades for a point far from the identity, which is then evidently not bound by it.
    """
    n, batch = forms.shape[1] - 1, z.shape[1]
    half = np.empty((n + 2, batch), np.float32)  # half the gradient, then the value and its step
    value, step = half[n], half[n + 1]
    for k in range(len(forms)):
        form = forms[k]
        for i in range(n + 1):
            row = half[i]
            for b in range(batch):
                row[b] = form[i, n]
            for j in range(n):
                weight = form[i, j]
                if weight != 0:
                    for b in range(batch):
                        row[b] += weight * z[j, b]
        for b in range(batch):
            step[b] = 1e-12
        for i in range(n):
            for b in range(batch):
                value[b] += half[i, b] * z[i, b]
                step[b] += float32(4) * half[i, b] ** 2
        for b in range(batch):
            step[b] = float32(2) * value[b] / (step[b] + value[b] ** 2)
        for i in range(n):
            for b in range(batch):
                z[i, b] -= step[b] * half[i, b]


@kernel
def features(
    states: np.ndarray,
    actions: np.ndarray,
    norm: np.ndarray,
    forms: np.ndarray,
    first: np.ndarray,
    deeper: np.ndarray,
) -> np.ndarray:
    """(hidden units, scaled inputs, 1) as rows, (f, B). Each layer holds its bias as a last column."""
    (batch, n), width = states.shape, len(first)
    inputs = n + actions.shape[1]
    phi = np.empty((width + inputs + 1, batch), np.float32)
    for j in range(inputs):
        for i in range(batch):
            phi[width + j, i] = ((states[i, j] if j < n else actions[i, j - n]) - norm[0, j]) * norm[1, j]
    for i in range(batch):
        phi[-1, i] = 1
    _settle(phi[width:], forms)
    read = phi[width:]
    for depth in range(1 + len(deeper)):
        written = phi if depth == len(deeper) else np.empty((width + 1, batch), np.float32)
        for i in range(batch):
            written[-1, i] = 1
        np.dot(deeper[depth - 1] if depth else first, read, written[:width])
        _silu_in_place(written[:width])
        read = written
    return phi


@kernel
def outcomes(
    states: np.ndarray,
    actions: np.ndarray,
    norm: np.ndarray,
    forms: np.ndarray,
    first: np.ndarray,
    deeper: np.ndarray,
    readout: np.ndarray,
    bounds: np.ndarray,
    fence: np.ndarray,
    terminal_reward: float,
    observed: int,
    reward: int,
    end: int,
) -> np.ndarray:
    """Outcomes (B, n + 2). The last three arguments are the fields of `Outputs`, the rows of `readout`.

    Predictions are kept within `bounds`. Ending adds `terminal_reward` to the reward, and its chance falls
    fast inside the box `fence`. Any memory in the state is left unset.
    """
    (batch, n), width = states.shape, len(first)
    phi = features(states, actions, norm, forms, first, deeper)
    raw = np.dot(readout, phi)
    for j in range(observed):
        for i in range(batch):
            raw[j, i] = phi[width + j, i] + raw[j, i] * norm[1, j]
    _settle(raw, forms)
    out = np.empty((batch, n + 2), states.dtype)
    for i in range(batch):
        depth = float32(10)
        for j in range(observed):
            out[i, j] = min(max(raw[j, i] / norm[1, j] + norm[0, j], bounds[0, j]), bounds[1, j])
            depth = min(depth, min(out[i, j] - fence[0, j], fence[1, j] - out[i, j]) * norm[1, j])
        out[i, REWARD] = min(max(raw[reward, i], bounds[0, reward]), bounds[1, reward])
        logit = raw[end, i] - STEEPNESS * np.maximum(depth, 0)
        out[i, END] = 1 / (1 + np.exp(-logit)) if logit > -12 else 0
        out[i, REWARD] += terminal_reward * out[i, END]
    return out
