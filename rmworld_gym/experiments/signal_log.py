"""Numbers from the named columns of a measured log in CSV."""

import csv
import io
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

MAX_BYTES = 2**28
TITLE_LINES = 50  # that may stand above the header
SEPARATORS = ",;\t|"
BLANKS = ("", "-", "na", "n/a", "nan", "null", "none", "#n/a")


class Log(NamedTuple):
    values: np.ndarray
    """(rows kept, columns asked for)"""
    dropped: dict[str, int]
    """How many rows were left out, by cause."""


def read_log(
    path: str | os.PathLike[str], columns: Sequence[str], where: Mapping[str, object] | None = None
) -> Log:
    """The rows that have a number in each of `columns`, and the value asked in each column of `where`."""
    where = where or {}
    table = _cells(Path(path), [*columns, *where])
    numbers = pd.DataFrame({name: _numbers(table[name], path) for name in table})
    causes = {f"no {name!r}": table[name].str.lower().isin(BLANKS) for name in columns}
    for name, value in where.items():
        same = table[name].str.casefold() == str(value).casefold()
        same |= numbers[name] == pd.to_numeric(value, errors="coerce")
        causes[f"{name!r} is not {value}"] = ~same
    keep, dropped = pd.Series(True, table.index), {}
    for cause, rows in causes.items():
        dropped[cause], keep = int((keep & rows).sum()), keep & ~rows
    for name in columns:
        if (rows := keep & ~np.isfinite(numbers[name])).any():
            line = rows.idxmax()
            cause = f"{name!r} is not a number, as {table[name][line][:30]!r} on line {line}"
            dropped[cause], keep = int(rows.sum()), keep & ~rows
    log = Log(numbers.loc[keep, list(columns)].to_numpy(float), {k: v for k, v in dropped.items() if v})
    if not len(log.values):
        raise ValueError(f"{path} has no usable row: {'; '.join(log.dropped) or 'there is only a header'}")
    return log


def _cells(path: Path, names: Sequence[str]) -> pd.DataFrame:
    """The text in the named columns of each row that is not empty, indexed by line."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise ValueError(f"{path} is not UTF-8 text; save it as CSV UTF-8")
    lines, wanted = text.split("\n", TITLE_LINES), [_key(name) for name in names]
    headers = [
        (number, separator, next(csv.reader([line[: 2**17]], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(lines[:TITLE_LINES])
        for separator in SEPARATORS
    ]
    top, separator, header = max(headers, key=lambda h: (len(set(wanted) & set(map(_key, h[2]))), len(h[2])))
    keys = [_key(cell) for cell in header]
    for name, key in zip(names, wanted):
        if keys.count(key) != 1:
            fault = "more than one" if key in keys else "no"
            raise ValueError(f"{path} has {fault} column {name!r}; it has {', '.join(map(repr, header))}")
    body = io.StringIO("\n".join(lines[top:]))
    try:
        table = pd.read_csv(
            body,
            sep=separator,
            header=None,
            dtype=str,
            na_filter=False,
            skip_blank_lines=False,
            skipinitialspace=True,
        )
    except pd.errors.ParserError as error:
        raise ValueError(f"{path}, counting lines from its header: {error}") from error
    table = table.set_axis(table.index + top + 1)[1:]
    table = table[(table != "").any(axis=1)]
    return pd.DataFrame({name: table[keys.index(key)].str.strip() for name, key in zip(names, wanted)})


def _key(name: str) -> str:
    return " ".join(name.casefold().split())


def _numbers(cells: pd.Series, path: object) -> pd.Series:
    """A comma is a decimal mark, unless it could also be a separator of thousands."""
    cells = cells.str.normalize("NFKC").str.replace(r"(\d) (\d{3})\b", r"\1\2", regex=True)
    with_comma = cells[cells.str.fullmatch(r"\D?[\d.]+,[\d.,]+")]
    grouped = with_comma.str.fullmatch(r"\D?[1-9]\d{0,2}(,\d{3})+")
    if len(with_comma) and (grouped.all() or cells.str.contains(r"\d\.\d").any()):
        raise ValueError(
            f"{path}, line {with_comma.index[0]}: {with_comma.iloc[0]!r} is ambiguous; "
            "write numbers with a decimal point and no separator of thousands"
        )
    return pd.to_numeric(cells.str.replace(",", ".").str.replace("\u2212", "-"), errors="coerce")
