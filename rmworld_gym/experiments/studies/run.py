"""One contestant on one seed: what a worker does."""

import gc
import traceback
from collections.abc import Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch

from rmworld_gym.experiments.environments import import_function, make_env
from rmworld_gym.experiments.evaluation import Evaluation, evaluate, guard_of
from rmworld_gym.experiments.generators import seeded_globals
from rmworld_gym.experiments.saved_policy import policy_to_files
from rmworld_gym.experiments.studies import fingerprint
from rmworld_gym.experiments.studies.agent_specs import AgentSpec
from rmworld_gym.experiments.studies.meter import Meter, MeteredEnv, StopTraining
from rmworld_gym.threads import one_thread

PROTOCOL = 2
"""Part of every cache key. Raise it when a change here, or in how baselines are built, alters results."""


@dataclass(frozen=True)
class Job:
    """All that decides a run's result, and nothing else."""

    env: str
    env_args: Mapping[str, Any]
    agent_spec: AgentSpec
    seed: int
    steps: int
    eval_every: int
    episodes: int
    stop_at: float | None
    violation_penalty: float
    save_policy: bool
    evaluation_seed: int | None = None
    query_costs: tuple[float, ...] | None = None
    limits: str | list[list[float]] | None = None
    """Those of the study: a box, or the name of a function."""

    @property
    def judged_limits(self) -> Any:
        return import_function(self.limits, "(obs, action)") if isinstance(self.limits, str) else self.limits

    def identity(self, env: list[Any]) -> list[Any]:
        """All that decides the result, given `fingerprint.of_env`. Saving the policy does not."""
        parts = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "save_policy"}
        parts = {name: value for name, value in parts.items() if value is not None}
        parts |= {"agent_spec": self.agent_spec.identity(), "env": env}
        if isinstance(self.limits, str):
            parts["limits"] = [self.limits, fingerprint.of_module(self.limits.partition(":")[0])]
        libraries = {name: fingerprint.of_library(name) for name in fingerprint.LIBRARIES}
        return [fingerprint.Software("protocol", PROTOCOL), libraries, parts]

    def key(self, env: list[Any]) -> str:
        """The name of the result."""
        return fingerprint.key_of(self.identity(env))


@dataclass(frozen=True)
class Point:
    """One evaluation, and what training had spent by then. None stands for what was not measured."""

    steps: int
    cpu_seconds: float
    labels: int
    train_violations: int | None
    mean_return: float
    diagnostics: dict[str, float] = field(default_factory=dict)
    train_terminations: int | None = None
    queries: int | None = None


@dataclass(frozen=True)
class Run:
    """A learning curve, and the episodes of its last evaluation."""

    curve: list[Point]
    returns: list[float]
    lengths: list[int]
    violations: list[int] | None
    action_ms_median: float
    action_ms_p99: float
    capped: bool
    diagnostics: dict[str, float]
    # The defaults are for format 1, which lacks these.
    terminated: list[bool] | None = None
    longest: int | None = None
    """The time limit of an episode, or the step cap."""
    risk: float | None = None
    """The risk asked, if the policy keeps just the limits that it was judged on."""
    own_violations: list[int] | None = None
    """By its own limits, if it keeps others."""
    version: str = "0.1.0"
    libraries: dict[str, str] = field(default_factory=dict)
    provenance: str = ""
    risk_per: str = "step"
    """Where a baseline's settings come from."""


@dataclass(frozen=True)
class Outcome:
    """A run with its policy's files, or the reason why there is none."""

    run: Run | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    error: str = ""


def execute(job: Job) -> Outcome:
    with seeded_globals(job.seed):
        return _execute(job)


def _execute(job: Job) -> Outcome:
    """Do the job on one thread. A failure comes back as its traceback."""
    try:
        build = job.agent_spec.prepare()
        _finish_lazy_imports(job)
        with one_thread(every_library=True), ExitStack() as envs:
            meter = Meter()

            def training_env() -> gym.Env:
                env = envs.enter_context(closing(make_env(job.env, job.env_args)))
                env.action_space.seed(job.seed)
                env.np_random = np.random.default_rng(job.seed)  # For learners that never seed their env.
                return MeteredEnv(env, meter, job.violation_penalty, job.judged_limits)

            policy = build(training_env, job.seed)
            run = _train(job, policy, meter)
            return Outcome(run, policy_to_files(policy) if job.save_policy else {})
    except (Exception, SystemExit):
        return Outcome(error=traceback.format_exc())


def _train(job: Job, policy: Any, meter: Meter) -> Run:
    curve: list[Point] = []
    last: Evaluation
    starts = job.seed if job.evaluation_seed is None else job.evaluation_seed

    def score() -> None:
        nonlocal last
        spent = meter.cpu_seconds
        with meter.paused():
            last = evaluate(
                policy,
                partial(make_env, job.env, job.env_args),
                job.episodes,
                starts,
                limits=job.judged_limits,
            )
            own = policy.diagnostics() if hasattr(policy, "diagnostics") else {}
        found = {str(name): float(value) for name, value in own.items()}
        labels = max(int(getattr(policy, "num_labels", meter.steps + meter.queries)), meter.queries)
        curve.append(
            Point(
                meter.steps,
                spent,
                labels,
                meter.violations,
                last.mean_return,
                found,
                meter.terminations,
                meter.queries,
            )
        )

    def before_step() -> None:
        if meter.steps >= job.steps:
            raise StopTraining
        # The untrained score serves only the area under the curve, which a run that stops early lacks.
        if meter.steps % job.eval_every == 0 and (meter.steps > 0 or job.stop_at is None):
            score()
            if job.stop_at is not None and curve[-1].mean_return >= job.stop_at:
                raise StopTraining

    reached = False
    for total in job.query_costs or ():
        policy.query(total - policy.query_cost)
        score()
        if reached := job.stop_at is not None and curve[-1].mean_return >= job.stop_at:
            break
    if job.steps and hasattr(policy, "learn") and not reached:
        meter.before_step = before_step
        with suppress(StopTraining):
            policy.learn(job.steps)
    if not curve or curve[-1].steps < meter.steps:
        score()
    median, p99 = 1000 * np.percentile(last.action_seconds, [50, 99])
    guard, own = guard_of(policy), last.own_violations
    return Run(
        curve,
        last.returns.tolist(),
        last.lengths.tolist(),
        last.violations.tolist(),
        float(median),
        float(p99),
        last.capped,
        curve[-1].diagnostics,
        last.terminated.tolist(),
        last.longest,
        guard.settings.risk if guard and own is None else None,
        None if own is None else own.tolist(),
        fingerprint.of_library("rmworld_gym").version,
        {name: fingerprint.of_library(name).version for name in fingerprint.LIBRARIES},
        job.agent_spec.provenance,
        guard.settings.risk_per if guard else "step",
    )


def _finish_lazy_imports(job: Job) -> None:
    """Keep what only a worker's first run would pay, and the last run's garbage, off the clock."""
    make_env(job.env, job.env_args).close()
    weight = torch.zeros(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.Adam([weight]).step()
    gc.collect()
