"""Which phases of planning there is time for."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import perf_counter

SAFETY = 1.3  # times its usual duration that must be left for a phase to start
WEIGHT = 0.1  # of the latest duration in the usual one
FADING = {"shoot": 0.99, "refine": 0.7}  # of the usual duration, each time that the phase is left out


class Deadline:
    """Allows every phase if `seconds` is None."""

    def __init__(self, seconds: float | None = None):
        self._seconds, self._end = seconds, float("inf")
        self._usual: dict[str, float] = {}
        self.cut = False
        """Whether a phase was left out since `start`."""

    def start(self) -> None:
        self._end, self.cut = perf_counter() + (self._seconds or float("inf")), False

    def allows(self, *phases: str) -> bool:
        if self._seconds is None:
            return True
        if perf_counter() + SAFETY * sum(self._usual.get(phase, 0) for phase in phases) < self._end:
            return True
        # Otherwise one slow spell would keep the phase from being timed again, and the plan would go stale.
        self._usual[phases[0]] = min(self._usual.get(phases[0], 0), self._seconds) * FADING[phases[0]]
        self.cut = True
        return False

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = perf_counter()
        yield
        usual = self._usual.get(phase, 0)
        spent = min(perf_counter() - began, 3 * usual or (self._seconds or 0) / 3)
        self._usual[phase] = usual + WEIGHT * (spent - usual) if usual else spent
