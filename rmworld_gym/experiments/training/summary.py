"""The final evaluation of a training run."""

from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rmworld_gym.agents.baselines import provenance
from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.episodes import STEP_CAP
from rmworld_gym.experiments.evaluation import evaluate, guard_of
from rmworld_gym.experiments.training.run_folder import EPISODES, RunSettings
from rmworld_gym.experiments.violations import ViolationRate


@dataclass(frozen=True)
class Summary:
    mean_return: float
    return_deviation: float
    episodes: int
    capped: bool
    steps: int
    labels: int
    violations: ViolationRate
    risk: float | None
    """The risk asked, if the agent had limits to keep."""
    infeasible_share: float | None
    """The share of plans that could not keep every margin."""
    query_cost: float
    limited: bool
    """Whether there was any limit or cost to judge."""
    terminations: int
    """Episodes of the evaluation that the env ended, as by a crash."""
    train_terminations: int
    train_episodes: int
    """Those of training whose end was recorded."""
    provenance: str
    """Where a baseline's settings come from."""
    risk_per: str = "step"
    yielded_share: float = 0.0
    """The share of plans that gave a limit up, since keeping it would have ended the episode."""

    @property
    def episodes_needed(self) -> int | None:
        """For a verdict on the risk, if there is none yet."""
        if self.risk is None or self.violations.per(self.risk_per).verdict(self.risk) != "not shown":
            return None
        return self.violations.per(self.risk_per).episodes_needed(self.risk)

    def plain(self) -> dict[str, Any]:
        verdict = self.risk and self.violations.per(self.risk_per).verdict(self.risk)
        return asdict(self) | {"verdict": verdict, "episodes_needed": self.episodes_needed}

    def __str__(self) -> str:
        cap = f", cut at {STEP_CAP:,} steps as the env has no time limit" if self.capped else ""
        probes = f", with queries that cost {self.query_cost:.0f}" * bool(self.query_cost)
        training = f", and {self.train_terminations:,} of {self.train_episodes:,} in training"
        training *= bool(self.train_episodes)
        yielded = f", {self.yielded_share:.2%} gave a limit up to avoid an ending" * bool(self.yielded_share)
        over = f"over {self.episodes} episodes{cap}"
        lines = {
            "settings": self.provenance,
            "return": f"{self.mean_return:.1f} +- {self.return_deviation:.1f} {over}",
            "labels": f"{self.labels:,} from {self.steps:,} steps{probes}",
            "terminated": f"{self.terminations:,} of {self.episodes:,} episodes in evaluation{training}",
            "violations": self.limited and str(self.violations),
            "risk asked": self.risk and self.violations.stated(self.risk, self.risk_per),
            "plans": self.risk and f"{self.infeasible_share:.1%} infeasible{yielded}",
        }
        return "\n".join(f"{name:<12}{text}" for name, text in lines.items() if text)


def summarise(policy: Any, settings: RunSettings, steps: int, folder: Path) -> Summary:
    found = evaluate(
        policy, partial(make_env, settings.env, settings.env_args), settings.episodes, settings.seed
    )
    guard = guard_of(policy)
    trained = pd.read_csv(folder / EPISODES) if (folder / EPISODES).is_file() else pd.DataFrame()
    endings = trained.reindex(columns=["step", "terminated"]).dropna().query("step <= @steps")["terminated"]
    return Summary(
        found.mean_return,
        float(found.returns.std()),
        settings.episodes,
        found.capped,
        steps,
        getattr(policy, "num_labels", steps),
        found.violation_rate,
        guard.settings.risk if guard else None,
        guard.counts["infeasible"] / guard.counts["plans"] if guard else None,
        getattr(policy, "query_cost", 0.0),
        found.limited,
        int(found.terminated.sum()),
        int(endings.sum()),
        len(endings),
        provenance(settings.agent_args) if "zoo" in settings.agent_args else "",
        guard.settings.risk_per if guard else "step",
        guard.counts["yielded"] / guard.counts["plans"] if guard else 0.0,
    )
