"""One training run, from its settings to its folder, and its replay."""

import json
import sys
import zipfile
from collections import Counter
from contextlib import closing
from dataclasses import asdict, dataclass
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.logger import configure
from stable_baselines3.common.monitor import Monitor

from rmworld_gym.agents.baselines import BASELINES, make_baseline
from rmworld_gym.agents.world_model import WorldModelAgent
from rmworld_gym.envs.limits import is_violation
from rmworld_gym.experiments import pictures, run_folder
from rmworld_gym.experiments.admission_log import admission_table, plot_admission
from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.evaluation import STEP_CAP, episode_seed, evaluate
from rmworld_gym.experiments.map_pictures import plot_maps
from rmworld_gym.experiments.run_folder import RunSettings
from rmworld_gym.experiments.saved_policy import load_policy, normalizer_of
from rmworld_gym.experiments.study import WORLD_MODEL
from rmworld_gym.experiments.violations import ViolationRate, violation_rate
from rmworld_gym.files import atomic_path
from rmworld_gym.models.radio import RadioModel


@dataclass(frozen=True)
class Summary:
    """The final evaluation of a run."""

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


class _Episodes(BaseCallback):
    """Collects each training episode's last step, return and violations, alike for every agent."""

    def __init__(self) -> None:
        super().__init__()
        self.rows: list[tuple[int, float, int]] = []
        self._violations: Counter[int] = Counter()

    def _on_step(self) -> bool:
        for index, info in enumerate(self.locals["infos"]):
            self._violations[index] += is_violation(info)
            if "episode" in info:
                self.rows.append((self.num_timesteps, info["episode"]["r"], self._violations.pop(index)))
        return True


def train(settings: RunSettings, folder: Path, tensorboard: bool = False) -> Summary:
    """Train, save, evaluate and draw. Nothing is written until the env and the agent have been built."""
    run_folder.require_free(folder)
    if tensorboard and find_spec("tensorboard") is None:
        raise ImportError('--tensorboard needs an extra: pip install ".[tensorboard]"')
    agent = _build(settings)
    run_folder.claim(folder, settings)
    agent.set_logger(configure(str(folder), ["csv", "tensorboard"] if tensorboard else ["csv"]))
    episodes = _Episodes()
    try:
        agent.learn(settings.steps, callback=episodes, progress_bar=True)
    finally:  # costly samples survive Ctrl-C and a failing env
        _save(agent, folder)
        agent.logger.close()
        agent.get_env().close()
    pictures.plot_learning(episodes.rows, settings.env, folder / run_folder.CURVE)
    if isinstance(agent, WorldModelAgent) and len(table := admission_table(agent.admission.core.log)):
        run_folder.write_text(
            folder / run_folder.ADMISSION_TABLE, table.to_csv(index=False, float_format="%.6g").strip()
        )
        plot_admission(agent.admission.core.log, folder / run_folder.ADMISSION)
    policy = _load(settings, folder)
    summary = _summarise(policy, settings, agent.num_timesteps)
    run_folder.write_text(folder / run_folder.RESULT, json.dumps(asdict(summary), indent=1))
    seed = episode_seed(settings.seed, 0)
    if isinstance(policy, WorldModelAgent):
        with closing(make_env(settings.env, settings.env_args)) as env:
            pictures.plot_plan(policy.policy, env, folder / run_folder.PLAN, seed)
            if isinstance(policy.model, RadioModel):
                plot_maps(policy.model, env.get_wrapper_attr("world").gains, folder / run_folder.MAPS)
    try:
        _animate(policy, settings, folder / run_folder.ANIMATION)
    except Exception as error:  # an env's renderer fails in its own ways, and the run is whole without it
        print(
            f"No animation, since the env could not render: {' '.join(str(error).split())}", file=sys.stderr
        )
    return summary


def replay(settings: RunSettings, folder: Path, gif: Path | None = None) -> Summary:
    """Evaluate the checkpoint of a run."""
    policy = _load(settings, folder)
    if gif is not None:
        _animate(policy, settings, gif)
    steps = getattr(policy, "num_timesteps", None)
    if steps is None:  # SB3's on-policy agents finish their last rollout, and so pass the budget
        with zipfile.ZipFile(folder / run_folder.CHECKPOINT) as archive:
            steps = json.loads(archive.read("data"))["num_timesteps"]
    return _summarise(policy, settings, steps)


def _build(settings: RunSettings) -> Any:
    env = partial(make_env, settings.env, settings.env_args)
    if settings.agent == WORLD_MODEL:
        agent = WorldModelAgent(Monitor(env()), settings.seed, **settings.agent_args)
        if agent.queries.due:
            agent.queries.source()  # refuses an env that has no simulator
        return agent
    if settings.agent not in BASELINES:
        raise ValueError(
            f"unknown agent {settings.agent!r}; choose from {', '.join([WORLD_MODEL, *BASELINES])}"
        )
    return make_baseline(settings.agent, env, settings.seed, **settings.agent_args)


def _save(agent: Any, folder: Path) -> None:
    with atomic_path(folder / run_folder.CHECKPOINT) as scratch:
        agent.save(scratch)
    if (normalizer := normalizer_of(agent)) is not None:
        with atomic_path(folder / run_folder.STATISTICS) as scratch:
            normalizer.save(str(scratch))


def _load(settings: RunSettings, folder: Path) -> Any:
    checkpoint, statistics = folder / run_folder.CHECKPOINT, folder / run_folder.STATISTICS
    if settings.agent != WORLD_MODEL:
        return load_policy(checkpoint, statistics if statistics.exists() else None)
    with closing(make_env(settings.env, settings.env_args)) as env:
        agent = WorldModelAgent.load(checkpoint, env)
    agent.policy.counts.clear()
    return agent


def _summarise(policy: Any, settings: RunSettings, steps: int) -> Summary:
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


def _animate(policy: Any, settings: RunSettings, path: Path) -> None:
    with closing(make_env(settings.env, settings.env_args | {"render_mode": "rgb_array"})) as env:
        if isinstance(model := getattr(policy, "model", None), RadioModel):  # show where training probed
            env.get_wrapper_attr("probed").extend(model.labels.points[model.labels.probed])
        pictures.record_gif(policy, env, path, episode_seed(settings.seed, 0))
