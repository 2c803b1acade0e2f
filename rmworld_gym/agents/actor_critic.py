"""A policy and its value, improved by gradients through imagined rollouts (SVG; Heess et al., 2015).

The policy is a Gaussian squashed by tanh. It ascends

    J = sum over t < H of c[0..t) (r[t] + temperature entropy[t] - price excess[t]+) + c[0..H) V(z[H]),

where c is the discount times the chance of going on. V is fitted to the same rollouts' lambda returns.
States z are in the ensemble's units, and actions in [-1, 1]. A running average of the policy's weights is
what acts, since the last weights swing. That swing is useful for exploring, so drawn actions come from them.
"""

import copy
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numba import float32
from scipy.special import softmax

from rmworld_gym.agents.critic import Critic, lengths
from rmworld_gym.models.dense import Adam, Networks, Tape, kernel, logistic
from rmworld_gym.models.ensemble import EXCESS, GOING_ON, MEMBERS, REWARD, Ensemble, Imagined, recent
from rmworld_gym.models.soap import Soap
from rmworld_gym.planning.choices import rounded

WIDTH, BATCH, RATE = 64, 64, 3e-3
SETTLING = 4000  # updates after which the rate has fallen to 1 / sqrt(2) of that
STEPS = 5  # H; the gradients of longer rollouts are too noisy on contacts
NEAREST, FARTHEST = 60, 200  # 1 / (1 - discount)
LAMBDA = 0.9
AVERAGING = 0.003  # rate of the running average of the policy's weights
NOISE = 0.5  # share of the predicted deviations that is drawn; on a gait most of them are the model's error
ENTROPY = -0.75  # aimed at, for each action
HOTTEST = 0.5  # temperature, in reward scales; a task that needs precision would otherwise drown in noise
PRICE = 30.0  # of a unit of excess over a limit, in reward scales
STARTS, ROLL = 256, 20  # rollouts whose states the updates start from, and their steps

Array = np.ndarray


class Draw(NamedTuple):
    actions: Array
    entropy: Array
    squashed: Array
    """The actions before any rounding to choices."""
    noise: Array
    outputs: Array
    tape: Tape


class ActorCritic:
    def __init__(self, ensemble: Ensemble, edges: Array, action_size: int, rng: np.random.Generator):
        self.ensemble, self._edges, self._m, n = ensemble, edges, action_size, ensemble.units.shape[1]
        self._policy = Networks(1, [n, WIDTH, WIDTH, 2 * action_size], True, rng)
        self._averaged, self._optimiser = copy.deepcopy(self._policy), Soap(self._policy, 1.0)
        self._critic = Critic(n, WIDTH, rng)
        self._temperature = np.array([0.1])
        self._rewards = np.array([1.0, 1, 0, 0, 0])  # their scale, the value's unit and bounds, the discount

    @property
    def discount(self) -> float:
        return float(self._rewards[-1])

    def act(self, z: Array, rng: np.random.Generator | None = None) -> Array:
        """The likeliest actions, or with `rng` drawn ones."""
        if rng is None:
            return self._chosen(np.tanh(self._averaged(z[None])[0, :, : self._m]))
        return self._draw(z, rng.standard_normal((len(z), self._m), np.float32)).actions

    def value(self, z: Array) -> Array:
        return self._critic.settled(z) * float(self._rewards[1])

    def rescale(self, rewards: Array, ended: Array) -> None:
        """The value looks far, unless episodes can end. Then a long view invites a lander to hover, and a
        body to stand before it has learned to move. So it grows with training, as far as lasting pays."""
        scale = float(rewards[~ended].std() if not ended.all() else 0) or float(np.abs(rewards).mean()) or 1.0
        grown = np.clip(rewards.mean() / scale, 0, 1) * min(self._optimiser.steps / (3 * SETTLING), 1)
        view = NEAREST + (FARTHEST - NEAREST) * (grown if ended.any() else 1)
        unit = (np.abs(rewards).mean() + rewards.std() or 1.0) * view / 4
        bounds = np.array([min(rewards.min(), 0), max(rewards.max(), 0)]) * view / unit
        self._rewards[:] = scale, unit, *bounds, 1 - 1 / view

    def imitate(self, z: Array, actions: Array, updates: int, rng: np.random.Generator) -> None:
        """Fit the policy's likeliest actions to `actions`."""
        adam = Adam(self._policy.weights, 1.0)
        for update in range(updates):
            rows = rng.integers(len(z), size=STARTS)
            outputs, tape = self._policy.run(z[None, rows])
            errors = np.tanh(outputs[0, :, : self._m]) - actions[rows]
            self._policy.back(tape, np.hstack([errors, 0 * errors])[None] / len(rows), adam.gradient)
            adam.step(3 * RATE * (1 - update / updates))
        self._averaged.weights[:] = self._policy.weights

    def improve(self, seen: Array, updates: int, rng: np.random.Generator, policy_too: bool = True) -> None:
        """From states that the policy reaches in the ensemble, starting at those `seen`."""
        for update in range(updates):
            if update % (STARTS // 2) == 0:
                starts = self._visited(seen[recent(len(seen), STARTS, rng)], rng)
            rate = RATE / (1 + self._optimiser.steps / SETTLING) ** 0.5
            self._update(
                update % MEMBERS, starts[rng.integers(len(starts), size=BATCH)], rate, policy_too, rng
            )

    def returns(self, z: Array) -> Array:
        """The averaged policy's imagined return from each of `z`, without noise, ended by the value."""
        z, (scale, *_) = np.tile(z, (MEMBERS, 1)), self._rewards
        total, reached = np.zeros(len(z)), np.ones(len(z))
        for _ in range(ROLL):
            step = self.ensemble.step(None, z, self.act(z), 0 * z)
            z, (reward, excess, going_on) = step.states, step.outcomes
            total += reached * (reward - PRICE * scale * np.maximum(excess, 0))
            reached *= self.discount * going_on
        return (total + reached * self.value(z)).reshape(MEMBERS, -1).mean(axis=0)

    def state_dict(self) -> dict[str, Array]:
        """The arrays themselves, so that writing to them loads a state."""
        parts: dict[str, Soap | Critic | Ensemble] = {
            "policy": self._optimiser,
            "value": self._critic,
            "ensemble": self.ensemble,
        }
        arrays = {f"{part}.{name}": each for part in parts for name, each in parts[part].state_dict().items()}
        own = {"averaged": self._averaged.weights, "temperature": self._temperature, "rewards": self._rewards}
        return arrays | own

    def _chosen(self, squashed: Array) -> Array:
        return squashed if len(self._edges) == 1 else 2 * rounded(squashed, self._edges) - 1

    def _draw(self, z: Array, noise: Array) -> Draw:
        outputs, tape = self._policy.run(z[None])
        squashed, entropy = _squash(outputs[0], noise)
        return Draw(self._chosen(squashed), entropy, squashed, noise, outputs[0], tape)

    def _noises(
        self, steps: int, shape: tuple[int, ...], rng: np.random.Generator
    ) -> Iterator[tuple[Array, Array]]:
        """For the policy and for the ensemble, at each step."""
        count, n = shape
        dither, noise = (rng.standard_normal((steps, count, size), np.float32) for size in (self._m, n))
        return zip(dither, NOISE * noise)

    def _visited(self, z: Array, rng: np.random.Generator) -> Array:
        alive, visited = np.ones(len(z), bool), []
        for dither, noise in self._noises(ROLL, z.shape, rng):
            visited.append(z[alive])
            step = self.ensemble.step(None, z, self._draw(z, dither).actions, noise)
            order = rng.permutation(len(z))  # so that each state meets another member next
            z, alive = step.states[order], (alive & (step.outcomes[GOING_ON] > 0.5))[order]
        return np.concatenate(visited)

    def _update(self, member: int, z: Array, rate: float, policy_too: bool, rng: np.random.Generator) -> None:
        draws, steps, later = [], [], z
        for dither, noise in self._noises(STEPS, z.shape, rng):
            draws.append(self._draw(later, dither))
            steps.append(self.ensemble.step(member, later, draws[-1].actions, noise))
            later = steps[-1].states
        reached, returns, slopes = self._ascend(member, draws, steps)
        self._optimiser.step(rate * policy_too)
        firsts = np.concatenate([z, steps[0].states])
        self._critic.fit(firsts, returns[:2].ravel(), np.concatenate(slopes[:2]), reached[:2].ravel(), rate)

        surplus = min(max(float(draws[0].entropy.sum()) / len(z), -2), 2)
        self._temperature[0] = min(self._temperature[0] * (1 - 2e-3 * surplus), HOTTEST)
        share = 8 / (8 + self._optimiser.steps)  # early weights are soon forgotten
        self._averaged.weights += max(AVERAGING, share) * (self._policy.weights - self._averaged.weights)

    def _ascend(
        self, member: int, draws: list[Draw], steps: list[Imagined]
    ) -> tuple[Array, Array, list[Array]]:
        """Add the gradient of -J to the policy's.

        Returns each step's weight c / B, its lambda return, and the slopes of J in its state.
        """
        (B, n), (scale, unit, low, high, discount) = steps[0].states.shape, self._rewards.tolist()
        last, last_slopes = self._critic.with_slopes(steps[-1].states)
        returns = self._critic.settled(np.concatenate([step.states for step in steps])).reshape(-1, B)
        returns = np.minimum(np.maximum(returns, low), high)
        outcomes = np.concatenate(
            [rows for s, d in zip(steps, draws) for rows in (s.outcomes, d.entropy[None])]
        )
        prices = 1 / unit, PRICE * scale / unit, float(self._temperature[0]) * scale / unit
        reached, by_outcomes = _returns(outcomes.reshape(-1, 4, B), last, returns, discount, *prices)
        by_z, rising = -reached[-1, :, None] * last_slopes, []
        for step, draw, slopes in reversed(list(zip(steps, draws, by_outcomes))):
            by_inputs = self.ensemble.back(step, by_z, slopes[:3])
            by_actions = by_inputs[:, n:]
            for first, end in pairwise(self._edges):  # a choice counts against those that it competes with
                losses = self._choice_losses(member, step, slice(first, end), by_z, slopes[:3])
                odds = softmax(3 * draw.squashed[:, first:end], axis=1)
                by_actions[:, first:end] = (losses - np.sum(odds * losses, axis=1, keepdims=True)) / 2
            by_outputs = _squash_slopes(draw.outputs, draw.noise, draw.squashed, by_actions, slopes[3])
            by_z = self._policy.back(draw.tape, by_outputs[None], self._optimiser.gradient)[0]
            by_z = by_z * (len(self._edges) == 1) + by_inputs[:, :n]  # a choice has no slope in the state
            whole, cut = lengths(by_z)
            by_z *= cut / whole
            rising.append(-by_z)
        return reached, returns, rising[::-1]

    def _choice_losses(
        self, member: int, step: Imagined, choice: slice, by_z: Array, by_outcomes: Array
    ) -> Array:
        """(B, options): -J, to first order, had each been taken. No label tells the slopes between them."""
        count, (B, n) = choice.stop - choice.start, by_z.shape
        inputs = step.tape.inputs.repeat(count, axis=0)
        inputs[..., n:][..., choice] = 2 * np.eye(count)[:, None] - 1
        z, actions = (part.reshape(count * B, -1).copy() for part in np.split(inputs, [n], axis=2))
        states, outcomes, *_ = self.ensemble.step(member, z, actions, 0 * z)
        losses = np.einsum("cbn,bn->bc", states.reshape(count, B, n), by_z)
        return losses + np.einsum("ocb,ob->bc", outcomes.reshape(3, count, B), by_outcomes)


@kernel
def _log_deviation(output: float) -> tuple[float, float]:
    """And its slope."""
    gate = logistic(output + float32(1.5))
    return float32(4.5) * gate - float32(4), float32(4.5) * gate * (float32(1) - gate)


@kernel
def _squash(outputs: Array, noise: Array) -> tuple[Array, Array]:
    """Actions, and their entropy over that aimed at."""
    batch, m = noise.shape
    actions, entropy = np.empty((batch, m), np.float32), np.empty(batch, np.float32)
    for b in range(batch):
        volume = 1.0
        for j in range(m):
            deviation = np.exp(_log_deviation(outputs[b, m + j])[0])
            a = actions[b, j] = 2 * logistic(float32(2) * (outputs[b, j] + deviation * noise[b, j])) - 1
            volume *= deviation * (1.0001 - a * a)
        entropy[b] = np.log(volume) + (np.log(2 * np.pi * np.e) / 2 - ENTROPY) * m
    return actions, entropy


@kernel
def _squash_slopes(
    outputs: Array, noise: Array, actions: Array, by_actions: Array, by_entropy: Array
) -> Array:
    batch, m = noise.shape
    slopes = np.empty((batch, 2 * m), np.float32)
    for b in range(batch):
        for j in range(m):
            a, (log_deviation, slope) = actions[b, j], _log_deviation(outputs[b, m + j])
            slopes[b, j] = by_actions[b, j] * (1 - a * a) - by_entropy[b] * 2 * a
            slopes[b, m + j] = (slopes[b, j] * np.exp(log_deviation) * noise[b, j] + by_entropy[b]) * slope
    return slopes


@kernel
def _returns(
    outcomes: Array,
    last: Array,
    returns: Array,
    discount: float,
    worth: float,
    price: float,
    temperature: float,
) -> tuple[Array, Array]:
    """The weights c / B (H + 1, B), and the slopes of -J in `outcomes` (H, 4, B), which end in the entropy.

    `last` holds the values after the last step. `returns` (H, B) comes as the value after each step,
    and leaves as the lambda return before it.
    """
    steps, _, batch = outcomes.shape
    reached, slopes = np.empty((steps + 1, batch), np.float32), np.empty(outcomes.shape, np.float32)
    for b in range(batch):
        reached[0, b] = 1 / batch
        for t in range(steps):
            reached[t + 1, b] = reached[t, b] * discount * outcomes[t, GOING_ON, b]
        to_come, following = last[b], returns[-1, b]
        for t in range(steps - 1, -1, -1):
            excess, onward, weight = (
                outcomes[t, EXCESS, b],
                discount * outcomes[t, GOING_ON, b],
                -reached[t, b],
            )
            reward = (
                worth * outcomes[t, REWARD, b] + temperature * outcomes[t, -1, b] - price * max(excess, 0)
            )
            slopes[t, REWARD, b], slopes[t, EXCESS, b] = weight * worth, -weight * price * (excess > 0)
            slopes[t, GOING_ON, b], slopes[t, -1, b] = weight * discount * to_come, weight * temperature
            to_come = reward + onward * to_come
            following = returns[t, b] = reward + onward * (LAMBDA * following + (1 - LAMBDA) * returns[t, b])
    return reached, slopes
