"""The joint distribution of a model's one-step residuals over the horizon, from held-out steps.

A free covariance over N steps has (N n)^2 / 2 entries, far more than a few hundred steps can fix. It is
therefore that of a ridge-shrunk autoregression, e[t] = sum_k Phi[k] e[t-k] + w[t], which also conditions the
future on the last residuals: e[0..N) = forecast @ history + L xi, with L causal.
"""

from typing import NamedTuple

import numpy as np

LAGS = 2
RIDGE = 10.0  # the pull toward independent steps, in steps' worth of data
FEWEST, MOST = 50, 2000  # steps used; between them, the later half, since early models were worse
STABLE = 0.97  # the slowest decay a step that the autoregression may have
FREAK = 0.995  # quantile at which innovations are cut off, or one of them could set the covariance
RANK_TOLERANCE = 1e-4
UNSEEN = 0.02  # deviation assumed before any residual is known, as a share of the state's scale


class ResidualDistribution(NamedTuple):
    forecast: np.ndarray
    """(N, n, LAGS n): from the last residuals, newest first, to the mean of the coming ones."""
    factor: np.ndarray
    """(N, n, N w): the causal factor of their joint covariance about that mean."""
    whitener: np.ndarray
    """(w, outputs): from one step's innovation to its xi."""
    scores: np.ndarray
    """(steps, outputs): each absolute innovation over its deviation, for calibration."""


class ResidualLog:
    """Residuals of unselected steps, each measured before the model learned from that step."""

    def __init__(self, size: int):
        self.count = 0
        self._rows = np.zeros((MOST, (LAGS + 1) * size))
        self._known = np.zeros(MOST, np.int64)
        self._size = size

    def add(self, residual: np.ndarray, follows: bool, previous: int | None = None) -> None:
        """If it `follows` another, that is the one numbered `previous`, by default the last."""
        row, last = self.count % MOST, (self.count - 1 if previous is None else previous) % MOST
        known = min(self._known[last] + 1, LAGS) if follows and self.count else 0
        self._rows[row] = np.concatenate([residual, self._rows[last, : -self._size] * (known > 0)])
        self._known[row] = known
        self.count += 1

    def distribution(self, horizon: int, scale: np.ndarray, correlated: bool = True) -> ResidualDistribution:
        """The distribution over `horizon` steps, for a state of that `scale` that may end in memory."""
        n = self._size
        used = np.arange(self.count - min(max(self.count // 2, FEWEST), MOST, self.count), self.count) % MOST
        rows, whole = self._rows[used], self._rows[used[self._known[used] == LAGS]]
        unseen = (UNSEEN * scale[:n]) ** 2 * (len(rows) < n + 2)
        unit = np.sqrt(np.sum(rows[:, :n] ** 2, axis=0) / max(len(rows), 1) + unseen) + 1e-30
        transition = np.eye(LAGS * n, k=-n)
        innovations = rows[:, :n] / unit
        if correlated and len(whole) > 4 * LAGS * n:
            now, past = np.hsplit(whole / np.tile(unit, LAGS + 1), [n])
            inverse = np.linalg.inv(past.T @ past + RIDGE * np.eye(LAGS * n))
            transition[:n] = now.T @ past @ inverse
            slowest = np.abs(np.linalg.eigvals(transition)).max()
            transition[:n] *= np.repeat(min(STABLE / (slowest + 1e-30), 1) ** np.arange(1, LAGS + 1), n)
            leverage = np.sum(past @ inverse * past, axis=1, keepdims=True)
            innovations = (now - past @ transition[:n].T) / (1 - leverage)  # as if each were left out
        sizes = np.linalg.norm(innovations, axis=1, keepdims=True) + 1e-30
        usual = (
            innovations * np.minimum(np.quantile(sizes, FREAK, method="higher") / sizes, 1)
            if len(sizes)
            else innovations
        )
        covariance = usual.T @ usual / max(len(usual), 1) + np.diag(unseen / unit**2)
        values, vectors = np.linalg.eigh(covariance)
        kept = values >= RANK_TOLERANCE * values[-1]
        root = vectors[:, kept] * np.sqrt(values[kept])

        forecast = np.zeros((horizon, len(scale), LAGS * n))
        factor = np.zeros((horizon, len(scale), horizon, root.shape[1]))
        power = np.eye(n, LAGS * n) * unit[:, None]
        for lag in range(horizon):
            factor[np.arange(lag, horizon), :n, np.arange(horizon - lag)] = power[:, :n] @ root
            power = power @ transition
            forecast[lag, :n] = power / np.tile(unit, LAGS)
        deviation = np.sqrt(np.diag(covariance))
        scores = np.abs(innovations[:, deviation > 0]) / deviation[deviation > 0]
        whitener = (vectors[:, kept] / np.sqrt(values[kept] + 1e-300)).T / unit
        return ResidualDistribution(forecast, factor.reshape(horizon, len(scale), -1), whitener, scores)

    def state_dict(self) -> dict[str, np.ndarray]:
        return {"rows": self._rows, "known": self._known, "count": np.array([self.count])}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        self._rows[:], self._known[:], self.count = arrays["rows"], arrays["known"], int(arrays["count"][0])
