"""The `rmworld train` command."""

import json
import re
import shlex
import sys
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import tyro

from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.cli.arguments import parse_assignments
from rmworld_gym.experiments.studies.study import WORLD_MODEL
from rmworld_gym.experiments.training.run_folder import CHECKPOINT, RunSettings, holds_run, read_settings
from rmworld_gym.interrupts import terminating_as_interrupt

STEPS = 3000


@dataclass(frozen=True)
class WorldModelOptions(AgentSettings):
    def __post_init__(self) -> None:
        """Ranges are checked when the agent is built, whose errors are plainer than the parser's."""


WORLD_MODEL_DEFAULTS = WorldModelOptions()


@dataclass(frozen=True)
class Train:
    """Train one agent, and write its log, checkpoint, learning curve and animation to a run folder."""

    env: str = "rmworld/NoisyCartPole-v0"
    """A Gymnasium id, or module:id for an env that a module of yours registers."""
    env_args: tuple[str, ...] = ()
    """Arguments for the env, each as key=value."""
    agent: str = WORLD_MODEL
    """world-model, sac, td3, ppo, dqn, sac-utd10, tqc or crossq."""
    agent_args: tuple[str, ...] = ()
    """Settings of an SB3 agent as key=value; for the world model, limits as "limits=[-inf,-6],[inf,6]"."""
    steps: int | None = None
    """Steps to train for, in all; by default 3,000, or as many as the resumed run was given."""
    seed: int = 0
    """Seed of the training, and of the evaluation's other starts."""
    episodes: int = 20
    """Episodes in the final evaluation."""
    out: Path | None = None
    """The run folder, which must be new or empty; by default a new one under runs/."""
    resume: bool = False
    """Go on from the checkpoint in --out, with that run's settings; or start it, if there is none."""
    save_every: float = 30.0
    """Seconds between two checkpoints."""
    tensorboard: bool = False
    """Also log for TensorBoard."""
    world_model: tyro.conf.OmitArgPrefixes[WorldModelOptions] = WORLD_MODEL_DEFAULTS
    """Settings of the world-model agent."""
    typed: tyro.conf.Suppress[tuple[str, ...]] = ()
    """The command line's words, which tell an option that repeats its default from one that is left out."""

    def run(self) -> None:
        if not self.save_every >= 0:
            raise ValueError(f"--save-every must be 0 or more; got {self.save_every}")
        if self.resume and self.out is None:
            raise ValueError("--resume needs --out, the folder of the run")
        name = re.sub(r"[^\w-]+", "-", f"{self.env.rpartition('/')[2]}-{self.agent}-{self.seed}")
        out = self.out or Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
        settings = self._settings()
        if self.resume and holds_run(out):
            saved = read_settings(out)
            self._require_same(settings, saved, out)
            settings = saved if self.steps is None else replace(saved, steps=self.steps)
        from rmworld_gym.experiments.training.trainer import train

        try:
            with terminating_as_interrupt():
                print(summary := train(settings, out, self.tensorboard, self.resume, self.save_every))
        except KeyboardInterrupt:
            if (out / CHECKPOINT).exists():
                print(f"To go on: rmworld train --resume --out {shlex.quote(str(out))}", file=sys.stderr)
            raise
        print(f"Wrote {out}")
        if needed := summary.episodes_needed:
            print(f"To settle the risk: rmworld evaluate {shlex.quote(str(out))} --episodes {needed}")

    def _settings(self) -> RunSettings:
        agent, agent_args = self.agent.lower(), parse_assignments(self.agent_args)
        chosen, defaults = asdict(self.world_model), asdict(WORLD_MODEL_DEFAULTS)
        if agent == WORLD_MODEL:
            agent_args = chosen | agent_args
        elif changed := [name for name in chosen if chosen[name] != defaults[name]]:
            raise ValueError(
                f"--{changed[0].replace('_', '-')} is a setting of the world model; "
                f"give {self.agent}'s as --agent-args key=value"
            )
        return RunSettings(
            self.env,
            parse_assignments(self.env_args),
            agent,
            agent_args,
            STEPS if self.steps is None else self.steps,
            self.seed,
            self.episodes,
        )

    def _require_same(self, asked: RunSettings, saved: RunSettings, folder: Path) -> None:
        """An option that was typed must be as the run had it."""
        options = (re.match(r"--(?:no[-_])?([\w-]+)", word) for word in self.typed)
        typed = {found[1].replace("-", "_") for found in options if found} | set(
            parse_assignments(self.agent_args)
        )
        defaults = _flat(Train()._settings())
        stored = defaults | _flat(saved)  # the run may be older than a setting
        for name, value in _flat(asked).items():
            given = name in typed or value != defaults.get(name, ...)
            if name != "steps" and given and value != stored.get(name, ...):
                raise ValueError(
                    f"{folder} was started with {name}={stored.get(name)}, and cannot resume with {value}"
                )


def _flat(settings: RunSettings) -> dict[str, Any]:
    plain = json.loads(json.dumps(asdict(settings)))
    env_args, agent_args = plain.pop("env_args"), plain.pop("agent_args")
    return agent_args | {f"env argument {name}": value for name, value in env_args.items()} | plain
