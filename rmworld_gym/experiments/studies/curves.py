"""Draw learning curves against steps and against CPU time."""

import io
import os

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rmworld_gym.experiments.studies.results import Results
from rmworld_gym.experiments.studies.statistics import interquartile_mean
from rmworld_gym.files import atomic_path

AXES = {"steps": "Environment steps", "cpu_seconds": "CPU seconds of training"}


def plot_curves(results: Results, path: str | os.PathLike[str]) -> None:
    """Write the curves to a PNG file."""
    with atomic_path(path) as scratch:
        scratch.write_bytes(curves_png(results))


def curves_png(results: Results) -> bytes:
    """Interquartile mean and quartiles over seeds. A run that has ended keeps its last return."""
    figure = Figure(figsize=(11, 4.4), layout="constrained")
    panels = figure.subplots(1, 2, sharey=True)
    for panel, (column, label) in zip(panels, AXES.items()):
        lines = {}
        for i, (name, curves) in enumerate(results.curves.groupby("contestant", sort=False)):
            lines[name] = _draw(panel, curves, column, colormaps["tab10"](i % 10), ("-", "-.")[i // 10 % 2])
        if results.study.threshold is not None:
            panel.axhline(results.study.threshold, color="0.4", linestyle=":", linewidth=1)
        if (results.curves["steps"] > 0).any():
            panel.set_xscale("log")
        panel.set_xlabel(label)
        panel.grid(alpha=0.25)
    panels[0].set_ylabel("Mean evaluation return")
    figure.suptitle(results.study.env, parse_math=False)
    # Names go in afterwards: the legend would drop one that starts with "_", and typeset "$x$".
    legend = figure.legend(lines.values(), ["name"] * len(lines), loc="outside right center", frameon=False)
    for text, name in zip(legend.get_texts(), lines):
        text.set(text=name if len(name) <= 40 else name[:39] + "…", parse_math=False)
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=130)
    return image.getvalue()


def _draw(panel: Axes, curves: pd.DataFrame, column: str, color: tuple[float, ...], style: str) -> Line2D:
    if not curves["steps"].any():
        return panel.axhline(float(interquartile_mean(curves["mean_return"])), color=color, linestyle="--")
    runs = [run for _, run in curves[curves["steps"] > 0].groupby("seed")]
    start, end = max(run[column].iloc[0] for run in runs), max(run[column].iloc[-1] for run in runs)
    grid = np.geomspace(max(start, 1e-6), max(end, 1e-6), 200)
    heights = np.array([np.interp(grid, run[column], run["mean_return"]) for run in runs])
    panel.fill_between(grid, *np.percentile(heights, [25, 75], axis=0), color=color, alpha=0.15, linewidth=0)
    middle = interquartile_mean(heights)
    return panel.plot(grid, middle, color=color, linestyle=style, marker="o", markersize=4, markevery=[-1])[0]
