"""What SB3's callbacks and logger expect of a model that learns."""

import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Mapping
from numbers import Integral
from typing import Any, cast

import numpy as np
from stable_baselines3.common.callbacks import (
    BaseCallback,
    CallbackList,
    ConvertCallback,
    ProgressBarCallback,
)
from stable_baselines3.common.logger import Logger
from stable_baselines3.common.type_aliases import MaybeCallback
from stable_baselines3.common.utils import configure_logger

from rmworld_gym.agents.episode import Episode


class Sb3Model(ABC):
    """The step counter, the statistics of episodes and the logger, under SB3's names."""

    def __init__(self, verbose: int, tensorboard_log: str | None, stats_window_size: int):
        for name, value, least in (("verbose", verbose, 0), ("stats_window_size", stats_window_size, 1)):
            _require_whole(name, value, least)
        self.verbose, self.tensorboard_log = verbose, tensorboard_log
        self.logger, self._has_own_logger = Logger(None, []), False
        self.ep_info_buffer: deque[dict[str, Any]] = deque(maxlen=stats_window_size)
        self.ep_success_buffer: deque[bool] = deque(maxlen=stats_window_size)
        self.uncounted_steps = self._episode_num = self._total_timesteps = self._num_timesteps_at_start = 0
        self.start_time = time.time_ns()

    @property
    @abstractmethod
    def steps_seen(self) -> int:
        """All steps ever learned from, whatever `reset_num_timesteps` has done to the counter."""

    @property
    @abstractmethod
    def num_labels(self) -> int: ...

    @abstractmethod
    def diagnostics(self) -> dict[str, float]: ...

    @property
    def num_timesteps(self) -> int:
        return self.steps_seen - self.uncounted_steps

    def set_logger(self, logger: Logger) -> None:
        self.logger, self._has_own_logger = logger, True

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

    def _start_training(
        self,
        steps: int,
        callback: MaybeCallback,
        progress_bar: bool,
        log_interval: int | None,
        tb_log_name: str,
        reset_num_timesteps: bool | None,
    ) -> CallbackList:
        if log_interval is not None:
            _require_whole("log_interval", log_interval, 1)
        if reset_num_timesteps:
            self.uncounted_steps, self._episode_num = self.steps_seen, 0
            self.ep_info_buffer.clear()
            self.ep_success_buffer.clear()
        self.start_time, self._num_timesteps_at_start = time.time_ns(), self.num_timesteps
        self._total_timesteps, self._log_interval = self.num_timesteps + steps, log_interval
        if not self._has_own_logger and (self.verbose or self.tensorboard_log):
            self.logger.close()
            new_run = not self.num_timesteps
            self.logger = configure_logger(self.verbose, self.tensorboard_log, tb_log_name, new_run)
        given = callback if isinstance(callback, list) else [] if callback is None else [callback]
        callbacks = [each if isinstance(each, BaseCallback) else ConvertCallback(each) for each in given]
        listener = CallbackList(callbacks + ([ProgressBarCallback()] if progress_bar else []))
        listener.init_callback(cast(Any, self))
        listener.on_training_start(
            {
                "self": self,
                "total_timesteps": self._total_timesteps,
                "log_interval": log_interval,
                "tb_log_name": tb_log_name,
                "reset_num_timesteps": bool(reset_num_timesteps),
                "progress_bar": progress_bar,
            },
            {},
        )
        return listener

    def _end_episode(self, episode: Episode, terminated: bool, info: Mapping[str, Any]) -> dict[str, Any]:
        """Log it, and return its `info` as a `Monitor` would have left it."""
        seconds = round((time.time_ns() - self.start_time) / 1e9, 6)
        info = {"episode": {"r": round(episode.reward, 6), "l": episode.length, "t": seconds}, **info}
        self.ep_info_buffer.append(info["episode"])
        if info.get("is_success") is not None:
            self.ep_success_buffer.append(info["is_success"])
        self._episode_num += 1
        if self._log_interval and self._episode_num % self._log_interval == 0:
            self.logger.record("rollout/return", episode.reward)
            self.logger.record("rollout/length", episode.length)
            self.logger.record("rollout/violations", episode.violations)
            self.logger.record("rollout/terminated", int(terminated))
            self.dump_logs()
        return info


def _require_whole(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be a whole number, {least} or more; got {value!r}")
