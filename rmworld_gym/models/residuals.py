"""The joint distribution of a model's one-step residuals over the horizon, from held-out steps.

A free covariance over N steps has (N n)^2 / 2 entries, far more than a few hundred steps can fix. It is
therefore that of a ridge-shrunk autoregression with a diagonal scale D,

    e[t] = sum_k Phi[k] e[t-k] + D(x[t], u[t]) w[t],

which also conditions the future on the last residuals: e[0..N) = forecast @ history + L xi, with L causal.
"""

from typing import NamedTuple

import numpy as np

from rmworld_gym.models import noise_scale

LAGS = 2
RIDGE = 10.0  # the pull toward independent steps, in steps' worth of data
FEWEST, MOST = 50, 2000  # steps used
STABLE = 0.97  # the slowest decay a step that the autoregression may have
FREAK = 0.995  # quantile at which innovations are cut off, or one of them could set the covariance
RANK_TOLERANCE = 1e-4
UNSEEN = 0.02  # deviation assumed before any residual is known, as a share of the state's scale


class ResidualDistribution(NamedTuple):
    forecast: np.ndarray
    """(N, n, LAGS k): from the last residuals, newest first, to the mean of the coming ones."""
    responses: np.ndarray
    """(N, N n, k): those of all residuals to the innovation of each step."""
    root: np.ndarray
    """(k, w): of the innovations' covariance, where D is 1."""
    whitener: np.ndarray
    """(w, k): its inverse."""
    forest: noise_scale.Forest | None
    """Gives D, where that varies."""

    def factor(self, scales: np.ndarray) -> np.ndarray:
        """L (N, n, N w), for as many steps as `scales` (N, k) has D."""
        N, n = len(scales), self.forecast.shape[1]
        by_step = self.responses[:N, : N * n] @ (scales[:, :, None] * self.root)
        return by_step.swapaxes(0, 1).reshape(N, n, -1)

    @property
    def deviations(self) -> np.ndarray:
        return np.linalg.norm(self.root, axis=1)


class Innovations(NamedTuple):
    """Those of the steps used, one a row, each as if the fit had not seen it."""

    values: np.ndarray
    scales: np.ndarray
    places: np.ndarray


class ResidualLog:
    """Residuals of unselected steps, each measured before the model learned from that step."""

    def __init__(self, size: int, inputs: int):
        self.count, self._size = 0, size
        self._rows, self._known = np.zeros((MOST, (LAGS + 1) * size)), np.zeros(MOST, np.int64)
        self._places, self._doubts = np.zeros((MOST, inputs)), np.ones(MOST)

    @property
    def places(self) -> np.ndarray:
        return self._places[: self.count]

    def add(
        self,
        residual: np.ndarray,
        place: np.ndarray,
        doubt: float,
        follows: bool,
        previous: int | None = None,
    ) -> None:
        """`place` is the state and action, and `doubt` the factor on D from the model's uncertainty there.

        If it `follows` another residual, that is the one numbered `previous`, by default the last.
        """
        row, last = self.count % MOST, (self.count - 1 if previous is None else previous) % MOST
        known = min(self._known[last] + 1, LAGS) if follows and self.count else 0
        self._rows[row] = np.concatenate([residual, self._rows[last, : -self._size] * (known > 0)])
        self._known[row], self._places[row], self._doubts[row] = known, place, doubt
        self.count += 1

    def distribution(
        self,
        horizon: int,
        scale: np.ndarray,
        heeded: np.ndarray,
        newest: int,
        correlated: bool,
        varying: bool,
    ) -> tuple[ResidualDistribution, Innovations]:
        """From the `newest` residuals' `heeded` entries, for a state of `scale` that may end in memory."""
        n = self._size
        used = np.arange(self.count - min(max(newest, FEWEST), MOST, self.count), self.count) % MOST
        rows, whole = self._rows[used] * np.tile(heeded, LAGS + 1), self._known[used] == LAGS
        unseen = (UNSEEN * scale[:n]) ** 2 * (len(rows) < heeded.sum() + 2) * heeded
        unit = np.sqrt(np.sum(rows[:, :n] ** 2, axis=0) / max(len(rows), 1) + unseen) + 1e-30
        transition, innovations = np.eye(LAGS * n, k=-n), rows[:, :n] / unit
        if correlated and whole.sum() > 4 * LAGS * heeded.sum():
            used = used[whole]
            transition[:n], innovations = _autoregression(rows[whole] / np.tile(unit, LAGS + 1), transition)
        places, doubts = self._places[used], self._doubts[used, None]
        forest, scales = None, np.ones_like(innovations)
        if varying:
            ignored = np.pad(~heeded, (0, places.shape[1] - n))
            forest, scales = noise_scale.grow(places * ~ignored, innovations / doubts)
            scales *= doubts
        values, vectors = np.linalg.eigh(_covariance(innovations / scales) + np.diag(unseen / unit**2))
        kept = values >= RANK_TOLERANCE * values[-1]
        kept[:-1] &= values[-1] > 0
        root, whitener = (
            vectors[:, kept] * np.sqrt(values[kept].clip(0) + 1e-300) ** sign for sign in (1, -1)
        )

        forecast = np.zeros((horizon, len(scale), LAGS * n))
        responses = np.zeros((horizon, horizon, len(scale), n))
        power = np.eye(n, LAGS * n) * unit[:, None]
        for lag in range(horizon):
            responses[np.arange(horizon - lag), np.arange(lag, horizon), :n] = power[:, :n] / unit * heeded
            power = power @ transition
            forecast[lag, :n] = power / np.tile(unit, LAGS) * np.tile(heeded, LAGS)
        law = forecast, responses.reshape(horizon, -1, n), unit[:, None] * root, whitener.T / unit * heeded
        return ResidualDistribution(*law, forest), Innovations(innovations * unit, scales, places)

    def state_dict(self) -> dict[str, np.ndarray]:
        own = {"rows": self._rows, "known": self._known, "places": self._places, "doubts": self._doubts}
        return own | {"count": np.array([self.count])}

    def load_state_dict(self, arrays: dict[str, np.ndarray]) -> None:
        """Format 1 has no places, so its residuals all lie at one."""
        self._rows[:], self._known[:], self.count = arrays["rows"], arrays["known"], int(arrays["count"][0])
        self._places[:], self._doubts[:] = arrays.get("places", 0), arrays.get("doubts", 1)


def _autoregression(rows: np.ndarray, shift: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Stable coefficients, and each row's innovation as if it were left out."""
    n = rows.shape[1] // (LAGS + 1)
    now, past = np.hsplit(rows, [n])
    inverse = np.linalg.inv(past.T @ past + RIDGE * np.eye(LAGS * n))
    coefficients = now.T @ past @ inverse
    slowest = np.abs(np.linalg.eigvals(np.vstack([coefficients, shift[n:]]))).max()
    coefficients *= np.repeat(min(STABLE / (slowest + 1e-30), 1) ** np.arange(1, LAGS + 1), n)
    leverage = np.sum(past @ inverse * past, axis=1, keepdims=True)
    return coefficients, (now - past @ coefficients.T) / (1 - leverage)


def _covariance(values: np.ndarray) -> np.ndarray:
    sizes = np.linalg.norm(values, axis=1, keepdims=True) + 1e-30
    if len(values):
        values = values * np.minimum(np.quantile(sizes, FREAK, method="higher") / sizes, 1)
    return values.T @ values / max(len(values), 1)
