import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from contestants import LINE, Constant, Line

from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.evaluation import evaluate


def test_an_env_with_no_time_limit_is_cut_at_the_cap_and_says_so():
    endless = evaluate(Constant(1.0), Line, 2, 0, step_cap=3)
    assert (endless.returns.tolist(), endless.violations.tolist(), endless.capped) == ([3, 3], [3, 3], True)
    limited = evaluate(Constant(0.0), lambda: gym.make(LINE), 1, 0, step_cap=3)
    assert (limited.lengths.tolist(), limited.violations.tolist(), limited.capped) == ([5], [0], False)


def test_state_is_carried_within_an_episode_only():
    calls = []

    class Counter:
        def predict(self, obs, state=None, episode_start=None, deterministic=False):
            calls.append((state, episode_start.tolist(), deterministic))
            return np.zeros(1), (state or 0) + 1

    evaluate(Counter(), Line, 2, 0, step_cap=2)
    assert calls == [(None, [True], True), (1, [False], True)] * 2


def test_a_random_policy_is_repeatable_and_leaves_the_global_generators_alone():
    def draw():
        return random.random() + np.random.rand() + torch.rand(1).item()  # noqa: NPY002

    def seed():
        random.seed(0), np.random.seed(0), torch.manual_seed(0)  # noqa: NPY002

    class Random:
        def predict(self, obs, **_):
            return np.array([draw()]), None

    seed()
    expected = draw()
    seed()
    first = evaluate(Random(), Line, 1, 0, step_cap=2)
    assert draw() == expected
    assert evaluate(Random(), Line, 1, 0, step_cap=2).mean_return == first.mean_return


@pytest.mark.parametrize(("env_id", "args"), [("Pendulum-v9", {}), ("no_such:Env-v0", {}), (LINE, {"x": 1})])
def test_a_wrong_id_or_argument_is_one_line(env_id, args):
    with pytest.raises(ValueError, match=r"^cannot make env [^\n]+$"):
        make_env(env_id, args)
