"""Users' own torch functions, behind the array interface of the planner."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import nn

from rmworld_gym.models.protocol import REWARD

TorchFunction = Callable[..., torch.Tensor]


class OnArrays:
    """`function` on batches of arrays, returning (B, columns); None allows any number of them.

    It is given the precision of the observations, or the other one if its weights take only that.
    """

    def __init__(self, function: TorchFunction, name: str, columns: int | None):
        if not callable(function):
            raise ValueError(f"{name} must be a function of torch batches; got {function!r}")
        self._function, self._name, self._columns = function, name, columns
        self._dtype: torch.dtype | None = None

    def __call__(self, *arrays: np.ndarray) -> np.ndarray:
        natural = torch.float64 if arrays[0].dtype == np.float64 else torch.float32
        try:
            result = self._result(arrays, self._dtype or natural)
        except (RuntimeError, ValueError) as error:
            other = torch.float32 if (self._dtype or natural) == torch.float64 else torch.float64
            try:
                result, self._dtype = self._result(arrays, other), other
            except (RuntimeError, ValueError):
                raise error from None
        batch = len(arrays[0])
        if result.shape[:1] != (batch,) or (self._columns and result.numel() != batch * self._columns):
            wanted = f"({batch}, {self._columns or 'limits'})"
            raise ValueError(
                f"{self._name} must return shape {wanted} for a batch of {batch}; got {tuple(result.shape)}"
            )
        return result.reshape(batch, -1).to(natural).numpy()

    def _result(self, arrays: tuple[np.ndarray, ...], dtype: torch.dtype) -> torch.Tensor:
        with torch.no_grad(), _evaluation_mode(getattr(self._function, "__self__", None)):
            return torch.as_tensor(self._function(*(torch.tensor(array, dtype=dtype) for array in arrays)))


@contextmanager
def _evaluation_mode(owner: object) -> Iterator[None]:
    """Hold `owner`, and each module that this thread calls, in evaluation mode; then restore them.

    A hook finds them, since a function may close over its networks.
    """
    switched: list[nn.Module] = []
    thread = threading.get_ident()

    def switch(module: object, *_: object) -> None:
        if isinstance(module, nn.Module) and module.training and threading.get_ident() == thread:
            for part in filter(lambda part: part.training, module.modules()):
                part.training = False
                switched.append(part)

    switch(owner)
    try:
        with nn.modules.module.register_module_forward_pre_hook(switch):
            yield
    finally:
        for module in switched:
            module.training = True


class TorchDynamics:
    """A known or already trained model, `dynamics(obs, action) -> next_obs` on torch batches.

    `state_scale` is the scale of each observed value, and `reward_scale` that of the reward. They
    set the step of the finite differences and the price of breaking a limit; within a factor of 3 will do.
    Modules are run in evaluation mode, and left as they were.
    """

    dtype, predicts_reward = np.float64, False

    def __init__(self, dynamics: TorchFunction, state_scale: ArrayLike, reward_scale: float = 1.0):
        self.state_scale, self.reward_scale = np.asarray(state_scale, dtype=float), reward_scale
        if self.state_scale.ndim != 1 or not (np.all(self.state_scale > 0) and reward_scale > 0):
            raise ValueError(
                "state_scale needs one positive number for each observed value, reward_scale one"
            )
        self._dynamics = OnArrays(dynamics, "dynamics", len(self.state_scale))

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        outcome = np.zeros((len(states), states.shape[1] + 2), states.dtype)
        outcome[:, :REWARD] = self._dynamics(states, actions)
        return outcome
