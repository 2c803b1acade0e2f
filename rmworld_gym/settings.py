"""Ranges and choices for the frozen dataclasses that hold settings."""

import numbers
from dataclasses import field, fields
from typing import Any, Literal, get_args, get_origin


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
        if "range" not in spec.metadata or (value is None and spec.default is None):
            continue
        low, high, open_low = spec.metadata["range"]
        whole = int in (spec.type, *get_args(spec.type))
        is_number = isinstance(value, numbers.Integral if whole else numbers.Real)
        if not (is_number and low <= value <= high) or (open_low and value == low):
            span = f"{'above' if open_low else 'from'} {low:,} up to {high:,}"
            raise ValueError(
                f"{name} must be {'a whole number' if whole else 'a number'} {span}; got {value!r}"
            )
        object.__setattr__(settings, name, int(value) if whole else float(value))
