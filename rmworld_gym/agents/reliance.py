"""How far plans must rely on the policy, from how often they lose to it.

An optimiser seeks out its model's errors: on rough dynamics, such as a gait's contacts, it finds manoeuvres
that work only in that model. It also misses what lies past its horizon. So plans are rolled out again
beside the policy, in the ensemble, which had no part in making them, and are ended by the value.
"""

from dataclasses import replace
from typing import cast

import numpy as np

from rmworld_gym.agents.actor_critic import PRICE
from rmworld_gym.agents.imagination import Imagination
from rmworld_gym.models.ensemble import MEMBERS
from rmworld_gym.models.protocol import Dynamics
from rmworld_gym.planning.course import Course
from rmworld_gym.planning.objective import Objective
from rmworld_gym.planning.task import Task, Trajectory

HARMLESS = 0.05  # a loss for each step, in reward scales
ALLOWED = 0.3  # share of the plans that may lose
GAIN = 0.3  # change of the reliance, for each unit of that share


def loses(task: Task, imagination: Imagination, course: Course, accuracy: float) -> bool:
    """Whether the plan, under its feedback, earns less than the policy in the ensemble."""
    N, share = len(course.actions), max(accuracy, task.guidance.value_share)
    harmless = HARMLESS * task.model.reward_scale * N
    task = replace(
        task,
        model=cast(Dynamics, imagination),
        guidance=task.guidance._replace(reliance=0.0, value_share=share),
    )
    plans = np.tile(np.stack([course.actions, 0 * course.actions], axis=1), (1, MEMBERS, 1))
    guide = Trajectory._make(part[None].repeat(MEMBERS, axis=0) for part in course.path)
    states, outcomes = task.roll_out(course.states[0], plans, np.zeros((MEMBERS, N, 0)), guide, 1, led=1)
    excess = task.excess(states, np.concatenate([plans, plans[-1:]]))
    objective, room = Objective(task, N), np.where(np.isfinite(course.margins), 0.0, -np.inf)[None]
    objective.price, objective.penalty = PRICE * task.model.reward_scale, 0.0  # as the policy learns it
    losses, _ = objective.losses(states, plans, outcomes, excess, room, course.units[None], np.zeros(1))
    with np.errstate(invalid="ignore"):
        return bool(np.mean(losses[::2] - losses[1::2]) > harmless)


def adapted(reliance: float, losses: float, audits: float) -> float:
    return float(np.clip(reliance + GAIN * (losses / audits - ALLOWED), 0, 1))
