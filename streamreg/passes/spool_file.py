"""A scratch file that threads append to and read from."""

import os
import tempfile
import threading
import weakref
from typing import Any

from streamreg.storage import storage_errors


class SpoolFile:
    """Without a `path` the file has no name, so not even a killed process leaves it behind."""

    def __init__(self, path: str | None = None) -> None:
        self.durable = path is not None
        folder = os.path.dirname(path) if path else tempfile.gettempdir()
        self._what = f"keep rows in {folder}" + " (TMPDIR chooses the folder)" * (path is None)
        with storage_errors(self._what):
            self._file = open(path, "a+b", 0) if path else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SpoolFile, ()  # Another machine needs a file of its own.

    def append(self, data: Any) -> int:
        """Write `data`, and return where it starts."""
        rest = memoryview(data).cast("B")
        with self._lock, storage_errors(self._what):
            start = self._file.seek(0, os.SEEK_END)
            while rest:
                rest = rest[self._file.write(rest) :]
        return start

    def read_into(self, out: Any, start: int) -> None:
        os.preadv(self._file.fileno(), [out], start)

    def sync(self) -> None:
        with storage_errors(self._what):
            os.fsync(self._file.fileno())
