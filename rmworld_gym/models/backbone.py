"""The backbone as torch trains it. `network` runs its weights."""

import math
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw

WEIGHT_DECAY = 0.02
WARM_UP = 8  # updates over which the learning rate rises, while Adam's moments are new

_silu, _silu_backward = nn.functional.silu, torch.ops.aten.silu_backward.default


class Backbone(nn.Module):
    """Two SiLU layers. The inputs join their output as features, so a linear system extrapolates exactly."""

    def __init__(self, inputs: int, width: int, outputs: int, rng: np.random.Generator):
        super().__init__()
        self.w1, self.b1 = drawn(rng, inputs**-0.5, inputs, width), drawn(rng, 0.5, width)
        self.w2, self.b2 = drawn(rng, width**-0.5, width, width), drawn(rng, 0.0, width)
        self.w3, self.b3 = drawn(rng, 0.0, width + inputs, outputs), drawn(rng, 0.0, outputs)
        self._weights = list(self.parameters())

    def gradients(
        self, inputs: Tensor, slope: Callable[[Tensor], Tensor], straightness: float
    ) -> list[Tensor]:
        """Those of a loss in each weight, and in the inputs if they ask; `slope` gives those in the outputs.

        The loss gains `straightness` / 2 times the squared weights that make the network other than linear.
        At this size autograd's bookkeeping would take longer than the arithmetic.
        """
        w1, b1, w2, b2, w3, b3 = self._weights
        width, first = len(w2), torch.addmm(b1, inputs, w1)
        hidden = _silu(first)
        second = torch.addmm(b2, hidden, w2)
        features = torch.cat([_silu(second), inputs], 1)
        by_output = slope(torch.addmm(b3, features, w3))
        by_second = _silu_backward(by_output.mm(w3[:width].t()), second)
        by_first = _silu_backward(by_second.mm(w2.t()), first)
        found = []
        for read, by_sum in ((inputs, by_first), (hidden, by_second), (features, by_output)):
            found += [read.t().mm(by_sum), by_sum.sum(0)]
        if straightness:
            for gradient, weight in ((found[0], w1), (found[2], w2), (found[4][:width], w3[:width])):
                gradient.add_(weight, alpha=straightness)
        if inputs.requires_grad:
            found.append(by_first.mm(w1.t()) + by_output.mm(w3[width:].t()))
        return found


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
