"""Settings of the learned models."""

from dataclasses import dataclass
from typing import Literal

from rmworld_gym.settings import check_settings, within


@dataclass(frozen=True)
class NetworkSettings:
    width: int | None = within(None, 4, 1024)
    """Units in each of the network's two hidden layers; by default 64, or more for over 15 inputs."""
    updates: int = within(120, 1, 10_000)
    """Gradient steps each time the network is retrained; more for many inputs or labels."""
    learning_rate: float = within(0.01, 0, 1, open_low=True)
    """Peak learning rate of those steps."""
    posterior: Literal["full", "low-rank", "diagonal"] = "full"
    """The form of the head's covariance; the other two are cheaper for a wide network, and less exact."""
    device: Literal["cpu", "cuda", "auto"] = "cpu"
    """Where the network is retrained; auto is a GPU if there is one. Planning is always on the CPU."""

    def __post_init__(self) -> None:
        check_settings(self)


def default_width(inputs: int) -> int:
    return min(32 * round(max(inputs / 6, 2)), 256)
