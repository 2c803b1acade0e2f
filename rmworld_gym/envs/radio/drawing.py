"""The multi-UAV env, seen from above."""

from itertools import pairwise

import numpy as np

from rmworld_gym.envs.canvas import ALARM, BODY, FAINT, GOAL, INK, Canvas
from rmworld_gym.envs.radio.world import World

WIDTH, HEIGHT = 480, 520
USER, PROBE, TRAIL = "#e08a1e", "#8a56b8", "#8fb6dc"
ROOFS = ("#edf0f3", "#dfe4e9", "#cbd2d9", "#b1bac4")  # from low to high


def draw(
    world: World,
    track: np.ndarray,
    backlogs: np.ndarray,
    shares: np.ndarray,
    probed: np.ndarray,
    broken: bool,
) -> np.ndarray:
    """`track` is the last positions (steps, N, 2), and `probed` where probes were taken (K, 2)."""
    known, city = world.scenario, world.city
    span = 1.06 * np.ptp(known.fence, axis=0).max()
    canvas, pixel = Canvas(WIDTH, HEIGHT, span), span / WIDTH
    middle = known.fence.mean(axis=0)

    def at(point: np.ndarray | list[float]) -> tuple[float, float]:
        return point[0] - middle[0], point[1] - middle[1]

    if city is not None:
        for cell, height in np.ndenumerate(city.heights):
            centre, half = (np.array(cell) + 0.5) * city.pitch, np.array([city.width / 2, 0])
            shade = ROOFS[int(len(ROOFS) * height / known.height)]
            canvas.line(at(centre - half), at(centre + half), city.width, shade)
    for x, y, radius in known.no_fly_zones:
        for start, end in pairwise(radius * np.exp(1j * np.linspace(0, 2 * np.pi, 48)) + complex(x, y)):
            canvas.line(at([start.real, start.imag]), at([end.real, end.imag]), 1.5 * pixel, ALARM)
    (west, south), (east, north) = known.fence
    for start, end in pairwise([[west, south], [east, south], [east, north], [west, north], [west, south]]):
        canvas.line(at(start), at(end), 1.5 * pixel, ALARM if broken else FAINT)
    for point in probed:
        canvas.disc(at(point), 1.5 * pixel, PROBE)
    for place, backlog in zip(known.user_positions, backlogs):
        canvas.disc(at(place), min(2.5 + 0.8 * backlog**0.5, 30) * pixel, USER)
    for uav, user in zip(*shares.nonzero()):
        canvas.line(
            at(track[-1, uav]), at(known.user_positions[user]), (0.6 + 2 * shares[uav, user]) * pixel, GOAL
        )
    for path in track.transpose(1, 0, 2):
        for before, after in pairwise(path):
            canvas.line(at(before), at(after), 2 * pixel, TRAIL)
        canvas.disc(at(path[-1]), 6 * pixel, ALARM if broken else BODY)
    canvas.text((0, (HEIGHT / 2 - 15) * pixel), f"mean backlog {backlogs.mean():.0f} Mbit", INK)
    key = {"UAV": BODY, "backlog": USER, "service": GOAL, "probe": PROBE, "no-fly zone": ALARM}
    for column, (name, colour) in enumerate(key.items()):
        canvas.text(((column - 2) * 85 * pixel, (15 - HEIGHT / 2) * pixel), name, colour)
    return canvas.pixels()
