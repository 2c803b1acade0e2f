"""Bootstrapped networks, for the ensemble-UCB baseline."""

from itertools import pairwise

import numpy as np
import torch
from torch import nn

from rmworld_gym.models.layers import Dense, descend, forward, parameters_of

MEMBERS, WIDTH, UPDATES, BATCH, RATE = 5, 64, 100, 64, 0.01


def bootstrap(inputs: np.ndarray, targets: np.ndarray, asked: np.ndarray) -> np.ndarray:
    """(members, len(asked)): predictions of networks that are each fitted to a resampling of the labels."""
    rng, count = np.random.default_rng(len(inputs)), len(inputs)
    everything = np.vstack([inputs, asked])
    scaled = torch.tensor((everything - everything.mean(0)) / (everything.std(0) + 1e-9), dtype=torch.float32)
    centre, scale = (targets.mean(), targets.std() or 1.0) if count else (0.0, 1.0)
    sizes = (inputs.shape[1], WIDTH, WIDTH, 1)
    layers = [Dense.random(rng, (MEMBERS, a, b), a**-0.5, 0.3) for a, b in pairwise(sizes)]

    def predict(values: torch.Tensor) -> torch.Tensor:
        return forward(layers, values, nn.functional.silu)[..., 0]

    if count:
        wanted = torch.tensor((targets - centre) / scale, dtype=torch.float32)
        resampled = rng.integers(count, size=(MEMBERS, count))
        rows = torch.from_numpy(resampled[:, rng.integers(count, size=(UPDATES, min(BATCH, 2 * count)))])
        parameters = parameters_of(layers)

        def gradients(update: int) -> tuple[torch.Tensor, ...]:
            with torch.enable_grad():
                errors = predict(scaled[rows[:, update]]) - wanted[rows[:, update]]
                return torch.autograd.grad(errors.square().mean(), parameters)

        descend(parameters, gradients, UPDATES, RATE)
    with torch.no_grad():
        return centre + scale * predict(scaled[count:].expand(MEMBERS, -1, -1)).numpy()
