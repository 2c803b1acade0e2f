"""The backbone: trained in torch, and run by a compiled kernel, since a plan calls it thousands of times."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from numba import float32, njit
from torch import nn
from torch.optim.adamw import adamw

WEIGHT_DECAY = 0.02
STEEPNESS = 40.0  # fall of the logit of ending, for each spread inside the fence
WARM_UP = 8  # updates over which the learning rate rises, while Adam's moments are new

kernel = njit(cache=True, fastmath={"reassoc", "contract", "nsz", "arcp"}, error_model="numpy")


class Network(nn.Module):
    """Two SiLU layers. The inputs join their output as features, so a linear system extrapolates exactly."""

    def __init__(self, inputs: int, width: int, outputs: int, rng: np.random.Generator):
        super().__init__()
        self.w1, self.b1 = drawn(rng, inputs**-0.5, inputs, width), drawn(rng, 0.5, width)
        self.w2, self.b2 = drawn(rng, width**-0.5, width, width), drawn(rng, 0.0, width)
        self.w3, self.b3 = drawn(rng, 0.0, width + inputs, outputs), drawn(rng, 0.0, outputs)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        hidden = nn.functional.silu(torch.addmm(self.b1, inputs, self.w1))
        hidden = nn.functional.silu(torch.addmm(self.b2, hidden, self.w2))
        return torch.addmm(self.b3, torch.cat([hidden, inputs], 1), self.w3)

    def bend(self) -> torch.Tensor:
        """The squared size of the weights that make the network other than linear."""
        return (self.w1.square().sum() + self.w2.square().sum() + self.w3[: len(self.w2)].square().sum()) / 2


def drawn(rng: np.random.Generator, deviation: float, *shape: int) -> nn.Parameter:
    """A Gaussian parameter that leaves torch's global generator alone."""
    return nn.Parameter(torch.tensor(rng.normal(0, deviation, shape), dtype=torch.float32))


def descend(
    parameters: Sequence[nn.Parameter], loss: Callable[[int], torch.Tensor], updates: int, rate: float
) -> None:
    """AdamW on `loss(update)`, with a rate that falls to zero. The functional form costs half as much."""
    weights: list[torch.Tensor] = [parameter.data for parameter in parameters]
    first, second = ([torch.zeros_like(weight) for weight in weights] for _ in range(2))
    counts = [torch.zeros(()) for _ in weights]
    with torch.enable_grad():
        for update in range(updates):
            gradients = list(torch.autograd.grad(loss(update), parameters))
            share = min((update + 1) / WARM_UP, (1 + math.cos(math.pi * update / updates)) / 2)
            adamw(
                *(weights, gradients, first, second, [], counts),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=rate * share,
                weight_decay=WEIGHT_DECAY,
                eps=1e-8,
                maximize=False,
            )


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
    out = np.empty((batch, n + 2), np.float32)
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
