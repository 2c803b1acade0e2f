from functools import partial

import numpy as np
import pytest
import torch
from scipy import signal
from torch.nn import functional

from rmworld_gym.models import endings, network
from rmworld_gym.models.backbone import Backbone
from rmworld_gym.models.buffer import Buffer, Transition
from rmworld_gym.models.gru import GruModel
from rmworld_gym.models.mlp import MlpModel
from rmworld_gym.models.settings import NetworkSettings
from rmworld_gym.threads import one_thread

BOUNDS = np.array([[-3], [3]], np.float32)


def fitted(kind, observations, actions, fits):
    buffer, model = Buffer(1, 1), kind(1, BOUNDS, NetworkSettings(), 0)
    for t, action in enumerate(actions):
        buffer.add(Transition(observations[t], action, 0.0, observations[t + 1], False, t))
    with one_thread():
        for _ in range(fits):
            model.fit(buffer)
    return model, buffer


def forward(net, inputs):
    hidden = functional.silu(functional.silu(inputs @ net.w1 + net.b1) @ net.w2 + net.b2)
    return torch.cat([hidden, inputs], 1) @ net.w3 + net.b3


@pytest.mark.parametrize("paired", [False, True])
def test_the_gradients_are_those_that_autograd_finds_for_the_stated_loss(paired):
    rng, model = np.random.default_rng(0), MlpModel(2, BOUNDS, NetworkSettings(width=8), 0)
    net, model._can_end = model.network, True
    net.w3.data += torch.tensor(rng.normal(0, 0.1, net.w3.shape))
    inputs, targets, pairs = (
        torch.tensor(rng.random(shape, np.float32)) for shape in ((6, 3), (6, 4), (2, 3, 1))
    )
    outputs = forward(net, inputs.requires_grad_())
    errors = (outputs - targets)[:, :-1]
    errors = pairs[0] * errors[:3] + pairs[1] * errors[3:] if paired else errors
    loss = functional.huber_loss(errors, 0 * errors.detach(), delta=0.2)
    loss += 0.02 * functional.binary_cross_entropy_with_logits(outputs[:, -1], targets[:, -1])
    loss += 0.3 / 2 * sum(weight.square().sum() for weight in (net.w1, net.w2, net.w3[:8]))
    with torch.no_grad():
        found = net.gradients(inputs, partial(model._misfit_slope, targets, pairs if paired else None), 0.3)
    torch.testing.assert_close(found, list(torch.autograd.grad(loss, [*net.parameters(), inputs])))


def test_the_compiled_network_is_the_torch_network():
    rng = np.random.default_rng(0)
    net = Backbone(4, 16, 3, rng)
    net.w3.data.normal_()
    inputs = (10 * rng.normal(size=(200, 4))).astype(np.float32)
    *layers, readout = net.arrays()
    unit = np.array([[0] * 4, [1] * 4], np.float32)
    free = np.zeros((0, 4, 4), np.float32)
    phi = network.features(inputs[:, :3].copy(), inputs[:, 3:].copy(), unit, free, *layers)
    np.testing.assert_allclose(phi.T @ readout, forward(net, torch.from_numpy(inputs)).detach(), atol=1e-3)


def test_gusts_are_not_learned_as_dynamics():
    rng = np.random.default_rng(0)
    gusts = signal.lfilter([0.3], [1, -0.9], rng.normal(size=1501))
    x, actions = [0.0], []
    for t in range(1, 1501):
        actions.append(-0.5 * x[-1] - 0.9 * gusts[t - 1] + 0.3 * rng.normal())  # it leans into the gust
        x.append(0.8 * x[-1] + actions[-1] + gusts[t])
    plain = np.linalg.lstsq(np.column_stack([x[:-1], actions]), x[1:])[0][1]
    model, _ = fitted(MlpModel, np.array(x), actions, fits=8)
    ends = model.step(np.zeros((2, 1), np.float32), np.array([[-0.5], [0.5]], np.float32))[:, 0]
    assert plain < 0.4 and ends[1] - ends[0] == pytest.approx(1, abs=0.2)


def test_the_gru_finds_a_hidden_speed_that_the_mlp_cannot():
    actions = np.random.default_rng(0).normal(size=900)
    positions = np.append(0, signal.lfilter([0.3], [1, -1.6, 0.7], actions))
    errors = {}
    for kind in (MlpModel, GruModel):
        model, buffer = fitted(kind, positions, actions[:600], fits=2)
        state, misses = model.states(buffer, np.array([599])), []
        for t in range(599, 900):
            state[0, 0] = positions[t]
            state = model.step(state, np.array([[actions[t]]], np.float32))[:, :-2].copy()
            misses.append(state[0, 0] - positions[t + 1])
        errors[kind] = np.std(misses)
    assert errors[GruModel] < 0.3 * errors[MlpModel]


def test_the_fence_has_no_side_that_the_endings_do_not_need():
    buffer = Buffer(2, 1)
    steps = [((0, 0), (1, 0.5), False), ((1, 0.5), (3, 2), True), ((-1, 0), (0, 2), True)]
    for number, (obs, after, ended) in enumerate(steps):
        buffer.add(Transition(np.array(obs), np.zeros(1), 0.0, np.array(after), ended, 2 * number))
    np.testing.assert_array_equal(endings.fence(buffer), [[-np.inf, -np.inf], [np.inf, 0.5]])
