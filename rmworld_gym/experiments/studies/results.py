"""A study's runs as pandas frames."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, fields, replace
from functools import cached_property
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rmworld_gym.experiments.saved_policy import POLICY_FILE, STATISTICS_FILE
from rmworld_gym.experiments.studies import statistics, sweep
from rmworld_gym.experiments.studies.measures import HIGHER_IS_BETTER, TO_THRESHOLD, measure
from rmworld_gym.experiments.studies.run import Point, Run
from rmworld_gym.experiments.studies.schedule import Schedule
from rmworld_gym.experiments.studies.store import Store
from rmworld_gym.experiments.studies.versions import version_of
from rmworld_gym.experiments.violations import ViolationRate, violation_rate

RUN = ["contestant", "seed"]


class Results:
    """What `compare` returns. Only finished runs are in the frames; `failures` lists the others."""

    def __init__(
        self,
        schedule: Schedule,
        store: Store,
        keys: Mapping[tuple[str, int], str],
        sweep_keys: Sequence[tuple[str, int, str]],
        sweep_rows: Sequence[dict[str, Any]],
        stored_versions: Mapping[str, Sequence[str]],
    ) -> None:
        self.study = study = schedule.study
        self.folder, self.limits = store.folder, schedule.limits
        """`limits` are those that all were judged on, beside the env's own."""
        self._store, self._keys, self._stored_versions = store, keys, stored_versions
        self._present = {key for entry in schedule.entries.values() for key, _ in entry.jobs()}
        planned = [
            (name, seed, keys.get((name, seed))) for name in study.names for seed in study.training_seeds
        ]
        self.runs = {
            (name, seed): self._as_judged(run)
            for name, seed, key in planned
            if key and (run := store.read(key))
        }
        self.sweeps = pd.DataFrame(sweep_rows, columns=sweep.COLUMNS)
        if study.stop_at_threshold:
            self.sweeps["auc"] = np.nan
        lacking = [
            (*run, self._why(key)) for *run, key in [*sweep_keys, *planned] if not (key and store.read(key))
        ]
        self.failures = pd.DataFrame(lacking, columns=[*RUN, "error"])

    @cached_property
    def measures(self) -> pd.DataFrame:
        """A row for each run, a column for each measure. A threshold never reached costs inf."""
        study = self.study
        longest = max((run.curve[-1].steps for run in self.runs.values()), default=0)
        horizon = None if study.stop_at_threshold else longest
        rows = [
            {"contestant": name, "seed": seed, **measure(run, study.threshold, horizon)}
            for (name, seed), run in self.runs.items()
        ]
        return pd.DataFrame(rows) if rows else pd.DataFrame(columns=RUN)

    @cached_property
    def tidy(self) -> pd.DataFrame:
        """contestant, seed, measure, value."""
        long = self.measures.set_index(RUN).melt(var_name="measure", value_name=" ", ignore_index=False)
        return long.rename(columns={" ": "value"}).dropna().reset_index()  # a measure may be called "value"

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each evaluation of each run, with any diagnostics of its own."""
        rows = [(*which, *asdict(point).values()) for which, run in self.runs.items() for point in run.curve]
        frame = pd.DataFrame(rows, columns=[*RUN, *(each.name for each in fields(Point))])
        own = pd.DataFrame(frame.pop("diagnostics").tolist())
        return frame.join(own.rename(columns={name: f"own_{name}" for name in frame}))

    @cached_property
    def episodes(self) -> pd.DataFrame:
        """A row for each episode of each run's last evaluation."""
        rows = [
            (*which, i, *episode)
            for which, run in self.runs.items()
            for i, episode in enumerate(
                zip_longest(
                    run.returns, run.lengths, run.violations or (), run.terminated or (), fillvalue=np.nan
                )
            )
        ]
        return pd.DataFrame(rows, columns=[*RUN, "episode", "return", "length", "violations", "terminated"])

    @cached_property
    def versions(self) -> pd.DataFrame:
        """For each contestant: the version that did its runs, and whether that is the present software.

        Also its libraries, where its settings come from, and other versions that have runs in the folder.
        """
        rows = []
        for name, (seed, run) in {name: (seed, run) for (name, seed), run in self.runs.items()}.items():
            key = self._keys[name, seed]
            version, libraries = version_of(key, run), ", ".join(map(" ".join, run.libraries.items()))
            present = key in self._present
            # An upgrade that does not concern a contestant keeps its hash.
            others = [
                each
                for each in self._stored_versions[name]
                if each.partition("+")[2] != version.partition("+")[2]
            ]
            rows.append((name, version, present, libraries, run.provenance, ", ".join(others)))
        return pd.DataFrame(
            rows, columns=["contestant", "version", "present", "libraries", "settings", "left out"]
        )

    @cached_property
    def summary(self) -> pd.DataFrame:
        """For each contestant and measure: the interquartile mean, its interval, and the finite runs."""
        rows = [
            (*which, *asdict(statistics.estimate(values)).values(), len(values), np.isfinite(values).sum())
            for which, values in self.tidy.groupby(["contestant", "measure"], sort=False)["value"]
        ]
        return pd.DataFrame(rows, columns=["contestant", "measure", "iqm", "low", "high", "runs", "finite"])

    @cached_property
    def tests(self) -> pd.DataFrame:
        """The reference against every other contestant on the study's tested measures."""
        rivals = [name for name in self.study.names if name != self.study.reference_name]
        return self.test((name, rival, 1) for name in self.study.tested_measures for rival in rivals)

    def test(self, claims: Iterable[tuple[str, str, float]]) -> pd.DataFrame:
        """Test claims (measure, rival, factor) about the reference, Holm-corrected as one family.

        ("steps_to_threshold", "sac", 10) claims under a tenth of SAC's steps; a factor of 1, just fewer.
        """
        claims = list(claims)
        gains = [self._advantages(*claim) for claim in claims]
        frame = pd.DataFrame(claims, columns=["measure", "rival", "factor"])
        frame["pairs"] = [gain.size for gain in gains]
        frame["wins"] = [int((gain > 0).sum()) for gain in gains]
        frame["losses"] = [int((gain < 0).sum()) for gain in gains]
        frame["p"] = [statistics.paired_p_value(gain) for gain in gains]
        frame["p_holm"] = statistics.holm(frame["p"])
        frame["verdict"] = [
            statistics.verdict(gain.sum(), p, gain.size, len(claims))
            for gain, p in zip(gains, frame["p_holm"])
        ]
        return frame

    def violations(self, contestant: str) -> ViolationRate:
        """The violation rate over the last evaluations of all of a contestant's seeds.

        Its bounds speak of those agents together, and not of the next one to be trained.
        """
        episodes = self.episodes[self.episodes["contestant"] == self._known(contestant)]
        if episodes.empty or episodes["violations"].isna().any():
            raise ValueError(f"{contestant!r} has no run that was judged on this study's limits")
        longest = max(run.longest or 0 for (name, _), run in self.runs.items() if name == contestant)
        found = violation_rate(episodes["violations"], episodes["length"], longest)
        if self.study.evaluation_seed is None:
            return found
        # All seeds then meet the same starts and noise, so each start is one independent episode.
        starts = episodes.groupby("episode")[["violations", "length"]].sum()
        pooled = violation_rate(starts["violations"], starts["length"], longest * episodes["seed"].nunique())
        pooled.episode_share = found.episode_share
        return pooled

    def policy_paths(self, contestant: str, seed: int) -> tuple[Path, Path | None]:
        """A saved policy's file and its `VecNormalize` statistics, if any: the arguments of `load_policy`."""
        key = self._keys.get((self._known(contestant), seed))
        if key is None or not self._store.has_policy(key):
            raise ValueError(f"{contestant!r} has no saved policy for seed {seed}; set save_policy")
        folder = self._store.policy_folder(key)
        return folder / POLICY_FILE, folder / STATISTICS_FILE if (folder / STATISTICS_FILE).exists() else None

    def _advantages(self, name: str, rival: str, factor: float) -> np.ndarray:
        """For each seed that both finished, a number that is positive where the reference did better."""
        if not 0 < factor < np.inf or (factor != 1 and name in HIGHER_IS_BETTER):
            raise ValueError(f"a factor must be positive, and 1 for a return; {name} has {factor}")
        ours, theirs = (
            self.measures[self.measures["contestant"] == self._known(each)].set_index("seed")
            for each in (self.study.reference_name, rival)
        )
        ours, theirs = ours.align(theirs, join="inner", axis=0)
        if not len(ours):
            return np.empty(0)
        if name not in ours or ours[name].isna().any() or theirs[name].isna().any():
            raise ValueError(f"{name!r} was not measured for both the reference and {rival!r}")
        mine, other = ours[name].to_numpy(float), theirs[name].to_numpy(float)
        if name in HIGHER_IS_BETTER:
            return mine - other
        if name not in TO_THRESHOLD:
            return other - factor * mine
        if factor != 1:  # All that we know of a rival that never got there is what it had spent.
            other = np.minimum(other, theirs[TO_THRESHOLD[name]].to_numpy(float))
        return statistics.relative_saving(factor * mine, other)

    def _as_judged(self, run: Run) -> Run:
        """Format 1 counted only the env's cost, which says nothing of the study's limits."""
        if self.limits is None or run.terminated is not None:
            return run
        return replace(
            run, violations=None, curve=[replace(point, train_violations=None) for point in run.curve]
        )

    def _known(self, contestant: str) -> str:
        if contestant not in self.study.names:
            raise ValueError(
                f"no contestant is named {contestant!r}; there are {', '.join(self.study.names)}"
            )
        return contestant

    def _why(self, key: str | None) -> str:
        if key is None:
            return "not run: its sweep has no finished run"
        path = self._store.error_path(key)
        if not path.exists():
            return "not run yet"
        last_line = path.read_text("utf-8").strip().rpartition("\n")[2]
        return f"{last_line} ({path.relative_to(self.folder).as_posix()})"
