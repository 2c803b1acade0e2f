"""A cart-pole in MuJoCo, with force noise and a track limit."""

from importlib.resources import files
from typing import Any, Literal

import mujoco
import numpy as np
from numpy.typing import ArrayLike

from rmworld_gym.envs.canvas import ALARM, BODY, FAINT, GOAL, INK, Canvas
from rmworld_gym.envs.noise import NoiseKind
from rmworld_gym.envs.options import reset_options
from rmworld_gym.envs.plant import NoisyPlant

SUBSTEPS, MAX_FORCE, TRACK, END_STOP, FALLEN = 4, 10.0, 1.5, 2.0, 0.8
FASTEST = (4.0, 12.0)  # m/s and rad/s at which the simulator may be asked
# The goal, the mean starting position and the mean starting angle of each task.
TASKS = {"balance": (1.45, 0.5, 0.0), "swingup": (0.0, 0.0, np.pi)}


def cartpole_reward(offset: Any, angle: Any, spin: Any, action: Any) -> Any:
    """The reward at `offset` metres from the goal, for numbers or arrays."""
    upright = (1 + np.cos(angle)) / 2
    near = (1 + 3 / (1 + offset**2)) / 4
    calm = (1 + 1 / (1 + (spin / 5) ** 2)) / 2
    return upright * near * calm * (1 - 0.1 * action**2)


class NoisyCartPole(NoisyPlant):
    """Keep a pole upright on a cart at a goal position, without leaving the track.

    Observation: position (m), cos and sin of the angle from upright, velocity (m/s), spin (rad/s).
    Action: in [-1, 1], for a force of up to 10 N. The disturbance is added after clipping.
    Reward: in [0, 1], after the step; 1 when upright, at rest, at the goal and not pushing.
    Limit: |position| <= 1.5 m. The cart meets soft end stops at 2 m.
    Start: `task="balance"` starts upright near 0.5 m, with the goal at 1.45 m, 5 cm from the limit;
    `task="swingup"` starts hanging near the goal at 0 m. Each coordinate is off by up to 0.1.
    End: balancing ends when the pole leans by 0.8 rad; `gym.make` cuts episodes at 200 steps of 0.05 s.
    Arguments: `noise`, `noise_scale` (N) and `gust_correlation` set the disturbance; `sensor_noise` is
    the standard deviation added to the observation, one number or one for each entry.
    """

    def __init__(
        self,
        task: Literal["balance", "swingup"] = "balance",
        noise: NoiseKind = "white",
        noise_scale: float = 1.0,
        gust_correlation: float = 0.9,
        sensor_noise: ArrayLike = 0.0,
        render_mode: str | None = None,
    ):
        if task not in TASKS:
            raise ValueError(f"task must be one of {', '.join(TASKS)}; got {task!r}")
        super().__init__(
            max_action=1.0,
            max_observation=[np.inf, 1.0, 1.0, np.inf, np.inf],
            limit=[TRACK, np.inf, np.inf, np.inf, np.inf],
            noise=noise,
            noise_scale=noise_scale,
            gust_correlation=gust_correlation,
            sensor_noise=sensor_noise,
            render_mode=render_mode,
        )
        self.task = task
        self.goal, *self._home = TASKS[task]
        self.model = mujoco.MjModel.from_xml_string((files("rmworld_gym.envs") / "cartpole.xml").read_text())
        self.data = mujoco.MjData(self.model)

    def _start(self, options: dict[str, Any] | None) -> None:
        reset_options(options)
        mujoco.mj_resetData(self.model, self.data)
        self.data.qpos[:] = self.np_random.uniform(-0.1, 0.1, 2) + self._home
        self.data.qvel[:] = self.np_random.uniform(-0.1, 0.1, 2)

    def _place(self, observation: np.ndarray) -> None:
        self.data.qpos[:] = observation[0], np.arctan2(observation[2], observation[1])
        self.data.qvel[:] = observation[3:]

    def _draw_observations(self, count: int, rng: np.random.Generator) -> np.ndarray:
        reach = np.array([TRACK, FALLEN if self.task == "balance" else np.pi, *FASTEST])
        position, angle, *speeds = reach[:, None] * rng.uniform(-1, 1, (4, count))
        return np.column_stack([position, np.cos(angle), np.sin(angle), *speeds])

    def _advance(self, command: float, disturbance: float) -> tuple[float, bool]:
        self.data.ctrl[0] = MAX_FORCE * float(command) + disturbance
        mujoco.mj_step(self.model, self.data, SUBSTEPS)
        position, angle = self.data.qpos
        reward = cartpole_reward(position - self.goal, angle, self.data.qvel[1], command)
        return reward, bool(self.task == "balance" and abs(angle) > FALLEN)

    def _true_observation(self) -> np.ndarray:
        position, angle = self.data.qpos
        return np.array([position, np.cos(angle), np.sin(angle), *self.data.qvel])

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        position, angle = self.data.qpos
        canvas = Canvas(512, 256, span=4.8)
        canvas.line((-END_STOP, 0), (END_STOP, 0), 0.03, FAINT)
        canvas.line((-TRACK, 0), (TRACK, 0), 0.03, INK)
        for end in (-TRACK, TRACK):
            canvas.line((end, -0.3), (end, 0.3), 0.02, ALARM)
            canvas.text((end * 1.14, -0.22), "limit", ALARM)
        canvas.line((self.goal, -0.45), (self.goal, 0), 0.02, GOAL)
        canvas.text((self.goal, -0.55), "goal", GOAL)
        colour = ALARM if self.limits.cost(self._true_observation()) else INK
        canvas.line((position - 0.14, 0), (position + 0.14, 0), 0.16, colour)
        canvas.pole((position, 0), angle, BODY)
        return canvas.pixels()
