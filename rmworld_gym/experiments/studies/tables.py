"""The results as tables of text, for the terminal and the report alike."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from rmworld_gym.experiments.episodes import STEP_CAP
from rmworld_gym.experiments.studies.measures import TO_THRESHOLD
from rmworld_gym.experiments.studies.results import Results

MAX_COLUMNS = 4


@dataclass(frozen=True)
class TextTable:
    title: str
    note: str
    cells: pd.DataFrame


def text_tables(results: Results) -> list[TextTable]:
    study = results.study
    note = "Interquartile mean over seeds [95% bootstrap interval, from five seeds]."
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
        _violations(results),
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
        _versions(results),
        TextTable("Unfinished runs", "Left out above. Run the study again to retry them.", results.failures),
    ]
    return [table for table in tables if not table.cells.empty]


def _violations(results: Results) -> TextTable:
    rows, measures = [], results.measures
    for name in (
        measures.dropna(subset="violation_rate")["contestant"].unique()
        if "violation_rate" in measures
        else ()
    ):
        found, runs = (
            results.violations(name),
            [run for (whose, _), run in results.runs.items() if whose == name],
        )
        risks = {(run.risk, run.risk_per) for run in runs}
        risk, unit = risks.pop() if len(risks) == 1 else (None, "step")
        bounds, verdict = (
            f"{found.lower:.2%} to {found.upper:.2%}",
            found.stated(risk, unit) if risk else "",
        )
        rows.append((name, f"{found.rate:.2%}", bounds, f"{found.episode_share:.0%}", verdict))
    cells = pd.DataFrame(rows, columns=["contestant", "steps", "bounds", "episodes", "risk asked"])
    note = "In the last evaluations of all seeds together; each bound is one-sided, at 95%."
    note += " All are judged on the env's cost and limits"
    note += "." if results.limits is None else f", and on {results.limits}."
    if "own_violation_rate" in measures:
        note += " A contestant that keeps other limits also has an own_violation_rate."
    relevant = results.limits or cells["risk asked"].any() or measures.filter(like="violation").any(axis=None)
    return TextTable("Violations", note, cells if relevant else cells[:0])


def _versions(results: Results) -> TextTable:
    versions, note = results.versions, "The software that did each contestant's runs."
    if not versions["present"].all():
        note += " Runs by another version than the present one may not compare with new ones."
    if any(run.terminated is None for run in results.runs.values()):
        note += (
            ' Version 0.1.0 counted only info["cost"] as a violation, and no terminations or rivals\' probes.'
        )
    if versions["left out"].any():
        note += " To see runs that are left out, add --report-only --made-by VERSION."
    cells = versions.drop(columns="libraries").assign(
        present=versions["present"].map({True: "yes", False: "no"})
    )
    return TextTable("Versions", note, cells.loc[:, cells.ne("").any()])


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
