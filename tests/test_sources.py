from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from stable_baselines3 import SAC, TD3
from stable_baselines3.common.env_util import make_vec_env

from rmworld_gym import WorldModelAgent
from rmworld_gym.acquisition.rollouts import followed, return_slopes
from rmworld_gym.acquisition.target_set import TargetSet
from rmworld_gym.envs.pendulum import swing, swing_reward
from rmworld_gym.experiments import Contestant, Study, compare
from rmworld_gym.experiments.admission_log import admission_table, plot_admission
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.wrappers import AdmissionReplayBuffer, Pool, Simulator

PENDULUM, NOISY = "Pendulum-v1", "rmworld/NoisyPendulum-v0"


def observe(angle, speed):
    return np.stack([np.cos(angle), np.sin(angle), speed], axis=-1)


def step(obs, action):
    angle = np.arctan2(obs[1], obs[0])
    return observe(*swing(angle, obs[2], action[0])), swing_reward(angle, obs[2], action[0]), False


def states(count, rng):
    return observe(rng.uniform(-np.pi, np.pi, count), rng.uniform(-8, 8, count))


def pool(count=500):
    rng = np.random.default_rng(0)
    obs, actions = states(count, rng), rng.uniform(-2, 2, (count, 1))
    next_obs, rewards, _ = zip(*map(step, obs, actions))
    return Pool(obs, actions, rewards, next_obs)


@pytest.mark.parametrize("source", [Simulator(step, states), pool(4000)], ids=["simulator", "pool"])
def test_sixty_labels_and_no_step_swing_the_pendulum_up(source):
    agent = WorldModelAgent(PENDULUM, source=source, query_budget=60).learn(0).learn(0)
    assert (agent.num_timesteps, agent.num_labels, agent.query_cost) == (0, 60, 60)
    assert evaluate(agent, lambda: gym.make(PENDULUM), 3, 0).mean_return > -300  # random gives -1,200


def test_it_starts_from_a_whole_log_with_no_steps():
    agent = WorldModelAgent(PENDULUM, source=pool(2000), query_budget=2000).learn(0)
    assert (agent.num_timesteps, agent.num_labels) == (0, 2000)
    assert evaluate(agent, lambda: gym.make(PENDULUM), 3, 0).mean_return > -300


@pytest.mark.parametrize("given_reward", [False, True])
def test_sensitivities_of_the_return_match_finite_differences(given_reward):
    reward = (lambda obs, action, after: after[:, 0] - 0.1 * obs[:, 2] ** 2) if given_reward else None
    agent = WorldModelAgent(PENDULUM, source=pool(), reward=reward).query(80)
    model, task, rng = agent.model, agent.policy.task, np.random.default_rng(0)
    plan = agent.predict(observe(0.25, -0.3))[1][0].course.path
    plan = followed(task, plan._replace(actions=plan.actions.clip(-1.6, 1.6)))
    assert np.abs(plan.gains).max() > 1

    def total(change):
        shifted = replace(task, model=model.shifted(change))
        path = followed(shifted, plan)
        return shifted.outcomes(path.states[:-1], path.actions)[:, -2].sum(dtype=float)

    targets = TargetSet(3, 1, None)
    targets.add(plan.states[:-1], plan.actions, return_slopes(task, plan))
    G = targets.sensitivities(model.features, lambda: model.noise_root).T @ np.linalg.inv(model.noise_root)
    changes = 2e-4 * rng.normal(size=(8, *G.shape))
    differences = np.array([(total(change) - total(-change)) / 2 for change in changes])
    np.testing.assert_allclose(np.sum(G * changes, axis=(1, 2)), differences, atol=0.05 * differences.std())


@pytest.mark.parametrize("method", ["random", "entropy", "ensemble-ucb", "on-task", "variance"])
def test_every_baseline_spends_the_same_budget_on_each_kind_of_source(method):
    costly = Simulator(step, states, cost=lambda obs, action: 1 + np.abs(obs[:, 2]) / 8)
    assert 19 < WorldModelAgent(PENDULUM, source=costly, acquisition=method).query(20).query_cost <= 20
    env = gym.make("rmworld/MultiUAV-v0", served_labels=False)
    agent = WorldModelAgent(env, acquisition=method, query_budget=180).learn(16)
    assert 9 < agent.query_cost <= 10 and agent.query_cost == pytest.approx(env.unwrapped.probe_cost)


def test_importance_steers_the_labels():
    def speeds(side):
        weights = lambda obs, action: torch.relu(side * obs[:, 2] - 2)  # noqa: E731
        agent = WorldModelAgent(PENDULUM, source=pool(), importance=weights).query(40)
        return agent.admission.buffer["obs"][8:, 2]

    assert speeds(1).mean() > 2 and speeds(-1).mean() < -2


def test_labels_do_not_chase_noise_that_no_label_removes():
    rng = np.random.default_rng(0)

    def noisy(obs, action):
        after, reward, _ = step(obs, action)
        return after + np.array([0, 0, rng.normal(0, 0.5) * (obs[1] > 0.7)]), reward, False

    def share(function):
        agent = WorldModelAgent(PENDULUM, source=Simulator(function, states)).query(120)
        return np.mean(agent.admission.buffer["obs"][:, 1] > 0.7)

    assert share(noisy) < share(step) + 0.12


def test_labels_of_a_batch_keep_their_distance():
    agent = WorldModelAgent(PENDULUM, source=pool(), spacing=2.0).query(40)
    for batch in agent.admission.core.log:
        places = batch.chosen.places
        assert (np.linalg.norm(places[:, None] - places, axis=2) + 9 * np.eye(len(places))).min() >= 2


def test_a_failing_simulator_loses_no_label_that_was_paid_for():
    answers = iter(range(14))

    def failing(obs, action):
        return step(obs, action) if next(answers, None) is not None else (np.full(3, np.nan), 0, False)

    agent = WorldModelAgent(PENDULUM, source=Simulator(failing, states))
    with pytest.raises(ValueError, match="next observation that the simulator gave"):
        agent.query(30)
    assert agent.num_labels == agent.query_cost == len(agent.admission.buffer) == 14


def test_a_pool_gives_each_row_once_across_a_checkpoint_and_then_runs_dry(tmp_path):
    WorldModelAgent(PENDULUM, source=pool(30), posterior="low-rank").query(18).save(tmp_path / "agent")
    agent = WorldModelAgent.load(tmp_path / "agent", PENDULUM, source=pool(30)).query(100)
    assert agent.query_cost == len(np.unique(agent.admission.buffer["obs"], axis=0)) == 30


@pytest.mark.parametrize("env_id", [NOISY, "rmworld/NoisyCartPole-v0"])
def test_an_envs_simulator_takes_the_steps_that_the_env_takes(env_id):
    env = gym.make(env_id, noise="none")
    simulator, obs = env.unwrapped.simulator(0), env.reset(seed=0)[0]
    for action in np.linspace(-1, 1, 8, dtype=np.float32)[:, None]:
        simulated = simulator.step(obs, action)
        obs, reward, terminated, _, _ = env.step(action)
        np.testing.assert_allclose(np.hstack(simulated), [*obs, reward, terminated], atol=1e-5)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: WorldModelAgent(PENDULUM, query_budget=5).learn(0), "no probes and no simulator"),
        (lambda: WorldModelAgent(gym.wrappers.ClipReward(gym.make(NOISY), -1)).query(5), "ClipReward"),
        (lambda: WorldModelAgent(NOISY, model="gru").query(5), "with memory"),
        (lambda: WorldModelAgent("rmworld/MultiUAV-v0").query(5), "probes"),
        (lambda: WorldModelAgent("rmworld/NoisyCartPole-v0", source=pool()), "the pool has 3 and 1"),
        (lambda: WorldModelAgent(PENDULUM, source=Simulator(step, ([0], [1]))), "must hold 3 values"),
        (lambda: WorldModelAgent(PENDULUM, source="log.csv"), "Simulator or a Pool"),
        (lambda: Pool([[0], [1]], [0, 0], [0], [[0], [1]]), "rewards has shape"),
        (lambda: Pool([[0], [np.nan]], [0, 0], [0, 0], [[0], [1]]), "row 1 of the pool's obs"),
    ],
)
def test_a_source_that_cannot_be_used_is_refused_with_the_cause(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


@pytest.mark.parametrize(
    "options",
    [{}, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}],
)
def test_a_replay_buffer_becomes_a_pool_of_true_transitions(options):
    model = SAC(
        "MlpPolicy", make_vec_env(PENDULUM, 2), buffer_size=440, learning_starts=999, **options
    ).learn(500)
    logged = Pool.from_replay_buffer(model.replay_buffer)
    assert len(logged.obs) >= 436 and not logged.terminated.any()
    np.testing.assert_allclose(
        [step(*pair)[0] for pair in zip(logged.obs, logged.actions)], logged.next_obs, atol=1e-4
    )


@pytest.mark.parametrize(("algorithm", "envs"), [(SAC, 1), (TD3, 2)])
def test_sb3_trains_from_admitted_transitions(algorithm, envs, tmp_path):
    model = algorithm(
        "MlpPolicy",
        make_vec_env(PENDULUM, envs),
        buffer_size=64,
        learning_starts=4,
        train_freq=4,
        batch_size=16,
        policy_kwargs={"net_arch": [8]},
        replay_buffer_class=AdmissionReplayBuffer,
        replay_buffer_kwargs={"admit_fraction": 0.25},
    ).learn(448)
    model.save_replay_buffer(tmp_path / "buffer")
    model.load_replay_buffer(tmp_path / "buffer")
    buffer = model.replay_buffer
    assert buffer.admission.core.labels == 112 and 60 <= buffer.size() <= 64
    batch = buffer.sample(200)
    expected = [
        step(obs, 2 * action)[0] for obs, action in zip(batch.observations.numpy(), batch.actions.numpy())
    ]
    np.testing.assert_allclose(batch.next_observations, expected, atol=1e-4)
    assert not batch.dones.any()


def test_the_log_accounts_for_every_label_and_its_scores_come_true(tmp_path):
    agent = WorldModelAgent(NOISY, admit_fraction=0.5).learn(640)
    table = admission_table(agent.admission.core.log)
    assert table["reason"].value_counts().to_dict() == {"stream": 160, "block": 160}
    batches = table.dropna().groupby("batch").agg({"score": "sum", "realised": "first"})
    assert 0.1 < (batches["realised"] / batches["score"]).median() < 10
    plot_admission(agent.admission.core.log, tmp_path / "admission.png")
    assert (tmp_path / "admission.png").stat().st_size > 10_000


def test_compare_evaluates_at_each_query_cost(tmp_path):
    study = Study(NOISY, [Contestant("world-model", query_costs=(10, 25))], steps=0, seeds=1, episodes=1)
    curves = compare(study, tmp_path, workers=1).curves
    assert curves[["steps", "labels", "query_cost"]].to_numpy().tolist() == [[0, 10, 10], [0, 25, 25]]
