"""Whether two commits train and act alike, and how fast: a hash and the CPU time of some seeded runs.

python -m benchmarks.same_runs

Run it on each commit of a change that should leave behaviour alone. It uses only public names.
"""

import hashlib
import tempfile
import time

import gymnasium as gym
import numpy as np

from rmworld_gym import WorldModelAgent
from rmworld_gym.wrappers import SafetyFilter

PENDULUM, CARTPOLE, UAV = "rmworld/NoisyPendulum-v0", "rmworld/NoisyCartPole-v0", "rmworld/MultiUAV-v0"
RUNS = {  # env, its arguments, envs side by side, steps, settings
    "pendulum": ("Pendulum-v1", {}, 1, 600, {}),
    "cart-pole, half admitted": (CARTPOLE, {}, 1, 800, {"admit_fraction": 0.5}),
    "gusts, 3 envs, evicting": (
        PENDULUM,
        {"noise": "gust"},
        3,
        900,
        {"admit_fraction": 0.6, "buffer_size": 200},
    ),
    "queries, for the return": (
        CARTPOLE,
        {"task": "swingup"},
        1,
        100,
        {"query_budget": 40, "sensitivity": "return"},
    ),
    "discrete": ("CartPole-v1", {}, 1, 400, {}),
    "mountain car": ("MountainCarContinuous-v0", {}, 1, 1200, {}),
    "reacher": ("Reacher-v5", {}, 1, 400, {}),
    "cheetah": ("HalfCheetah-v5", {}, 1, 1300, {}),
    "GRU": (PENDULUM, {"sensor_noise": 0.02}, 1, 300, {"model": "gru"}),
    "ensemble-UCB": (PENDULUM, {}, 1, 100, {"acquisition": "ensemble-ucb", "admit_fraction": 0.5}),
    "UAVs": (UAV, {}, 1, 100, {}),
    "UAVs, half admitted": (UAV, {"preset": "small"}, 1, 100, {"admit_fraction": 0.5}),
}


def trace(env_id, arguments, count, steps, settings):
    """Arrays from learning, a checkpoint, more learning, an own loop, and the safety filter."""
    env = gym.make(env_id, **arguments)
    trained_on = env if count == 1 else gym.make_vec(env_id, count, **arguments)
    with tempfile.TemporaryDirectory() as folder:
        WorldModelAgent(trained_on, seed=1, **settings).learn(steps).save(f"{folder}/agent")
        agent = WorldModelAgent.load(f"{folder}/agent", trained_on).learn(40)
    (obs, _), state = env.reset(seed=2), None
    for _ in range(30):
        action, state = agent.predict(obs, state, deterministic=False)
        after, reward, terminated, truncated, info = env.step(action)
        agent.observe(obs, action, reward, after, terminated, truncated, info)
        obs, state = (env.reset()[0], None) if terminated or truncated else (after, state)
        yield action
    if agent.policy.limit_count:
        safe = SafetyFilter(env, agent.policy)
        safe.reset(seed=3)
        yield from (safe.step(env.action_space.high / 3)[0] for _ in range(20))
    yield from (agent.admission.buffer[name] for name in ("obs", "action", "reward", "step"))
    yield from (value for _, value in sorted(agent.model.state_dict().items()))
    yield from (np.append(batch.scores, batch.realised) for batch in agent.admission.core.log)
    yield [agent.num_labels, *agent.diagnostics().values()]


if __name__ == "__main__":
    for run in RUNS.values():  # compiles what each needs
        WorldModelAgent(gym.make(run[0], **run[1])).learn(10)
    for name, run in RUNS.items():
        began, digest = time.process_time(), hashlib.sha256()
        for array in trace(*run):
            digest.update(np.asarray(array).tobytes())
        print(f"{name:<26}{digest.hexdigest()[:12]}{time.process_time() - began:7.2f} s", flush=True)
