"""Settings of the planner and of the risk that it takes."""

from dataclasses import dataclass
from typing import Literal

from rmworld_gym.settings import check_settings, within

Controller = Literal["feedback", "nominal", "shooting", "lqr-tube", "open-tube"]
MOST_UNKNOWNS = 10_000  # their joint covariance takes up to 800 MB
MOST_VALUES, BATCH_VALUES = 10**8, 10**6  # in the rollouts of one env, and of a batch of several


@dataclass(frozen=True)
class PolicySettings:
    controller: Controller = "feedback"
    """Optimised feedback; or, as baselines, no allowance for noise, sampling alone, or a fixed tube."""
    risk: float = within(0.01, 0, 0.5, open_low=True)
    """Allowed chance of breaking any limit."""
    risk_per: Literal["step", "episode"] = "step"
    """Whether that is in each step, or in a whole episode, as for collisions."""
    episode_steps: int | None = within(None, 1, 10**7)
    """The steps that share an episode's risk; by default the env's time limit."""
    radius: Literal["step", "ellipsoid"] = "step"
    """Whether the risk is spent on each step, or once on the whole horizon (far more cautious)."""
    alpha: float | None = within(None, 0, 1_000_000)
    """Fixed inflation of the residual covariance; by default it is calibrated."""
    anticipate: bool = True
    """Treat residuals as correlated in time, and predict the coming ones from the last."""
    horizon: int = within(20, 2, 200)
    """Steps planned ahead."""
    candidates: int = within(96, 8, 4096)
    """Plans in a round of shooting."""
    replan_every: int | None = within(None, 1, 199)
    """Steps between two plans, while the gains act; by default 1, or up to 4 while a plan holds good."""
    deadline: float | None = within(None, 0, 3600, open_low=True)
    """Seconds that an action may take; planning then stops at its best plan so far."""
    solver: Literal["riccati", "cvxpy"] = "riccati"
    """The solver of the convex problem; cvxpy is the slow reference."""

    def __post_init__(self) -> None:
        check_settings(self)
        if (self.replan_every or 1) >= self.horizon:
            raise ValueError(f"replan_every ({self.replan_every}) must be less than horizon ({self.horizon})")
        if self.solver == "cvxpy" and self.controller.endswith("tube"):
            raise ValueError(f"controller {self.controller!r} needs solver 'riccati'")

    @property
    def step_risk(self) -> float:
        if self.risk_per == "step":
            return self.risk
        if self.episode_steps is None:
            raise ValueError("risk_per='episode' needs an env with a time limit, or episode_steps=")
        return self.risk / self.episode_steps


def envs_at_once(settings: PolicySettings, size: int, planned: int, actions: int) -> int:
    """How many envs to plan for in one batch. A problem too large even for one is refused."""
    horizon, candidates = settings.horizon, settings.candidates
    if horizon * (planned + actions) > MOST_UNKNOWNS:
        raise ValueError(
            f"horizon {horizon} with {planned} states and {actions} actions is over the limit of "
            f"{MOST_UNKNOWNS:,} unknowns; shorten the horizon"
        )
    if horizon * candidates * size > MOST_VALUES:
        raise ValueError(
            f"{candidates:,} candidates of {horizon} steps and {size} states are over the limit of "
            f"{MOST_VALUES:,} values; use fewer candidates"
        )
    return max(BATCH_VALUES // (horizon * size * max(candidates, (planned + actions) ** 2 // 2)), 1)
