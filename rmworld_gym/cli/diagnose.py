"""The `rmworld diagnose` command."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import tyro

from rmworld_gym.experiments.studies.study import WORLD_MODEL
from rmworld_gym.experiments.training import run_folder


@dataclass(frozen=True)
class Diagnose:
    """Check a run's world model on new episodes, say what may be wrong, and draw diagnosis.png."""

    folder: tyro.conf.Positional[Path]
    """A folder that `rmworld train` wrote."""
    episodes: int = 3
    """Episodes to check on."""

    def run(self) -> None:
        settings = run_folder.read_settings(self.folder)
        if settings.agent != WORLD_MODEL:
            raise ValueError(
                f"{self.folder} is a run of {settings.agent}, which has no world model to diagnose"
            )
        from rmworld_gym.agents.world_model import WorldModelAgent
        from rmworld_gym.experiments.environments import make_env
        from rmworld_gym.experiments.training.diagnosis import diagnose

        agent = WorldModelAgent.load(self.folder / run_folder.CHECKPOINT)
        found = diagnose(
            agent, partial(make_env, settings.env, settings.env_args), self.episodes, settings.seed
        )
        print(found)
        found.plot(self.folder / run_folder.DIAGNOSIS)
        print(f"Wrote {self.folder / run_folder.DIAGNOSIS}")
