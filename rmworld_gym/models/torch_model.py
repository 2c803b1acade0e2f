"""Users' own torch functions, behind the array interface of the planner."""

from collections.abc import Callable

import numpy as np
import torch
from numpy.typing import ArrayLike

TorchFunction = Callable[..., torch.Tensor]


def on_arrays(function: TorchFunction, name: str, columns: int | None) -> Callable[..., np.ndarray]:
    """`function` on float32 batches of arrays, returning (B, columns); None allows any number of them."""
    if not callable(function):
        raise ValueError(f"{name} must be a function of torch batches; got {function!r}")

    def call(*arrays: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            result = torch.as_tensor(function(*(torch.tensor(array) for array in arrays)))
        batch = len(arrays[0])
        if result.shape[:1] != (batch,) or (columns and result.numel() != batch * columns):
            wanted = f"({batch}, {columns or 'limits'})"
            raise ValueError(
                f"{name} must return shape {wanted} for a batch of {batch}; got {tuple(result.shape)}"
            )
        return result.reshape(batch, -1).to(torch.float32).numpy()

    return call


class TorchDynamics:
    """A known or already trained model, `dynamics(obs, action) -> next_obs` on torch batches.

    `state_scale` is the usual spread of each observed value, and `reward_scale` that of the reward. They
    set the step of the finite differences and the price of breaking a limit; within a factor of 3 will do.
    """

    def __init__(self, dynamics: TorchFunction, state_scale: ArrayLike, reward_scale: float = 1.0):
        self.state_scale, self.reward_scale = np.asarray(state_scale, dtype=float), reward_scale
        if self.state_scale.ndim != 1 or not (np.all(self.state_scale > 0) and reward_scale > 0):
            raise ValueError(
                "state_scale needs one positive number for each observed value, reward_scale one"
            )
        self._dynamics = on_arrays(dynamics, "dynamics", len(self.state_scale))

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        outcome = np.zeros((len(states), states.shape[1] + 2), np.float32)
        outcome[:, :-2] = self._dynamics(states, actions)
        return outcome
