"""Pendulum swing-up with torque noise and a speed limit."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.envs.canvas import ALARM, BODY, FAINT, INK, Canvas
from rmworld_gym.envs.noise import NoiseKind
from rmworld_gym.envs.options import reset_options
from rmworld_gym.envs.plant import NoisyPlant

DT, GRAVITY, MAX_TORQUE, MAX_SPEED = 0.05, 10.0, 2.0, 8.0


def swing(angle: Any, speed: Any, torque: Any) -> tuple[Any, Any]:
    """The next angle and speed of a uniform rod of 1 kg and 1 m, for numbers or arrays."""
    speed = np.clip(speed + (1.5 * GRAVITY * np.sin(angle) + 3.0 * torque) * DT, -MAX_SPEED, MAX_SPEED)
    return angle + speed * DT, speed


def swing_reward(angle: Any, speed: Any, torque: Any) -> Any:
    return -(((angle + np.pi) % (2 * np.pi) - np.pi) ** 2 + 0.1 * speed**2 + 0.001 * torque**2)


class NoisyPendulum(NoisyPlant):
    """Swing a pendulum up and hold it there. With `noise="none"` it is `Pendulum-v1` step for step.

    Observation: cos and sin of the angle from upright, and the speed in rad/s.
    Action: torque in [-2, 2] N m. The disturbance is added after clipping.
    Reward: -(angle^2 + 0.1 speed^2 + 0.001 torque^2), before the step.
    Limit: |speed| <= `speed_limit`. A free fall from upright peaks at 7.7 rad/s.
    Start: any angle, and a speed in [-1, 1]; or within the options `x_init` and `y_init` of `reset`.
    End: never; `gym.make` cuts episodes at 200 steps of 0.05 s.
    Arguments: `noise`, `noise_scale` (N m) and `gust_correlation` set the disturbance; `sensor_noise` is
    the standard deviation added to the observation, one number or one for each entry.
    """

    def __init__(
        self,
        noise: NoiseKind = "white",
        noise_scale: float = 0.5,
        gust_correlation: float = 0.9,
        sensor_noise: ArrayLike = 0.0,
        speed_limit: float = 6.0,
        render_mode: str | None = None,
    ):
        super().__init__(
            max_action=MAX_TORQUE,
            max_observation=[1.0, 1.0, MAX_SPEED],
            limit=[np.inf, np.inf, speed_limit],
            noise=noise,
            noise_scale=noise_scale,
            gust_correlation=gust_correlation,
            sensor_noise=sensor_noise,
            render_mode=render_mode,
        )

    def _start(self, options: dict[str, Any] | None) -> None:
        high = np.array(list(reset_options(options, x_init=np.pi, y_init=1.0).values()), float)
        self.state = self.np_random.uniform(-high, high)

    def _place(self, observation: np.ndarray) -> None:
        self.state = np.array([np.arctan2(observation[1], observation[0]), observation[2]])

    def _draw_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        angle, speed = np.array([[np.pi], [MAX_SPEED]]) * rng.uniform(-1, 1, (2, count))
        return np.column_stack([np.cos(angle), np.sin(angle), speed])

    def _advance(self, command: float, disturbance: float) -> tuple[float, bool]:
        angle, speed = self.state
        self.state = np.array(swing(angle, speed, command + disturbance))
        return swing_reward(angle, speed, command), False

    def _true_observation(self) -> np.ndarray:
        angle, speed = self.state
        return np.array([np.cos(angle), np.sin(angle), speed])

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        angle, speed = self.state
        colour = ALARM if self.limits.cost(self._true_observation()) else BODY
        canvas = Canvas(320, 320, span=3.0)
        canvas.pole((0, 0), -angle, colour)
        gauge = 1.3 / MAX_SPEED
        canvas.line((-1.3, -1.2), (1.3, -1.2), 0.08, FAINT)
        canvas.line((0, -1.2), (speed * gauge, -1.2), 0.08, colour)
        for mark in np.array([-1, 1]) * min(self.limits.high[2], MAX_SPEED) * gauge:
            canvas.line((mark, -1.28), (mark, -1.12), 0.02, ALARM)
        canvas.text((0, -1.38), f"speed {speed:+.1f} rad/s", INK)
        return canvas.pixels()
