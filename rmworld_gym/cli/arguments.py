"""Parse `key=value` arguments."""

import ast
from typing import Any

WORDS = {"true": True, "false": False, "none": None, "inf": float("inf"), "-inf": float("-inf")}


def parse_assignments(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Read each value as a Python literal (or true, false, none, inf) if it is one, and otherwise as text."""
    parsed: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key.isidentifier():
            raise ValueError(f"expected key=value, not {assignment!r}")
        if key in parsed:
            raise ValueError(f"{key} is given twice")
        try:
            parsed[key] = WORDS[text.lower()] if text.lower() in WORDS else ast.literal_eval(text)
        except (ValueError, SyntaxError, TypeError):
            parsed[key] = text
    return parsed
