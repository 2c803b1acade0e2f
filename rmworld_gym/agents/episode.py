"""What the agent remembers of the episode that is running in one lane."""

from dataclasses import dataclass

import numpy as np

from rmworld_gym.planning.following import Memory


@dataclass
class Episode:
    obs: np.ndarray
    memory: Memory | None = None
    promised: int = 0
    """Steps for which the last feasible plan still promises to keep the limits."""
    calibrated: tuple[int, int] = (-1, -1)
    """The last step that calibrated the policy, and the number of its residual."""
    promise: tuple[float, float] = (0.0, 0.0)
    """The reward of the plan under audit, and that of the `audited` steps since."""
    audited: int = 0
    reward: float = 0.0
    length: int = 0
    violations: int = 0
