"""Settings of how labels are chosen."""

from dataclasses import dataclass
from typing import Literal

from rmworld_gym.settings import check_settings, within

Method = Literal["decision", "random", "entropy", "ensemble-ucb", "on-task", "variance"]


@dataclass(frozen=True)
class AdmissionSettings:
    acquisition: Method = "decision"
    """How labels are chosen; all but decision are baselines."""
    admit_fraction: float = within(1.0, 0, 1, open_low=True)
    """Share of the stream to keep, calibration steps included."""
    buffer_size: int = within(100_000, 32, 10_000_000)
    """Most transitions stored; past it the least valuable leave."""
    query_budget: float | None = within(None, 0, 1_000_000)
    """Cost to spend on probes or simulator queries; by default the radio env's own budget, or none."""
    sensitivity: Literal["prediction", "return"] = "prediction"
    """What a network's labels should sharpen along rollouts: each step's prediction, or the summed reward."""
    spacing: float = within(0.0, 0, 1e12)
    """Least distance between the labels of one batch, in the observation's units; for links, in metres."""
    spacing_steps: int = within(0, 0, 10**6)
    """Least number of steps between two labels selected from the stream."""
    one_by_one: bool = True
    """Update the posterior after each pick of a batch, rather than take the top scores."""
    sampled_plans: bool = True
    """Imagine rollouts under draws from the posterior, rather than under its mean."""
    per_cost: bool = True
    """Divide each score by the label's cost."""
    beta: float = within(1.0, 0, 1e6)
    """Standard deviations that ensemble-ucb adds to its mean."""

    def __post_init__(self) -> None:
        check_settings(self)
