"""Parse `key=value` arguments."""

import ast
from typing import Any

WORDS = {"true": True, "false": False, "none": None, "inf": float("inf")}


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        word = node.id.lower()
        return ast.Constant(WORDS[word]) if word in WORDS else node


def parse_assignments(assignments: tuple[str, ...]) -> dict[str, Any]:
    """Read each value as a Python literal, which may hold true, false, none and inf; or else as text."""
    parsed: dict[str, Any] = {}
    for assignment in assignments:
        key, equals, text = (part.strip() for part in assignment.partition("="))
        if not equals or not key.isidentifier():
            raise ValueError(f"expected key=value, not {assignment!r}")
        if key in parsed:
            raise ValueError(f"{key} is given twice")
        try:
            parsed[key] = ast.literal_eval(_Words().visit(ast.parse(text, mode="eval")))
        except (ValueError, SyntaxError, TypeError):
            parsed[key] = text
    return parsed
