"""Finding the runs of a study folder in format 1, which version 0.1.0 wrote.

Such a run is named by one hash of the job and the software together, and says nothing of itself. So the hash
is worked out again as the released software did. Failing that, a report of the time tells whose run it is.
"""

import html
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from rmworld_gym.agents import zoo
from rmworld_gym.agents.baselines import BASELINES, baseline_settings
from rmworld_gym.experiments.studies import fingerprint
from rmworld_gym.experiments.studies.run import Job
from rmworld_gym.experiments.studies.store import Store
from rmworld_gym.experiments.studies.study import Contestant, Study

RELEASED = {
    "protocol": 1,
    "agent": "8e43375e33a7f72b6be821e5",
    "folder envs": "38c5f9dd3ba9a218cd0abc37",
    "folder radio": "25fc9effe43a71a7d60c1ff1",
    "module rmworld_gym": "8cb9fe12a628d9e3401203203ee89a7861c81037681a4e1ce3c08bc2e787d66b",
    "module rmworld_gym.agents.world_model": (
        "23e2f155d037b1c19942517a73c3f91dca0529a32ff778427f11b0817f32ff64"
    ),
}
PINNED = {
    "clarabel": "0.11.1",
    "gymnasium": "1.4.0",
    "mujoco": "4.2.0",
    "numpy": "2.4.6",
    "stable_baselines3": "2.9.2",
    "torch": "2.13.0",
    "cvxpy": "1.10.0",
    "numba": "0.68.1",
    "scipy": "1.17.1",
    "sb3_contrib": "2.9.2",
}


def zoo_entry(name: str, env_id: str) -> str:
    """Only an entry of the very same id was used."""
    return env_id if env_id in zoo.entries(BASELINES[name].algorithm) else zoo.DEFAULT


def is_format_1(page: Path) -> bool:
    return page.is_file() and b'name="generator"' not in page.read_bytes()


def _as_spelled(build: dict[str, Any], part: Any) -> Any:
    if isinstance(part, fingerprint.Software):
        return build.get(part.name, part.version)
    return part.module if isinstance(part, fingerprint.OwnSource) else fingerprint.plain(part)


class Format1:
    def __init__(self, store: Store):
        self._store, self._keys = store, {key for key in store.keys() if "-" not in key}  # noqa: SIM118
        pages = [store.folder / "report.html", *sorted(store.folder.glob("earlier/*/report.html"))]
        self._pages = {page: page.read_text("utf-8") for page in pages if self._keys and is_format_1(page)}
        pattern = rf"\b({'|'.join(fingerprint.LIBRARIES)}) (\d[\w.]*\w)"
        listed = [
            dict(re.findall(pattern, text.rpartition("Contestants</h2>")[2])) for text in self._pages.values()
        ]
        self._builds = [RELEASED | pins | libraries for libraries in (*listed, {}) for pins in ({}, PINNED)]

    def key_of(self, job: Job, env: list[Any]) -> str | None:
        if not self._keys:
            return None
        *software, parts = replace(job, limits=None).identity(env)
        parts["entrant"] = parts.pop("agent_spec")
        if job.agent_spec.provenance:  # A baseline's settings were hashed with Zoo's filled in.
            name, given, package, _ = parts["entrant"]
            settings = baseline_settings(name, None, **{"zoo": zoo_entry(name, env[0]), **given})
            parts["entrant"] = [name, settings | {"zoo": zoo.DEFAULT}, package]
        identity = [*software, parts]
        keys = (fingerprint.digest(identity, partial(_as_spelled, build)) for build in self._builds)
        return next((key for key in keys if key in self._keys), None)

    def reported(self, study: Study, contestant: Contestant) -> dict[int, str]:
        """The key of each seed in a report on this contestant. Its timings tell a run from every other."""
        runs = {key: run for key in self._keys if self._pages and (run := self._store.read(key))}
        timed = {(run.curve[-1].cpu_seconds, run.action_ms_median): key for key, run in runs.items()}
        for table in self._tables(study, contestant):
            rows = table[table["contestant"].isin([contestant.name, f"'{contestant.name}"])]
            by_seed = {seed: dict(zip(run["measure"], run["value"])) for seed, run in rows.groupby("seed")}
            marks = {
                seed: (run.get("cpu_seconds"), run.get("action_ms_median")) for seed, run in by_seed.items()
            }
            if found := {seed: timed[mark] for seed, mark in marks.items() if mark in timed}:
                return found
        return {}

    def _tables(self, study: Study, contestant: Contestant) -> Iterator[pd.DataFrame]:
        """The results beside each page that describes the same env, and the same contestant."""
        agent = contestant.agent if isinstance(contestant.agent, str) else type(contestant.agent).__name__
        arguments = f"<code>{study.env_args}</code>." if study.env_args else ""
        costs = (
            f"<td>{study.budget(contestant)}</td><td>{study.interval(contestant)}</td>",
            "<td></td><td></td>",
        )
        rest = (
            f"<td>{contestant.violation_penalty or ''}</td><td><code>{contestant.settings or ''}</code></td>"
        )
        rows = [f"<td>{contestant.name}</td><td>{agent}</td>{cost}{rest}" for cost in costs]
        for page, text in self._pages.items():
            text = html.unescape(re.sub(r">\s+<", "><", text))
            heading = f"<h1>Comparison on {study.env}</h1>", f"each evaluation: {study.episodes}.", arguments
            same = all(part in text for part in heading) and ("Env arguments:" in text) == bool(arguments)
            if (
                same
                and any(row in text for row in rows)
                and (path := page.with_name("results.csv")).is_file()
            ):
                yield pd.read_csv(
                    path, dtype={"contestant": str}, keep_default_na=False, float_precision="round_trip"
                )
