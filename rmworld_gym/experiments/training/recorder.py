"""Keeps a training run's folder up to date, so that the run can go on after any stop."""

import time
from collections import Counter
from pathlib import Path
from typing import Any

import pandas as pd
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import KVWriter

from rmworld_gym.experiments.admission_log import admission_table
from rmworld_gym.experiments.episodes import normalizer_of
from rmworld_gym.experiments.training import run_folder
from rmworld_gym.experiments.training.saved_replay import save_replay
from rmworld_gym.files import atomic_path
from rmworld_gym.interrupts import uninterrupted

EPISODE_COLUMNS = ["step", "return", "violations", "terminated"]


class Recorder(BaseCallback, KVWriter):
    """Collects `agent`'s episodes and log, and saves them with it every `seconds`."""

    def __init__(self, agent: Any, folder: Path, seconds: float):
        super().__init__()
        self._agent, self._folder, self._seconds, self._saved = agent, folder, seconds, time.monotonic()
        self._violations: Counter[int] = Counter()
        self.episodes = (
            self._earlier(run_folder.EPISODES, "step").reindex(columns=EPISODE_COLUMNS).to_numpy().tolist()
        )
        """Each episode's last step, return and violations, and whether the env ended it; NaN if unknown."""
        self._log = self._earlier(run_folder.PROGRESS, "time/total_timesteps").to_dict("records")
        self._admitted = self._earlier(run_folder.ADMISSION_TABLE, "step")

    @property
    def admitted(self) -> pd.DataFrame:
        """The `admission_table` of the whole run."""
        earlier = self._admitted
        new = admission_table(self._agent.selector.log if hasattr(self._agent, "selector") else [])
        if earlier.empty or new.empty:
            return new if earlier.empty else earlier
        new["batch"] += earlier["batch"].max() + 1
        return pd.concat([earlier, new], ignore_index=True)

    def save(self) -> None:
        """The checkpoint comes last. Rows that a stop leaves ahead of it are dropped on resuming."""
        agent, folder = self._agent, self._folder
        tables = {
            run_folder.EPISODES: pd.DataFrame(self.episodes, columns=EPISODE_COLUMNS),
            run_folder.PROGRESS: pd.DataFrame(self._log),
        }
        with uninterrupted():
            if len(admitted := self.admitted):
                tables[run_folder.ADMISSION_TABLE] = admitted
            for name, table in tables.items():
                with atomic_path(folder / name) as scratch:
                    table.to_csv(scratch, index=False, float_format="%.10g")
            if (normalizer := normalizer_of(agent)) is not None:
                with atomic_path(folder / run_folder.STATISTICS) as scratch:
                    normalizer.save(str(scratch))
            if hasattr(agent, "replay_buffer"):
                save_replay(agent.replay_buffer, folder / run_folder.REPLAY)
            with atomic_path(folder / run_folder.CHECKPOINT) as scratch:
                agent.save(scratch)
        self._saved = time.monotonic()

    def write(self, key_values: dict[str, Any], key_excluded: Any, step: int = 0) -> None:
        self._log.append(dict(key_values))

    def close(self) -> None:
        pass

    def _on_step(self) -> bool:
        for index, info in enumerate(self.locals["infos"]):
            self._violations[index] += info["violation"]
            if self.locals["dones"][index]:
                counts = self._violations.pop(index), int(not info["TimeLimit.truncated"])
                self.episodes.append([self.num_timesteps, info["episode"]["r"], *counts])
        if time.monotonic() - self._saved >= self._seconds:
            self.save()
        return True

    def _earlier(self, name: str, step: str) -> pd.DataFrame:
        """The rows of a table that the agent's checkpoint has lived through."""
        path = self._folder / name
        if not (
            (self._folder / run_folder.CHECKPOINT).exists() and path.is_file() and path.read_bytes().strip()
        ):
            return pd.DataFrame()
        table = pd.read_csv(path)
        return table[table[step] <= self._agent.num_timesteps]
