"""Scratch storage that threads append to and read from."""

import mmap
import os
import shutil
import tempfile
import threading
import weakref
from collections.abc import Sequence
from contextlib import suppress
from io import FileIO
from typing import Any, cast

import numpy as np
import pyarrow as pa
from isal.isal_zlib import crc32

from streamreg.errors import StorageError
from streamreg.kernels.compiler import Array
from streamreg.kernels.files import read_spans
from streamreg.storage import storage_errors

_SHARDS = 4  # The system lets one thread at a time write to a file, so there are several.
_SHARD_BIT = 56  # A position has its shard above this bit, and its offset in that file below.
_ALIGNMENT = 64


class ChecksumError(Exception):
    """A part of a durable file is not what was written there."""


class SpoolFile:
    """Without a `path` its files have no names, so not even a killed process leaves them behind.

    `cached` is how many bytes the system can be expected to keep in memory for it.
    """

    def __init__(self, path: str | None = None, cached: int = 0) -> None:
        self.durable, self._path = path is not None, path
        self._cached, self._reserved = cached, 0
        self._files: dict[int, FileIO] = {}  # Each is opened when it is first needed.
        self._locks = [threading.RLock() for _ in range(_SHARDS)]
        self.close = weakref.finalize(self, _close_all, self._files)

    def __reduce__(self) -> tuple[Any, ...]:
        return SpoolFile, ()  # Another machine needs a file of its own.

    @property
    def _folder(self) -> str:
        return os.path.dirname(self._path) if self._path else tempfile.gettempdir()

    @property
    def _what(self) -> str:
        return f"keep rows in {self._folder}" + " (TMPDIR chooses the folder)" * (not self.durable)

    def reserve(self, size: int) -> bool:
        """Whether a copy that only saves time has room, in memory and in half of the free disk."""
        with suppress(OSError):
            if self._reserved + size <= min(self._cached, shutil.disk_usage(self._folder).free / 2):
                self._reserved += size
                return True
        return False

    def append(self, data: Array) -> int:
        """Write `data` to a shard that is free, or else to the last, and return its position."""
        rest = data.ravel().view(np.uint8).data
        shard = next(at for at, lock in enumerate(self._locks) if lock.acquire(at == _SHARDS - 1))
        try:
            with storage_errors(self._what):
                file = self._file(shard)
                while gap := -(start := file.seek(0, os.SEEK_END)) % _ALIGNMENT:
                    file.write(bytes(gap))
                while rest:
                    rest = rest[file.write(rest) :]
        finally:
            self._locks[shard].release()
        return shard << _SHARD_BIT | start

    def read(self, spans: Sequence[tuple[int, int]]) -> Array:
        """The bytes of each span, a position and a size, one after another."""
        positions, sizes = np.array(spans, np.int64).T.copy()
        content = np.frombuffer(pa.allocate_buffer(int(sizes.sum())), np.uint8)
        shards, starts = np.divmod(positions, 1 << _SHARD_BIT)
        with storage_errors(self._what):
            files = np.zeros(_SHARDS, np.int64)
            for shard in np.flatnonzero(np.bincount(shards)).tolist():
                files[shard] = self._file(shard).fileno()
            if os.name == "posix" and read_spans(files[shards], starts, sizes, content):
                return content
            # Python reads on any system, and says why a read has failed.
            for position, part in zip(positions, np.split(content, sizes.cumsum()), strict=False):
                if self._read(part, int(position)) < len(part):
                    raise self._cut_short()
        return content

    def mapped(self, position: int, size: int) -> Array:
        """The bytes of one span where they lie in the system's cache, which spares a copy."""
        if not size:
            return np.empty(0, np.uint8)
        shard, start = divmod(position, 1 << _SHARD_BIT)
        lead = start % mmap.ALLOCATIONGRANULARITY
        with storage_errors(self._what):
            file = self._file(shard).fileno()
            if os.fstat(file).st_size < start + size:
                raise self._cut_short()
            # Not read-only, as numba would compile each kernel again for such arrays.
            pages = mmap.mmap(file, lead + size, access=mmap.ACCESS_COPY, offset=start - lead)
        return np.frombuffer(pages, np.uint8, size, lead)

    def checksum(self, data: Any) -> int:
        """For `verify`. A file that ends with its process needs none."""
        return crc32(data) if self.durable else 0

    def verify(self, position: int, size: int, checksum: int) -> None:
        content = bytearray(size)
        with storage_errors(self._what):
            if (size and self._read(content, position) < size) or crc32(content) != checksum:
                raise ChecksumError

    def sync(self) -> None:
        with storage_errors(self._what):
            for file in list(self._files.values()):
                os.fsync(file.fileno())

    def _read(self, out: Any, position: int) -> int:
        shard, start = divmod(position, 1 << _SHARD_BIT)
        with self._locks[shard]:
            (file := self._file(shard)).seek(start)
            return file.readinto(out)

    def _file(self, shard: int) -> FileIO:
        if shard in self._files:  # Without the lock, which a writer may hold.
            return self._files[shard]
        with self._locks[shard]:
            if shard not in self._files:
                self._files[shard] = (
                    open(f"{self._path}-{shard}", "a+b", 0)  # noqa: SIM115
                    if self._path
                    else cast(Any, tempfile.TemporaryFile(buffering=0))  # noqa: SIM115
                )
            return self._files[shard]

    def _cut_short(self) -> StorageError:
        return StorageError(f"Cannot {self._what}: the file was cut short while in use.")


def _close_all(files: dict[int, FileIO]) -> None:
    for file in files.values():
        file.close()
