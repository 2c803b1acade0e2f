"""The noise along a course, and the room that it calls for at each limit.

A margin is the Gaussian radius times the limited value's deviation under the plan's feedback, plus a back-off
that makes it the conformal bound for the last residuals, which no feedback can answer in time.
"""

from typing import NamedTuple

import numpy as np

from rmworld_gym.models.noise_model import NoiseModel
from rmworld_gym.planning.course import Course
from rmworld_gym.planning.linearise import Expansion


class Tube(NamedTuple):
    noise: NoiseModel
    radius: float
    """Limits are kept for xi up to this size."""

    def along(self, courses: Course, levels: np.ndarray, normals: np.ndarray) -> Course:
        """`courses` with the scales of their innovations. `normals` (B, N + 1, p, d) are the limits'."""
        noise, shape = self.noise, (*courses.actions.shape[:2], -1)
        places = noise.place(courses.states[:, :-1], courses.actions).reshape(shape[0] * shape[1], -1)
        wider = noise.inflation(levels)[:, None] * noise.doubt(places).reshape(shape)
        if not noise.distribution.forest:
            return courses._replace(scales=wider, exposure=0 * courses.exposure, reserve=0 * courses.reserve)
        # Feedback will move the states and actions about, so the noise at the tube's edges counts too.
        edge = self.radius * courses.spread.reshape(places.shape)
        squares = [noise.local_scales(places + side * edge) ** 2 for side in (-1, 0, 1)]
        courses = courses._replace(scales=wider * np.sqrt(np.mean(squares, axis=0)).reshape(shape))
        radii = self.radius + noise.surplus[0] * noise.alpha**0.5
        courses = courses._replace(
            exposure=radii[:, None] * normals[:, 1:, :, : noise.size] * wider[:, :, None]
        )
        reserve = self.reserves(courses, courses.states.swapaxes(0, 1), courses.actions.swapaxes(0, 1))
        return courses._replace(reserve=reserve.swapaxes(0, 1))

    def back_offs(
        self, courses: Course, normals: np.ndarray, expansions: list[Expansion | None]
    ) -> np.ndarray:
        """(B, N + 1, p), in the limits' own units."""
        noise, found, n = self.noise, np.zeros(courses.margins.shape), courses.gains.shape[3]
        if not noise.adapts:
            return found
        onward = np.zeros((*normals[:, 2:].shape[:3], noise.size))
        for row, expansion in enumerate(expansions):
            if expansion:
                onward[row] = normals[row, 2:, :, :n] @ expansion[0][1:, :, : noise.size]
        scales, root = courses.scales[:, :, None], noise.distribution.root
        direct = noise.surplus[0] * np.linalg.norm((normals[:, 1:, :, : noise.size] * scales) @ root, axis=3)
        later = noise.surplus[1] * np.linalg.norm((onward * scales[:, :-1]) @ root, axis=3)
        found[:, 1], found[:, 2:] = direct[:, 0], np.maximum(direct[:, 1:], later)
        return found * noise.alpha**0.5

    def reserves(self, courses: Course, states: np.ndarray, actions: np.ndarray) -> np.ndarray:
        """(N + 1, B C, p): the part of the margins that is due to the last step alone, for C rollouts an env.

        Rollouts are judged with their own, so a plan can prefer calm places and gentle actions.
        """
        noise, (B, N, p, k) = self.noise, courses.exposure.shape
        places = noise.place(states[:-1], actions)
        scales = noise.local_scales(places.reshape(-1, places.shape[2])).reshape(N, B, -1, 1, k)
        exposed = (courses.exposure.swapaxes(0, 1)[:, :, None] * scales).reshape(
            -1, k
        ) @ noise.distribution.root
        found = np.zeros((N + 1, actions.shape[1], p))
        found[1:] = np.sqrt(np.einsum("iw,iw->i", exposed, exposed)).reshape(N, -1, p)
        return found
