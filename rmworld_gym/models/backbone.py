"""The layers of the model's network, and their gradients. `network` runs the same layers, compiled."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rmworld_gym.models.layers import Dense

BIAS_DEVIATIONS = 0.5, 0.0  # one for each hidden layer

_silu, _silu_backward = nn.functional.silu, torch.ops.aten.silu_backward.default


class Backbone(nn.Module):
    """SiLU layers. The inputs join their output as features, so a linear system extrapolates exactly."""

    def __init__(self, inputs: int, width: int, outputs: int, rng: np.random.Generator):
        super().__init__()
        shapes = pairwise([inputs, *[width] * len(BIAS_DEVIATIONS)])
        self.hidden = [
            Dense.random(rng, shape, shape[0] ** -0.5, bias) for shape, bias in zip(shapes, BIAS_DEVIATIONS)
        ]
        self.readout, self._width = Dense.random(rng, (width + inputs, outputs), 0.0, 0.0), width
        for number, layer in enumerate([*self.hidden, self.readout], 1):
            self.register_parameter(f"w{number}", layer.weight)
            self.register_parameter(f"b{number}", layer.bias)

    def arrays(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The first and the deeper layers as `network` takes them, and the readout (features, outputs)."""
        first, *deeper, readout = (
            torch.vstack(list(layer)).detach().numpy() for layer in (*self.hidden, self.readout)
        )
        return first.T.copy(), np.array(deeper).mT.copy(), readout

    def gradients(
        self, inputs: Tensor, slope: Callable[[Tensor], Tensor], straightness: float
    ) -> list[Tensor]:
        """Those of a loss in each weight, and in the inputs if they ask; `slope` gives those in the outputs.

        The loss gains `straightness` / 2 times the squared weights that make the network other than linear.
        At this size autograd's bookkeeping would take longer than the arithmetic.
        """
        read, sums, width = [inputs], [], self._width
        for layer in self.hidden:
            sums.append(layer(read[-1]))
            read.append(_silu(sums[-1]))
        read[-1] = torch.cat([read[-1], inputs], 1)
        curved = [*(layer.weight for layer in self.hidden), self.readout.weight[:width]]
        by_sums = [slope(self.readout(read[-1]))]
        for weight, summed in zip(curved[::-1], sums[::-1]):
            by_sums.insert(0, _silu_backward(by_sums[0].mm(weight.t()), summed))
        found = []
        for values, by_sum, weight in zip(read, by_sums, curved):
            found += [values.t().mm(by_sum), by_sum.sum(0)]
            if straightness:
                found[-2][: len(weight)].add_(weight, alpha=straightness)
        if inputs.requires_grad:
            found.append(by_sums[0].mm(curved[0].t()) + by_sums[-1].mm(self.readout.weight[width:].t()))
        return found
