"""The `rmworld evaluate` command."""

from dataclasses import dataclass, replace
from pathlib import Path

import tyro

from rmworld_gym.cli.arguments import parse_assignments
from rmworld_gym.experiments.training.run_folder import read_settings


@dataclass(frozen=True)
class Evaluate:
    """Replay a run's final evaluation. Loading the run of an SB3 agent can run code."""

    run_folder: tyro.conf.Positional[Path]
    """A folder that `rmworld train` wrote."""
    episodes: int | None = None
    """Episodes; by default as many as the run used."""
    seed: int | None = None
    """Seed of the starts and the noise; by default the run's."""
    env_args: tuple[str, ...] = ()
    """Changes to the env's arguments, each as key=value."""
    gif: Path | None = None
    """Write an animation of the first episode here."""

    def run(self) -> None:
        settings = read_settings(self.run_folder)
        settings = replace(
            settings,
            episodes=settings.episodes if self.episodes is None else self.episodes,
            seed=settings.seed if self.seed is None else self.seed,
            env_args=settings.env_args | parse_assignments(self.env_args),
        )
        from rmworld_gym.experiments.training.trainer import replay

        print(replay(settings, self.run_folder, self.gif))
