"""The backbone's predictions, compiled, since a plan asks for them thousands of times."""

import numpy as np
from numba import float32

from rmworld_gym.compiled import compiler

STEEPNESS = 40.0  # fall of the logit of ending, for each spread inside the fence

kernel = compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})


@kernel
def _silu_in_place(values: np.ndarray) -> None:
    # exp(-x) as a polynomial raised to the 16th power: numba cannot vectorise the library's exp.
    flat = values.reshape(values.size)
    for i in range(len(flat)):
        x = flat[i]
        y = min(max(x * float32(-1 / 16), float32(-1.1)), float32(1.1))
        e = float32(1 / 120) + y * float32(1 / 720)
        e = float32(1 / 6) + y * (float32(1 / 24) + y * e)
        e = float32(1) + y * (float32(1) + y * (float32(0.5) + y * e))
        e *= e
        e *= e
        e *= e
        flat[i] = x / (float32(1) + e * e)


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
    w1: np.ndarray,
    w2: np.ndarray,
) -> np.ndarray:
    """(hidden units, scaled inputs, 1) as rows, (f, B). `w1` and `w2` hold their biases as a last column."""
    (batch, n), width = states.shape, len(w1)
    inputs = n + actions.shape[1]
    phi, hidden = np.empty((width + inputs + 1, batch), np.float32), np.empty((width + 1, batch), np.float32)
    for j in range(inputs):
        for i in range(batch):
            phi[width + j, i] = ((states[i, j] if j < n else actions[i, j - n]) - norm[0, j]) * norm[1, j]
    for i in range(batch):
        phi[-1, i] = hidden[-1, i] = 1
    _settle(phi[width:], forms)
    np.dot(w1, phi[width:], hidden[:width])
    _silu_in_place(hidden[:width])
    np.dot(w2, hidden, phi[:width])
    _silu_in_place(phi[:width])
    return phi


@kernel
def outcomes(
    states: np.ndarray,
    actions: np.ndarray,
    norm: np.ndarray,
    forms: np.ndarray,
    w1: np.ndarray,
    w2: np.ndarray,
    w3: np.ndarray,
    bounds: np.ndarray,
    fence: np.ndarray,
    prize: float,
) -> np.ndarray:
    """Outcomes (B, n + 2), where `w3` gives the observation's change, the reward and the logit of ending.

    Predictions are kept within `bounds`, (2, len(w3) - 1). Ending adds `prize` to the reward.
    Its chance falls fast inside the box `fence`. Any memory in the state is left unset.
    """
    (batch, n), observed = states.shape, len(w3) - 2
    phi = features(states, actions, norm, forms, w1, w2)
    raw = np.dot(w3, phi)
    for j in range(observed):
        for i in range(batch):
            raw[j, i] = phi[len(w1) + j, i] + raw[j, i] * norm[1, j]
    _settle(raw, forms)
    out = np.empty((batch, n + 2), states.dtype)
    for i in range(batch):
        depth = float32(10)
        for j in range(observed):
            out[i, j] = min(max(raw[j, i] / norm[1, j] + norm[0, j], bounds[0, j]), bounds[1, j])
            depth = min(depth, min(out[i, j] - fence[0, j], fence[1, j] - out[i, j]) * norm[1, j])
        out[i, n] = min(max(raw[observed, i], bounds[0, observed]), bounds[1, observed])
        logit = raw[observed + 1, i] - STEEPNESS * np.maximum(depth, 0)
        out[i, n + 1] = 1 / (1 + np.exp(-logit)) if logit > -12 else 0
        out[i, n] += prize * out[i, n + 1]
    return out
