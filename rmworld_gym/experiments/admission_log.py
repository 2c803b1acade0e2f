"""What admission took and why, as a table and as a picture."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rmworld_gym.acquisition.selection import Batch
from rmworld_gym.experiments.pictures import PathLike, save_figure

COLUMNS = ["batch", "step", "reason", "offered", "cost", "score", "typical_score", "realised"]
REASONS = {"block": "0.75", "stream": "C0", "probe": "C1", "simulator": "C2", "pool": "C4", "ending": "C3"}


def admission_table(log: Sequence[Batch]) -> pd.DataFrame:
    """A row for each label in `agent.admission.core.log`. `realised` is that of its whole batch."""
    rows = [
        (number, batch.step, batch.reason, batch.offered, cost, score, batch.typical, batch.realised, *place)
        for number, batch in enumerate(log)
        for cost, score, place in zip(batch.chosen.costs, batch.scores, batch.chosen.places)
    ]
    places = [f"place_{i}" for i in range(len(rows[0]) - len(COLUMNS) if rows else 0)]
    return pd.DataFrame(rows, columns=COLUMNS + places)


def plot_admission(log: Sequence[Batch], path: PathLike) -> None:
    """Where the labels lie, their scores beside those on offer, and predicted against realised drops."""
    plot_admission_table(admission_table(log), path)


def plot_admission_table(table: pd.DataFrame, path: PathLike) -> None:
    if table.empty:
        raise ValueError(
            "no labels were chosen; admission chooses at admit_fraction under 1, or from queries"
        )
    figure = Figure(figsize=(12, 3.9), layout="constrained")
    where, why, check = figure.subplots(1, 3)
    across, up = "place_0", table.columns[-1]
    for reason, colour in REASONS.items():
        if len(rows := table[table["reason"] == reason]):
            where.scatter(rows[across], rows[up], s=10, color=colour, label=reason, linewidths=0)
    where.set(title="What was admitted", xlabel="First observed value, or x", ylabel="Last, or y")
    where.legend(frameon=False)

    scored = table[(table["score"] > 0) & (table["typical_score"] > 0)]
    why.scatter(scored.index, scored["score"], s=6, label="admitted", linewidths=0)
    why.plot(scored.index, scored["typical_score"], color="0.3", linewidth=0.7, label="median on offer")
    why.set(
        title="Why" if len(scored) else "Only the decision score is logged", xlabel="Label", ylabel="Score"
    )
    why.legend(frameon=False)

    drops = table.groupby("batch").agg(predicted=("score", "sum"), realised=("realised", "first"))
    drops = drops[(drops > 0).all(axis=1)]
    check.scatter(drops["predicted"], drops["realised"], s=10, linewidths=0)
    check.set(title="Drop in variance, by batch", xlabel="Predicted", ylabel="Realised (squared change)")
    if len(drops):
        ends = np.array([drops.min(axis=None), drops.max(axis=None)])
        check.loglog(ends, ends, color="0.3", linewidth=0.7)
        why.set_yscale("log")
    save_figure(figure, path)
