"""Choose a learning rate from runs on separate seeds."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rmworld_gym.experiments.studies.measures import mean_height, measure
from rmworld_gym.experiments.studies.run import Run

COLUMNS = ("contestant", "learning_rate", "runs", "reached", "steps_to_threshold", "auc", "chosen")


def rank_rates(
    runs: Mapping[float, Sequence[Run]], threshold: float | None, budget: int
) -> list[dict[str, Any]]:
    """One row for each rate that has runs, best first.

    Rates rank by finished runs, then runs that reach the threshold, their mean steps to it, and area.
    """
    rows = []
    for rate, finished in runs.items():
        if not finished:
            continue
        row = {"learning_rate": rate, "runs": len(finished)}
        row["auc"] = float(np.mean([mean_height(run, budget) for run in finished]))
        if threshold is not None:
            steps = np.array([measure(run, threshold, None)["steps_to_threshold"] for run in finished])
            reached = steps[np.isfinite(steps)]
            row |= {"reached": reached.size, "steps_to_threshold": reached.mean() if reached.size else np.inf}
        rows.append(row)
    rows.sort(key=lambda r: (-r["runs"], -r.get("reached", 0), r.get("steps_to_threshold", 0), -r["auc"]))
    return [row | {"chosen": row is rows[0]} for row in rows]
