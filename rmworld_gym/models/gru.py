"""A world model with memory, for sensor noise and hidden state.

A GRU reads each observation and action. Its hidden vector is the tail of the model's state and an input of
the same network and head as in `MlpModel`, so the planner treats it like any other state.
"""

from functools import partial

import numpy as np
import torch
from numpy.typing import DTypeLike
from scipy.special import expit
from torch import nn

from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.layers import drawn
from rmworld_gym.models.mlp import Gradients, MlpModel
from rmworld_gym.models.protocol import REWARD
from rmworld_gym.models.settings import NetworkSettings

CONTEXT = 8  # steps read before a label's memory counts as settled
SEQUENCE, SEQUENCES = 20, 12  # the shape of a training batch


class GruModel(MlpModel):
    memory_size = 8

    def __init__(
        self,
        obs_size: int,
        action_bounds: np.ndarray,
        settings: NetworkSettings,
        seed: int,
        dtype: DTypeLike = np.float32,
    ):
        self._gru = nn.GRU(obs_size + action_bounds.shape[1], self.memory_size, device="meta")
        rng = np.random.default_rng([seed, 0, 1])
        for name, weight in list(self._gru.named_parameters()):
            setattr(self._gru, name, drawn(rng, 0.2, *weight.shape))
        super().__init__(obs_size, action_bounds, settings, seed, dtype)
        self.network.add_module("gru", self._gru)

    def step(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        outcomes = super().step(states, actions)
        outcomes[:, self.obs_size : REWARD] = self._remember(states, actions)
        return outcomes

    def states(self, buffer: Buffer, rows: np.ndarray) -> np.ndarray:
        """Each row's observation, and the memory of the stored steps that lead up to it."""
        states = np.zeros((len(rows), self.obs_size + self.memory_size), self.dtype)
        for earlier in _chains(buffer, rows, SEQUENCE)[:-1]:
            states[:, : self.obs_size] = buffer["obs"][earlier]
            states[:, self.obs_size :] = (
                self._remember(states, buffer["action"][earlier]) * (earlier >= 0)[:, None]
            )
        states[:, : self.obs_size] = buffer["obs"][rows]
        return states

    def _remember(self, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """One step of torch's GRU, in NumPy, which is several times faster at this size."""
        size, memory = self.memory_size, states[:, self.obs_size :]
        centre, gain = self._backbone[0]
        gates = ((np.hstack([states, actions]) - centre) * gain) @ self._gate_weights + self._gate_biases
        reset, keep = np.hsplit(expit(gates[:, : 2 * size]), 2)
        new = np.tanh(gates[:, 2 * size : 3 * size] + reset * gates[:, 3 * size :])
        return new + keep * (memory - new)

    def _freeze(self) -> None:
        super()._freeze()
        size = self.memory_size
        on_input, on_memory, input_bias, memory_bias = (
            weight.detach().numpy() for weight in self._gru.parameters()
        )

        def spread(from_input: np.ndarray, from_memory: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            """Four blocks of rows: the two gates, and the candidate's input and memory parts kept apart."""
            gap = np.zeros_like(from_input[:size]), np.zeros_like(from_memory[:size])
            return np.concatenate([from_input, gap[0]]), np.insert(from_memory, 2 * size, gap[1], axis=0)

        on_input, on_memory = spread(on_input, on_memory)
        self._gate_weights = np.insert(on_input.T, self.obs_size, on_memory.T, axis=0)
        self._gate_weights[np.flatnonzero(self.idle)] = 0
        self._gate_biases = np.add(*spread(input_bias, memory_bias))

    def _gradients(self, buffer: Buffer, rng: np.random.Generator, updates: int, prior: float) -> Gradients:
        inputs, targets = self._tensors(buffer)
        chains = _chains(buffer, rng.integers(len(buffer), size=updates * SEQUENCES), SEQUENCE)
        # Start each sequence at its first stored step, so that a zero memory means what it does in use.
        missing = (chains < 0).sum(axis=0)
        places = np.arange(SEQUENCE)[:, None]
        chains = np.take_along_axis(chains, (places + missing) % SEQUENCE, axis=0)
        counted = (chains >= 0) & ((places >= CONTEXT) | (missing > 0))
        batches, masks = (
            torch.tensor(part, device=self._device).view(SEQUENCE, updates, SEQUENCES)
            for part in (chains, counted)
        )

        def gradients(update: int) -> list[torch.Tensor]:
            rows, mask, size = batches[:, update], masks[:, update], self.obs_size
            with torch.enable_grad():
                seen = inputs[rows]
                memory = nn.functional.pad(self._gru(seen[:-1])[0], (0, 0, 0, 0, 1, 0))
                joined = torch.cat([seen[..., :size], memory, seen[..., size:]], dim=2)[mask]
            *found, by_input = self.network.gradients(
                joined, partial(self._misfit_slope, targets[rows[mask]], None), prior
            )
            return [*found, *torch.autograd.grad(joined, list(self._gru.parameters()), by_input)]

        return gradients


def _chains(buffer: Buffer, rows: np.ndarray, length: int) -> np.ndarray:
    """(length, len(rows)): the consecutive stored steps that end in each of `rows`, with -1 before them."""
    chain = [rows]
    for _ in range(length - 1):
        chain.append(np.where(chain[-1] >= 0, buffer.previous(chain[-1]), -1))
    return np.array(chain[::-1])
