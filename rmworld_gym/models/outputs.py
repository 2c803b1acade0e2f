"""The columns of the network's output, which its training and its compiled predictions share."""

from typing import NamedTuple


class Outputs(NamedTuple):
    """The change of the observation comes first. The head regresses all columns before `end`."""

    observed: int
    reward: int
    end: int
    """The logit of ending."""
    total: int

    @classmethod
    def of(cls, obs_size: int) -> "Outputs":
        return cls(observed=obs_size, reward=obs_size, end=obs_size + 1, total=obs_size + 2)

    @property
    def change(self) -> slice:
        return slice(self.observed)

    @property
    def regressed(self) -> slice:
        return slice(self.end)
