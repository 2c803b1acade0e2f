"""The compiled solver: Newton's method on the dual, with Riccati passes as its linear algebra.

They share one file because numba's cache does not notice edits to a function in another.

Stage t = 0..N has the variable z[t] = (x[t], u[t]) of size d = n + m, the cost z' H[t] z + g[t]' z and the
dynamics x[t+1] = F[t] z[t] + c[t] + e[t]. Limit i is the row a[i]' mean(z[step[i]]) + r sigma[i] <= b[i].

Put a weight eta[i] >= 0 on each row's variance. One Riccati pass then gives the gains that minimise the
Lagrangian for the multipliers nu = 2 eta sigma / r. A second multiplier, lam, prices the row's mean alone;
it takes over when sigma has been driven to its floor, as at a saturated action. So every (eta, lam) is an
exact point of the concave dual, and its value is a lower bound on the cost. The dual's Hessian over the k
rows in play is

    [[W + r^2 M, W], [W, W]],   W = Y' Y / 2,   M = (I - T diag(eta))^-1 T / 2,
    T[i, j] = sum_t (Y[t, i] . Y[t, j]) cov_t(i, j) / (sigma[i] sigma[j]),

where Y[t, i] is the closed-loop effect on row i of a unit-cost push on u[t], and cov_t is the covariance
of the rows due to the residuals before t. Newton steps with a line search on the dual cannot cycle. At
each step a QP in the nominal actions alone gives a safe plan, and the duality gap says when to stop.
"""

import numpy as np

from rmworld_gym.compiled import compiler

Array = np.ndarray
# With "reassoc", freshly compiled kernels round differently from cached ones, and so a seed has two results.
_OPTIONS: dict = {"fastmath": {"contract", "nsz", "arcp"}, "no_cfunc_wrapper": True}
kernel = compiler(**_OPTIONS)
# Only kernels may call these, which saves compiling a way in.
part = compiler(cache=False, no_cpython_wrapper=True, **_OPTIONS)

OPTIMISED, LQR, OPEN_LOOP = 0, 1, 2

SIGMA_FLOOR = 1e-5  # the least share of a row's deviation that feedback may leave
BACK_OFF = 1e-5  # Newton aims this far inside each row, relative to its scale, so a safe plan has room
RIDGE = 1e-11  # proximal weight that keeps dependent rows apart in the QP
INFEASIBLE = 1e8  # a multiplier that alone would move its row by this many scales marks a contradiction
GAP = 1e-4  # duality gap at which to stop, relative to what the limits cost
MOST_SHRINK = 0.1  # the least share of a deviation that one step aims to leave, until it is small already
BLAS_FROM = 1500  # multiplications from which a library call beats a plain loop


@part
def _product(out: Array, left: Array, right: Array) -> None:
    rows, inner, columns = left.shape[0], left.shape[1], right.shape[1]
    if rows * inner * columns >= BLAS_FROM:
        np.dot(left, right, out)
        return
    for i in range(rows):
        for j in range(columns):
            total = 0.0
            for k in range(inner):
                total += left[i, k] * right[k, j]
            out[i, j] = total


@part
def _riccati(F: Array, Ft: Array, H: Array, step: Array, a: Array, eta: Array) -> tuple[Array, Array, Array]:
    """Gains K[t], cost-to-go matrices P[t], and U[t] with U' U the inverse of the curvature in u[t]."""
    N, n, d = F.shape
    m = d - n
    G = H.copy()
    for i in range(len(eta)):
        if eta[i] > 0:
            for j in range(d):
                if a[i, j] != 0:
                    for k in range(d):
                        G[step[i], j, k] += eta[i] * a[i, j] * a[i, k]
    K, U, P = np.zeros((N, m, n)), np.zeros((N, m, m)), np.empty((N + 1, n, n))
    PF, curved, V, VV = np.empty((n, d)), np.empty((d, d)), np.empty((m, n)), np.empty((n, n))
    Vt = np.empty((n, m))
    for i in range(n):
        for j in range(n):
            P[N, i, j] = G[N, i, j]
    for t in range(N - 1, -1, -1):
        _product(PF, P[t + 1], F[t])
        _product(curved, Ft[t], PF)
        for i in range(d):
            for j in range(d):
                curved[i, j] += G[t, i, j]
        for i in range(m):  # eliminate the actions one by one
            U[t, i, i] = 1.0
            for k in range(i):
                weight = curved[n + k, n + i]
                for j in range(d):
                    curved[n + i, j] -= weight * curved[n + k, j]
                for j in range(k + 1):
                    U[t, i, j] -= weight * U[t, k, j]
            inverse_root = 1 / np.sqrt(max(curved[n + i, n + i], 1e-12))
            for j in range(d):
                curved[n + i, j] *= inverse_root
            for j in range(n):
                V[i, j] = Vt[j, i] = curved[n + i, j]
            for k in range(i + 1):
                U[t, i, k] *= inverse_root
                for j in range(n):
                    K[t, k, j] -= U[t, i, k] * V[i, j]
        _product(VV, Vt, V)
        for i in range(n):
            for j in range(n):
                P[t, i, j] = (curved[i, j] + curved[j, i]) / 2 - VV[i, j]
    return K, U, P


@part
def _nominal(
    F: Array, c: Array, g: Array, x0: Array, K: Array, U: Array, P: Array, step: Array, a: Array, mu: Array
) -> Array:
    """The mean trajectory (N + 1, d) that minimises the cost plus mu' rows."""
    N, n, d = F.shape
    m = d - n
    pull, z, ahead = g / 2, np.zeros((N + 1, d)), np.empty(n)
    for i in range(len(mu)):
        if mu[i] > 0:
            for j in range(d):
                pull[step[i], j] += mu[i] * a[i, j] / 2
    for t in range(N - 1, -1, -1):
        for i in range(n):
            total = pull[t + 1, i]
            for j in range(n):
                total += P[t + 1, i, j] * c[t, j]
            ahead[i] = total
        for i in range(n):
            for j in range(d):
                pull[t, j] += F[t, i, j] * ahead[i]
        for i in range(m):
            total = 0.0
            for j in range(i + 1):
                total += U[t, i, j] * pull[t, n + j]
            for j in range(i + 1):
                z[t, n + j] -= U[t, i, j] * total
            for j in range(n):
                pull[t, j] += K[t, i, j] * pull[t, n + i]
    for j in range(n):
        z[0, j] = x0[j]
    for t in range(N):
        for i in range(m):
            for j in range(n):
                z[t, n + i] += K[t, i, j] * z[t, j]
        for i in range(n):
            total = c[t, i]
            for j in range(d):
                total += F[t, i, j] * z[t, j]
            z[t + 1, i] = total
    return z


@part
def _spread_independent(F: Array, Ft: Array, K: Array, S: Array) -> Array:
    """The covariance of each z[t] under u = K x, for independent residuals of covariance S[t]."""
    N, n, d = F.shape
    m = d - n
    C = np.zeros((N + 1, d, d))
    FC, X, KX = np.empty((n, d)), np.empty((n, n)), np.empty((m, n))
    for t in range(1, N + 1):
        _product(FC, F[t - 1], C[t - 1])
        _product(X, FC, Ft[t - 1])
        for i in range(n):
            for j in range(i + 1):
                X[i, j] = X[j, i] = C[t, i, j] = C[t, j, i] = (X[i, j] + X[j, i]) / 2 + S[t - 1, i, j]
        if t < N:
            _product(KX, K[t], X)
            for i in range(m):
                for j in range(n):
                    C[t, n + i, j] = C[t, j, n + i] = KX[i, j]
                for k in range(m):
                    total = 0.0
                    for j in range(n):
                        total += KX[i, j] * K[t, k, j]
                    C[t, n + i, n + k] = total
    return C


@part
def _add_row(out: Array, t: int, i: int, weight: float, source: Array, s: int, j: int, count: int) -> None:
    if weight != 0:
        for column in range(count):
            out[t, i, column] += weight * source[s, j, column]


@part
def _spread_joint(F: Array, K: Array, U: Array, P: Array, L: Array) -> tuple[Array, Array]:
    """The covariance of each z[t] and its response Z[t] to xi, for residuals e[t] = L[t] xi.

    What has been seen of xi foretells part of the coming residuals, which adds a feed-forward term.
    """
    N, n, d = F.shape
    m, columns = d - n, L.shape[2]
    width = columns // N
    Z, pull = np.zeros((N + 1, d, columns)), np.zeros((N + 1, d, columns))
    for t in range(N - 1, 0, -1):
        seen = t * width
        for i in range(n):
            for j in range(n):
                _add_row(pull, t + 1, i, P[t + 1, i, j], L, t, j, seen)
            for j in range(d):
                _add_row(pull, t, j, F[t, i, j], pull, t + 1, i, seen)
        for i in range(m):
            for j in range(n):
                _add_row(pull, t, j, K[t, i, j], pull, t, n + i, seen)
            for j in range(m):
                weight = 0.0
                for k in range(m):
                    weight -= U[t, k, i] * U[t, k, j]
                _add_row(Z, t, n + i, weight, pull, t, n + j, seen)
    C = np.zeros((N + 1, d, d))
    for t in range(1, N + 1):
        seen = t * width
        for i in range(n):
            _add_row(Z, t, i, 1.0, L, t - 1, i, seen)
            for j in range(d):
                _add_row(Z, t, i, F[t - 1, i, j], Z, t - 1, j, seen)
        for i in range(m if t < N else 0):
            for j in range(n):
                _add_row(Z, t, n + i, K[t, i, j], Z, t, j, seen)
        for i in range(d):
            for j in range(i + 1):
                total = 0.0
                for column in range(seen):
                    total += Z[t, i, column] * Z[t, j, column]
                C[t, i, j] = C[t, j, i] = total
    return C, Z


@part
def _centre_and_scale(
    F: Array,
    Ft: Array,
    H: Array,
    K: Array,
    U: Array,
    P: Array,
    noise: Array,
    joint: bool,
    step: Array,
    a: Array,
) -> tuple[Array, Array, Array, float]:
    """Stage covariances, responses (joint residuals only), each row's deviation, and their cost."""
    d = F.shape[2]
    if joint:
        C, Z = _spread_joint(F, K, U, P, noise)
    else:
        C, Z = _spread_independent(F, Ft, K, noise), np.zeros((0, 0, 0))
    sigma = np.empty(len(a))
    for i in range(len(a)):
        total = 0.0
        for j in range(d):
            if a[i, j] != 0:
                for k in range(d):
                    total += a[i, j] * C[step[i], j, k] * a[i, k]
        sigma[i] = np.sqrt(max(total, 0.0))
    cost = 0.0
    for t in range(len(H)):
        for j in range(d):
            for k in range(d):
                cost += H[t, j, k] * C[t, j, k]
    return C, Z, sigma, cost


@part
def _measure(z: Array, H: Array, g: Array, step: Array, a: Array, b: Array) -> tuple[Array, float]:
    """How far the mean trajectory is past each row's bound, and its cost."""
    d = z.shape[1]
    excess, cost = np.empty(len(b)), 0.0
    for i in range(len(b)):
        total = -b[i]
        for j in range(d):
            total += a[i, j] * z[step[i], j]
        excess[i] = total
    for t in range(len(z)):
        for j in range(d):
            total = g[t, j]
            for k in range(d):
                total += H[t, j, k] * z[t, k]
            cost += total * z[t, j]
    return excess, cost


@part
def _adjoints(Ft: Array, K: Array, U: Array, step: Array, a: Array, rows: Array) -> tuple[Array, Array]:
    """The closed-loop effect on the chosen rows of x[t], (N + 1, n, k), and of a push on u[t], (N, m, k)."""
    N, d, n = Ft.shape
    m, k = d - n, len(rows)
    on_state, Y, on_stage = np.zeros((N + 1, n, k)), np.zeros((N, m, k)), np.zeros((1, d, k))
    for t in range(N, -1, -1):
        if t < N:
            _product(on_stage[0], Ft[t], on_state[t + 1])
        for i in range(k):
            if step[rows[i]] == t:
                for j in range(d):
                    on_stage[0, j, i] = a[rows[i], j]
        for j in range(n):
            _add_row(on_state, t, j, 1.0, on_stage, 0, j, k)
        for i in range(m if t < N else 0):
            for j in range(n):
                _add_row(on_state, t, j, K[t, i, j], on_stage, 0, n + i, k)
            for j in range(i + 1):
                _add_row(Y, t, i, U[t, i, j], on_stage, 0, n + j, k)
    return on_state, Y


@part
def _cone_curvature(
    Ft: Array,
    K: Array,
    U: Array,
    C: Array,
    Z: Array,
    joint: bool,
    step: Array,
    a: Array,
    rows: Array,
    eta: Array,
    sigma: Array,
) -> Array:
    """M of the module's docstring: how fast the rows' deviations fall as their multipliers rise."""
    N, d, n = Ft.shape
    k = len(rows)
    on_state, Y = _adjoints(Ft, K, U, step, a, rows)
    width = Z.shape[2] // N
    T, covariance, pushes = np.zeros((k, k)), np.zeros(k), np.zeros(k)
    responses, so_far = np.zeros((1, N * width, k)), np.zeros((1, k, k))
    for i in range(k if joint else 0):
        for j in range(d):
            if a[rows[i], j] != 0:
                for column in range(N * width):
                    responses[0, column, i] += a[rows[i], j] * Z[step[rows[i]], j, column]
    for t in range(1, N):
        for i in range(k):
            if step[rows[i]] < t:
                continue
            covariance[:] = 0.0
            pushes[:] = 0.0
            if joint:
                for column in range((t - 1) * width, t * width):
                    _add_row(so_far, 0, i, responses[0, column, i], responses, 0, column, i + 1)
                for j in range(i + 1):
                    covariance[j] = so_far[0, i, j]
            else:
                for p in range(n):
                    weight = 0.0
                    for q in range(n):
                        weight += C[t, p, q] * on_state[t, q, i]
                    for j in range(i + 1):
                        covariance[j] += weight * on_state[t, p, j]
            for p in range(d - n):
                for j in range(i + 1):
                    pushes[j] += Y[t, p, i] * Y[t, p, j]
            for j in range(i + 1):
                T[i, j] += covariance[j] * pushes[j]
    for i in range(k):
        for j in range(i + 1):
            both = sigma[rows[i]] * sigma[rows[j]]
            T[i, j] = T[j, i] = T[i, j] / both if both > 0 else 0.0
    for p in range(k):  # (I - T eta)^-1 T, by one rank-one update for each weighted row
        if eta[rows[p]] > 0:
            weight = eta[rows[p]] / max(1 - eta[rows[p]] * T[p, p], 1e-10)
            for j in range(k):
                covariance[j] = T[p, j]
            for i in range(k):
                for j in range(k):
                    T[i, j] += weight * covariance[i] * covariance[j]
    return T / 2


@part
def _ascend(hessian: Array, gradient: Array, start: Array, ridge: Array, slack: Array) -> Array:
    """Maximise a concave quadratic, given at `start`, over z >= 0: Lawson and Hanson's active-set method.

    A variable stays at zero while its gradient is at most `slack`.
    """
    size = len(start)
    z, slope = start.copy(), gradient.copy()
    free, position = np.empty(size, np.int64), np.full(size, -1)
    lower, move = np.empty((size, size)), np.empty(size)
    count = factored = 0
    for i in range(size):
        if z[i] > 0:
            free[count], position[i] = i, count
            count += 1
    for _ in range(6 * size + 10):
        for p in range(factored, count):
            for q in range(p + 1):
                total = hessian[free[p], free[q]]
                for j in range(q):
                    total -= lower[p, j] * lower[q, j]
                lower[p, q] = total / lower[q, q] if q < p else np.sqrt(max(total, 0.0) + ridge[free[p]])
        factored = count
        for p in range(count):
            total = slope[free[p]]
            for q in range(p):
                total -= lower[p, q] * move[q]
            move[p] = total / lower[p, p]
        for p in range(count - 1, -1, -1):
            move[p] /= lower[p, p]
            for q in range(p):
                move[q] -= lower[p, q] * move[p]
        length, blocking = 1.0, -1
        for p in range(count):
            if z[free[p]] + length * move[p] < 0:
                length, blocking = -z[free[p]] / move[p], p
        for p in range(count):
            i, change = free[p], length * move[p]
            z[i] = max(z[i] + change, 0.0)
            slope[i] -= ridge[i] * change
            for j in range(size):
                slope[j] -= hessian[i, j] * change
        if blocking >= 0:
            z[free[blocking]], position[free[blocking]] = 0.0, -1
            count, factored = count - 1, blocking
            for p in range(blocking, count):
                free[p] = free[p + 1]
            continue
        entering, best = -1, 0.0
        for i in range(size):
            if position[i] < 0 and slope[i] > slack[i] and slope[i] ** 2 > best * (hessian[i, i] + ridge[i]):
                entering, best = i, slope[i] ** 2 / (hessian[i, i] + ridge[i])
        if entering < 0:
            break
        free[count], position[entering] = entering, count
        count += 1
    return z


@kernel
def solve_stages(
    F: Array,
    c: Array,
    H: Array,
    g: Array,
    x0: Array,
    noise: Array,
    joint: bool,
    step: Array,
    a: Array,
    b: Array,
    slot: Array,
    radius: float,
    feedback: int,
    penalty: float,
    max_price: float,
    warm: Array,
    budget: int,
) -> tuple[tuple[Array, Array, Array, Array, float, float], Array, int]:
    """Solve with every row hard; if that has no solution, with all but the action bounds penalised.

    `warm` holds (eta, lam, nu) for every slot, and is overwritten. Returns the mean trajectory, the stage
    gains, covariances and responses, the cost, the worst excess over a bound; then the gains of the
    problem without limits, and the number of passes made.
    """
    N, n, d = F.shape
    count = len(b)
    Ft = np.empty((N, d, n))
    for t in range(N):  # `transpose` with axes would take seconds to compile
        for i in range(n):
            for j in range(d):
                Ft[t, j, i] = F[t, i, j]
    zero = np.zeros(count)
    K0, U0, P0 = _riccati(F, Ft, H, step, a, zero)
    z0 = _nominal(F, c, g, x0, K0, U0, P0, step, a, zero)
    excess0, cost0 = _measure(z0, H, g, step, a, b)
    reach = 0.0 if feedback == OPEN_LOOP else 1.0
    free_gains = K0 * reach
    free = _centre_and_scale(F, Ft, H, free_gains, U0 * reach, P0, noise, joint, step, a)
    sigma0, free_cost = free[2], cost0 + free[3]

    r = radius if feedback == OPTIMISED else 0.0
    bound, scale, is_action = np.empty(count), np.empty(count), np.empty(count, np.bool_)
    eta, lam, floor = np.zeros(count), np.zeros(count), SIGMA_FLOOR * sigma0
    aimed_nu, worst = np.empty(count), -np.inf
    for i in range(count):
        is_action[i] = slot[i] < 2 * N * d and slot[i] // 2 % d >= n
        scale[i] = sigma0[i] + abs(excess0[i]) + 1e-6 * abs(b[i]) + 1e-12
        margin = (radius - r) * sigma0[i]
        for j in range(max(i - 1, 0), min(i + 2, count)):
            if is_action[i] and j != i and slot[j] // 2 == slot[i] // 2:
                margin = min(margin, 0.45 * (b[i] + b[j]))  # a fixed tube must leave the action some room
        bound[i] = b[i] - margin - BACK_OFF * scale[i]
        worst = max(worst, excess0[i] + radius * sigma0[i])
        eta[i], lam[i] = warm[0, slot[i]] * (r > 0), warm[1, slot[i]]
        aimed_nu[i] = warm[2, slot[i]]
    warm[:] = 0.0
    best = (z0, free_gains, free[0], free[1], free_cost, worst)
    if worst <= 0:
        return best, K0, 1

    softness, playing = np.zeros(count), np.zeros(count, np.bool_)
    base_nu, base_lam, base_sigma, next_nu, next_lam, next_sigma = zero, zero, sigma0, zero, zero, sigma0
    rows, W = np.zeros(0, np.int64), np.zeros((0, 0))
    upper, lower, length = np.inf, free_cost, 0.0
    passes, stop, softened = 1, budget, False
    while True:
        passes += 1
        if eta.sum() > 0:
            K, U, P = _riccati(F, Ft, H, step, a, eta)
            C, Z, sigma, spread_cost = _centre_and_scale(F, Ft, H, K, U, P, noise, joint, step, a)
        else:
            K, U, (C, Z, sigma, spread_cost) = free_gains, U0, free
        nu, mu = np.zeros(count), np.empty(count)
        for i in range(count):
            if eta[i] > 0:
                nu[i] = 2 * eta[i] * sigma[i] / r
            if lam[i] > 0 or sigma[i] == 0:  # lam makes up for what nu missed, so the means land as aimed
                lam[i] = max(lam[i] + aimed_nu[i] - nu[i], 0.0)
            mu[i] = nu[i] + lam[i]
        z = _nominal(F, c, g, x0, K0, U0, P0, step, a, mu)
        excess, dual = _measure(z, H, g, step, a, bound)
        dual += spread_cost
        for i in range(count):
            dual += mu[i] * (excess[i] - softness[i] * mu[i] / 2) + r * (nu[i] * sigma[i] + lam[i] * floor[i])
            excess[i] -= softness[i] * mu[i]

        rose = dual >= lower - GAP * (lower - free_cost) - 1e-12 * abs(lower)
        contradiction = False
        if not rose and length == 0 and eta.sum() + lam.sum() > 0:  # the warm start is worse than none
            eta, lam, aimed_nu = np.zeros(count), np.zeros(count), np.zeros(count)
            continue
        if not rose and length > 1e-3 and passes < stop:
            length *= 0.3
        elif dual < np.inf and dual > -np.inf:
            lower, length = max(dual, lower), 1.0
            k = 0
            for i in range(count):
                playing[i] |= mu[i] > 0 or excess[i] + r * sigma[i] > 0
                k += playing[i]
            if k > len(rows):
                rows = np.flatnonzero(playing)
                Y = _adjoints(Ft, K0, U0, step, a, rows)[1].reshape(N * (d - n), k)
                W = np.empty((k, k))
                _product(W, Y.T.copy(), Y / 2)
                for p in range(k):
                    W[p, p] += softness[rows[p]]
            start, slope, ridge, slack = np.empty(2 * k), np.empty(2 * k), np.empty(2 * k), np.empty(2 * k)
            for p in range(k):
                i = rows[p]
                start[p], slope[p] = mu[i], excess[i] + r * sigma[i] - 0.9 * BACK_OFF * scale[i]
                ridge[p] = ridge[k + p] = RIDGE * W[p, p] + 1e-60
                slack[p] = slack[k + p] = 0.01 * BACK_OFF * scale[i]

            # The best nominal actions for these gains: a safe plan, if there is one.
            prices = _ascend(W, slope[:k], start[:k], ridge[:k], slack[:k])
            safe_mu = np.zeros(count)
            for p in range(k):
                safe_mu[rows[p]] = prices[p]
            safe = _nominal(F, c, g, x0, K0, U0, P0, step, a, safe_mu)
            over, cost = _measure(safe, H, g, step, a, bound)
            cost += spread_cost
            value, worst = cost, -np.inf
            for i in range(count):
                past = over[i] + r * sigma[i]
                worst = max(worst, over[i] + bound[i] - b[i] + radius * sigma[i])
                if softness[i] > 0:
                    value += max(past, 0.0) ** 2 / (2 * softness[i])
                elif not past <= BACK_OFF * scale[i]:
                    value = np.inf
                if r == 0 and past > BACK_OFF * scale[i]:
                    playing[i] = True
            if value < upper:
                upper, best = value, (safe, K, C, Z, cost, worst)
            # Linear terms can cancel the cost to nearly nothing, and it should be accurate even then.
            at_stake = min(lower - free_cost, abs(lower) + 0.01 * (lower - free_cost))
            if upper - lower <= GAP * at_stake + 1e-10 * abs(lower):
                break

            base_nu, base_lam, base_sigma = nu, lam, sigma
            next_nu, next_lam, next_sigma = np.zeros(count), safe_mu, sigma.copy()
            if r > 0:
                M = _cone_curvature(Ft, K, U, C, Z, joint, step, a, rows, eta, sigma)
                hessian = np.empty((2 * k, 2 * k))
                for p in range(k):
                    i = rows[p]
                    start[p], start[k + p] = nu[i], lam[i]
                    slope[p], slope[k + p] = excess[i] + r * sigma[i], excess[i] + r * floor[i]
                    for q in range(k):
                        hessian[p, q] = W[p, q] + r * r * M[p, q]
                        hessian[p, k + q] = hessian[k + p, q] = hessian[k + p, k + q] = W[p, q]
                prices = _ascend(hessian, slope, start, ridge, slack)
                for p in range(k):
                    i = rows[p]
                    next_nu[i], next_lam[i] = prices[p], prices[k + p]
                    for q in range(k):
                        next_sigma[i] -= r * M[p, q] * (prices[q] - start[q])
            for p in range(k):
                i = rows[p]
                price = next_nu[i] + next_lam[i]
                contradiction |= price * ridge[p] > INFEASIBLE * RIDGE * scale[i]
                if price > max_price and not (is_action[i] or softened):
                    contradiction, upper = True, np.inf
        else:
            contradiction = True

        if contradiction or passes >= stop:
            if softened or upper < np.inf:
                break
            give = 0.0
            for p in range(len(rows)):
                give = max(give, 0.0 if is_action[rows[p]] else W[p, p])
            give = 1 / (2 * penalty) if penalty > 0 else 1e-5 * give if give > 0 else 1e-5
            for i in range(count):
                softness[i], playing[i] = 0.0 if is_action[i] else give, False
            eta, lam, aimed_nu, rows = np.zeros(count), np.zeros(count), np.zeros(count), rows[:0]
            lower, length, stop, softened = free_cost, 0.0, passes + budget, True
            continue
        eta, lam = np.zeros(count), np.empty(count)
        for i in range(count):
            lam[i] = base_lam[i] + length * (next_lam[i] - base_lam[i])
            target = base_sigma[i] + length * (next_sigma[i] - base_sigma[i])
            # A deviation seldom falls as far as its tangent says, and overrating the fall blows nu up.
            target = max(
                target, base_sigma[i] * min(MOST_SHRINK, base_sigma[i] / (sigma0[i] + 1e-300)), floor[i]
            )
            aimed_nu[i] = base_nu[i] + length * (next_nu[i] - base_nu[i])
            if target > 0:
                eta[i] = r * aimed_nu[i] / (2 * target)

    for i in range(count if upper < np.inf and not softened else 0):
        warm[0, slot[i]], warm[1, slot[i]], warm[2, slot[i]] = eta[i], lam[i], nu[i]
    return best, K0, passes
