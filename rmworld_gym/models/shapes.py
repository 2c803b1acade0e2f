"""Compiled code checks no bounds, so the arrays that it will read are checked as they are loaded."""

from collections.abc import Collection

import numpy as np


def require_shapes(stored: dict[str, np.ndarray], own: dict[str, np.ndarray], free: Collection[str]) -> None:
    """Each of `stored` must fit the type and shape of its namesake in `own`; any length, if it is `free`."""
    for name in stored.keys() & own.keys():
        found, wanted, first = stored[name], own[name], int(name in free)
        fits = found.ndim == wanted.ndim and found.shape[first:] == wanted.shape[first:]
        if not fits or not np.can_cast(found.dtype, wanted.dtype):
            raise ValueError(f"{name} is {found.dtype} {found.shape}, not {wanted.dtype} {wanted.shape}")
