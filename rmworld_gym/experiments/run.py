"""One contestant on one seed: what a worker does."""

import gc
import random
import traceback
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, field, fields
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from threadpoolctl import threadpool_limits

from rmworld_gym.experiments import fingerprint
from rmworld_gym.experiments.entrants import Entrant
from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.evaluation import Evaluation, evaluate
from rmworld_gym.experiments.meter import Meter, MeteredEnv, StopTraining
from rmworld_gym.experiments.saved_policy import policy_to_files

PROTOCOL = 1
"""Part of every cache key. Raise it when a change here, or in how baselines are built, alters results."""


@dataclass(frozen=True)
class Job:
    """All that decides a run's result, and nothing else."""

    env: str
    env_args: Mapping[str, Any]
    entrant: Entrant
    seed: int
    steps: int
    eval_every: int
    episodes: int
    stop_at: float | None
    violation_penalty: float
    save_policy: bool
    evaluation_seed: int | None = None
    query_costs: tuple[float, ...] | None = None

    def key(self, env: list[Any]) -> str:
        """The name of the result, given `fingerprint.of_env`. Saving the policy does not change it."""
        parts = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "save_policy"}
        parts = {name: value for name, value in parts.items() if value is not None}
        parts |= {"entrant": self.entrant.identity(), "env": env}
        return fingerprint.digest([PROTOCOL, fingerprint.of_libraries(), parts])


@dataclass(frozen=True)
class Point:
    """One evaluation, and what training had spent by then."""

    steps: int
    cpu_seconds: float
    labels: int
    train_violations: int
    mean_return: float
    diagnostics: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Run:
    """A learning curve, and the episodes of its last evaluation."""

    curve: list[Point]
    returns: list[float]
    lengths: list[int]
    violations: list[int]
    action_ms_median: float
    action_ms_p99: float
    capped: bool
    diagnostics: dict[str, float]


@dataclass(frozen=True)
class Outcome:
    """A run with its policy's files, or the reason why there is none."""

    run: Run | None = None
    files: dict[str, bytes] = field(default_factory=dict)
    error: str = ""


def execute(job: Job) -> Outcome:
    """Do the job on one thread. A failure comes back as its traceback."""
    try:
        build = job.entrant.prepare()
        _finish_lazy_imports(job)
        with _one_thread(), ExitStack() as envs:
            random.seed(job.seed)
            np.random.seed(job.seed)  # noqa: NPY002
            torch.manual_seed(job.seed)
            meter = Meter()

            def training_env() -> gym.Env:
                env = envs.enter_context(closing(make_env(job.env, job.env_args)))
                env.action_space.seed(job.seed)
                env.np_random = np.random.default_rng(job.seed)  # For learners that never seed their env.
                return MeteredEnv(env, meter, job.violation_penalty)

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
            last = evaluate(policy, partial(make_env, job.env, job.env_args), job.episodes, starts)
            own = policy.diagnostics() if hasattr(policy, "diagnostics") else {}
        found = {str(name): float(value) for name, value in own.items()}
        labels = int(getattr(policy, "num_labels", meter.steps))
        curve.append(Point(meter.steps, spent, labels, meter.violations, last.mean_return, found))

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
    return Run(
        curve,
        last.returns.tolist(),
        last.lengths.tolist(),
        last.violations.tolist(),
        float(median),
        float(p99),
        last.capped,
        curve[-1].diagnostics,
    )


def _finish_lazy_imports(job: Job) -> None:
    """Keep what only a worker's first run would pay, and the last run's garbage, off the clock."""
    make_env(job.env, job.env_args).close()
    weight = torch.zeros(1, requires_grad=True)
    weight.sum().backward()
    torch.optim.Adam([weight]).step()
    gc.collect()


@contextmanager
def _one_thread() -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with threadpool_limits(1):
            yield
    finally:
        torch.set_num_threads(before)
