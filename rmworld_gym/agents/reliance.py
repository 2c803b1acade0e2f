"""How far plans must rely on the policy, from what they lose to it.

An optimiser seeks out the errors of its model and of the value: on rough dynamics, such as a gait's contacts,
it finds manoeuvres that work only there. So plans are rolled out again beside the policy, in the ensemble,
which had no part in making them, and the policy carries on from where each ends.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from rmworld_gym.agents.actor_critic import PRICE
from rmworld_gym.agents.imagination import Imagination, PairedSteps
from rmworld_gym.models.buffer import Buffer
from rmworld_gym.models.ensemble import MEMBERS
from rmworld_gym.models.protocol import END, REWARD
from rmworld_gym.planning.course import Course
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.task import Task, Trajectory

HARMLESS = 0.05  # a loss for each step, in reward scales
DECISIVE = 1.0  # and one too large for the ensemble to have invented, unless by inventing falls
NOTCH = 0.25  # by which the reliance moves


class Audit(NamedTuple):
    """Both are for each step, in reward scales."""

    loss: float
    """Of a plan under its feedback, against the policy."""
    promise: float
    """The reward that the policy would earn meanwhile, less the price of any margins that it breaks."""


def audit(
    task: Task, imagination: Imagination, course: Course, accuracy: float, rng: np.random.Generator
) -> Audit:
    N, share = len(course.actions), max(accuracy, task.guidance.value_share)
    unit = task.model.reward_scale * N
    task = replace(
        task,
        model=PairedSteps(imagination, task.model, rng),
        guidance=task.guidance._replace(reliance=0.0, value=imagination.returns, value_share=share),
    )
    plans = np.tile(np.stack([course.actions, 0 * course.actions], axis=1), (1, MEMBERS, 1))
    guide = Trajectory._make(part[None].repeat(MEMBERS, axis=0) for part in course.path)
    states, outcomes = task.roll_out(course.states[0], plans, np.zeros((MEMBERS, N, 0)), guide, 1, led=1)
    excess = task.excess(states, np.concatenate([plans, plans[-1:]]))
    objective, room = Objective(task, N), course.margins[None]
    objective.price, objective.penalty = PRICE * task.model.reward_scale, 0.0  # as the policy learns it
    fines = objective.price * np.maximum((excess[1:] + course.margins[1:, None]) / course.units, 0).sum(
        axis=2
    )
    alive = np.cumprod(np.vstack([np.ones(2 * MEMBERS), 1 - outcomes[:-1, :, END]]), axis=0)
    promise = np.sum(alive * (outcomes[..., REWARD] - fines), axis=0)[1::2].mean()
    losses, _ = objective.losses(states, plans, outcomes, excess, room, course.units[None], np.zeros(1))
    with np.errstate(invalid="ignore"):
        loss = np.nan_to_num(np.mean(losses[::2] - losses[1::2]) / unit, posinf=1, neginf=-1)
    return Audit(float(loss), float(promise / unit))


def adapted(reliance: float, audits: np.ndarray, buffer: Buffer, steps: int, reward_scale: float) -> float:
    """After `audits`, one a row, that were spread over the last `steps`. A tie favours who leads.

    While real steps earn what the policy only promises, it gains no weight. They cannot show what lies past
    the horizon, so a decisive loss overrules them.
    """
    (losses, promises), rows = audits.T, buffer.oldest_first()[-4 * steps :]
    bar, error = HARMLESS * (1 - 2 * reliance), losses.std() / np.sqrt(len(losses))
    if losses.mean() - error > DECISIVE and not buffer["terminated"].any():
        return min(reliance + 3 * NOTCH, 1.0)
    earned = buffer["reward"][rows[-steps:]].mean() / reward_scale
    sound = earned + bar >= promises.mean() and buffer["terminated"][rows].sum() < 2  # one fall is chance
    if losses.mean() + error < bar:
        return max(reliance - NOTCH, 0.0)
    return (
        min(reliance + NOTCH, 1.0) if losses.mean() - error * (not reliance) > bar and not sound else reliance
    )
