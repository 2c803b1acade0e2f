"""Small matrices are fastest on one thread. The limit is set around our own work, and then taken back."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (loads the BLAS that numba calls, so that the controller finds it)
import torch
from threadpoolctl import ThreadpoolController

_local = threading.local()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def one_thread() -> Iterator[None]:
    if getattr(_local, "limited", False):
        yield
        return
    threads, _local.limited = torch.get_num_threads(), True
    try:
        torch.set_num_threads(1)
        with _blas().limit(limits=1):
            yield
    finally:
        torch.set_num_threads(threads)
        _local.limited = False
