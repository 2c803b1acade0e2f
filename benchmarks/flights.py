"""Error along a held-out stretch of a measured flight, against the number of readings chosen elsewhere.

    python -m benchmarks.flights FOLDER

FOLDER holds 30m.csv, 60m.csv, 90m.csv and 120m.csv of the Empirical LTE Air-to-Ground Channel Measurement
Dataset for Cellular-Connected UAVs (DOI 10.5281/zenodo.17677745, GPL-3.0).
"""

import copy
from pathlib import Path

import numpy as np
import pandas as pd
import tyro
from matplotlib.figure import Figure
from matplotlib.ticker import NullLocator
from scipy.spatial.distance import cdist

from rmworld_gym.acquisition.next_readings import next_readings
from rmworld_gym.experiments.studies import statistics
from rmworld_gym.experiments.survey import SurveyedLog
from rmworld_gym.models.signal_map import merged
from rmworld_gym.threads import one_thread

HEIGHTS, STRETCHES, COUNTS = (30, 60, 90, 120), 8, (5, 10, 20, 40, 80, 160)
GAP = 30.0  # metres between the held-out stretch and any reading on offer
METHODS = ("decision-weighted", "uncertainty", "random")


def errors(survey, known, rng):
    """Each eighth of the flight is held out in turn. `known` statistics come from another flight."""
    grid, prior = survey.map.field.grid, known.prior(survey.map.field.grid)
    for stretch, rows in enumerate(np.array_split(np.arange(len(survey.levels)), STRETCHES)):
        path, truth = merged(survey.points[rows], survey.levels[rows], grid)
        apart = cdist(survey.points, survey.points[rows]).min(axis=1) > GAP
        pool, levels = merged(survey.points[apart], survey.levels[apart], grid)
        orders = [next_readings(prior, pool, each, known.noise, COUNTS[-1]) for each in (path, None)]
        for method, order in zip(METHODS, [*orders, rng.permutation(len(pool))]):
            field = copy.deepcopy(prior)
            for done, count in zip((0, *COUNTS), COUNTS):
                field.learn(pool[order[done:count]], levels[order[done:count]], known.noise)
                yield stretch, method, count, np.sqrt(np.mean((field.mean(path) - truth) ** 2))


def main(folder: tyro.conf.Positional[Path]):
    columns, rng = ("Longitude", "Latitude", "RSRP (LTE pcell)"), np.random.default_rng(0)
    with one_thread():
        surveys = [SurveyedLog(folder / f"{height}m.csv", *columns, degrees=True) for height in HEIGHTS]
        rows = [
            (height, *row)
            for i, height in enumerate(HEIGHTS)
            for row in errors(surveys[i], surveys[i - 1 if i else 1].map.statistics, rng)
        ]
    frame = pd.DataFrame(rows, columns=["height", "stretch", "method", "readings", "rmse"])
    means = frame.pivot_table("rmse", "readings", "method")[list(METHODS)]
    print(means.round(2))
    paired = frame.pivot_table("rmse", ["height", "stretch"], "method")
    gains = [(paired[rival] - paired[METHODS[0]]).to_numpy() for rival in METHODS[1:]]
    for rival, gain, p in zip(
        METHODS[1:], gains, statistics.holm([statistics.paired_p_value(g) for g in gains])
    ):
        print(f"against {rival}, over all counts: {(gain > 0).sum()} wins of {len(gain)}, Holm p = {p:.2g}")
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    panel = figure.subplots()
    panel.semilogx(means, "o-", label=METHODS)
    panel.set(
        xlabel="Readings", ylabel="RMSE on the held-out stretch (dB)", xticks=COUNTS, xticklabels=COUNTS
    )
    panel.xaxis.set_minor_locator(NullLocator())
    panel.legend(frameon=False)
    figure.savefig("docs/images/flights.png", dpi=100)


if __name__ == "__main__":
    tyro.cli(main)
