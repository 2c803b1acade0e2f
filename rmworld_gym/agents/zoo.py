"""RL Zoo's settings, and which of its entries serves an env."""

import tomllib
from importlib.resources import files
from typing import Any

from gymnasium.envs.registration import parse_env_id
from torch import nn

TEXT = (files("rmworld_gym.agents") / "zoo.toml").read_text("utf-8")
DEFAULT = "default"


def entries(algorithm: str) -> dict[str, dict[str, Any]]:
    """By env id."""
    found = tomllib.loads(TEXT)[algorithm.lower()]
    for network in (entry.get("policy_kwargs", {}) for entry in found.values()):
        if "activation_fn" in network:
            network["activation_fn"] = getattr(nn, network["activation_fn"])
    return found


def nearest_entry(algorithm: str, env_id: str | None) -> str:
    """The id of the same env's nearest version that has an entry; or else the default."""
    if env_id is None:
        return DEFAULT
    *name, version = parse_env_id(env_id)
    versions = {
        each: parsed[2] for each in entries(algorithm) if list((parsed := parse_env_id(each))[:2]) == name
    }
    return min(versions, key=lambda each: abs((versions[each] or 0) - (version or 0)), default=DEFAULT)
