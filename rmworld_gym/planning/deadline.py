"""Which phases of planning there is time for."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import inf
from time import perf_counter

SAFETY = 1.3  # times its usual duration that must be left for a phase to start
WEIGHT = 0.1  # of the latest duration in the usual one
FREAK = 3.0  # a duration counts for at most so many usual ones
FADING = 0.7  # of refining's usual duration, each time that it is left out


class Deadline:
    """Allows every phase if `seconds` is None."""

    def __init__(self, seconds: float | None = None, usual: dict[str, float] | None = None):
        self._seconds, self._end, self._usual = seconds or inf, inf, {} if usual is None else usual
        self.cut = False
        """Whether a phase was left out since `start`."""

    def start(self) -> None:
        self._end, self.cut = perf_counter() + self._seconds, False

    def lifted(self) -> "Deadline":
        """One that allows everything, and still learns how long the phases take."""
        return Deadline(None, self._usual)

    def allows(self, *phases: str) -> bool:
        if perf_counter() + SAFETY * sum(self._usual.get(phase, 0) for phase in phases) < self._end:
            return True
        if phases == ("refine",):  # a plan that is never refined goes stale, so its turn must come again
            self._usual["refine"] = FADING * self._usual.get("refine", 0)
        self.cut = True
        return False

    @contextmanager
    def timing(self, phase: str) -> Iterator[None]:
        began = perf_counter()
        yield
        spent = perf_counter() - began
        usual = self._usual.get(phase, inf)
        # A first duration may hold the compiling, and is dropped once a far shorter one comes.
        self._usual[phase] = (
            spent if usual > FREAK * spent else usual + WEIGHT * (min(spent, FREAK * usual) - usual)
        )
