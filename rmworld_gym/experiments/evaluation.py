"""Score a policy on seeded episodes, apart from its training."""

import random
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

import gymnasium as gym
import numpy as np
import torch

from rmworld_gym.envs.limits import is_violation

STEP_CAP = 1000
"""Steps after which an episode is cut, in an env with no time limit."""
MAX_EPISODES = 100_000


class Policy(Protocol):
    """Anything with SB3's `predict`."""

    def predict(
        self, observation: Any, /, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]: ...


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    """Sum of rewards, per episode."""
    lengths: np.ndarray
    """Steps, per episode."""
    violations: np.ndarray
    """Steps with `info["cost"] > 0`, per episode."""
    action_seconds: np.ndarray
    """Wall time of each call of `predict`."""
    capped: bool
    """Whether an episode was cut at the step cap because the env has no time limit."""

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())


def episode_seed(seed: int, episode: int) -> int:
    """A seed in [2**31, 2**32): above every training seed, yet within reach of NumPy's legacy seeding."""
    return 2**31 | int(np.random.SeedSequence([seed, episode]).generate_state(1)[0])


def evaluate(
    policy: Policy, make_env: Callable[[], gym.Env], episodes: int, seed: int, step_cap: int = STEP_CAP
) -> Evaluation:
    """Run `episodes` episodes on a fresh env, leaving the global random generators as they were.

    A policy trained under `VecNormalize` sees observations normalised by its current statistics.
    """
    if not 1 <= episodes <= MAX_EPISODES:
        raise ValueError(f"episodes must be from 1 to {MAX_EPISODES:,}, not {episodes}")
    if seed < 0:
        raise ValueError(f"seed must not be negative, not {seed}")
    normalizer = policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
    returns, (lengths, violations) = np.zeros(episodes), np.zeros((2, episodes), dtype=int)
    seconds, capped = [], False
    with _global_generators_restored(), closing(make_env()) as env:
        cap = np.inf if _has_time_limit(env) else step_cap
        for i in range(episodes):
            start = episode_seed(seed, i)
            _seed_global_generators(start)
            (obs, _), state, done = env.reset(seed=start), None, False
            while not done:
                seen = obs if normalizer is None else normalizer.normalize_obs(obs)
                first = np.array([lengths[i] == 0])
                began = time.perf_counter()
                answer = policy.predict(seen, state=state, episode_start=first, deterministic=True)
                seconds.append(time.perf_counter() - began)
                if not (isinstance(answer, tuple) and len(answer) == 2):
                    raise ValueError("predict must return the pair (action, state), as in SB3")
                action, state = answer
                if isinstance(env.action_space, gym.spaces.Discrete):
                    action = np.asarray(action).item()
                obs, reward, terminated, truncated, info = env.step(action)
                returns[i] += np.asarray(reward).item()
                if not np.isfinite(returns[i]):
                    raise ValueError(f"reward is {reward} at step {lengths[i]} of evaluation episode {i}")
                lengths[i] += 1
                violations[i] += is_violation(info)
                done = terminated or truncated
                if not done and lengths[i] >= cap:
                    done = capped = True
    return Evaluation(returns, lengths, violations, np.array(seconds), capped)


def _has_time_limit(env: gym.Env) -> bool:
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.wrappers.TimeLimit):
        env = env.env
    return isinstance(env, gym.wrappers.TimeLimit)


def _seed_global_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)  # noqa: NPY002
    torch.default_generator.manual_seed(seed)


@contextmanager
def _global_generators_restored() -> Iterator[None]:
    """SB3 draws its exploration and its batches from the global generators."""
    python_state, numpy_state = random.getstate(), np.random.get_state()  # noqa: NPY002
    try:
        with torch.random.fork_rng(devices=[]):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)  # noqa: NPY002
