"""Whether the risk holds where noise is not Gaussian or not the same everywhere, and what room that takes.

python -m benchmarks.risk [CASE ...] [--risks 0.1 0.01 0.002] [--agents 4] [--steps 5000]

Each agent's row is saved when it is done, and is not run again; delete the table to start afresh.
"""

from itertools import product
from pathlib import Path

import pandas as pd
import tyro

from benchmarks.risk_cases import CASES, measured
from rmworld_gym.threads import one_thread

RESULTS = Path("benchmarks/results/risk-by-state.csv")
KEY = ["case", "risk", "seed", "knowing"]


def summary(rows):
    ours, knowing = (
        rows[rows["knowing"] == flag].groupby(["case", "risk"], sort=False) for flag in (False, True)
    )
    return pd.DataFrame(
        {
            "steps": ours["steps"].sum(),
            "rate": ours["violations"].sum() / ours["steps"].sum(),
            "worst agent": ours.apply(lambda each: (each["violations"] / each["steps"]).max()),
            "noisiest tenth": ours["noisiest"].mean(),
            "return": ours["return"].mean(),
            "room": ours["room"].mean() / knowing["room"].mean(),
            "return, knowing": knowing["return"].mean(),
        }
    )


def main(
    cases: tyro.conf.Positional[tuple[str, ...]] = tuple(CASES),
    risks: tuple[float, ...] = (0.1, 0.01, 0.002),
    agents: int = 4,
    steps: int = 5000,
):
    rows = pd.read_csv(RESULTS) if RESULTS.exists() else pd.DataFrame(columns=[*KEY, "noisiest", "room"])
    for case, risk in product(cases, risks):
        for seed, knowing in [(seed, False) for seed in range(agents)] + [(0, True)] * bool(
            CASES[case].truth
        ):
            if not (rows[KEY] == (key := [case, risk, seed, knowing])).all(axis=1).any():
                with one_thread():
                    found = measured(case, risk, seed, steps // 3 if knowing else steps, knowing)
                pd.concat([rows, pd.DataFrame([dict(zip(KEY, key)) | found])]).to_csv(
                    RESULTS, index=False, float_format="%.5g"
                )
                rows = pd.read_csv(RESULTS)
    print(summary(rows).to_string(float_format="{:.4g}".format))


if __name__ == "__main__":
    tyro.cli(main)
