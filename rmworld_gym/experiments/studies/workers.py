"""Run jobs in this process or on local cores."""

import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from typing import Protocol

from rmworld_gym.experiments.studies.run import Job, Outcome, execute

WORKER_DIED = "the worker process died (killed, out of memory, or a script with no `__main__` guard)"


class Workers(Protocol):
    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Outcome]]:
        """Yield each job's key and outcome as it ends."""

    def close(self) -> None: ...


class ThisProcess:
    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Outcome]]:
        return ((key, execute(job)) for key, job in jobs.items())

    def close(self) -> None:
        pass


class LocalWorkers:
    """Spawned processes, reused between runs. Each has its own pool, so that a crash costs one run."""

    def __init__(self, count: int) -> None:
        self._context = multiprocessing.get_context("spawn")
        self._lifeline, self._held_end = self._context.Pipe(duplex=False)
        self._pools: list[ProcessPoolExecutor | None] = [None] * count
        self._running: dict[Future[Outcome], tuple[str, int]] = {}

    def run(self, jobs: Mapping[str, Job]) -> Iterator[tuple[str, Outcome]]:
        waiting, idle = deque(jobs), deque(range(len(self._pools)))
        running = self._running
        while waiting or running:
            while waiting and idle:
                key, slot = waiting.popleft(), idle.popleft()
                running[self._submit(slot, jobs[key])] = key, slot
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                key, slot = running.pop(future)
                idle.append(slot)
                if (error := future.exception()) is None:
                    yield key, future.result()
                else:
                    died = isinstance(error, BrokenProcessPool)
                    yield key, Outcome(error=WORKER_DIED if died else repr(error))

    def close(self) -> None:
        if self._running:  # Interrupted: do not wait for those runs.
            self._held_end.close()
        for pool in filter(None, self._pools):
            pool.shutdown(cancel_futures=True)
        self._held_end.close()
        self._lifeline.close()

    def _submit(self, slot: int, job: Job) -> Future[Outcome]:
        if (pool := self._pools[slot]) is not None:
            try:
                return pool.submit(execute, job)
            except BrokenProcessPool:
                pool.shutdown()
        pool = self._pools[slot] = ProcessPoolExecutor(1, self._context, _follow_parent, (self._lifeline,))
        return pool.submit(execute, job)


def _follow_parent(lifeline: Connection) -> None:
    """End this worker when the parent closes the pipe or is killed, even in the middle of a run."""

    def watch() -> None:
        try:
            lifeline.recv()
        finally:
            os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
