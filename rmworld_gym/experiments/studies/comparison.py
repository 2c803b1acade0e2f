"""Run a study: sweeps first, then every contestant on every seed, skipping what is already done."""

import os
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from rich.console import Console
from rich.progress import track

from rmworld_gym.experiments.studies.cluster import DaskWorkers
from rmworld_gym.experiments.studies.measures import MEASURES, TO_THRESHOLD
from rmworld_gym.experiments.studies.report import write_report
from rmworld_gym.experiments.studies.results import Results
from rmworld_gym.experiments.studies.run import Job, Run
from rmworld_gym.experiments.studies.schedule import Entry, Jobs, Schedule
from rmworld_gym.experiments.studies.store import Store
from rmworld_gym.experiments.studies.study import Study
from rmworld_gym.experiments.studies.sweep import rank_rates
from rmworld_gym.experiments.studies.versions import editions, fullest
from rmworld_gym.experiments.studies.workers import LocalWorkers, ThisProcess, Workers
from rmworld_gym.settings import checked_count

MAX_WORKERS = 1024


def compare(
    study: Study,
    out: str | os.PathLike[str],
    *,
    workers: int | None = None,
    scheduler: str | None = None,
    run_missing: bool = True,
    progress: bool = False,
    made_by: str | None = None,
) -> Results:
    """Do the runs that `out` lacks, and write results.csv and report.html there.

    `workers` is the number of local processes: one for each core by default, and 0 for this process.
    `scheduler` is the address of a Dask scheduler to use instead. With `run_missing=False` nothing is run,
    and the results hold the runs that have finished, whichever version did them; `made_by` names one.
    """
    workers = workers if workers is None else checked_count("workers", workers, 0, MAX_WORKERS)
    if workers is not None and scheduler is not None:
        raise ValueError("give workers or a scheduler, not both")
    if made_by is not None and run_missing:
        raise ValueError("made_by picks among finished runs, so it needs --report-only (run_missing=False)")
    _check_tests(study)
    schedule, store = Schedule(study), Store(Path(out))
    stored = editions(schedule, store)
    entries = schedule.entries if run_missing else _finished_entries(schedule, stored, store, made_by)

    with ExitStack() as stack:
        pool = None
        if run_missing:
            _lock(stack, store.folder)
            pool = stack.enter_context(closing(_start_workers(workers, scheduler)))
        plans = {name: entry.finals[None] for name, entry in entries.items() if not entry.trials}
        trials = [(name, jobs) for name, entry in entries.items() for jobs in entry.trials.values()]
        _complete([*(jobs for _, jobs in trials), *plans.values()], store, pool, progress)

        sweeps: list[dict[str, Any]] = []
        chosen = {}
        for contestant in study.contestants:
            name = contestant.name
            tried = {rate: _finished(jobs, store) for rate, jobs in entries[name].trials.items()}
            if rows := rank_rates(tried, study.threshold, study.budget(contestant)):
                sweeps += [{"contestant": name, **row} for row in rows]
                chosen[name] = entries[name].finals[rows[0]["learning_rate"]]
        _complete(chosen.values(), store, pool, progress)

    keys = {(name, seed): key for name, jobs in (plans | chosen).items() for seed, (key, _) in jobs.items()}
    trial_keys = [(name, seed, key) for name, jobs in trials for seed, (key, _) in jobs.items()]
    results = Results(
        schedule, store, keys, trial_keys, sweeps, {name: list(v) for name, v in stored.items()}
    )
    if results.runs or run_missing or not (store.folder / "results.csv").exists():
        write_report(results)
    return results


def _finished_entries(
    schedule: Schedule, stored: dict[str, dict[str, Entry]], store: Store, made_by: str | None
) -> dict[str, Entry]:
    found = {name: fullest(by_version, store, made_by) for name, by_version in stored.items()}
    if made_by and not any(found.values()):
        known = ", ".join(sorted({version for by_version in stored.values() for version in by_version}))
        raise ValueError(f"{store.folder} has no run of this study by {made_by}; it has {known or 'none'}")
    return {
        name: found[name] or (entry.with_keys({}) if made_by else entry)
        for name, entry in schedule.entries.items()
    }


def _complete(plans: Iterable[Jobs], store: Store, pool: Workers | None, progress: bool) -> None:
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


def _finished(plan: Jobs, store: Store) -> list[Run]:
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
