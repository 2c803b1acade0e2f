"""Ranges and choices of settings, for frozen dataclasses and for single arguments."""

import math
import numbers
from dataclasses import field, fields
from typing import Any, Literal, get_args, get_origin

MAX_EPISODES = 100_000  # of one evaluation


def within(default: Any, low: float, high: float, open_low: bool = False) -> Any:
    """A numeric field whose value must lie between `low` and `high`."""
    return field(default=default, metadata={"range": (low, high, open_low)})


def check_settings(settings: Any) -> None:
    """Refuse a value outside its field's range or choices, and turn NumPy scalars into Python's."""
    for spec in fields(settings):
        name, value = spec.name, getattr(settings, spec.name)
        if get_origin(spec.type) is Literal and value not in get_args(spec.type):
            raise ValueError(f"{name} must be one of {', '.join(get_args(spec.type))}; got {value!r}")
        if spec.type is bool:
            if value not in (True, False):
                raise ValueError(f"{name} must be True or False; got {value!r}")
            object.__setattr__(settings, name, bool(value))
        if "range" in spec.metadata and not (value is None and spec.default is None):
            check = checked_count if int in (spec.type, *get_args(spec.type)) else checked_number
            object.__setattr__(settings, name, check(name, value, *spec.metadata["range"]))


def checked_count(name: str, value: Any, low: float, high: float = math.inf, open_low: bool = False) -> int:
    whole = isinstance(value, numbers.Integral) and not isinstance(value, bool)
    _require(name, value, whole, "a whole number", low, high, open_low)
    return int(value)


def checked_number(
    name: str, value: Any, low: float = -math.inf, high: float = math.inf, open_low: bool = False
) -> float:
    finite = isinstance(value, numbers.Real) and math.isfinite(value)
    _require(name, value, finite, "a number" if high < math.inf else "a finite number", low, high, open_low)
    return float(value)


def _require(
    name: str, value: Any, is_kind: bool, kind: str, low: float, high: float, open_low: bool
) -> None:
    if not (is_kind and low <= value <= high) or (open_low and value == low):
        start = f" {'above' if open_low else 'from'} {low:,}" if low > -math.inf else ""
        end = f" up to {high:,}" if high < math.inf else ""
        raise ValueError(f"{name} must be {kind}{start}{end}; got {value!r}")
