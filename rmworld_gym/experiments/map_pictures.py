"""Pictures of radio maps."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from rmworld_gym.envs.canvas import ALARM
from rmworld_gym.envs.radio.gain_map import GainMap, Grid
from rmworld_gym.experiments.pictures import PathLike, save_figure
from rmworld_gym.models.radio import RadioModel
from rmworld_gym.models.signal_map import SignalMap

USERS_SHOWN = 3


def _show(panel: Axes, grid: Grid, values: np.ndarray, colours: str, span: Sequence[float]) -> AxesImage:
    west, east, south, north = (grid.area + np.outer([-0.5, 0.5], grid.spacing)).T.ravel()
    picture, extent = values.reshape(grid.rows, grid.columns), (west, east, south, north)
    return panel.imshow(picture, colours, origin="lower", extent=extent, vmin=span[0], vmax=span[1])


def plot_maps(model: RadioModel, truth: GainMap, path: PathLike, users: Sequence[int] = ()) -> None:
    """The true gain, the learned gain and its deviation; by default for the users with most readings."""
    labels, grid = model.labels, truth.grid
    shown = list(users) or list(
        np.argsort(-np.bincount(labels.users, minlength=len(truth.users)))[:USERS_SHOWN]
    )
    figure = Figure(figsize=(10, 1.3 + 3 * len(shown)), layout="constrained")
    panels = figure.subplots(len(shown), 3, sharex=True, sharey=True, squeeze=False)
    span = np.quantile(truth.table[:, shown], [0.02, 1]).tolist()
    deviations = np.array([model.fields[user].deviation(model.gains.grid.nodes) for user in shown])
    for row, user, deviation in zip(panels, shown, deviations):
        gain = _show(row[0], grid, truth.table[:, user], "viridis", span)
        _show(row[1], grid, model.fields[user].mean(grid.nodes), "viridis", span)
        doubt = _show(row[2], model.gains.grid, deviation, "Greys", (0, 1.3 * deviations.max()))
        own = labels.only(labels.users == user)
        row[2].plot(*own.points[~own.probed].T, ".", markersize=2, color="#2a6fb0", label="served")
        row[2].plot(*own.points[own.probed].T, "x", markersize=5, color="#8a56b8", label="probe")
        for panel in row:
            panel.plot(*truth.users[user], "*", markersize=12, color=ALARM, label="user")
        row[0].set(ylabel=f"User {user}: y (m)", xlim=grid.area[:, 0], ylim=grid.area[:, 1])
    for column, title in zip(panels.T, ("True gain", "Learned gain", "Uncertainty")):
        column[0].set_title(title)
        column[-1].set_xlabel("x (m)")
    figure.colorbar(
        gain, ax=panels[:, :2], location="bottom", aspect=50, shrink=0.9, label="Gain (dB)", pad=0.02
    )
    figure.colorbar(
        doubt, ax=panels[:, 2], location="bottom", aspect=25, shrink=0.9, label="Deviation (dB)", pad=0.02
    )
    figure.legend(
        *panels[0, 2].get_legend_handles_labels(), loc="outside upper right", ncols=3, frameon=False
    )
    save_figure(figure, path)


def plot_survey(signal: SignalMap, route: np.ndarray, picks: np.ndarray, path: PathLike) -> None:
    """The fitted level and its deviation, with the readings, the flight path and where to measure next."""
    field = signal.field
    figure = Figure(figsize=(10, 5.5), layout="constrained")
    left, right = figure.subplots(1, 2, sharex=True, sharey=True)
    deviation = field.deviation(field.grid.nodes)
    level = _show(left, field.grid, field.levels, "viridis", (field.levels.min(), field.levels.max()))
    figure.colorbar(level, label="Level (dB)")
    figure.colorbar(
        _show(right, field.grid, deviation, "Greys", (0, 1.3 * deviation.max())), label="Deviation (dB)"
    )
    right.plot(*signal.points.T, ".", markersize=2, color="#2a6fb0", label="readings")
    if len(route):
        right.plot(*route.T, color="#e08a1e", label="flight path")
        right.plot(*picks.T, "x", color=ALARM, label="measure next")
    left.set(xlabel="East (m)", ylabel="North (m)")
    right.set_xlabel("East (m)")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, path)
