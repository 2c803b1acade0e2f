"""Run jobs on a Dask cluster. Jobs and results travel over its connections, with no shared disk."""

from collections.abc import Iterator, Mapping
from contextlib import closing
from importlib.util import find_spec

from rmworld_gym.experiments.environments import allow_local_imports, make_env
from rmworld_gym.experiments.studies import fingerprint
from rmworld_gym.experiments.studies.run import Job, Outcome, execute


class DaskWorkers:
    def __init__(self, address: str) -> None:
        if find_spec("distributed") is None:
            raise ImportError('a scheduler needs Dask: pip install "rmworld_gym[cluster]"')
        from distributed import Client

        self._client = Client(address, set_as_default=False)

    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Outcome]]:
        from distributed import as_completed

        keys = {self._client.submit(_execute_checked, key, job, pure=False): key for key, job in jobs.items()}
        for future in as_completed(keys, loop=self._client.loop):
            try:
                outcome = future.result()
            except Exception as error:  # The job killed worker after worker, or could not be unpacked.
                outcome = Outcome(error=f"{type(error).__name__}: {error}")
            yield keys[future], outcome
            future.release()

    def close(self) -> None:
        self._client.close()


def _execute_checked(key: str, job: Job) -> Outcome:
    from distributed import get_worker

    if get_worker().state.nthreads != 1:
        return Outcome(error="start workers with --nthreads 1: runs in a process share its clock and seeds")
    allow_local_imports()
    with closing(make_env(job.env, job.env_args)) as env:
        assert env.spec is not None
        if job.key(fingerprint.of_env(job.env, env.spec, job.env_args.values())) != key:
            return Outcome(error="this worker's libraries or source files differ from the client's")
    return execute(job)
