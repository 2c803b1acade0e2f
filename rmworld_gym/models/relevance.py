"""Which observed values are mere noise: nothing moves them, and they tell nothing of the rest.

A network fits such a sensor by chance, and a controller then feeds its noise back. Both questions are put as
tests of rank correlation, with each input and with the products of two. The caller keeps what is once proven.
"""

from collections.abc import Iterable

import numpy as np
from scipy import special

FEWEST, MOST = 40, 2000  # labels before any entry is doubted, and the newest that are tested
CHANCE = 1e-5  # of proving by accident that an entry matters, in one test
QUIET = 1e-3  # share of its deviation under which an entry's noise is rounding

Array = np.ndarray


def own_motion(obs: Array, next_obs: Array) -> tuple[Array, Array]:
    """The slope and offset (2, n) that give each entry's change from itself alone, and what they leave."""
    centre, changes = obs.mean(axis=0), next_obs - obs
    slope = np.sum((obs - centre) * changes, axis=0) / (len(obs) * obs.var(axis=0) + 1e-300)
    offset = changes.mean(axis=0) - slope * centre
    return np.array([slope, offset]), changes - slope * obs - offset


def driven(obs: Array, actions: Array, next_obs: Array) -> Array:
    """Whether each entry moves otherwise than by noise of its own. One that mostly holds still does."""
    left, inputs = own_motion(obs, next_obs)[1], _ranks(np.hstack([obs, actions]))
    found = (left.std(axis=0) <= QUIET * obs.std(axis=0)) | (np.mean(obs == next_obs, axis=0) > 0.9)
    ranks, tests = _ranks(left), inputs.shape[1] ** 2
    found |= _is_significant(_persistence(ranks), len(obs), 1)
    for factor in [1, *inputs.T[:, :, None]]:
        if not found.all():
            found[~found] = _related(inputs * factor, ranks[:, ~found], tests).any(axis=0)
    return found


def telling(inputs: Array, entries: Iterable[int], errors: Array) -> list[int]:
    """Those `entries` of `inputs` that explain the `errors` of a model that has not seen them."""
    inputs, errors = _ranks(inputs), _ranks(errors)
    factors, tests = np.column_stack([inputs, np.ones(len(inputs))]), inputs.shape[1] * errors.shape[1]
    return [entry for entry in entries if _related(factors * inputs[:, [entry]], errors, tests).any()]


def _ranks(values: Array) -> Array:
    """Within each column, from -1 to 1. Ties share theirs."""
    columns = [
        np.searchsorted(ordered, column) + np.searchsorted(ordered, column, "right")
        for ordered, column in zip(np.sort(values, axis=0).T, values.T)
    ]
    return np.array(columns).T / len(values) - 1


def _persistence(values: Array) -> Array:
    return np.sum(values[1:] * values[:-1], axis=0) / (np.sum(values**2, axis=0) + 1e-12)


def _related(features: Array, targets: Array, tests: int) -> Array:
    """(features, targets). A target's persistence is taken out of both, or slow drifts would seem related."""
    rho, features = _persistence(targets), features - features.mean(axis=0)
    white, now, before = targets[1:] - rho * targets[:-1], features[1:], features[:-1]
    sizes = np.outer(np.sum(features**2, axis=0), np.sum(white**2, axis=0))
    sizes *= 1 + rho**2 - 2 * np.outer(_persistence(features), rho)
    return _is_significant(
        (now.T @ white - rho * (before.T @ white)) / np.sqrt(sizes + 1e-12), len(white), tests
    )


def _is_significant(correlations: Array, count: int, tests: int) -> Array:
    t = special.stdtrit(count - 2, CHANCE / tests / 2)
    return correlations**2 > t**2 / (count - 2 + t**2)
