"""Ctrl-C waits while an update is half done, so that what is saved afterwards is whole."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

STOPS = signal.SIGINT, signal.SIGTERM


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold back the first request to stop until the block ends. A second one is obeyed at once."""
    if threading.current_thread() is not threading.main_thread():  # no other thread is ever interrupted
        yield
        return
    handlers = {number: handler for number in STOPS if callable(handler := signal.getsignal(number))}
    waiting: list[Any] = []

    def hold(number: Any, frame: Any) -> None:
        if waiting:
            waiting.clear()
            handlers[number](number, frame)
        else:
            waiting.extend((number, frame))

    try:
        for number in handlers:
            signal.signal(number, hold)
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if waiting:
        handlers[waiting[0]](*waiting)


@contextmanager
def terminating_as_interrupt() -> Iterator[None]:
    """SIGTERM, as a job scheduler sends it, acts like Ctrl-C."""
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
