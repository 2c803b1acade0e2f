"""The final evaluation of a training run."""

from dataclasses import dataclass
from functools import partial
from typing import Any

from rmworld_gym.agents.world_model import WorldModelAgent
from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.evaluation import STEP_CAP, evaluate
from rmworld_gym.experiments.run_folder import RunSettings
from rmworld_gym.experiments.violations import ViolationRate, violation_rate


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

    def __str__(self) -> str:
        cap = f", cut at {STEP_CAP:,} steps as the env has no time limit" if self.capped else ""
        found, probes = (
            self.violations,
            f", with queries that cost {self.query_cost:.0f}" * bool(self.query_cost),
        )
        over = f"over {self.episodes} episodes{cap}"
        lines = [
            f"return      {self.mean_return:.1f} +- {self.return_deviation:.1f} {over}",
            f"labels      {self.labels:,} from {self.steps:,} steps{probes}",
        ]
        if self.risk is not None or found.rate:
            lines.append(
                f"violations  {found.rate:.2%} of steps (95% upper bound {found.upper:.2%}), "
                f"in {found.episode_share:.0%} of episodes"
            )
        if self.risk is not None:
            verdict = "holds" if found.holds(self.risk) else "not shown to hold"
            lines.append(
                f"risk asked  {self.risk:.2%}: {verdict}; {self.infeasible_share:.1%} of plans infeasible"
            )
        return "\n".join(lines)


def summarise(policy: Any, settings: RunSettings, steps: int) -> Summary:
    found = evaluate(
        policy, partial(make_env, settings.env, settings.env_args), settings.episodes, settings.seed
    )
    risk = infeasible = None
    if isinstance(policy, WorldModelAgent) and policy.policy.limit_count:
        risk, infeasible = (
            policy.settings.risk,
            policy.policy.counts["infeasible"] / policy.policy.counts["plans"],
        )
    return Summary(
        found.mean_return,
        float(found.returns.std()),
        settings.episodes,
        found.capped,
        steps,
        getattr(policy, "num_labels", steps),
        violation_rate(found.violations, found.lengths),
        risk,
        infeasible,
        getattr(policy, "query_cost", 0.0),
    )
