"""A policy and its action value, learned from short rollouts of the world model.

This is soft actor-critic on imagined steps, as in MBPO (Janner et al., 2019). It needs no slopes of the
model, and answers for thousands of noisy starts at once, so it cannot exploit one lucky prediction.
One normalised critic, whose targets are fixed for a block of updates, stands in for the usual four.
"""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from rmworld_gym.interrupts import uninterrupted
from rmworld_gym.models.layers import Dense, descend, forward, parameters_of
from rmworld_gym.models.protocol import END, REWARD
from rmworld_gym.planning.task import Task

WIDTH, RATE = 128, 5e-3
BATCH, ACTOR_BATCH = 256, 96
BLOCK = 25  # updates that share one set of rollouts
LENGTH = 6  # of a rollout
DISCOUNT = 0.98
ENTROPY = 0.15  # its weight, in reward scales
WORTH = 25.0  # reward scales in one unit of the critic
RECENCY = 0.6  # rollouts start at the share u^RECENCY of the buffer, for a uniform u
FIRST, NEARBY = 20, 3.0  # states are measured from those of the first steps, in so many steps' change
LEAST_NOISE = 0.02


class Actor:
    """Its units are fixed when it is made, from the columns of `buffer`, oldest steps first."""

    def __init__(self, buffer: Mapping[str, np.ndarray], task: Task, seed: int):
        states, rewards = buffer["obs"], buffer["reward"]
        n, (low, high), rng = states.shape[1], task.action_bounds, np.random.default_rng([seed, 4])
        # Falls widen an angle's spread, and would hide the small differences that decide whether one comes.
        fine = NEARBY * (buffer["next_obs"] - states).std(axis=0)
        units = np.clip(fine, task.model.state_scale / 10, task.model.state_scale)
        self._states = np.array([np.median(states[:FIRST], axis=0), units], states.dtype)
        self._actions = np.array([high + low, high - low]) / 2
        self._rewards = np.array([rewards.mean(), task.model.reward_scale], np.float32)
        self._policy, self._critic = _layers(rng, n, 2 * len(low)), _layers(rng, n + len(low), 1)

    def __call__(self, states: np.ndarray, rng: np.random.Generator | None = None) -> np.ndarray:
        """The likeliest actions, or with `rng` drawn ones."""
        with torch.no_grad():
            return self._in_bounds(self._draw(self._scaled(states), rng)[0])

    @uninterrupted()
    def practise(
        self, task: Task, seen: np.ndarray, noise: np.ndarray, updates: int, rng: np.random.Generator
    ) -> None:
        """Improve on rollouts from the states `seen`, with residuals `noise` @ xi."""
        policy, critic = parameters_of(self._policy), parameters_of(self._critic)
        batches: list[tuple[Tensor, ...]] = []

        def gradients(update: int) -> tuple[Tensor, ...]:
            if not batches:
                batches.extend(zip(*(part.chunk(BLOCK) for part in self._imagine(task, seen, noise, rng))))
            states, actions, targets = batches.pop()
            with torch.enable_grad():
                misfit = nn.functional.huber_loss(self._value(states, actions), targets)
                worth = self._soft_value(states[:ACTOR_BATCH], rng).mean()
                return torch.autograd.grad(-worth, policy) + torch.autograd.grad(misfit, critic)

        descend(policy + critic, gradients, updates, RATE)

    def state_dict(self) -> dict[str, np.ndarray]:
        weights = {
            f"weight{i}": each.detach().numpy()
            for i, each in enumerate(parameters_of(self._policy + self._critic))
        }
        return weights | {"states": self._states, "rewards": self._rewards}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        for name, value in self.state_dict().items():
            value[:] = arrays[name]

    def _imagine(
        self, task: Task, seen: np.ndarray, noise: np.ndarray, rng: np.random.Generator
    ) -> list[Tensor]:
        """Scaled states and actions in random order, and the critic's targets for them."""
        starts = seen[(len(seen) * rng.random(BLOCK * BATCH // LENGTH) ** RECENCY).astype(int)]
        states, steps, (usual, spread) = starts, [], self._rewards
        for _ in range(LENGTH):
            scaled = self._scaled(states)
            actions = self._draw(scaled, rng)[0]
            outcomes = np.nan_to_num(
                task.outcomes(states, self._in_bounds(actions)), nan=0, posinf=0, neginf=0
            )
            after = outcomes[:, :REWARD] + (
                rng.standard_normal((len(states), len(noise.T))) @ noise.T
            ).astype(np.float32)
            outcomes = outcomes.astype(np.float32, copy=False)
            # The critic counts from the usual reward for ever, and an ended episode forgoes that.
            reward = outcomes[:, REWARD] - usual * (1 + outcomes[:, END] * DISCOUNT / (1 - DISCOUNT))
            onward = torch.from_numpy(DISCOUNT * (1 - outcomes[:, END])) * self._soft_value(
                self._scaled(after), rng
            )
            steps.append((scaled, actions, torch.from_numpy(reward / (WORTH * spread)) + onward))
            states = np.where(outcomes[:, END:] > 0.5, starts, after)
        order = rng.permutation(LENGTH * len(starts))
        return [torch.cat(parts)[order] for parts in zip(*steps)]

    def _draw(self, states: Tensor, rng: np.random.Generator | None) -> tuple[Tensor, Tensor]:
        """Actions in [-1, 1], and their entropy up to a constant."""
        mean, logit = forward(self._policy, states, nn.functional.relu).chunk(2, dim=1)
        if rng is None:
            return mean.tanh(), torch.empty(0)
        deviation = logit.sigmoid() + LEAST_NOISE
        actions = torch.addcmul(
            mean, deviation, torch.from_numpy(rng.standard_normal(mean.shape, np.float32))
        ).tanh()
        return actions, (deviation * (1.001 - actions.square())).log().sum(dim=1)

    def _value(self, states: Tensor, actions: Tensor) -> Tensor:
        # Without the normalisation, values run away on actions that were never tried.
        inputs = torch.cat([states, actions], dim=1)
        return forward(self._critic, inputs, lambda x: nn.functional.layer_norm(x, (WIDTH,)).relu())[:, 0]

    def _soft_value(self, states: Tensor, rng: np.random.Generator) -> Tensor:
        actions, entropy = self._draw(states, rng)
        return self._value(states, actions).add(entropy, alpha=ENTROPY / WORTH)

    def _scaled(self, states: np.ndarray) -> Tensor:
        return torch.from_numpy((states - self._states[0]) / self._states[1]).float().asinh()

    def _in_bounds(self, actions: Tensor) -> np.ndarray:
        return self._actions[0] + self._actions[1] * actions.numpy()


def _layers(rng: np.random.Generator, inputs: int, outputs: int) -> list[Dense]:
    shapes = list(pairwise((inputs, WIDTH, WIDTH, outputs)))
    deviations = [(3 * rows) ** -0.5 * share for (rows, _), share in zip(shapes, (1, 1, 0.1))]
    return [Dense.random(rng, shape, deviation, deviation) for shape, deviation in zip(shapes, deviations)]
