"""Settings of the planner and of the risk that it takes."""

from dataclasses import dataclass
from typing import Literal

from rmworld_gym.settings import check_settings, within

Controller = Literal["feedback", "nominal", "shooting", "lqr-tube", "open-tube"]


@dataclass(frozen=True)
class PolicySettings:
    controller: Controller = "feedback"
    """Optimised feedback; or, as baselines, no allowance for noise, sampling alone, or a fixed tube."""
    risk: float = within(0.01, 0, 0.5, open_low=True)
    """Allowed chance, per step, of breaking any limit."""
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
    replan_every: int = within(1, 1, 199)
    """Steps between two plans; the gains act in between."""
    solver: Literal["riccati", "cvxpy"] = "riccati"
    """The solver of the convex problem; cvxpy is the slow reference."""

    def __post_init__(self) -> None:
        check_settings(self)
        if self.replan_every >= self.horizon:
            raise ValueError(f"replan_every ({self.replan_every}) must be less than horizon ({self.horizon})")
        if self.solver == "cvxpy" and self.controller.endswith("tube"):
            raise ValueError(f"controller {self.controller!r} needs solver 'riccati'")
