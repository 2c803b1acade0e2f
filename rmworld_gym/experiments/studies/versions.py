"""The runs in a study folder that other software did. A contestant's runs are never of mixed versions."""

from collections import defaultdict

from rmworld_gym.experiments.studies.format_1 import Format1
from rmworld_gym.experiments.studies.run import Run
from rmworld_gym.experiments.studies.schedule import Entry, Schedule
from rmworld_gym.experiments.studies.store import Store


def version_of(key: str, run: Run) -> str:
    """Our version, and the start of the hash of our source and the libraries."""
    return "+".join([run.version, *(software[:6] for software in key.split("-")[1:])])


def editions(schedule: Schedule, store: Store) -> dict[str, dict[str, Entry]]:
    """For each contestant and each version that has runs of it, the entry with the keys of those runs.

    The present software comes first, and then the latest.
    """
    legacy, found = Format1(store), {}
    for contestant in schedule.study.contestants:
        entry = schedule.entries[contestant.name]
        by_software: dict[str, dict[str, str]] = defaultdict(dict)
        for stored_under in (
            lambda key, job: [key],
            lambda key, job: store.by_other_software(key),
            lambda key, job: [legacy.key_of(job, schedule.code)],
        ):
            for key, job in entry.jobs():
                for stored in stored_under(key, job):
                    if stored and store.read(stored):
                        by_software[stored.partition("-")[2]][key] = stored
        kept = [entry.with_keys(keys) for keys in by_software.values()]
        if "" not in by_software and (reported := legacy.reported(schedule.study, contestant)):
            jobs = next(iter(entry.finals.values()))
            kept.append(
                Entry(
                    {}, {None: {seed: (reported.get(seed, "none"), job) for seed, (_, job) in jobs.items()}}
                )
            )
        found[contestant.name] = {
            versions[0]: each
            for each in kept
            if (versions := [version_of(key, run) for key, _ in each.jobs() if (run := store.read(key))])
        }
    return found


def fullest(by_version: dict[str, Entry], store: Store, made_by: str | None) -> Entry | None:
    """The edition with the most finished seeds, among those whose version starts with `made_by`."""

    def finished(entry: Entry) -> int:
        return len(
            {seed for jobs in entry.finals.values() for seed, (key, _) in jobs.items() if store.read(key)}
        )

    wanted = [entry for version, entry in by_version.items() if version.startswith(made_by or "")]
    return max(wanted, key=finished, default=None)
