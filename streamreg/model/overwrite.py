"""What an output may replace: an empty file or one of its own kind, which no stream is using."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from streamreg import storage
from streamreg.errors import StorageError, UsageError
from streamreg.storage import AnyPath


class OutputKind(NamedTuple):
    name: str  # For messages: "a model file".
    matches: Callable[[str], bool]  # Whether the file at a path is one.

    @classmethod
    def beginning(cls, name: str, pattern: bytes) -> "OutputKind":
        return cls(name, lambda path: bool(re.match(pattern, storage.read_bytes(path, 256))))


def check_output(path: AnyPath, kind: OutputKind) -> None:
    """Refuse, before the work, an output that could not be written or would lose a file."""
    storage.check_writable(path)
    check_replaceable(path, kind)


def check_replaceable(path: AnyPath, kind: OutputKind) -> None:
    path = os.fspath(path)
    if not storage.is_remote(path) and _lock_file(path).exists():
        with owning(path):
            pass
    if has_content(path) and not kind.matches(path):
        raise UsageError(
            f"{storage.redact(path)} is not {kind.name}, and would be replaced. "
            "Move it, or choose another output.",
            "output",
        )


@contextmanager
def owning(path: str) -> Iterator[None]:
    """Within the block only this thread may save to `path`.

    The system releases the lock when the process ends, however it does.
    """
    from filelock import FileLock, Timeout  # Slow to import, and most commands do without it.

    if storage.is_remote(path):
        raise UsageError("A stream's model file must be local, so that it can be locked.")
    lock = FileLock(_lock_file(path), timeout=0, is_singleton=True)
    with storage.storage_errors(f"write {path}"):
        try:
            lock.acquire()
        except Timeout:
            raise StorageError(
                f"Another streamreg process is already using {path}. "
                "Stop that stream, or choose another file."
            ) from None
    try:
        yield
    finally:
        lock.release()


def _lock_file(path: str) -> Path:
    real = Path(os.path.realpath(storage.local_path(path)))
    return real.with_name(f".{real.name}.lock")


def has_content(path: str) -> bool:
    if not storage.is_remote(path):
        local = storage.local_path(path)
        return not storage.is_stream(path) and os.path.isfile(local) and os.path.getsize(local) > 0
    system, key = storage.locate(path)
    with storage.storage_errors(f"reach {storage.redact(path)}"):
        try:
            return bool(storage.with_retries(lambda: system.get_file_info(key)).size)
        except OSError as error:
            if "ACCESS_DENIED" in str(error):  # S3's answer for an absent key, if one may not list.
                return False
            raise
