"""The time of each interface that users call. Run it on an idle machine.

python -m benchmarks.speed [start calls latency batch growth]
"""

import os
import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import cache, partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import tyro

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments.evaluation import evaluate
from rmworld_gym.models.buffer import Transition
from rmworld_gym.threads import one_thread
from rmworld_gym.wrappers import AddLimits, AddNoise, DecisionWeightedAdmission, SafetyFilter

PENDULUM, CARTPOLE, UAV = "rmworld/NoisyPendulum-v0", "rmworld/NoisyCartPole-v0", "rmworld/MultiUAV-v0"
ACT = "from rmworld_gym import WorldModelAgent as A; A('Pendulum-v1').learn(20).predict([1, 0, 0])"


def timed(function, *arguments):
    began = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - began


@cache
def trained(env_id):
    return WorldModelAgent(env_id).learn(200 if env_id == UAV else 1000)


def start():
    with tempfile.TemporaryDirectory() as folder:
        study = [
            "compare",
            "--env",
            "Pendulum-v1",
            "--agents",
            "world-model",
            "--seeds",
            "2",
            "--steps",
            "200",
        ]
        compare = (
            f"from rmworld_gym.cli import main; main({[*study, '--episodes', '1', '--out', folder + '/out']})"
        )
        commands = {
            "--help": ["train.py", "--help"],
            "import and make an env": ["-c", f"import rmworld_gym, gymnasium; gymnasium.make('{CARTPOLE}')"],
            "import SB3, for scale": ["-c", "import stable_baselines3"],
            "first action, nothing compiled": ["-c", ACT],
            "first action, cached": ["-c", ACT],
            "compare, 2 runs of 200 steps": ["-c", compare],
            "the same again": ["-c", compare],
        }
        run = partial(
            subprocess.run, env=os.environ | {"NUMBA_CACHE_DIR": folder}, check=True, capture_output=True
        )
        for name, command in commands.items():
            print(f"{name}: {timed(run, [sys.executable, *command]):.2f} s", flush=True)


def step_ms(env, steps=1000):
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(steps)]
    env.reset(seed=0)
    return 1000 / steps * timed(lambda: [env.reset() for action in actions if any(env.step(action)[2:4])])


def calls():
    for env_id in ("Pendulum-v1", PENDULUM, CARTPOLE, "Pusher-v5", UAV):
        WorldModelAgent(env_id, 1).learn(20)
        learning, agent = timed(trained, env_id), trained(env_id)
        acting = evaluate(agent, partial(gym.make, env_id), 3, 0).action_seconds
        with tempfile.TemporaryDirectory() as folder:
            saving, loading = (timed(call, f"{folder}/agent") for call in (agent.save, WorldModelAgent.load))
        print(
            f"{env_id}, ms: env {step_ms(gym.make(env_id)):.3f}, "
            f"learn {1000 * learning / agent.num_timesteps:.1f}, "
            f"predict {1000 * acting.mean():.2f}, save {1000 * saving:.0f}, load {1000 * loading:.0f}"
        )
    wrappers = {
        "AddNoise": AddNoise,
        "AddLimits": lambda env: AddLimits(env, -9, 9),
        "DecisionWeightedAdmission": partial(DecisionWeightedAdmission, admit_fraction=0.5),
        "SafetyFilter": lambda env: SafetyFilter(env, trained(PENDULUM).policy),
    }
    for name, wrap in wrappers.items():
        print(f"a step of the noisy pendulum in {name}: {step_ms(wrap(gym.make(PENDULUM))):.3f} ms")


def latency():
    for noise in ("white", "gust"):
        make = partial(gym.make, CARTPOLE, noise=noise)
        with tempfile.TemporaryDirectory() as folder:
            WorldModelAgent(make()).learn(1500).save(f"{folder}/agent")
            for deadline in (None, 0.002):
                found = evaluate(WorldModelAgent.load(f"{folder}/agent", deadline=deadline), make, 20, 0)
                mean, p99, worst = 1000 * np.append(
                    found.action_seconds.mean(), np.percentile(found.action_seconds, [99, 100])
                )
                print(
                    f"{noise}, deadline {deadline}: mean {mean:.2f}, p99 {p99:.2f}, worst {worst:.1f} ms; "
                    f"return {found.mean_return:.1f}, "
                    f"violations {found.violations.sum() / found.lengths.sum():.2%}"
                )


def replay(agent, observations):
    state = None
    for obs in observations:
        state = agent.predict(obs, state)[1]


def batch():
    for env_id in ("Pendulum-v1", PENDULUM, CARTPOLE, "InvertedPendulum-v5", "Reacher-v5"):
        agent, envs = trained(env_id), gym.make_vec(env_id, 16, vectorization_mode="sync")
        seen, state = [envs.reset(seed=0)[0]], None
        for _ in range(min(envs.envs[0].spec.max_episode_steps, 200) - 1):
            actions, state = agent.predict(seen[-1], state)
            seen.append(envs.step(actions)[0])
        times = [
            (timed(replay, agent, seen), sum(timed(replay, agent, lane) for lane in zip(*seen)))
            for _ in range(3)
        ]
        together, loop = 1000 * np.min(times, axis=0) / len(seen)
        print(f"{env_id}: 16 in a batch {together:.1f} ms, in a loop {loop:.1f}: {together / loop:.2f}")


def growth():
    """Random steps fill the buffer. Each timed stretch holds two refits; in the last, the buffer is full."""
    for size, room, stretch in (
        (1000, 10**6, 440),
        (10_000, 10**6, 4000),
        (100_000, 10**6, 4000),
        (100_000, 100_000, 4000),
    ):
        agent, env = WorldModelAgent(PENDULUM, buffer_size=room).learn(300), gym.make(PENDULUM)
        buffer, obs = agent.admission.buffer, env.reset(seed=0)[0]
        env.action_space.seed(0)
        while len(buffer) < size:
            after, reward, _, cut, _ = env.step(action := env.action_space.sample())
            buffer.add(Transition(obs, action, reward, after, False, -2 * len(buffer)))
            obs = env.reset()[0] if cut else after
        tracemalloc.start()
        with one_thread():
            agent.model.fit(buffer)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        spent = 1000 * timed(agent.learn, stretch) / stretch
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "agent.zip")
            saving, loading = (1000 * timed(call, path) for call in (agent.save, WorldModelAgent.load))
        print(
            f"{size:,} stored, then {len(buffer):,}: {spent:.2f} ms a step, {peak:.0f} MB in a refit, "
            f"save {saving:.0f} ms, load {loading:.0f} ms"
        )


PARTS = {part.__name__: part for part in (start, calls, latency, batch, growth)}


def main(parts: tyro.conf.Positional[tuple[str, ...]] = tuple(PARTS)):
    for part in parts:
        PARTS[part]()


if __name__ == "__main__":
    tyro.cli(main)
