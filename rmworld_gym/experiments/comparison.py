"""Run a study: sweeps first, then every contestant on every seed, skipping what is already done."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import track

from rmworld_gym.experiments import fingerprint
from rmworld_gym.experiments.cluster import DaskWorkers
from rmworld_gym.experiments.entrants import make_entrant, trains
from rmworld_gym.experiments.environments import make_env
from rmworld_gym.experiments.measures import MEASURES, TO_THRESHOLD
from rmworld_gym.experiments.report import write_report
from rmworld_gym.experiments.results import Results
from rmworld_gym.experiments.run import Job, Run
from rmworld_gym.experiments.store import Store
from rmworld_gym.experiments.study import FIRST_SWEEP_SEED, Contestant, Study
from rmworld_gym.experiments.sweep import rank_rates
from rmworld_gym.experiments.workers import LocalWorkers, ThisProcess, Workers

MAX_WORKERS = 1024
Plan = dict[int, tuple[str, Job]]
"""The cache key and the job of each seed."""


def compare(
    study: Study,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    run_missing: bool = True,
    progress: bool = False,
) -> Results:
    """Do the runs that `out` lacks, and write results.csv and report.html there.

    `workers` is the number of local processes: one for each core by default, and 0 for this process.
    `scheduler` is the address of a Dask scheduler to use instead. With `run_missing=False` nothing is run,
    and the results hold the runs that have finished.
    """
    if workers is not None and not 0 <= workers <= MAX_WORKERS:
        raise ValueError(f"workers must be from 0 to {MAX_WORKERS}, not {workers}")
    if workers is not None and scheduler is not None:
        raise ValueError("give workers or a scheduler, not both")
    _check_tests(study)
    # Every key is fixed now, so that editing a source file in the meantime cannot relabel a run.
    seeds, sweep_seeds = study.training_seeds, range(FIRST_SWEEP_SEED, FIRST_SWEEP_SEED + study.sweep_seeds)
    with closing(make_env(study.env, study.env_args_of(seeds[0]))) as env:
        assert env.spec is not None
        code = fingerprint.of_env(study.env, env.spec, study.env_args.values())
        contestants, planned = study.contestants, partial(_plan, study, env.spec.id, code)
    trials = {c.name: {r: planned(c, r, sweep_seeds) for r in c.learning_rates} for c in contestants}
    finals = {c.name: {r: planned(c, r, seeds) for r in c.learning_rates} for c in contestants}
    plans = {c.name: planned(c, None, seeds) for c in contestants if not c.learning_rates}
    store = Store(Path(out))

    with ExitStack() as stack:
        pool = None
        if run_missing:
            _lock(stack, store.folder)
            pool = stack.enter_context(closing(_start_workers(workers, scheduler)))
        all_trials = [plan for by_rate in trials.values() for plan in by_rate.values()]
        _complete([*all_trials, *plans.values()], store, pool, progress)

        sweeps: list[dict[str, Any]] = []
        chosen = {}
        for contestant in contestants:
            name = contestant.name
            tried = {rate: _finished(plan, store) for rate, plan in trials[name].items()}
            if rows := rank_rates(tried, study.threshold, study.budget(contestant)):
                sweeps += [{"contestant": name, **row} for row in rows]
                chosen[name] = finals[name][rows[0]["learning_rate"]]
        _complete(chosen.values(), store, pool, progress)

    plans |= chosen
    keys = {(name, seed): key for name, plan in plans.items() for seed, (key, _) in plan.items()}
    trial_keys = [
        (name, seed, key)
        for name, by_rate in trials.items()
        for plan in by_rate.values()
        for seed, (key, _) in plan.items()
    ]
    results = Results(study, store, keys, trial_keys, sweeps)
    write_report(results)
    return results


def _plan(
    study: Study, env_id: str, code: list[Any], contestant: Contestant, rate: float | None, seeds: range
) -> Plan:
    try:
        entrant = make_entrant(contestant, env_id, rate)
        steps = study.budget(contestant) if trains(entrant) else 0
        if contestant.save_policy and not trains(entrant):
            raise ValueError("save_policy is for agents that the study trains")
        stop_at = study.threshold if study.stop_at_threshold and steps else None
        jobs = [
            Job(
                study.env,
                study.env_args_of(seed),
                entrant,
                seed,
                steps,
                eval_every=study.interval(contestant) if steps else 1,
                episodes=int(study.episodes),
                stop_at=None if stop_at is None else float(stop_at),
                violation_penalty=float(contestant.violation_penalty),
                save_policy=contestant.save_policy and seed < FIRST_SWEEP_SEED,
                evaluation_seed=study.evaluation_seed,
                query_costs=tuple(map(float, contestant.query_costs)) or None,
            )
            for seed in seeds
        ]
        return {job.seed: (job.key(code), job) for job in jobs}
    except ValueError as error:
        raise ValueError(f"contestant {contestant.name!r}: {error}") from error


def _complete(plans: Iterable[Plan], store: Store, pool: Workers | None, progress: bool) -> None:
    if pool is None:
        return
    missing: dict[str, Job] = {}
    # Seed by seed, so that an interrupted study has whole pairs.
    for key, job in sorted((entry for plan in plans for entry in plan.values()), key=lambda e: e[1].seed):
        if (job.save_policy and not store.has_policy(key)) or (key not in missing and not store.read(key)):
            missing[key] = job
    if missing:
        outcomes, console = pool.run(missing), Console(stderr=True)
        for key, outcome in track(outcomes, "Runs", len(missing), console=console, disable=not progress):
            store.write(key, outcome)


def _finished(plan: Plan, store: Store) -> list[Run]:
    return [run for key, _ in plan.values() if (run := store.read(key))]


def _check_tests(study: Study) -> None:
    for name in study.tested_measures:
        if name not in MEASURES:
            raise ValueError(f"cannot test {name!r}; choose from {', '.join(MEASURES)}")
        if name in TO_THRESHOLD and study.threshold is None:
            raise ValueError(f"testing {name} needs a threshold")
        if name == "auc" and study.stop_at_threshold:
            raise ValueError("runs that stop at the threshold have no auc to test")


def _lock(stack: ExitStack, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        stack.enter_context(FileLock(folder / ".lock", timeout=0))
    except Timeout as error:
        raise OSError(f"another comparison is running in {folder}") from error


def _start_workers(count: int | None, scheduler: str | None) -> Workers:
    if scheduler is not None:
        return DaskWorkers(scheduler)
    if count is None:
        count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return LocalWorkers(count) if count else ThisProcess()
