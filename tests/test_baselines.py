import gymnasium as gym
import pytest

from rmworld_gym.agents import baselines, zoo
from rmworld_gym.agents.baselines import BASELINES, baseline_settings, make_baseline


@pytest.mark.parametrize("name", BASELINES)
def test_every_baseline_learns_and_acts(name):
    env = gym.make("CartPole-v1" if name == "dqn" else "Pendulum-v1")
    short = {"n_steps": 16} if name == "ppo" else {"learning_starts": 2, "train_freq": 1, "gradient_steps": 1}
    model = make_baseline(name, env, 0, **short).learn(4)
    assert model._n_updates > 0
    assert env.action_space.contains(model.predict(env.reset(seed=0)[0])[0])


def test_every_zoo_entry_holds_only_settings_that_its_algorithm_takes():
    for name, baseline in BASELINES.items():
        for entry in zoo.entries(baseline.algorithm).values():
            assert baseline_settings(name, None, **entry).keys() >= entry.keys()


def test_zoo_settings_follow_the_env_or_are_borrowed():
    noisy = gym.make("rmworld/NoisyPendulum-v0")
    assert make_baseline("sac", gym.make("Pendulum-v1"), 0).learning_rate == 1e-3
    assert make_baseline("sac", noisy, 0).learning_rate == 3e-4
    ppo = make_baseline("ppo", noisy, 0, zoo="Pendulum-v1")
    assert (ppo.n_envs, ppo.gamma, ppo.use_sde) == (4, 0.9, True)
    assert len({id(env.unwrapped) for env in ppo.env.envs}) == 4
    assert make_baseline("ppo", gym.make("Acrobot-v1"), 0).get_vec_normalize_env() is not None


def test_td3_explores_and_does_not_wait_ten_thousand_steps():
    td3 = make_baseline("td3", gym.make("Pendulum-v1"), 0)
    assert (td3.learning_starts, td3.gamma) == (100, 0.98)
    assert td3.action_noise is not None


def test_sac_utd10_makes_ten_updates_a_step_and_leaves_the_callers_settings_alone():
    network = {"net_arch": [4]}
    sac = make_baseline("sac-utd10", gym.make("Pendulum-v1"), 0, learning_starts=2, policy_kwargs=network)
    assert sac.learn(3)._n_updates == 10
    assert network == {"net_arch": [4]}


def test_a_swept_rate_keeps_zoos_schedule():
    ppo = make_baseline("ppo", gym.make("CartPole-v1"), 0, learning_rate=0.01)
    assert ppo.lr_schedule(0.5) == pytest.approx(0.005)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(baselines, "find_spec", lambda name: None)
    with pytest.raises(ImportError, match=r"\[contrib\]"):
        make_baseline("tqc", gym.make("Pendulum-v1"), 0)
