"""Model-based RL for Gymnasium. Importing this package registers its environments."""

from importlib import import_module
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

from rmworld_gym import envs

if TYPE_CHECKING:
    from rmworld_gym.agents.world_model import WorldModelAgent

__all__ = ["WorldModelAgent", "envs"]
__version__ = version("rmworld_gym")


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that making an env does not import torch.
    if name == "WorldModelAgent":
        return import_module("rmworld_gym.agents.world_model").WorldModelAgent
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
