"""Compiled checks of a problem's numbers, and their layout in the stages that `kernels` describes."""

import numpy as np

from rmworld_gym.control.kernels import Array, kernel, part

SOLVED, NOT_FINITE, NOT_CONVEX, NOT_COVARIANCE, CROSSED_BOUNDS, NO_SUCH_STEP = range(6)
RANK_TOLERANCE = 1e-10  # share of a variance that counts as zero


@kernel
def causal_factor(covariance: Array, block: int) -> tuple[Array, bool]:
    """L with L L' = covariance, lower triangular by blocks, and whether the matrix was semidefinite.

    Pivots are chosen only within a block (one time step), since pivoting across time breaks causality.
    """
    size = len(covariance)
    rest, columns = covariance.copy(), np.zeros((size, size))
    for j in range(size):
        first = j - j % block
        pivot, largest = -1, RANK_TOLERANCE
        for i in range(first, first + block):
            if covariance[i, i] > 0 and rest[i, i] > largest * covariance[i, i]:
                pivot, largest = i, rest[i, i] / covariance[i, i]
        if pivot < 0:
            continue
        root = np.sqrt(rest[pivot, pivot])
        for i in range(first, size):
            columns[j, i] = rest[pivot, i] / root
        for i in range(first, size):
            for k in range(first, size):
                rest[i, k] -= columns[j, i] * columns[j, k]
    semidefinite, top = True, 0.0
    for i in range(size):
        top = max(top, covariance[i, i])
    for i in range(size):
        for k in range(size):
            room = 1e-4 * np.sqrt(abs(covariance[i, i] * covariance[k, k])) + 1e-12 * top
            semidefinite &= abs(rest[i, k]) <= room
    return columns.T.copy(), semidefinite


@part
def _finite(values: Array) -> bool:
    total = 0.0
    for value in values.flat:
        total += abs(value)
    return total < np.inf


@kernel
def stack(
    A: Array,
    B: Array,
    Q: Array,
    R: Array,
    S: Array,
    q: Array,
    r: Array,
    c: Array,
    x0: Array,
    noise: Array,
    joint: bool,
    bounds: Array,
    plane_step: Array,
    plane_state: Array,
    plane_action: Array,
    plane_b: Array,
) -> tuple[int, Array, Array, Array, Array, Array, Array, Array]:
    """Check a problem's numbers and lay it out by stages: (status, F, H, g, step, a, b, slot).

    `bounds` is (2, N, d), on x[t+1] and u[t]. A row's slot is its place among all possible rows.
    """
    N, n, m = B.shape
    d = n + m
    F, H, g = np.empty((N, n, d)), np.zeros((N + 1, d, d)), np.zeros((N + 1, d))
    status = SOLVED
    for t in range(N):
        for i in range(n):
            g[t + 1, i] = q[t, i]
            for j in range(n):
                F[t, i, j] = A[t, i, j]
                H[t + 1, i, j] = (Q[t, i, j] + Q[t, j, i]) / 2
            for j in range(m):
                F[t, i, n + j] = B[t, i, j]
                H[t, i, n + j] = H[t, n + j, i] = S[t, j, i] if t else 0.0
        for i in range(m):
            g[t, n + i] = r[t, i]
            for j in range(m):
                H[t, n + i, n + j] = (R[t, i, j] + R[t, j, i]) / 2
        if not joint and not causal_factor(noise[t], n)[1]:
            status = NOT_COVARIANCE
    for i in range(m):  # x[0] is known, so its cross term is a linear one
        for j in range(n):
            g[0, n + i] += 2 * S[0, i, j] * x0[j]
    for t in range(N + 1):
        if not causal_factor(H[t], d)[1]:
            status = NOT_CONVEX

    most = 2 * N * d + len(plane_b)
    step, slot = np.empty(most, np.int64), np.empty(most, np.int64)
    a, b = np.zeros((most, d)), np.empty(most)
    count = 0
    for t in range(N):
        for j in range(d):
            if not bounds[0, t, j] < bounds[1, t, j]:
                status = CROSSED_BOUNDS
            for side in range(2):
                sign = 2.0 * side - 1
                if sign * bounds[side, t, j] < np.inf:
                    step[count], slot[count] = t + (j < n), 2 * (t * d + j) + side
                    a[count, j], b[count] = sign, sign * bounds[side, t, j]
                    count += 1
    for i in range(len(plane_b)):
        step[count], slot[count], b[count] = plane_step[i], 2 * N * d + i, plane_b[i]
        for j in range(d):
            a[count, j] = plane_state[i, j] if j < n else plane_action[i, j - n]
            if step[count] != plane_step[i] or not 0 <= step[count] <= N - (j >= n and a[count, j] != 0):
                status = NO_SUCH_STEP
        count += 1
    numbers = _finite(F) and _finite(H) and _finite(noise) and _finite(g) and _finite(c)
    if not (numbers and _finite(x0) and _finite(a) and _finite(plane_b)):
        status = NOT_FINITE
    return status, F, H, g, step[:count], a[:count], b[:count], slot[:count]
