"""The radio world's inner loops, compiled."""

import numpy as np

from rmworld_gym.compiled import compiler

Array = np.ndarray
kernel = compiler()


@kernel
def corners(points: Array, low: Array, spacing: Array, columns: int, rows: int) -> tuple[Array, Array]:
    """The four grid nodes around each point, and their bilinear weights. Outside, the edge stands in."""
    nodes, weights = np.empty((len(points), 4), np.int64), np.empty((len(points), 4))
    for k in range(len(points)):
        x, y = (points[k, 0] - low[0]) / spacing[0], (points[k, 1] - low[1]) / spacing[1]
        x, y = min(x, columns - 1.0) if x > 0 else 0.0, min(y, rows - 1.0) if y > 0 else 0.0
        column, row = min(int(x), columns - 2), min(int(y), rows - 2)
        for corner in range(4):
            up, right = corner // 2, corner % 2
            nodes[k, corner] = (row + up) * columns + column + right
            weights[k, corner] = abs(1 - right - (x - column)) * abs(1 - up - (y - row))
    return nodes, weights


@kernel
def blend(table: Array, nodes: Array, weights: Array) -> Array:
    """The weighted sum of four rows of `table` for each point."""
    out = np.zeros((len(nodes), table.shape[1]), np.float32)
    for k in range(len(nodes)):
        for corner in range(4):
            row, weight = table[nodes[k, corner]], np.float32(weights[k, corner])
            for u in range(len(row)):
                out[k, u] += weight * row[u]
    return out


@kernel
def in_sight(user: Array, points: Array, height: float, roofs: Array, pitch: float, width: float) -> Array:
    """Whether the line from `user` to each point, `height` above it, clears every roof.

    Building (i, j) is a square of side `width` in the middle of the cell [i, i + 1] x [j, j + 1] pitches,
    and `roofs` holds its height above the user.
    """
    clear, gap = np.ones(len(points), np.bool_), (pitch - width) / 2
    reach = roofs.max() / height  # past this share of its length the line is above them all
    for k in range(len(points)):
        dx, dy = points[k, 0] - user[0] + 1e-9, points[k, 1] - user[1] + 1e-9
        for i in _cells(user[0], user[0] + reach * dx, pitch, roofs.shape[0]):
            enters, leaves = _crossing(i * pitch + gap - user[0], width, dx, 0.0, reach)
            if enters < leaves and clear[k]:
                for j in _cells(user[1] + enters * dy, user[1] + leaves * dy, pitch, roofs.shape[1]):
                    first, last = _crossing(j * pitch + gap - user[1], width, dy, enters, leaves)
                    clear[k] &= first >= last or first * height >= roofs[i, j]
    return clear


@kernel
def _cells(start: float, end: float, pitch: float, count: int) -> range:
    return range(max(int(min(start, end) // pitch), 0), min(int(max(start, end) // pitch) + 1, count))


@kernel
def _crossing(wall: float, width: float, slope: float, first: float, last: float) -> tuple[float, float]:
    """The part of [first, last] in which slope * t lies between wall and wall + width."""
    near, far = wall / slope, (wall + width) / slope
    return max(min(near, far), first), min(max(near, far), last)


@kernel
def max_weight(backlogs: Array, weights: Array, capacities: Array) -> Array:
    """Time shares (B, N, U) from backlogs (B, U) and what each link could carry in the whole step.

    Links are served in falling order of weight x backlog x rate, each until its user's queue is empty or
    its UAV's time is spent.
    """
    batch, uavs, users = capacities.shape
    shares = np.zeros(capacities.shape, capacities.dtype)
    left, urgency = np.empty(users), np.empty(users)
    time, best, choice = np.empty(uavs), np.empty(uavs), np.empty(uavs, np.int64)
    for b in range(batch):
        for u in range(users):
            left[u], urgency[u] = backlogs[b, u], backlogs[b, u] * weights[u]
        time[:], choice[:], emptied = 1.0, -1, -1
        while True:
            for i in range(uavs):
                if choice[i] == emptied and time[i] > 0:
                    best[i] = 0.0
                    for u in range(users):
                        if urgency[u] * capacities[b, i, u] > best[i]:
                            best[i], choice[i] = urgency[u] * capacities[b, i, u], u
            i = int(best.argmax())
            if not best[i] > 0:
                break
            u = choice[i]
            shares[b, i, u] = share = min(time[i], left[u] / capacities[b, i, u])
            if share < time[i]:
                time[i], urgency[u], emptied = time[i] - share, 0.0, u
            else:
                left[u] = max(left[u] - share * capacities[b, i, u], 0.0)
                time[i], best[i], emptied = 0.0, 0.0, users
    return shares
