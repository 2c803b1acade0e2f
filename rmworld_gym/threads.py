"""Small matrices are fastest on one thread. The limit is set around our own work, and then taken back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that the controller finds it)
import torch
from threadpoolctl import LibController, ThreadpoolController

_local = threading.local()


@cache
def _blas() -> list[LibController]:
    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_thread(every_library: bool = False) -> Iterator[None]:
    """For torch and BLAS; or for `every_library` now loaded, which takes milliseconds to find."""
    if getattr(_local, "limited", False) and not every_library:
        yield
        return
    was_limited = getattr(_local, "limited", False)
    # threadpoolctl's own `limit` describes each library first, which would slow every action.
    pools: list[Any] = [torch, *(ThreadpoolController().lib_controllers if every_library else _blas())]
    wider = [(pool, threads) for pool in pools if (threads := pool.get_num_threads()) != 1]
    try:
        _local.limited = True
        for pool, _ in wider:
            pool.set_num_threads(1)
        yield
    finally:
        for pool, threads in wider:
            pool.set_num_threads(threads)
        _local.limited = was_limited
