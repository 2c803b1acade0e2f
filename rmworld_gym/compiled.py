"""Compiling kernels with numba."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiler(cache: bool = True, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`njit` with a cache on disk; or without one, where no folder can be written."""

    def compile_lazily(function: Callable[..., Any]) -> Any:
        try:
            return njit(cache=cache, error_model="numpy", **options)(function)
        except RuntimeError:  # A shared temporary folder will not do, since loading a cache runs its code.
            return njit(error_model="numpy", **options)(function)

    return compile_lazily
