"""Estimates and paired tests over seeds. A threshold that was never reached is an infinite value."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

LEVEL = 0.05
FEWEST = 5  # values for an interval; the whole range of four holds their centre only 7 times in 8
RESAMPLES = 2**16
"""Sign patterns to try: all of them, so an exact test, for up to 16 pairs."""


@dataclass(frozen=True)
class Estimate:
    """An interquartile mean with its 95% bootstrap interval, which is NaN for under five values."""

    iqm: float
    low: float
    high: float


def interquartile_mean(values: ArrayLike, axis: int = 0) -> np.ndarray:
    return stats.trim_mean(values, 0.25, axis=axis)


def estimate(values: ArrayLike) -> Estimate:
    sample = np.asarray(values, dtype=float)
    low = high = np.nan
    if (count := sample.size) >= FEWEST:
        # Plain percentiles run narrow with few values. These are Hesterberg's expanded ones.
        reach = np.sqrt(count / (count - 1)) * stats.t.isf(LEVEL / 2, count - 1)
        with np.errstate(invalid="ignore"):
            # BCa is undefined for tied or infinite values, and so is interpolating between resamples.
            result = stats.bootstrap(
                (np.arange(sample.size),),
                lambda picks, axis: np.nan_to_num(interquartile_mean(sample[picks], axis), posinf=1e150),
                n_resamples=2000,
                confidence_level=1 - 2 * stats.norm.sf(reach),
                method="percentile",
                rng=0,
            )
        low, high = (np.inf if end > 1e140 else end for end in result.confidence_interval)
    return Estimate(float(interquartile_mean(sample)), float(low), float(high))


def relative_saving(ours: ArrayLike, theirs: ArrayLike) -> np.ndarray:
    """(theirs - ours) / (theirs + ours) for costs: 1 if only theirs is infinite, 0 if both are."""
    ours, theirs = np.asarray(ours, dtype=float), np.asarray(theirs, dtype=float)
    with np.errstate(invalid="ignore"):
        saving = (theirs - ours) / (theirs + ours)
    return np.where(np.isnan(saving), 1.0 * (theirs > ours) - (theirs < ours), saving)


def paired_p_value(differences: ArrayLike) -> float:
    """Two-sided permutation test that paired differences are symmetric about zero."""
    sample = np.asarray(differences, dtype=float)
    if sample.size < 2:
        return 1.0
    result = stats.permutation_test(
        (sample,), np.mean, permutation_type="samples", n_resamples=RESAMPLES, batch=4096, rng=0
    )
    return float(result.pvalue)


def holm(p_values: ArrayLike) -> np.ndarray:
    """Holm's step-down adjustment, in the order given."""
    raw = np.asarray(p_values, dtype=float)
    order = np.argsort(raw)
    adjusted = np.empty_like(raw)
    adjusted[order] = np.maximum.accumulate(raw[order] * np.arange(raw.size, 0, -1))
    return np.minimum(adjusted, 1.0)


def verdict(advantage: float, adjusted_p: float, pairs: int, comparisons: int) -> str:
    """A test is inconclusive if even winning every pair would not have been enough."""
    if adjusted_p < LEVEL:
        return "better" if advantage > 0 else "worse"
    return "inconclusive" if comparisons * 2.0 ** (1 - pairs) >= LEVEL else "not significant"
