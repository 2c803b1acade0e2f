"""Finished runs on disk, each under the hash of its job. Nothing here deletes a result."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from rmworld_gym.experiments.run import Outcome, Point, Run
from rmworld_gym.files import atomic_path


@dataclass(frozen=True)
class Store:
    folder: Path

    def policy_folder(self, key: str) -> Path:
        return self.folder / "policies" / key

    def error_path(self, key: str) -> Path:
        return self.folder / "errors" / f"{key}.txt"

    def read(self, key: str) -> Run | None:
        path = self._run_path(key)
        if not path.exists():
            return None
        try:
            record = json.loads(path.read_text("utf-8"))
            return Run(**record | {"curve": [Point(**point) for point in record["curve"]]})
        except (ValueError, TypeError, KeyError) as error:
            raise ValueError(f"{path} is damaged; delete it to do that run again") from error

    def has_policy(self, key: str) -> bool:
        return (self.policy_folder(key) / "complete").exists()

    def write(self, key: str, outcome: Outcome) -> None:
        if outcome.run is None:
            _write(self.error_path(key), outcome.error.encode(errors="replace"))
            return
        for name, content in outcome.files.items():
            _write(self.policy_folder(key) / Path(name).name, content)
        if outcome.files:
            _write(self.policy_folder(key) / "complete", b"")
        _write(self._run_path(key), json.dumps(asdict(outcome.run)).encode())
        self.error_path(key).unlink(missing_ok=True)

    def _run_path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.json"


def _write(path: Path, content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)
