"""The compiled networks and the policy's gradient, against torch and finite differences."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg

from rmworld_gym.agents import actor_critic, critic
from rmworld_gym.models.dense import Adam, Networks
from rmworld_gym.models.ensemble import GOING_ON, REWARD, Ensemble, Labels
from rmworld_gym.models.soap import Soap


def in_torch(networks, weights, inputs):
    values, at = inputs.expand(len(weights), -1, -1), 0
    for layer, (rows, columns) in enumerate(zip(networks.sizes, networks.sizes[1:])):
        if layer:
            values = torch.nn.functional.layer_norm(values, [rows]) if networks.normalised else values
            values = torch.nn.functional.silu(values)
        block = weights[:, at : at + (rows + 1) * columns].view(-1, rows + 1, columns)
        values, at = values @ block[:, :-1] + block[:, -1:], at + (rows + 1) * columns
    return values


@settings(deadline=None, max_examples=25, derandomize=True)
@given(st.integers(1, 3), st.integers(1, 3), st.integers(1, 9), st.booleans(), st.integers(0, 99))
def test_outputs_and_gradients_are_those_of_torch(members, depth, batch, normalised, seed):
    rng = np.random.default_rng(seed)
    networks = Networks(members, [3, *[7] * depth, 2], normalised, rng)
    networks.weights += rng.normal(0, 0.3, networks.weights.shape).astype(np.float32)
    inputs, slopes = (rng.normal(size=(members, batch, size)).astype(np.float32) for size in (3, 2))
    (outputs, tape), gradient = networks.run(inputs), np.zeros_like(networks.weights)
    by_inputs = networks.back(tape, slopes, gradient)
    leaves = [torch.tensor(each, requires_grad=True) for each in (networks.weights, inputs)]
    expected = in_torch(networks, *leaves)
    expected.backward(torch.tensor(slopes))
    for ours, theirs in zip((outputs, gradient, by_inputs), (expected.detach(), *(x.grad for x in leaves))):
        np.testing.assert_allclose(ours, theirs, atol=2e-3)


def test_adam_takes_the_steps_of_torch_and_drops_a_gradient_that_is_not_finite():
    rng, weights = np.random.default_rng(0), np.ones((2, 5), np.float32)
    theirs = torch.tensor(weights, requires_grad=True)
    adam, reference = (
        Adam(weights, longest=2.0, decay=0.1),
        torch.optim.AdamW([theirs], 0.05, betas=(0.9, 0.99), weight_decay=0.1),
    )
    for gradient in rng.normal(size=(20, 2, 5)).astype(np.float32):
        adam.gradient += gradient
        theirs.grad = torch.tensor(gradient)
        torch.nn.utils.clip_grad_norm_([theirs], 2.0)
        adam.step(0.05), reference.step()
    adam.gradient[0, 0] = np.nan
    adam.step(0.05)
    np.testing.assert_allclose(weights, theirs.detach(), atol=1e-4)


@pytest.fixture(scope="module")
def ledge():
    """x moves by a / 4, with more noise on the right. Past 1 the episode ends, and that pays -5."""
    rng = np.random.default_rng(0)
    x, a = rng.uniform(-1, 1, (2, 3000, 1)).astype(np.float32)
    after = x + a / 4 + np.where(x < -0.3, 0.1, 0.01) * rng.normal(size=x.shape)
    ended, ensemble = after[:, 0] > 1, Ensemble(1, 1, 32, rng)
    ensemble.fit(Labels(x, a, after, np.where(ended, -5, x[:, 0]), after[:, 0], ended), np.ones(1), 1500, rng)
    return ensemble


def test_the_ensemble_learns_where_it_is_noisy_and_what_an_ending_pays(ledge):
    z, actions = ledge.scaled(np.array([[-0.7], [0.3], [0.95]])), np.float32([[0], [0], [1]])
    calm, shaken = (ledge.step(0, z, actions, np.full_like(z, size)) for size in (0, 1))
    np.testing.assert_allclose((shaken.states - calm.states)[:2, 0], [0.1, 0.01], rtol=0.2, atol=0.004)
    np.testing.assert_allclose(calm.outcomes[[REWARD, GOING_ON]], [[-0.7, 0.3, -5], [1, 1, 0]], atol=0.1)


def test_the_policy_gradient_is_the_slope_of_the_imagined_return(ledge, monkeypatch):
    monkeypatch.setattr(critic, "OUTLYING", 1e9)
    rng = np.random.default_rng(1)
    learner = actor_critic.ActorCritic(ledge, np.zeros(1, int), 1, rng)
    learner.rescale(np.array([-0.1, 0.1]), np.zeros(2, bool))
    learner._policy.weights += rng.normal(0, 0.05, learner._policy.weights.shape).astype(np.float32)
    start, dither = rng.uniform(-0.8, 0.8, (2, 64, 1)).astype(np.float32)
    (scale, unit, *_), temperature = learner._rewards, learner._temperature[0]

    def rollout():
        z, total, reached, draws, steps = start, 0, 1, [], []
        for _ in range(4):
            draws.append(learner._draw(z, dither))
            steps.append(ledge.step(0, z, draws[-1].actions, 0 * z))
            z, (reward, excess, going_on) = steps[-1].states, steps[-1].outcomes.astype(float)
            extra = temperature * draws[-1].entropy - actor_critic.PRICE * np.maximum(excess, 0)
            total, reached = (
                total + reached * (reward + scale * extra),
                reached * learner.discount * going_on,
            )
        return np.mean(total / unit + reached * learner._critic.with_slopes(z)[0]), draws, steps

    learner._ascend(0, *rollout()[1:])
    gradient, weights = learner._optimiser.gradient, learner._policy.weights
    for direction in (gradient, gradient * (rng.random(gradient.shape) < 0.3)):
        nudge = 1e-3 * direction / np.linalg.norm(direction)
        weights += nudge
        above = rollout()[0]
        weights -= 2 * nudge
        assert rollout()[0] - above == pytest.approx(2 * np.sum(gradient * nudge), rel=0.03)
        weights += nudge


def test_the_critic_learns_slopes_across_the_line_that_its_states_lie_on():
    rng = np.random.default_rng(0)
    value, slope = critic.Critic(2, 32, rng), np.float32([1, -0.5])
    for _ in range(600):
        z = np.float32(rng.normal(size=(64, 1)) * [1, 1])
        value.fit(z, z @ slope, np.tile(slope / 64, (64, 1)), np.full(64, 1 / 64, np.float32), 2e-3)
    values, slopes = value.with_slopes(np.float32([[-0.5, -0.5], [0.5, 0.5]]))
    np.testing.assert_allclose(values, [-0.25, 0.25], atol=0.1)
    np.testing.assert_allclose(slopes, [slope, slope], atol=0.2)


def test_soap_steps_along_the_orthogonal_factor_of_a_steady_gradient():
    rng = np.random.default_rng(0)
    network, gradient = Networks(1, [3, 4, 5], False, rng), rng.normal(size=41)
    optimiser = Soap(network, 100.0)
    for _ in range(300):
        before = network.weights.copy()
        optimiser.gradient += gradient
        optimiser.step(1e-3)
    for part, size in ((slice(16), 4), (slice(16, 41), 5)):
        step = (before - network.weights)[0, part].reshape(size, size) / 1e-3
        np.testing.assert_allclose(step, linalg.polar(gradient[part].reshape(size, size))[0], atol=0.15)
