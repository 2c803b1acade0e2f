"""Why a run learns or fails to: its model against episodes that it has never seen."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure

from rmworld_gym.adapters.declared import time_limit
from rmworld_gym.agents.world_model import WorldModelAgent
from rmworld_gym.envs.canvas import BODY, INK
from rmworld_gym.experiments.episodes import STEP_CAP, episode_seed, play
from rmworld_gym.experiments.pictures import PathLike, save_figure
from rmworld_gym.experiments.violations import ViolationRate, violation_rate
from rmworld_gym.models.protocol import REWARD
from rmworld_gym.settings import MAX_EPISODES, checked_count
from rmworld_gym.wrappers.refereed import Refereed

SHOWN = 3  # observed values whose rollouts are drawn
POOR = 0.3  # an error, as a share of what there was to predict, past which plans suffer
WHITE = 0.25  # a correlation from step to step under which errors hold nothing to learn
UNSEEN = 1.0  # a prediction's variance over the noise's, past which no label is near
NOMINAL = 1.96  # deviations that hold 95% of Gaussian residuals


@dataclass(frozen=True)
class Diagnosis:
    observed: np.ndarray
    """(steps + 1, n): the first episode."""
    predicted: np.ndarray
    """(steps, horizon, n): from each of its steps, under the actions that followed; NaN past its end."""
    errors: np.ndarray
    """(horizon, n): the root mean square error so many steps ahead, in state scales."""
    unexplained: np.ndarray
    """(n,): the one-step error, as a share of the one-step change."""
    persistence: np.ndarray
    """(n,): the correlation of that error from one step to the next."""
    rewards: np.ndarray
    """(2, steps): true and predicted."""
    reward_error: float
    """In reward scales."""
    leverages: np.ndarray
    """The posterior's variance at each step, over the noise's; empty for a radio model."""
    covered: float
    """The share of residuals inside the calibrated 95% band."""
    violations: ViolationRate
    risk: float | None
    """The risk asked, if the agent has limits."""
    terminated: np.ndarray
    """Whether the env ended each episode."""
    risk_per: str = "step"

    def findings(self) -> list[str]:
        found, worst = [], int(self.unexplained.argmax())
        if self.unexplained[worst] > POOR and abs(self.persistence[worst]) < WHITE:
            found.append(f"The error in obs[{worst}] looks like white noise, which no model can remove.")
        elif self.unexplained[worst] > POOR:
            found.append(
                f"obs[{worst}] is hard to predict. If more steps do not help, it depends on "
                "something unobserved: try model='gru', or observe more."
            )
        if self.errors[-1].max() > 1:
            found.append(
                "Rollouts leave the true path within the horizon. That is usual on an unstable plant; "
                "if the return is poor too, train for longer."
            )
        if self.reward_error > POOR:
            found.append("The reward is fitted poorly: pass reward=, or observe all that it depends on.")
        elif not np.ptp(self.rewards[0]):
            found.append(
                "The reward never changed. If it should have, train for longer or raise exploration."
            )
        if len(self.leverages) and np.mean(self.leverages > UNSEEN) > 0.05:
            found.append("The policy often goes where it has no labels: train for longer, or admit more.")
        if self.risk and self.violations.per(self.risk_per).verdict(self.risk) == "broken":
            found.append("Limits are broken more often than the risk allows: check that they can be kept.")
        if self.covered < 0.85:
            found.append(
                "Residuals are larger than calibrated, so the risk may not hold: learn for longer here."
            )
        return found or [
            "The model fits. If the return is poor, the reward may lie far ahead: train on, or raise horizon."
        ]

    def __str__(self) -> str:
        unseen = (
            f"; {np.mean(self.leverages > UNSEEN):.0%} of steps are far from any label"
            if len(self.leverages)
            else ""
        )
        lines = [
            f"one step   error {np.median(self.unexplained):.0%} of the change; "
            f"worst {self.unexplained.max():.0%}, in obs[{self.unexplained.argmax()}]",
            f"{len(self.errors):<3d} steps  worst error {self.errors[-1].max():.2f} state scales",
            f"reward     error {self.reward_error:.2f} of its scale",
            f"coverage   the 95% band holds {self.covered:.0%} of residuals{unseen}",
            f"terminated {self.terminated.sum()} of {len(self.terminated)} episodes",
        ]
        if self.risk or self.violations.rate:
            lines.append(f"violations {self.violations}")
        if self.risk:
            lines.append(f"risk asked {self.violations.stated(self.risk, self.risk_per)}")
        return "\n".join([*lines, *(f"- {finding}" for finding in self.findings())])

    def plot(self, path: PathLike) -> None:
        figure = Figure(figsize=(12, 6.4), layout="constrained")
        top, (ahead, reward, known) = figure.subplots(2, SHOWN)
        horizon, worst = len(self.errors), np.argsort(-self.errors[-1])[:SHOWN]
        for panel, i in zip(top, worst):
            panel.plot(self.observed[: 6 * horizon, i], color=INK, label="true")
            for start in range(0, min(len(self.predicted), 5 * horizon), horizon):
                values = [self.observed[start, i], *self.predicted[start, :, i]]
                panel.plot(
                    start + np.arange(horizon + 1), values, color=BODY, label=None if start else "predicted"
                )
            panel.set(title=f"obs[{i}]", xlabel="Step")
            ahead.plot(1 + np.arange(horizon), self.errors[:, i], label=f"obs[{i}]")
        for panel in top[len(worst) :]:
            panel.set_visible(False)
        top[0].legend(frameon=False)
        ahead.set(title="Error by horizon", xlabel="Steps ahead", ylabel="In state scales")
        ahead.legend(frameon=False)
        reward.scatter(*self.rewards, s=6, color=BODY, linewidths=0)
        reward.axline((self.rewards[0, 0],) * 2, slope=1, color=INK, linewidth=0.7)
        reward.set(title="Reward", xlabel="True", ylabel="Predicted")
        known.hist(np.log10(self.leverages + 1e-12), 30, color=BODY)
        known.axvline(np.log10(UNSEEN), color=INK, linestyle="--")
        known.set(title="Coverage by labels", xlabel="log10 of model variance over noise", ylabel="Steps")
        known.set_visible(len(self.leverages) > 0)
        save_figure(figure, path)


def diagnose(
    agent: WorldModelAgent, make_env: Callable[[], gym.Env], episodes: int = 3, seed: int = 0
) -> Diagnosis:
    episodes = checked_count("episodes", episodes, 1, MAX_EPISODES)
    if not agent.model.fits:
        raise ValueError("the model has not been fitted yet; train for more steps")
    policy, model = agent.policy, agent.model
    with closing(Refereed(make_env(), policy.limits)) as env:
        longest = min(time_limit(env) or STEP_CAP, STEP_CAP)
        runs = [_episode(agent, env, episode_seed(seed, number)) for number in range(episodes)]
    size = policy.task.obs_size
    pairs = [_ahead(agent, states, actions) for states, actions, *_ in runs]
    misses = np.vstack([predicted - true for predicted, true in pairs])
    reached = np.isfinite(misses).any(axis=(0, 2))
    states, changes = (
        np.vstack(part) for part in zip(*[(run[0][:-1], np.diff(run[0], axis=0)) for run in runs])
    )
    actions, rewards, innovations = (np.concatenate([run[i] for run in runs]) for i in (1, 2, 3))
    fitted = (policy.task.outcomes if policy.task.reward else model.step)(states, actions)[:, REWARD]
    leverages = agent.selector.leverages(states, actions)
    noise, places = policy.noise, policy.noise.place(states, actions)
    deviations = noise.distribution.deviations * noise.local_scales(places) * noise.doubt(places)
    band = np.where(noise.distribution.whitener.any(axis=0), NOMINAL * policy.alpha**0.5 * deviations, np.inf)
    moved = np.maximum(np.sqrt(np.mean(changes[:, :size] ** 2, axis=0)), 0.02 * model.state_scale[:size])
    return Diagnosis(
        runs[0][0][:, :size],
        pairs[0][0][:, reached],
        np.sqrt(np.nanmean(misses[:, reached] ** 2, axis=0)) / model.state_scale[:size],
        np.sqrt(np.mean(misses[:, 0] ** 2, axis=0)) / moved,
        np.sum(misses[1:, 0] * misses[:-1, 0], axis=0) / (np.sum(misses[:, 0] ** 2, axis=0) + 1e-30),
        np.array([rewards, fitted]),
        float(np.sqrt(np.mean((fitted - rewards) ** 2)) / model.reward_scale),
        leverages,
        float(np.mean(np.abs(innovations) <= band + 1e-9)),
        violation_rate([run[4].sum() for run in runs], [len(run[4]) for run in runs], longest),
        policy.settings.risk if policy.limit_count else None,
        np.array([run[5][-1] for run in runs]),
        policy.settings.risk_per,
    )


def _episode(agent: WorldModelAgent, env: gym.Env, seed: int) -> tuple[np.ndarray, ...]:
    """The model's states, one more than there are steps; the actions, the rewards, the innovations, the
    violations, and the terminations."""
    policy, rows = agent.policy, []
    for step in play(agent, env, seed, STEP_CAP):
        (state,), k = step.state, policy.noise.size
        obs = policy.observations.flat(step.next_obs, "the observation")
        (after,), (history,) = policy.controller.estimate(obs[None], step.state)
        innovation = history[:k] - (policy.noise.distribution.forecast[0] @ state.history)[:k]
        reward = np.asarray(step.reward).item()
        rows.append((state.state, state.action, reward, innovation, step.info["violation"], step.terminated))
    states, *rest = map(np.array, zip(*rows))
    return np.vstack([states, after]), *rest


def _ahead(agent: WorldModelAgent, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
    """(2, steps, horizon, n): predicted and true observations, from each step under the actions taken."""
    size, horizon = agent.policy.task.obs_size, agent.settings.horizon
    both, rolled = np.full((2, len(actions), horizon, size), np.nan), states[:-1]
    for lag in range(min(horizon, len(actions))):
        left = len(actions) - lag
        rolled = agent.model.step(rolled[:left].copy(), actions[lag:])[:, :REWARD]
        both[:, :left, lag] = rolled[:, :size], states[lag + 1 :, :size]
    return both
