"""What SB3's callbacks and logger expect of a model that learns."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger
from stable_baselines3.common.vec_env import VecEnv

from rmworld_gym.agents.collector import Collector, Step
from rmworld_gym.settings import checked_count


class Sb3Model(ABC):
    """The step counter, the statistics of episodes, the logger and the callbacks, under SB3's names."""

    def __init__(
        self, collector: Collector, verbose: int, tensorboard_log: str | None, stats_window_size: int
    ):
        self.collector, self.n_envs = collector, collector.envs.count
        self.verbose, self.tensorboard_log = int(verbose), tensorboard_log
        self.logger, self._has_own_logger = Logger(None, []), False
        window = checked_count("stats_window_size", stats_window_size, 1)
        self.ep_info_buffer: deque[dict[str, Any]] = deque(maxlen=window)
        self.ep_success_buffer: deque[bool] = deque(maxlen=window)
        self._uncounted_steps = self._episode_num = self._total_timesteps = self._num_timesteps_at_start = 0
        self.start_time = time.time_ns()

    @property
    @abstractmethod
    def num_labels(self) -> int: ...

    @abstractmethod
    def diagnostics(self) -> dict[str, float]: ...

    @property
    def num_timesteps(self) -> int:
        return self.collector.stream.count - self._uncounted_steps

    def __getstate__(self) -> dict[str, Any]:
        """A logger's open files cannot be pickled, and the clock would make equal agents differ."""
        return vars(self) | {"logger": Logger(None, []), "_has_own_logger": False, "start_time": 0}

    def set_logger(self, logger: Logger) -> None:
        self.logger, self._has_own_logger = logger, True

    def get_env(self) -> VecEnv:
        return self.collector.envs.as_vec_env()

    def get_vec_normalize_env(self) -> None:
        return None

    def dump_logs(self) -> None:
        seconds = (time.time_ns() - self.start_time) / 1e9
        row: dict[str, Any] = {
            "time/total_timesteps": self.num_timesteps,
            "time/episodes": self._episode_num,
            "time/time_elapsed": int(seconds),
            "time/fps": int((self.num_timesteps - self._num_timesteps_at_start) / max(seconds, 1e-9)),
            "train/labels": self.num_labels,
        }
        if self.ep_info_buffer:
            row["rollout/ep_rew_mean"] = np.mean([episode["r"] for episode in self.ep_info_buffer])
            row["rollout/ep_len_mean"] = np.mean([episode["l"] for episode in self.ep_info_buffer])
        if self.ep_success_buffer:
            row["rollout/success_rate"] = np.mean(self.ep_success_buffer)
        for name, value in (row | {f"train/{name}": v for name, v in self.diagnostics().items()}).items():
            self.logger.record(name, value)
        self.logger.dump(self.num_timesteps)

    @contextmanager
    def _rollouts(
        self,
        steps: int,
        callback: MaybeCallback,
        progress_bar: bool,
        new_episode: bool | None,
        log_interval: int | None,
        tb_log_name: str,
        reset_num_timesteps: bool | None,
    ) -> Iterator[Iterator[None]]:
        """One call of `learn`. It gives a turn for each step of the envs, and reports after each."""
        interval = log_interval if log_interval is None else checked_count("log_interval", log_interval, 1)
        collector, watch = self.collector, self.collector.watch
        new_episode = reset_num_timesteps is not False if new_episode is None else new_episode
        if new_episode or collector.observed:
            collector.restart()
        self._start_counting(steps, tb_log_name, bool(reset_num_timesteps))
        given = callback if isinstance(callback, list) else [] if callback is None else [callback]
        callbacks = [each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]
        listener = CallbackList(callbacks + ([ProgressBarCallback()] if progress_bar else []))
        listener.init_callback(cast(Any, self))
        if listener.callbacks or not new_episode:
            watch.on()
        try:
            arguments = {
                "log_interval": log_interval,
                "tb_log_name": tb_log_name,
                "progress_bar": progress_bar,
            }
            counting = {
                "total_timesteps": self._total_timesteps,
                "reset_num_timesteps": bool(reset_num_timesteps),
            }
            listener.on_training_start({"self": self} | arguments | counting, {})
            try:
                yield self._turns(listener, interval)
            finally:
                listener.on_training_end()
        except BaseException:
            collector.restart()
            raise
        finally:
            if new_episode:  # otherwise the next call may well go on too, and must know if it can
                watch.off()

    def _start_counting(self, steps: int, tb_log_name: str, from_zero: bool) -> None:
        if from_zero:
            self._uncounted_steps, self._episode_num = self.collector.stream.count, 0
            self.ep_info_buffer.clear()
            self.ep_success_buffer.clear()
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        self._total_timesteps = self.num_timesteps + steps
        if not self._has_own_logger and (self.verbose or self.tensorboard_log):
            self.logger.close()
            self.logger = configure_logger(
                self.verbose, self.tensorboard_log, tb_log_name, not self.num_timesteps
            )

    def _turns(self, listener: CallbackList, log_interval: int | None) -> Iterator[None]:
        going_on = True
        while going_on and self.num_timesteps < self._total_timesteps:
            listener.on_rollout_start()
            yield
            infos = [self._reported(step, log_interval) for step in self.collector.last_steps]
            if listener.callbacks:
                listener.update_locals(self._locals(infos))
            going_on = listener.on_step()
            listener.on_rollout_end()

    def _reported(self, step: Step, log_interval: int | None) -> dict[str, Any]:
        """Its `info` as a `Monitor` and a `VecEnv` would leave it. An episode that it ends is logged."""
        episode, raw = step.episode, step.raw
        info: dict[str, Any] = raw.info | {"TimeLimit.truncated": bool(raw.truncated and not raw.terminated)}
        if not (raw.terminated or raw.truncated):
            return info
        seconds = round((time.time_ns() - self.start_time) / 1e9, 6)
        info.setdefault("episode", {"r": round(episode.reward, 6), "l": episode.length, "t": seconds})
        self.ep_info_buffer.append(info["episode"])
        if info.get("is_success") is not None:
            self.ep_success_buffer.append(info["is_success"])
        self._episode_num += 1
        if log_interval and self._episode_num % log_interval == 0:
            self.logger.record("rollout/return", episode.reward)
            self.logger.record("rollout/length", episode.length)
            self.logger.record("rollout/violations", episode.violations)
            self.logger.record("rollout/terminated", int(raw.terminated))
            self.dump_logs()
        return info | {"terminal_observation": raw.next_obs}

    def _locals(self, reported: list[dict[str, Any]]) -> dict[str, Any]:
        """The last step under the names of SB3's own loop, with a row for each env, resetting ones too."""
        (seen, actions), space = self.collector.envs.latest, self.collector.envs.single.observation_space
        rewards, dones = np.zeros(self.n_envs, np.float32), np.zeros(self.n_envs, bool)
        infos: list[dict[str, Any]] = [{} for _ in range(self.n_envs)]
        for step, info in zip(self.collector.last_steps, reported):
            row, raw = step.raw.env_index, step.raw
            rewards[row], dones[row], infos[row] = (
                step.transition.reward,
                raw.terminated or raw.truncated,
                info,
            )
        empty: Any = create_empty_array(space, self.n_envs)
        new_obs = concatenate(space, seen, empty)
        return {
            "new_obs": new_obs,
            "actions": np.array(actions),
            "rewards": rewards,
            "dones": dones,
            "infos": infos,
        }
