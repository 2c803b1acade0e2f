"""The `rmworld compare` command."""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Annotated

import tyro

from rmworld_gym.cli.arguments import parse_assignments
from rmworld_gym.experiments import Contestant, Study, load_study


def _otherwise(default: object) -> object:
    return tyro.conf.arg(help_behavior_hint=f"(default: the study file's, or {default})")


@dataclass(frozen=True)
class Compare:
    """Compare agents on paired seeds. Run the same command again to go on after an interruption."""

    out: Path
    """Folder for finished runs, results.csv and report.html."""
    study: Path | None = None
    """A TOML file that describes the study. Other options override its top-level keys."""
    env: str | None = None
    """A Gymnasium id, or module:id for an env that a module of yours registers."""
    env_args: tuple[str, ...] = ()
    """Arguments for the env, each as key=value."""
    agents: tuple[str, ...] = ()
    """world-model, sac, td3, ppo, dqn, sac-utd10, tqc, crossq, module:function, or an SB3 .zip
    (loading one can run code). With --study, the names of the contestants to keep."""
    steps: Annotated[int | None, _otherwise(Study.steps)] = None
    """Step budget of each run."""
    seeds: Annotated[int | None, _otherwise(Study.seeds)] = None
    """Number of training seeds, shared by all agents."""
    first_seed: Annotated[int | None, _otherwise(Study.first_seed)] = None
    """The seeds count up from this one."""
    eval_every: Annotated[int | None, _otherwise("a tenth of the budget")] = None
    """Steps between evaluations."""
    episodes: Annotated[int | None, _otherwise(Study.episodes)] = None
    """Episodes in each evaluation."""
    evaluation_seed: int | None = None
    """Evaluate all training seeds on the same starts and noise, those of this seed."""
    seed_arg: str | None = None
    """An argument of the env, such as map_seed, to set to each run's seed."""
    threshold: float | None = None
    """Mean return that counts as solving the task."""
    stop_at_threshold: bool = False
    """End each run once it reaches the threshold."""
    reference: Annotated[str | None, _otherwise("the first agent")] = None
    """The agent to test against each of the others."""
    learning_rates: tuple[float, ...] = ()
    """Rates to sweep for every SB3 baseline, on separate seeds."""
    sweep_seeds: Annotated[int | None, _otherwise(Study.sweep_seeds)] = None
    """Number of seeds for each swept rate."""
    workers: int | None = None
    """Local processes; one for each core if not given, and 0 to run in this process."""
    scheduler: str | None = None
    """Address of a Dask scheduler to run on instead."""
    report_only: bool = False
    """Run nothing; report on the runs that have finished, whichever version did them."""
    made_by: str | None = None
    """With --report-only, the version whose runs to report on; by default the one that has the most."""

    def run(self) -> None:
        study = self._study()
        from rmworld_gym.experiments import compare, print_results

        results = compare(
            study,
            self.out,
            workers=self.workers,
            scheduler=self.scheduler,
            run_missing=not self.report_only,
            progress=True,
            made_by=self.made_by,
        )
        print_results(results)
        if self.report_only and not results.runs:
            raise SystemExit(f"{self.out} has no finished run of this study; any report there is unchanged")
        print(f"Wrote {self.out / 'report.html'} and {self.out / 'results.csv'}")
        if len(results.failures) and not self.report_only:
            raise SystemExit(f"{len(results.failures)} of the runs did not finish")

    def _study(self) -> Study:
        given = {each.name: getattr(self, each.name, None) for each in fields(Study)}
        options = {name: value for name, value in given.items() if value is not None and value is not False}
        options["env_args"] = parse_assignments(self.env_args)
        if self.study is not None:
            study = load_study(self.study)
            if unknown := sorted(set(self.agents) - set(study.names)):
                raise ValueError(f"{self.study} has no contestant {unknown[0]!r}")
            kept = [each for each in study.contestants if not self.agents or each.name in self.agents]
            options["env_args"] = {**study.env_args, **options["env_args"]}
            study = replace(study, **options)
            from rmworld_gym.experiments.studies.schedule import limits_of

            # Leaving a contestant out must not change what the others are judged on.
            study = replace(study, contestants=kept, limits=limits_of(study))
        elif self.env is not None and self.agents:
            study = Study(contestants=[Contestant(name) for name in self.agents], **options)
        else:
            raise ValueError("give --env and --agents, or --study FILE")
        if not self.learning_rates:
            return study
        from rmworld_gym.agents.baselines import BASELINES

        swept = [
            replace(each, learning_rates=self.learning_rates) if each.agent in BASELINES else each
            for each in study.contestants
        ]
        return replace(study, contestants=swept)
