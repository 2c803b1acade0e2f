"""Discrete choices inside a flat action. Choice i is one-hot over the entries edges[i] to edges[i + 1]."""

import numpy as np


def picks_of(actions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """(..., choices): the largest entry of each choice, counted from its first."""
    return np.stack([part.argmax(axis=-1) for part in np.split(actions, edges[1:-1], axis=-1)], axis=-1)


def one_hot(picks: np.ndarray, edges: np.ndarray) -> np.ndarray:
    actions = np.zeros((*picks.shape[:-1], edges[-1]), np.float32)
    np.put_along_axis(actions, edges[:-1] + picks, 1, axis=-1)
    return actions


def rounded(actions: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """`actions` (..., m) with each choice made one-hot. Continuous ones are unchanged."""
    return actions if len(edges) == 1 else one_hot(picks_of(actions, edges), edges)
