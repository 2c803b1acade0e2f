"""What one round of planning minimises, in the model's rollouts and in the convex problem alike.

Costs are given in reward scales and distances in state scales, so no unit matters.
"""

from typing import NamedTuple

import numpy as np

from rmworld_gym.models.protocol import END, REWARD
from rmworld_gym.planning import kernels
from rmworld_gym.planning.landmarks import DISCOUNT
from rmworld_gym.planning.task import Task

TAIL = 5.0  # the last reward counts for this many steps, in place of what lies past the horizon
PRICE = 300.0  # of a unit of room at a limit, in a first try
STRICT = 1e4  # times that, for a plan that has not kept its limits
REFERENCE_SHARE = 0.005  # of that price that a reference action may run up; the rest is kept for disturbances
PENALTY = 1000.0  # of the squared excess over a margin, for a step
TERMINAL_COST = 60.0  # of ending in motion, when the plan touches a limit
HOMESICK = 10.0  # of ending a plan far from the haven, where an episode's end is a loss
ROOM = 2.0  # squared distance past which that cost levels off
SLOW = 0.04  # squared change a step, past which that cost levels off
FIRMEST = 3.0  # cost of leaving the policy, past which the reward counts less instead
NEAR = 0.25  # distance from the limits at which it has fallen to 1 / e


class ReferenceAction(NamedTuple):
    """A first action to keep to."""

    action: np.ndarray
    insistence: float
    """The cost of moving it by its half range."""
    own_price: float
    """The price of the limits without it."""


def nearness(clearance: np.ndarray) -> np.ndarray:
    """1 for a plan that touches its margins, and 0 for one far from them."""
    return np.exp(-np.maximum(clearance, 0) / NEAR)


class Objective:
    def __init__(
        self, task: Task, horizon: int, reference: ReferenceAction | None = None, strict: bool = False
    ):
        self.task, self.wanted = task, None if reference is None else reference.action
        scale, (low, high) = task.model.reward_scale, task.action_bounds
        guidance = task.guidance
        discount = DISCOUNT if guidance.landmarks else 1 - guidance.value_share * (1 - guidance.discount)
        self.weights = discount ** np.arange(horizon) / (1 + guidance.insistence / FIRMEST)
        self.weights[-1] *= TAIL
        self.price, self.penalty = PRICE * scale * STRICT**strict, PENALTY * scale * STRICT**strict
        self.max_price = (
            max(1.01 * reference.own_price, REFERENCE_SHARE * self.price) if reference else self.price
        )
        self.insistence = (reference.insistence if reference else 0) * scale * (2 / (high - low)) ** 2
        self._terminal_cost = TERMINAL_COST * scale * (task.structure is None and task.limits is not None)
        self._terminal_cost *= 1 - guidance.reliance
        self._per_square = task.model.state_scale[: task.obs_size] ** -2.0 * ~getattr(
            task.model, "idle", np.False_
        )

    def tracking(self, reference: ReferenceAction) -> "Objective":
        return Objective(self.task, len(self.weights), reference)

    def terminal_cost(self, states: np.ndarray, outcomes: np.ndarray) -> np.ndarray:
        """The cost of ending a plan beside a limit with each of these steps, which is zero at rest.

        A plan that ends in motion can keep a limit by leaving the trouble for after the horizon, as by
        holding a cart off a wall while its pole falls. From rest, the next plan has a way to go on.
        """
        if not self._terminal_cost:
            return np.zeros(states.shape[:-1])
        seen = slice(self.task.obs_size)
        motion = (outcomes[..., seen] - states[..., seen]) ** 2 @ self._per_square
        return self._terminal_cost * np.log1p(motion / SLOW)

    def look_beyond(self, last: np.ndarray) -> None:
        """Add to the reward of a plan's `last` outcomes (B, n + 2) what follows if the episode goes on."""
        task = self.task
        beyond = (TAIL - 1) * task.usual_reward(last)
        if task.guidance.landmarks:
            beyond += DISCOUNT * task.guidance.landmarks(last[:, :REWARD])
        if task.ending.haven is not None:  # a fall can be sealed long before any plan shows it
            distance = (last[:, : task.obs_size] - task.ending.haven) ** 2 @ self._per_square
            beyond -= HOMESICK * task.model.reward_scale * ROOM * np.log1p(distance / ROOM)
        if task.guidance.value_share and (value := task.guidance.value):
            beyond += task.guidance.value_share * (task.guidance.discount * value(last[:, :REWARD]) - beyond)
        last[:, REWARD] = (last[:, REWARD] + (1 - last[:, END]) * beyond) / TAIL

    def losses(
        self,
        states: np.ndarray,
        actions: np.ndarray,
        outcomes: np.ndarray,
        excess: np.ndarray,
        margins: np.ndarray,
        units: np.ndarray,
        near: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The loss and the clearance of each rollout. The last three arguments have a row for each env."""
        terminal_cost = np.zeros(actions.shape[1])
        if self._terminal_cost:
            # A plan ends where its episode does. What the model says of later steps is often a false calm.
            ended = outcomes[..., END] > 0.5
            ended[-1] = True
            last = ended.argmax(axis=0), np.arange(len(terminal_cost))
            terminal_cost = self.terminal_cost(states[last], outcomes[last]) * near.repeat(
                len(terminal_cost) // len(near)
            )
        self.look_beyond(outcomes[-1])
        if self.wanted is not None:
            terminal_cost += (actions[0] - self.wanted) ** 2 @ self.insistence
        return kernels.losses(
            outcomes, terminal_cost, self.weights, excess, margins, units, self.price, self.penalty
        )
