"""Finished runs on disk, each under the hash of its job. Nothing here deletes a result."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from rmworld_gym.experiments.studies.run import Outcome, Point, Run
from rmworld_gym.files import write_bytes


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

    def by_other_software(self, key: str) -> list[str]:
        """The keys of runs that were asked for as that of `key` was, and done by other software."""
        paths = self._run_path(key).parent.glob(f"{key.partition('-')[0]}-*.json")
        return [
            path.stem for path in sorted(paths, key=lambda path: -path.stat().st_mtime) if path.stem != key
        ]

    def keys(self) -> list[str]:
        return [path.stem for path in sorted(self.folder.glob("runs/[!.]*.json"))]

    def has_policy(self, key: str) -> bool:
        return (self.policy_folder(key) / "complete").exists()

    def write(self, key: str, outcome: Outcome) -> None:
        if outcome.run is None:
            write_bytes(self.error_path(key), outcome.error.encode(errors="replace"))
            return
        for name, content in outcome.files.items():
            write_bytes(self.policy_folder(key) / Path(name).name, content)
        if outcome.files:
            write_bytes(self.policy_folder(key) / "complete", b"")
        write_bytes(self._run_path(key), json.dumps(asdict(outcome.run)).encode())
        self.error_path(key).unlink(missing_ok=True)

    def _run_path(self, key: str) -> Path:
        return self.folder / "runs" / f"{key}.json"
