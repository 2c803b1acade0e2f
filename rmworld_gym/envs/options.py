"""The `options` of `reset`."""

from collections.abc import Mapping
from math import inf
from numbers import Real
from typing import Any


def reset_options(given: Mapping[str, Any] | None, **defaults: float) -> dict[str, float]:
    """`defaults`, with the `given` values in their place. Other names are refused, and not ignored."""
    for name, value in (given or {}).items():
        if name not in defaults:
            raise ValueError(f"reset has no option {name!r}; this env takes {', '.join(defaults) or 'none'}")
        if not (isinstance(value, Real) and 0 <= float(value) < inf):
            raise ValueError(f"the option {name} must be a finite number, 0 or more; got {value!r}")
    return defaults | dict(given or {})
