"""How the size of residuals depends on the state and action: a small random forest of regression trees.

Trees find sharp edges, ignore inputs that do not matter, and stay flat unless a test shows a difference. They
fit the square root of each size, which is nearly Gaussian even under heavy tails (Cressie and Hawkins, 1980).
"""

from typing import NamedTuple

import numpy as np

from rmworld_gym.compiled import compiler

TREES, DEPTH = 12, 6
LEAF = 8  # fewest residuals
EVIDENT = 14.0  # squared t statistic from which a split counts

Array = np.ndarray


class Forest(NamedTuple):
    """Node i of a tree has the children 2 i + 1 and 2 i + 2."""

    inputs: Array
    """(trees, nodes): the input that a node splits on, or -1 at a leaf."""
    edges: Array
    scales: Array
    """(trees, nodes, outputs), as multiples of the usual scale."""

    def at(self, places: Array, trees: Array | None = None) -> Array:
        """The mean scales (B, outputs) at `places` (B, inputs); of all trees, or of each row's `trees`."""
        trees = np.arange(TREES)[None] if trees is None else trees
        return _mean_scales(*self, np.ascontiguousarray(places, float), np.ascontiguousarray(trees))


def grow(places: Array, residuals: Array) -> tuple[Forest | None, Array]:
    """A forest, or None if the scale seems the same everywhere; and each row's scale by trees without it."""
    roots, rng = np.sqrt(np.abs(residuals)), np.random.default_rng(len(places))
    left_out = rng.permuted(np.tile(np.arange(TREES), (len(places), 1)), axis=1)[:, : TREES // 3]
    shape = TREES, 2 ** (DEPTH + 1) - 1
    forest = Forest(np.full(shape, -1), np.zeros(shape), np.ones((*shape, roots.shape[1])))
    if len(places) >= 4 * LEAF:
        usual = roots.mean(axis=0)
        roots = np.where(usual > 0, roots / (usual + 1e-300), 1)
        for tree in range(TREES):
            rows = (left_out != tree).all(axis=1)
            _split(Forest._make(part[tree] for part in forest), 0, places[rows], roots[rows])
    if (forest.inputs[:, 0] < 0).mean() > 0.5:
        return None, np.ones_like(roots)
    return forest, forest.at(places, left_out)


def _split(tree: Forest, node: int, places: Array, roots: Array) -> None:
    """Outputs for which the best split is not evident keep the node's scale."""
    count = len(roots)
    if count < 2 * LEAF or 2 * node + 1 >= len(tree.inputs):
        return
    order, below = np.argsort(places, axis=0), np.arange(LEAF, count - LEAF + 1)
    ordered = np.take_along_axis(places, order, axis=0)
    standard = ((roots - roots.mean(axis=0)) / (roots.std(axis=0) + 1e-9)).astype(np.float32)
    evidence = np.square(np.cumsum(standard[order], axis=0)[below - 1])
    weights = (ordered[below - 1] < ordered[below]) * (count / (below * (count - below)))[:, None]
    at, best = np.unravel_index(np.argmax(evidence.max(axis=2) * weights), weights.shape)
    if not (evident := evidence[at, best] * weights[at, best] > EVIDENT).any():
        return
    tree.inputs[node], tree.edges[node] = best, ordered[below[at] - 1 : below[at] + 1, best].mean()
    for child, rows in enumerate(np.split(order[:, best], [below[at]]), 2 * node + 1):
        # A stretch of exact zeros must not make the next small residual an endless score.
        own = np.maximum(roots[rows].mean(axis=0) ** 2, 1e-2 * tree.scales[node])
        tree.scales[child] = np.where(evident, own, tree.scales[node])
        _split(tree, child, places[rows], roots[rows])


@compiler()
def _mean_scales(inputs: Array, edges: Array, scales: Array, places: Array, trees: Array) -> Array:
    found = np.zeros((len(places), scales.shape[2]))
    for row in range(len(places)):
        for tree in trees[row % len(trees)]:
            node = 0
            while inputs[tree, node] >= 0:
                node = 2 * node + 1 + (places[row, inputs[tree, node]] > edges[tree, node])
            for j in range(scales.shape[2]):
                found[row, j] += scales[tree, node, j] / trees.shape[1]
    return found
