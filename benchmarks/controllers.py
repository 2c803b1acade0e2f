"""Contestants that share one trained model for each seed, and differ only in how they plan with it."""

import numpy as np

from rmworld_gym import WorldModelAgent
from rmworld_gym.experiments import load_policy
from rmworld_gym.wrappers.safety_filter import filter_action


def reloaded(env, seed, checkpoints, margin=0.0, gains=True, **changes):
    """The agent of this seed with other settings. `margin` pulls each limit in, as a share of its size."""
    limits = [side * (1 - margin) for side in env.unwrapped.limits]
    agent = WorldModelAgent.load(checkpoints[seed], env, limits=limits, **changes)
    agent.policy.counts.clear()
    if not gains:
        agent.policy.controller.follower.correction = lambda *_: 0.0
    return agent


class Covered:
    """An agent that also measures how often its radius covers the residuals that came.

    For the per-step radius that is each innovation by itself; for the ellipsoid, a horizon of them at once.
    """

    def __init__(self, env, seed, **settings):
        self.policy, self.episodes = reloaded(env, seed, **settings).policy, []

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        action, new = self.policy.predict(observation, state)
        if state is None:
            self.episodes.append([])
        else:
            expected = self.policy.noise.distribution.forecast[0] @ state[0].history
            self.episodes[-1].append(new[0].history[: len(expected)] - expected)
        return action, new

    def diagnostics(self):
        policy, horizon = self.policy, self.policy.settings.horizon
        root = policy.noise.distribution.root
        unit = np.linalg.norm(root, axis=1)
        if policy.settings.radius == "step":
            return {"coverage": np.mean(np.abs(np.vstack(self.episodes)) / unit <= policy.radius)}
        whitener = np.linalg.pinv(root / unit[:, None]).T
        squares = [np.sum((np.array(each) / unit @ whitener) ** 2, axis=1) for each in self.episodes]
        sums = np.concatenate([np.convolve(each, np.ones(horizon), "valid") for each in squares])
        return {"coverage": np.mean(sums <= policy.radius**2)}


class Filtered:
    """A saved SB3 policy, behind the safety filter of this seed's agent if `checkpoints` are given."""

    def __init__(self, env, seed, policies, checkpoints=None):
        self.inner, self.changed = load_policy(policies[seed]), []
        self.guard = checkpoints and reloaded(env, seed, checkpoints).policy

    def predict(self, observation, state=None, episode_start=None, deterministic=True):
        wanted = self.inner.predict(observation)[0]
        action, state = (
            filter_action(self.guard, observation, wanted, state) if self.guard else (wanted, None)
        )
        self.changed.append((action != wanted).any())
        return action, state

    def diagnostics(self):
        return {"intervened": np.mean(self.changed)}
