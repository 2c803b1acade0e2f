"""SB3's callbacks and arguments mean what they do in SB3."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from contestants import LINE
from gymnasium.wrappers import TimeLimit
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import BaseCallback, EvalCallback, LogEveryNTimesteps
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import KVWriter, Logger
from stable_baselines3.common.vec_env import DummyVecEnv
from test_any_env import COUNTERS, Counter

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments import Contestant, Study, compare

pytestmark = pytest.mark.filterwarnings("ignore:.*(Monitor|same type)")


def counter():
    return TimeLimit(Counter(), 10)


def all_possible(agent):
    buffer = agent.admission.buffer
    return (buffer["next_obs"] - buffer["obs"] == [1, 0]).all()


class Rows(KVWriter, list):
    def write(self, key_values, key_excluded, step=0):
        self.append(dict(key_values))


def logging(model):
    model.set_logger(Logger(None, [rows := Rows()]))
    return rows


class Witness(BaseCallback):
    def __init__(self):
        super().__init__()
        self.events = []

    def _on_rollout_start(self):
        self.events.append("start")

    def _on_rollout_end(self):
        self.events.append("end")

    def _on_step(self):
        seen = self.locals
        shapes = [np.shape(seen[name]) for name in ("new_obs", "actions", "rewards", "dones", "infos")]
        ends = [
            (info["TimeLimit.truncated"], info["terminal_observation"][0])
            for info, done in zip(seen["infos"], seen["dones"])
            if done
        ]
        self.events.append((shapes, ends, seen["self"] is self.model))
        return True


@pytest.mark.parametrize("make", [counter, lambda: DummyVecEnv([counter])], ids=["env", "vec"])
def test_evaluating_on_the_training_env_stores_no_impossible_transition(make):
    env = make()
    agent = WorldModelAgent(env).learn(30, EvalCallback(env, n_eval_episodes=1, eval_freq=7, verbose=0))
    assert all_possible(agent) and len(agent.admission.buffer) == 30
    assert all_possible(agent.learn(5, new_episode=False))
    agent.learn(1)
    assert "step" not in vars(env.unwrapped)


def test_going_on_in_mid_episode_notices_an_evaluation_in_between():
    agent = WorldModelAgent(env := counter())
    for _ in range(3):
        agent.learn(3, reset_num_timesteps=False).learn(3, reset_num_timesteps=False)
        evaluate_policy(agent, env, 1)
    assert all_possible(agent) and agent.admission.buffer["obs"][:, 0].tolist() == [0, 1, 2, 3, 4, 5] * 3


def test_callbacks_statistics_and_logs_are_those_that_sac_gives():
    found = []
    for model in (WorldModelAgent(counter()), SAC("MlpPolicy", counter())):
        witness, rows = Witness(), logging(model)
        model.learn(45, [witness, LogEveryNTimesteps(25)], log_interval=2)
        episodes = [(each["r"], each["l"]) for each in model.ep_info_buffer]
        logged = [
            (row["time/total_timesteps"], row["rollout/ep_rew_mean"], row["time/episodes"]) for row in rows
        ]
        counts = [model.learn(5, reset_num_timesteps=reset).num_timesteps for reset in (False, True)]
        found.append((witness.events, episodes, logged, counts, len(model.ep_info_buffer)))
    assert found[0] == found[1]


def test_locals_have_a_row_for_each_env_even_while_one_resets():
    witness = Witness()
    WorldModelAgent(gym.vector.SyncVectorEnv(COUNTERS)).learn(30, witness)
    assert all(event[0] == [(3, 2), (3, 1), (3,), (3,), (3,)] for event in witness.events[1::3])


def test_resetting_the_counter_forgets_nothing_and_survives_a_checkpoint(tmp_path):
    WorldModelAgent(counter()).learn(20).learn(5, reset_num_timesteps=True).save(tmp_path / "agent")
    agent = WorldModelAgent.load(tmp_path / "agent", counter()).learn(5)
    assert (agent.num_timesteps, agent.num_labels) == (10, 30)


def test_verbose_tensorboard_no_seed_and_an_automatic_device(tmp_path, capsys):
    agent = WorldModelAgent(counter(), seed=None, verbose=1, device="auto", tensorboard_log=str(tmp_path))
    agent.learn(10, tb_log_name="mine")
    assert "ep_rew_mean" in capsys.readouterr().out and list(tmp_path.glob("mine_1/events.*"))
    quiet = WorldModelAgent(counter(), seed=None).learn(10)
    assert quiet.seed != agent.seed and not capsys.readouterr().out


def test_a_study_in_this_process_leaves_the_global_generators_alone(tmp_path):
    def states():
        return random.getstate(), np.random.get_state(), torch.get_rng_state().numpy()  # noqa: NPY002

    before = states()
    compare(Study(LINE, [Contestant("sac")], steps=5, seeds=1, episodes=1), tmp_path, workers=0)
    np.testing.assert_equal(states(), before)
