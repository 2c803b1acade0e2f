"""Pictures of one agent: its learning curve, an episode, and a plan."""

import os
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from rmworld_gym.envs.canvas import ALARM, BODY, INK
from rmworld_gym.envs.limits import Limits
from rmworld_gym.experiments.episodes import Policy, play
from rmworld_gym.files import atomic_path
from rmworld_gym.wrappers import DisturbanceFeedbackPolicy

MOST_FRAMES = 400
MOST_PANELS = 5  # observed values drawn for a plan

PathLike = str | os.PathLike[str]


def save_figure(figure: Figure, path: PathLike) -> None:
    with atomic_path(path) as scratch:
        figure.savefig(scratch, dpi=120)


def plot_learning(episodes: Sequence[Sequence[float]], title: str, path: PathLike) -> None:
    """The training episodes, from rows of (last step, return, violations, terminated)."""
    steps, returns, violations, terminated = np.reshape(episodes, (-1, 4)).T
    figure = Figure(figsize=(7, 4.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True, height_ratios=[3, 1])
    top.plot(steps, returns, ".-", color=BODY)
    if (ended := terminated == 1).any():
        top.plot(steps[ended], returns[ended], "x", color=ALARM, label="terminated")
        top.legend(frameon=False)
    top.set_title(title + ("" if len(steps) else ": no episode ended"), parse_math=False)
    top.set_ylabel("Return of a training episode")
    bottom.plot(steps, violations, ".-", color=ALARM)
    bottom.set(xlabel="Environment steps", ylabel="Steps past\na limit", xlim=(0, None))
    bottom.set_ylim(np.array([-0.08, 1.08]) * violations.max(initial=1))
    for panel in (top, bottom):
        panel.grid(alpha=0.25)
    save_figure(figure, path)


def record_gif(policy: Policy, env: gym.Env, path: PathLike, seed: int = 0) -> None:
    """Animate one episode of an env made with `render_mode="rgb_array"`."""
    frames = [
        Image.fromarray(np.asarray(env.render())).quantize(64, Image.Quantize.FASTOCTREE)
        for _ in play(policy, env, seed, MOST_FRAMES)
    ]
    with atomic_path(path) as scratch:
        duration = 1000 / env.metadata.get("render_fps", 20)
        frames[0].save(scratch, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)


def plot_plan(
    policy: DisturbanceFeedbackPolicy, env: gym.Env, path: PathLike, seed: int = 0, at: int | None = None
) -> None:
    """Run an episode, and draw the plan made at step `at`: its tube, the limits, and what then happened.

    By default it is the plan that first comes about as near to a limit as any does.
    """
    controls = [step.state[0] for step in play(policy, env, seed, MOST_FRAMES)]
    size, horizon = policy.noise.size, len(controls[0].course.actions)
    happened = np.array([np.append(control.state[:size], control.action) for control in controls])
    if at is None:
        paths = [control.course.path.states for control in controls]
        middles = np.array([states[horizon // 2] for states in paths])
        excess = policy.task.excess(middles, happened[:, size:]) / controls[0].course.units
        nearness = excess.max(axis=1, initial=-1e6)
        at = int(np.argmax(nearness >= nearness.max() - 0.1))
    if not 0 <= at < len(controls):
        raise ValueError(f"at must be a step of the episode, from 0 to {len(controls) - 1}; got {at}")
    at -= controls[at].age
    course = controls[at].course
    planned = np.hstack([course.path.states[:-1, :size], course.path.actions])
    width = np.zeros_like(planned)
    if course.plan is not None:
        variances = np.diagonal(course.plan.covariances[:-1], axis1=1, axis2=2)
        width = policy.radius * np.sqrt(
            np.delete(variances, np.s_[size : policy.task.planned], axis=1).clip(0)
        )
    limits = policy.limits if isinstance(policy.limits, Limits) else Limits.checked(-np.inf, np.inf, size)
    bounds = np.hstack([np.array(limits)[:, :size], policy.task.action_bounds])
    limited_first = np.argsort(~np.isfinite(bounds[:, :size]).any(axis=0), kind="stable")
    shown = [*limited_first[:MOST_PANELS], size]

    figure = Figure(figsize=(7, 1.2 + 1.25 * len(shown)), layout="constrained")
    panels = figure.subplots(len(shown), sharex=True, height_ratios=[2] + [1] * (len(shown) - 1))
    ahead, seen = at + np.arange(horizon), np.arange(max(at - 5, 0), min(at + horizon, len(controls)))
    for panel, i in zip(panels, shown):
        tube = planned[:, i] - width[:, i], planned[:, i] + width[:, i]
        panel.fill_between(ahead, *tube, color=BODY, alpha=0.2, linewidth=0, label="tube")
        panel.plot(ahead, planned[:, i], color=BODY, label="plan")
        panel.plot(seen, happened[seen, i], ".-", color=INK, linewidth=0.8, label="what happened")
        low, high = panel.get_ylim()
        for bound in bounds[:, i][(bounds[:, i] > 2 * low - high) & (bounds[:, i] < 2 * high - low)]:
            panel.axhline(bound, color=ALARM, linestyle="--", label="limit")
        panel.set_ylabel(f"obs[{i}]" if i < size else "action[0]")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles[:4], labels[:4], loc="outside lower center", ncols=4, frameon=False)
    figure.suptitle(f"The plan at step {at}, with a tube of {policy.radius:.1f} standard deviations")
    panels[-1].set_xlabel("Step")
    save_figure(figure, path)
