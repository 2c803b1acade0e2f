"""Spaces as JSON and arrays, for a checkpoint."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium import spaces

Arrays = dict[str, np.ndarray]
BOX = {"kind": "Box"}


def describe(space: gym.Space, arrays: Arrays, prefix: str = "") -> dict[str, Any]:
    """The layout of `space`. Its bounds are added to `arrays`."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        keyed = isinstance(space, spaces.Dict)
        members: Any = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        parts = [(key, describe(part, arrays, f"{prefix}{i}.")) for i, (key, part) in enumerate(members)]
        return {"kind": "Dict" if keyed else "Tuple", "parts": parts}
    if isinstance(space, spaces.Box):
        arrays |= {prefix + "low": space.low, prefix + "high": space.high}
        return BOX | {"shape": space.shape}
    if isinstance(space, spaces.MultiBinary):
        return {"kind": "MultiBinary", "n": space.n}
    assert isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    counts = space.n if isinstance(space, spaces.Discrete) else space.nvec
    return {"kind": "choices", "n": counts.tolist(), "start": space.start.tolist(), "dtype": str(space.dtype)}


def rebuild(layout: dict[str, Any], arrays: Arrays, prefix: str = "") -> gym.Space:
    match layout["kind"]:
        case "Dict" | "Tuple" as kind:
            parts = [
                (key, rebuild(part, arrays, f"{prefix}{i}.")) for i, (key, part) in enumerate(layout["parts"])
            ]
            return spaces.Dict(parts) if kind == "Dict" else spaces.Tuple(part for _, part in parts)
        case "Box":
            low, high = (arrays[prefix + side] for side in ("low", "high"))
            shape = layout.get("shape", low.shape)
            return spaces.Box(low.reshape(shape), high.reshape(shape), dtype=low.dtype.type)
        case "MultiBinary":
            return spaces.MultiBinary(layout["n"])
    if isinstance(layout["n"], int):
        kind = (
            {} if layout["dtype"] == "int64" else {"dtype": layout["dtype"]}
        )  # only newer releases take one
        return spaces.Discrete(layout["n"], start=layout["start"], **kind)
    return spaces.MultiDiscrete(layout["n"], layout["dtype"], start=layout["start"])
