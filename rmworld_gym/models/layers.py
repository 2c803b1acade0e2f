"""Dense layers as plain weights, and their training. Every network here is built from these."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

WEIGHT_DECAY = 0.02
WARM_UP = 8  # updates over which the learning rate rises, while Adam's moments are new


class Dense(NamedTuple):
    """values @ weight + bias. With a leading axis, one such layer for each member of an ensemble."""

    weight: nn.Parameter
    bias: nn.Parameter

    @classmethod
    def random(
        cls, rng: np.random.Generator, shape: tuple[int, ...], deviation: float, bias_deviation: float
    ) -> "Dense":
        """`shape` is (inputs, outputs), or (members, inputs, outputs)."""
        bias_shape = shape[-1:] if len(shape) == 2 else (shape[0], 1, shape[-1])
        return cls(drawn(rng, deviation, *shape), drawn(rng, bias_deviation, *bias_shape))

    def __call__(self, values: Tensor) -> Tensor:
        return (torch.addmm if self.weight.ndim == 2 else torch.baddbmm)(self.bias, values, self.weight)


def forward(layers: Sequence[Dense], values: Tensor, activation: Callable[[Tensor], Tensor]) -> Tensor:
    for depth, layer in enumerate(layers):
        values = layer(activation(values) if depth else values)
    return values


def parameters_of(layers: Iterable[Dense]) -> list[nn.Parameter]:
    return [parameter for layer in layers for parameter in layer]


def drawn(rng: np.random.Generator, deviation: float, *shape: int) -> nn.Parameter:
    """A Gaussian parameter that leaves torch's global generator alone."""
    return nn.Parameter(torch.tensor(rng.normal(0, deviation, shape), dtype=torch.float32))


def descend(
    parameters: Sequence[nn.Parameter],
    gradients: Callable[[int], Sequence[Tensor]],
    updates: int,
    rate: float,
) -> None:
    """AdamW on `gradients(update)`, with a rate that falls to zero. One joined vector is the fastest."""
    with torch.no_grad():
        weights = nn.utils.parameters_to_vector(parameters)
        nn.utils.vector_to_parameters(weights, parameters)  # they become views of it
        first, second, count = torch.zeros_like(weights), torch.zeros_like(weights), weights.new_zeros(())
        for update in range(updates):
            share = min((update + 1) / WARM_UP, (1 + math.cos(math.pi * update / updates)) / 2)
            adamw(
                [weights],
                [torch.cat([each.flatten() for each in gradients(update)])],
                *([first], [second], [], [count]),
                fused=True,
                amsgrad=False,
                beta1=0.9,
                beta2=0.99,
                lr=rate * share,
                weight_decay=WEIGHT_DECAY,
                eps=1e-8,
                maximize=False,
            )


def training_device(name: str) -> torch.device:
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "cpu"
    if name == "cuda" and not torch.cuda.is_available():
        raise ValueError(
            "device 'cuda' needs a GPU and a CUDA build of torch, and torch finds none; use 'cpu'"
        )
    return torch.device(name)
