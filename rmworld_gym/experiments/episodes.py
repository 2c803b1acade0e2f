"""One episode of a policy, step by step."""

import time
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

import gymnasium as gym
import numpy as np

STEP_CAP = 1000
"""Steps after which an episode is cut, in an env with no time limit."""


class Policy(Protocol):
    """Anything with SB3's `predict`."""

    def predict(
        self, observation: Any, /, state: Any = None, episode_start: Any = None, deterministic: bool = True
    ) -> tuple[Any, Any]: ...


class Played(NamedTuple):
    state: Any
    """What `predict` returned beside the action."""
    seconds: float
    """The wall time of `predict`."""
    next_obs: Any
    reward: Any
    terminated: bool
    truncated: bool
    info: dict[str, Any]


def episode_seed(seed: int, episode: int) -> int:
    """A seed in [2**31, 2**32): above every training seed, yet within reach of NumPy's legacy seeding."""
    return 2**31 | int(np.random.SeedSequence([seed, episode]).generate_state(1)[0])


def play(policy: Policy, env: gym.Env, seed: int, most_steps: int) -> Iterator[Played]:
    """A policy trained under `VecNormalize` sees observations normalised by its current statistics."""
    normalizer, (obs, _), state = normalizer_of(policy), env.reset(seed=seed), None
    for step in range(most_steps):
        seen, first = obs if normalizer is None else normalizer.normalize_obs(obs), np.array([step == 0])
        began = time.perf_counter()
        answer = policy.predict(seen, state=state, episode_start=first, deterministic=True)
        seconds = time.perf_counter() - began
        if not (isinstance(answer, tuple) and len(answer) == 2):
            raise ValueError("predict must return the pair (action, state), as in SB3")
        action, state = answer
        if isinstance(env.action_space, gym.spaces.Discrete):
            action = np.asarray(action).item()
        played = Played(state, seconds, *env.step(action))
        yield played
        if played.terminated or played.truncated:
            return
        obs = played.next_obs


def normalizer_of(policy: Policy) -> Any:
    return policy.get_vec_normalize_env() if hasattr(policy, "get_vec_normalize_env") else None
