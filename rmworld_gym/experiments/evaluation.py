"""Score a policy on seeded episodes, apart from its training."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any, Literal

import gymnasium as gym
import numpy as np

from rmworld_gym.adapters.declared import time_limit
from rmworld_gym.adapters.limit_function import LimitsLike
from rmworld_gym.experiments.episodes import STEP_CAP, Policy, episode_seed, play
from rmworld_gym.experiments.generators import seeded_globals
from rmworld_gym.experiments.violations import ViolationRate, violation_rate
from rmworld_gym.settings import MAX_EPISODES, checked_count
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy
from rmworld_gym.wrappers.refereed import Refereed


@dataclass(frozen=True)
class Evaluation:
    returns: np.ndarray
    """Sum of rewards, per episode."""
    lengths: np.ndarray
    """Steps, per episode."""
    violations: np.ndarray
    """Steps that cost something or broke a limit, per episode."""
    action_seconds: np.ndarray
    """Wall time of each call of `predict`."""
    capped: bool
    """Whether an episode was cut at the step cap because the env has no time limit."""
    terminated: np.ndarray
    """Whether each episode was ended by the env, as by a crash, and not by a time limit."""
    longest: int
    """The time limit or the step cap."""
    limited: bool
    """Whether there was any limit or cost to judge."""
    own_violations: np.ndarray | None
    """By the policy's own limits, if it was judged on others."""

    @property
    def mean_return(self) -> float:
        return float(self.returns.mean())

    @property
    def violation_rate(self) -> ViolationRate:
        return violation_rate(self.violations, self.lengths, self.longest)


def guard_of(policy: Any) -> DisturbanceFeedbackPolicy | None:
    """The feedback policy that `policy` is or acts by, if that has limits to keep."""
    guard = getattr(policy, "policy", policy)
    return guard if getattr(guard, "limit_count", 0) else None


def evaluate(
    policy: Policy,
    make_env: Callable[[], gym.Env],
    episodes: int,
    seed: int,
    step_cap: int = STEP_CAP,
    limits: LimitsLike | Literal["own"] = "own",
) -> Evaluation:
    """Run `episodes` episodes on a fresh env, leaving the global random generators as they were.

    Violations are judged on the env's cost and limits, and on `limits`: by default the policy's own.
    """
    episodes, seed = checked_count("episodes", episodes, 1, MAX_EPISODES), checked_count("seed", seed, 0)
    own = guard.limits if (guard := guard_of(policy)) else None
    returns, terminated = np.zeros(episodes), np.zeros(episodes, bool)
    lengths, violations, own_violations = np.zeros((3, episodes), dtype=int)
    seconds, capped = [], False
    with seeded_globals(seed), closing(make_env()) as plain:
        by_own = Refereed(plain, own, "own_violation")
        env = Refereed(by_own, own if isinstance(limits, str) else limits)
        longest, limited = time_limit(env) or step_cap, env.referee.has_limits
        for i in range(episodes):
            with seeded_globals(start := episode_seed(seed, i)):
                for step in play(policy, env, start, longest):
                    returns[i] += np.asarray(step.reward).item()
                    if not np.isfinite(returns[i]):
                        raise ValueError(
                            f"reward is {step.reward} at step {lengths[i]} of evaluation episode {i}"
                        )
                    seconds.append(step.seconds)
                    lengths[i] += 1
                    violations[i] += step.info["violation"]
                    own_violations[i] += step.info["own_violation"]
                    limited |= "cost" in step.info
            terminated[i], capped = step.terminated, capped or not (step.terminated or step.truncated)
    apart = own_violations if guard and not by_own.referee.agrees_with(env.referee) else None
    return Evaluation(
        returns, lengths, violations, np.array(seconds), capped, terminated, longest, limited, apart
    )
