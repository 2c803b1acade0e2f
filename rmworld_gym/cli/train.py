"""The `rmworld train` command."""

import re
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import tyro

from rmworld_gym.agents.settings import AgentSettings
from rmworld_gym.cli.arguments import parse_assignments
from rmworld_gym.experiments.run_folder import RunSettings
from rmworld_gym.experiments.study import WORLD_MODEL

WORLD_MODEL_DEFAULTS = AgentSettings(admit_fraction=0.5)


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
    """Settings of an SB3 agent as key=value; for the world model, limits=LOW,HIGH as two lists."""
    steps: int = 3000
    """Steps to train for."""
    seed: int = 0
    """Seed of the training, and of the evaluation's other starts."""
    episodes: int = 20
    """Episodes in the final evaluation."""
    out: Path | None = None
    """The run folder, which must be new or empty; by default a new one under runs/."""
    tensorboard: bool = False
    """Also log for TensorBoard."""
    world_model: tyro.conf.OmitArgPrefixes[AgentSettings] = WORLD_MODEL_DEFAULTS
    """Settings of the world-model agent."""

    def run(self) -> None:
        agent_args = parse_assignments(self.agent_args)
        chosen, defaults = asdict(self.world_model), asdict(WORLD_MODEL_DEFAULTS)
        if self.agent == WORLD_MODEL:
            agent_args = chosen | agent_args
        elif changed := [name for name in chosen if chosen[name] != defaults[name]]:
            raise ValueError(
                f"--{changed[0].replace('_', '-')} is a setting of the world model; "
                f"give {self.agent}'s as --agent-args key=value"
            )
        settings = RunSettings(
            self.env,
            parse_assignments(self.env_args),
            self.agent,
            agent_args,
            self.steps,
            self.seed,
            self.episodes,
        )
        name = re.sub(r"[^\w-]+", "-", f"{self.env.rpartition('/')[2]}-{self.agent}-{self.seed}")
        out = self.out or Path("runs", f"{name}-{time.strftime('%Y%m%d-%H%M%S')}")
        from rmworld_gym.experiments.training import train

        print(train(settings, out, self.tensorboard))
        print(f"Wrote {out}")
