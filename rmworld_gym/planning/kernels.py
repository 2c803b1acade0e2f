"""The planner's inner loops, compiled. Time is the first axis, and candidates are the second."""

import numpy as np

from rmworld_gym.compiled import compiler
from rmworld_gym.models.protocol import END, REWARD

Array = np.ndarray
kernel = compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})


@kernel
def record(t: int, outcome: Array, outcomes: Array, states: Array, forecast: Array) -> None:
    """Keep step t, and add the residuals of `forecast`. That has a row for each env, as in `steer`."""
    (candidates, n), planned = states.shape[1:], forecast.shape[2]
    for c in range(candidates):
        env = c // (candidates // len(forecast))
        for j in range(n + 2):
            outcomes[t, c, j] = outcome[c, j]
        for j in range(n):
            states[t + 1, c, j] = outcome[c, j] + (forecast[env, t, j] if j < planned else 0.0)


@kernel
def steer(
    t: int,
    states: Array,
    actions: Array,
    reference: Array,
    gains: Array,
    steered: int,
    bounds: Array,
    edges: Array,
    owed: Array,
) -> None:
    """Add feedback to the actions at t of each env's first `steered` candidates, and make all actions valid.

    `reference` and `gains` have a row for each env, and the candidates come env by env.
    What rounding to a discrete choice leaves over is `owed` to the next step, so that on average the
    choices follow the continuous plan (sum-up rounding).
    """
    candidates, planned = states.shape[1], gains.shape[3]
    each = candidates // len(gains)
    for c in range(candidates):
        env = c // each
        for i in range(actions.shape[2] if c - env * each < steered else 0):
            action = actions[t, c, i]
            for j in range(planned):
                action += gains[env, t, i, j] * (states[t, c, j] - reference[env, t, j])
            actions[t, c, i] = action
        for k in range(len(edges) - 1):
            for i in range(edges[k], edges[k + 1]):
                owed[c, i] += min(max(actions[t, c, i], 0.0), 1.0)
            pick = edges[k] + np.argmax(owed[c, edges[k] : edges[k + 1]])
            for i in range(edges[k], edges[k + 1]):
                actions[t, c, i] = i == pick
            owed[c, pick] -= 1
        for i in range(actions.shape[2]):
            action = actions[t, c, i]
            actions[t, c, i] = min(action, bounds[1, i]) if action >= bounds[0, i] else bounds[0, i]  # or NaN


@kernel
def losses(
    outcomes: Array,
    terminal_cost: Array,
    weights: Array,
    excess: Array,
    margins: Array,
    units: Array,
    price: float,
    penalty: float,
) -> tuple[Array, Array]:
    """Each candidate's loss, and the least room that it leaves to its env's `margins`.

    The loss is the expected reward, negated, plus a price for coming within those margins.
    """
    N, candidates, _ = outcomes.shape
    total, clearance = terminal_cost.copy(), np.full(candidates, np.inf)
    for c in range(candidates):
        alive, env = 1.0, c // (candidates // len(units))
        for t in range(N + 1):
            for p in range(excess.shape[2]):
                past = (excess[t, c, p] + margins[env, t, p]) / units[env, p]
                clearance[c] = min(clearance[c], -past)
                if not past <= 0:
                    total[c] += past * (price + penalty * past)
            if t < N:
                total[c] -= alive * weights[t] * outcomes[t, c, REWARD]
                alive *= 1 - outcomes[t, c, END]
        if not abs(total[c]) < np.inf:
            total[c], clearance[c] = np.inf, -np.inf
    return total, clearance


@kernel
def expand(
    values: Array,
    terminal_cost: Array,
    spacing: Array,
    weights: Array,
    gains: Array,
    damping: Array,
    bent: Array,
) -> tuple[Array, Array, Array]:
    """A convex quadratic model of the loss along a plan, from outcomes on the stencil of `linearise`.

    Returns the Jacobians (N, n, d), and H (N + 1, d, d) and g (N, d) of each stage's z' H z + g' z. The
    curvature includes the dynamics', weighted by the costate; without it a reward that is linear in an
    observed cosine would look flat. The costate runs through the gains, or it explodes on unstable plants.
    A stage that `bent` does not mark takes the curvature of the next.
    """
    N, points, columns = values.shape
    n, d = columns - 2, len(spacing)
    F, H, g = np.empty((N, n, d)), np.zeros((N + 1, d, d)), np.empty((N, d))
    alive = np.ones(N)
    for t in range(1, N):
        alive[t] = alive[t - 1] * (1 - values[t - 1, 0, END])
    costate, slope, height, curve = np.zeros(n), np.empty(d), np.empty(points), np.empty((d, d))
    to_come = 0.0
    for t in range(N - 1, -1, -1):
        on_reward, on_end = -alive[t] * weights[t], alive[t] * to_come
        for k in range(points):
            height[k] = (
                on_reward * values[t, k, REWARD]
                + on_end * values[t, k, END]
                + terminal_cost[k] * (t == N - 1)
            )
        for j in range(d):
            g[t, j] = (height[1 + j] - height[1 + d + j]) / (2 * spacing[j])
            for i in range(n):
                F[t, i, j] = (values[t, 1 + j, i] - values[t, 1 + d + j, i]) / (2 * spacing[j])
        for k in range(points):
            for i in range(n):
                height[k] += costate[i] * values[t, k, i]
        k = 1 + 2 * d
        for i in range(d):
            slope[i] = (height[1 + i] - height[1 + d + i]) / (2 * spacing[i])
            curve[i, i] = height[1 + i] + height[1 + d + i] - 2 * height[0]
            for j in range(i):
                curve[i, j] = curve[j, i] = height[k] - height[1 + i] - height[1 + j] + height[0]
                k += 1
        if bent[t]:
            sizes, directions = np.linalg.eigh(curve)
            for k in range(d):
                if sizes[k] > 0:
                    for i in range(d):
                        for j in range(d):
                            H[t, i, j] += (
                                sizes[k] * directions[i, k] * directions[j, k] / (2 * spacing[i] * spacing[j])
                            )
            for j in range(d):
                H[t, j, j] += damping[j]
        else:
            for i in range(d):
                for j in range(d):
                    H[t, i, j] = H[t + 1, i, j]
        for j in range(n):
            costate[j] = slope[j]
            for i in range(d - n):
                costate[j] += gains[t, i, j] * slope[n + i]
        to_come = weights[t] * values[t, 0, REWARD] + (1 - values[t, 0, END]) * to_come
    return F, H, g
