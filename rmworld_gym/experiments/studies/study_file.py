"""Read a study from TOML."""

import os
import tomllib
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from rmworld_gym.experiments.studies.study import Contestant, Study


def load_study(path: str | os.PathLike[str]) -> Study:
    """The file's keys are the fields of `Study`, with one [[contestants]] table for each `Contestant`."""
    try:
        table = tomllib.loads(Path(path).read_text(encoding="utf-8-sig"))
        entries = table.get("contestants", [])
        if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
            raise ValueError("write each contestant as a [[contestants]] table")
        return _build(Study, table | {"contestants": [_build(Contestant, entry) for entry in entries]})
    except UnicodeDecodeError as error:
        raise ValueError(f"{path}: save the file as UTF-8") from error
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from error


def _build(kind: type, table: dict[str, Any]) -> Any:
    names, noun = [each.name for each in fields(kind)], kind.__name__.lower()
    if unknown := sorted(set(table) - set(names)):
        raise ValueError(f"a {noun} has no key {unknown[0]!r}; it has {', '.join(names)}")
    for each in fields(kind):
        if each.name not in table and each.default is MISSING and each.default_factory is MISSING:
            raise ValueError(f"a {noun} needs the key {each.name!r}")
    return kind(**table)
