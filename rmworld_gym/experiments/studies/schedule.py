"""From a study to its jobs."""

from collections.abc import Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple

import gymnasium as gym

from rmworld_gym.adapters.limit_function import checked_limits
from rmworld_gym.envs.limits import Limits
from rmworld_gym.experiments.environments import import_function, make_env
from rmworld_gym.experiments.evaluation import guard_of
from rmworld_gym.experiments.studies import fingerprint
from rmworld_gym.experiments.studies.agent_specs import make_spec
from rmworld_gym.experiments.studies.run import Job
from rmworld_gym.experiments.studies.study import FIRST_SWEEP_SEED, Contestant, Study

Jobs = dict[int, tuple[str, Job]]
"""The cache key and the job of each seed."""


class Entry(NamedTuple):
    """A contestant's jobs, by learning rate; None if it sweeps none."""

    trials: dict[Any, Jobs]
    finals: dict[Any, Jobs]

    def jobs(self) -> Iterator[tuple[str, Job]]:
        return (job for by_rate in self for jobs in by_rate.values() for job in jobs.values())

    def with_keys(self, keys: dict[str, str]) -> "Entry":
        """With each key replaced. One that `keys` lacks then names no run."""
        return Entry._make(
            {
                rate: {seed: (keys.get(key, "none"), job) for seed, (key, job) in jobs.items()}
                for rate, jobs in part.items()
            }
            for part in self
        )


class Schedule:
    """Every key is fixed now, so that editing a source file in the meantime cannot relabel a run."""

    def __init__(self, study: Study):
        self.study = study
        with closing(make_env(study.env, study.env_args_of(study.first_seed))) as env:
            assert env.spec is not None
            self._env_id, self.code = (
                env.spec.id,
                fingerprint.of_env(study.env, env.spec, study.env_args.values()),
            )
            self.limits = _shared_limits(study, env)
        sweep_seeds = range(FIRST_SWEEP_SEED, FIRST_SWEEP_SEED + study.sweep_seeds)
        self.entries: dict[str, Entry] = {}
        for each in study.contestants:
            rates: Any = each.learning_rates
            try:
                self.entries[each.name] = Entry(
                    {rate: self._jobs(each, rate, sweep_seeds) for rate in rates},
                    {rate: self._jobs(each, rate, study.training_seeds) for rate in rates or [None]},
                )
            except ValueError as error:
                raise ValueError(f"contestant {each.name!r}: {error}") from error

    def _jobs(self, contestant: Contestant, rate: float | None, seeds: range) -> Jobs:
        study = self.study
        agent_spec = make_spec(contestant, self._env_id, study.budget(contestant), rate)
        steps = study.budget(contestant) if agent_spec.trains else 0
        if contestant.save_policy and not agent_spec.trains:
            raise ValueError("save_policy is for agents that the study trains")
        stop_at = study.threshold if study.stop_at_threshold and steps else None
        jobs = [
            Job(
                study.env,
                study.env_args_of(seed),
                agent_spec,
                seed,
                steps,
                eval_every=study.interval(contestant) if steps else 1,
                episodes=int(study.episodes),
                stop_at=None if stop_at is None else float(stop_at),
                violation_penalty=float(contestant.violation_penalty),
                save_policy=contestant.save_policy and seed < FIRST_SWEEP_SEED,
                evaluation_seed=study.evaluation_seed,
                query_costs=tuple(map(float, contestant.query_costs)) or None,
                limits=self.limits,
            )
            for seed in seeds
        ]
        return {job.seed: (job.key(self.code), job) for job in jobs}


def _shared_limits(study: Study, env: gym.Env) -> Any:
    """The study's limits as plain data; by default the tightest that any contestant is given."""
    if isinstance(study.limits, str):
        import_function(study.limits, "(obs, action)")
        return study.limits
    if callable(study.limits):
        raise ValueError("a study's limits travel to its workers by name; give them as module:function")
    size, boxes = gym.spaces.flatdim(env.observation_space), []
    if study.limits is not None:
        boxes.append(checked_limits(study.limits, size))
    for each in () if boxes else study.contestants:
        with suppress(ValueError):  # A factory may mean something else by it. Our agent's run will say so.
            guard = guard_of(each.agent)
            boxes.append(checked_limits(guard.limits if guard else each.settings.get("limits"), size))
    try:
        tightest = Limits.tightest(box for box in boxes if isinstance(box, Limits))
    except ValueError as error:
        raise ValueError(
            "the contestants' limits exclude each other; give the study its own limits"
        ) from error
    return tightest and [side.tolist() for side in tightest]


def limits_of(study: Study) -> Any:
    with closing(make_env(study.env, study.env_args_of(study.first_seed))) as env:
        return _shared_limits(study, env)
