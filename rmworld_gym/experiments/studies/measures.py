"""The numbers that describe one run."""

from typing import Any

import numpy as np

from rmworld_gym.experiments.studies.run import Run

TO_THRESHOLD = {
    "steps_to_threshold": "steps",
    "cpu_to_threshold": "cpu_seconds",
    "labels_to_threshold": "labels",
}
"""Each measure of reaching the threshold, and the total that it is read from."""
HIGHER_IS_BETTER = ("return", "auc")
LOWER_IS_BETTER = (
    *TO_THRESHOLD,
    *TO_THRESHOLD.values(),
    "train_violations",
    "violation_rate",
    "own_violation_rate",
    "train_terminations",
    "termination_rate",
    "queries",
    "action_ms_median",
    "action_ms_p99",
)
MEASURES = (*HIGHER_IS_BETTER, *LOWER_IS_BETTER)


def measure(run: Run, threshold: float | None, horizon: int | None) -> dict[str, float]:
    """Every measure of a run; `auc` only if there is a `horizon`, in steps, to take it over."""
    last = run.curve[-1]
    values: dict[str, Any] = {"return": last.mean_return}
    if horizon is not None:
        values["auc"] = mean_height(run, horizon)
    if threshold is not None:
        reached = next((point for point in run.curve if point.mean_return >= threshold), None)
        values |= {name: getattr(reached, total, np.inf) for name, total in TO_THRESHOLD.items()}
    values |= {total: getattr(last, total) for total in TO_THRESHOLD.values()}
    values |= {
        "train_violations": last.train_violations,
        "violation_rate": run.violations and sum(run.violations) / sum(run.lengths),
        "own_violation_rate": run.own_violations and sum(run.own_violations) / sum(run.lengths),
        "train_terminations": last.train_terminations,
        "termination_rate": run.terminated and sum(run.terminated) / len(run.terminated),
        "queries": last.queries,
        "action_ms_median": run.action_ms_median,
        "action_ms_p99": run.action_ms_p99,
    }
    values = {name: value for name, value in values.items() if value is not None}
    taken = {*MEASURES, "contestant", "seed"}
    return values | {f"own_{name}" if name in taken else name: v for name, v in run.diagnostics.items()}


def mean_height(run: Run, horizon: int) -> float:
    """Area under the curve divided by `horizon`. A run that ended sooner keeps its last policy's return."""
    steps, returns = [point.steps for point in run.curve], [point.mean_return for point in run.curve]
    if horizon == 0:
        return returns[-1]
    grid = np.unique(np.clip([0, *steps, horizon], 0, horizon))
    return float(np.trapezoid(np.interp(grid, steps, returns), grid) / horizon)
