"""A scratch file that threads append to and read from."""

import os
import tempfile
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from streamreg.errors import StorageError
from streamreg.kernels.compiler import Array
from streamreg.storage import storage_errors


class ChecksumError(Exception):
    """A part of a durable file is not what was written there."""


class SpoolFile:
    """Without a `path` the file has no name, so not even a killed process leaves it behind."""

    def __init__(self, path: str | None = None) -> None:
        self.durable = path is not None
        folder = os.path.dirname(path) if path else tempfile.gettempdir()
        self._what = f"keep rows in {folder}" + " (TMPDIR chooses the folder)" * (path is None)
        with storage_errors(self._what):
            self._file = open(path, "a+b", 0) if path else tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
        self.close = weakref.finalize(self, self._file.close)
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return SpoolFile, ()  # Another machine needs a file of its own.

    def append(self, data: Array) -> int:
        """Write `data`, and return where it starts."""
        rest = data.ravel().view(np.uint8).data
        with self._lock, storage_errors(self._what):
            start = self._file.seek(0, os.SEEK_END)
            while rest:
                rest = rest[self._file.write(rest) :]
        return start

    def read(self, spans: Sequence[tuple[int, int]]) -> Array:
        """The bytes of each span, a start and a size, one after another."""
        content, filled = memoryview(pa.allocate_buffer(sum(size for _, size in spans))), 0
        with storage_errors(self._what):
            for start, size in spans:
                if size and self._read(content[filled : filled + size], start) < size:
                    raise StorageError(f"Cannot {self._what}: the file was cut short while in use.")
                filled += size
        return np.frombuffer(content, np.uint8)

    def checksum(self, data: Any) -> int:
        """For `verify`. A file that ends with its process needs none."""
        return crc32(data) if self.durable else 0

    def verify(self, start: int, size: int, checksum: int) -> None:
        content = bytearray(size)
        with storage_errors(self._what):
            if (size and self._read(content, start) < size) or crc32(content) != checksum:
                raise ChecksumError

    def _read(self, out: Any, start: int) -> int:
        if hasattr(os, "preadv"):  # With it, threads need not take turns.
            return int(os.preadv(self._file.fileno(), [out], start))
        with self._lock:
            self._file.seek(start)
            return self._file.readinto(out)

    def sync(self) -> None:
        with storage_errors(self._what):
            os.fsync(self._file.fileno())
