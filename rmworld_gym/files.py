"""Atomic file writes."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path beside `path`, which replaces `path` only if the block ends without an error."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    # The suffix is kept because writers such as matplotlib choose the format by it.
    scratch = path.with_name(f".{path.stem}.{uuid.uuid4().hex[:8]}{path.suffix}")
    try:
        yield scratch
        with scratch.open("rb+") as written:
            os.fsync(written.fileno())
        scratch.replace(path)
    except OSError as error:
        if error.errno in NO_ROOM:  # the writer names no file, or the scratch one
            raise OSError(error.errno, f"{error.strerror}; nothing was changed in {path}") from error
        raise
    finally:
        scratch.unlink(missing_ok=True)


def write_bytes(path: str | os.PathLike[str], content: bytes) -> None:
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def leftovers(path: Path) -> list[Path]:
    """Scratch files of `atomic_path` that a killed process left for `path`, whose name may be a pattern."""
    return list(path.parent.glob(f".{path.stem}.{'[0-9a-f]' * 8}{path.suffix}"))
