"""The results as tables of text, for the terminal and the report alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rmworld_gym.experiments.evaluation import STEP_CAP
from rmworld_gym.experiments.measures import TO_THRESHOLD
from rmworld_gym.experiments.results import Results

MAX_COLUMNS = 4


@dataclass(frozen=True)
class TextTable:
    title: str
    note: str
    cells: pd.DataFrame


def text_tables(results: Results) -> list[TextTable]:
    study = results.study
    note = "Interquartile mean over seeds [95% bootstrap interval]."
    if study.stop_at_threshold:
        note += " Runs stopped at the threshold, so their returns are those at stopping, and there is no auc."
    if any(run.capped for run in results.runs.values()):
        note += f" The env has no time limit: episodes were cut at {STEP_CAP:,} steps."
    summary = results.summary
    summary = summary.assign(text=[_estimate(row) for row in summary.itertuples()])
    wide = summary.pivot(index="measure", columns="contestant", values="text")
    wide = wide.reindex(index=summary["measure"].unique(), columns=summary["contestant"].unique()).fillna("")
    blocks = [wide.iloc[:, i : i + MAX_COLUMNS] for i in range(0, wide.shape[1], MAX_COLUMNS)]
    tables = [TextTable("Measures", note, b.reset_index(allow_duplicates=True)) for b in blocks]
    tables += [
        TextTable(
            f"{study.reference_name} against each rival",
            "Paired permutation tests, Holm-corrected together. Inconclusive: too few seeds to tell.",
            results.tests.drop(columns="factor").map(_cell),
        ),
        TextTable(
            "Learning-rate sweeps",
            "On seeds apart from those above. Steps are the mean of the runs that reached the threshold.",
            results.sweeps.dropna(axis=1, how="all").map(_cell),
        ),
        TextTable("Unfinished runs", "Left out above. Run the study again to retry them.", results.failures),
    ]
    return [table for table in tables if not table.cells.empty]


def print_results(results: Results, console: Console | None = None) -> None:
    console = console or Console()
    for table in text_tables(results):
        columns = [Column(Text(name), overflow="fold") for name in table.cells.columns]
        shown = Table(
            *columns, title=Text(table.title), caption=Text(table.note), box=box.SIMPLE_HEAD, padding=0
        )
        for row in table.cells.itertuples(index=False):
            shown.add_row(*(Text(str(cell)) for cell in row))
        console.print(shown)


def _estimate(row: Any) -> str:
    text = _cell(row.iqm)
    if row.low < row.high:
        text += f" [{_cell(row.low)}, {_cell(row.high)}]"
    return text + f" ({row.finite}/{row.runs} reached)" if row.measure in TO_THRESHOLD else text


def _cell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else ""
    if not isinstance(value, float):
        return str(value)
    if value == np.inf:
        return "never"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
