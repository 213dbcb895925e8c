"""One file: where it is, how its bytes are read, and what a reader of its format offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self, TypeAlias

import pyarrow as pa
from isal import isal_zlib

from streamreg import storage
from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Piece, Reading
from streamreg.sources.typed import Header

Partitions: TypeAlias = tuple[tuple[str, str | None], ...]

_UNDECODABLE: Any = (pa.ArrowException, isal_zlib.error, OSError, EOFError, UnicodeDecodeError)


@dataclass(frozen=True)
class File:
    path: str = field(repr=False)  # A URL may hold credentials.
    name: str  # For messages.
    size: int
    modified: int
    partitions: Partitions = ()  # From all the folders named key=value in its path.
    outer: int = 0  # How many of those are in the path that the user gave, not found below it.
    named: bool = False  # Whether the user gave this very file, not a folder or a glob.
    inode: tuple[int, int] | None = None  # With the device: what all links to a local file share.
    number: int = 0  # With `first_row`, the identity of its first row.
    first_row: int = 0
    share: float = 1.0  # Of the bytes of all the files that are read with it.

    @classmethod
    def local(cls, path: str, name: str, **more: Any) -> Self:
        status = os.stat(path)
        inode = (status.st_dev, status.st_ino) if status.st_ino else None
        size, modified = status.st_size, status.st_mtime_ns
        # After a symbolic link, ".." is not the folder that the text suggests.
        absolute = os.path.realpath(path) if ".." in path else os.path.abspath(path)
        return cls(absolute, name, size, modified, inode=inode, **more)

    @property
    def remote(self) -> bool:
        return storage.is_remote(self.path)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"path": storage.without_credentials(self.path)}

    def stamp(self) -> tuple[int, int] | None:
        """Its size and time of modification now, unless it has gone."""
        with storage.storage_errors(f"read {self.name}"):
            if self.remote:
                system, key = storage.locate(self.path)
                info = storage.with_retries(lambda: system.get_file_info(key))
                return (info.size, info.mtime_ns) if info.is_file else None
            try:
                status = os.stat(self.path)
            except FileNotFoundError:
                return None
            return status.st_size, status.st_mtime_ns

    def has_stamp(self, stamp: tuple[int, int] | None) -> bool:
        """Whether that is the size and time with which the file was listed."""
        size, modified = stamp or (None, 0)
        # Some stores give milliseconds in a listing, and whole seconds for a single object.
        resolution = 10**9 if self.remote else 1
        return size == self.size and abs(modified - self.modified) < resolution

    def check_unchanged(self) -> None:
        if not self.has_stamp(self.stamp()):
            raise DataError(f"{self.name} changed while it was being read.")

    @contextmanager
    def open(self) -> Iterator[pa.NativeFile]:
        with storage.storage_errors(f"read {self.name}"):
            try:
                if self.remote:
                    system, key = storage.locate(self.path)
                    handle = storage.with_retries(lambda: system.open_input_file(key))
                else:
                    handle = pa.OSFile(self.path)
            except FileNotFoundError:
                raise DataError(f"{self.name} was removed while it was being read.") from None
        with handle:
            yield handle

    def read_at(self, handle: pa.NativeFile, start: int, size: int) -> bytes:
        def request() -> bytes:
            return bytes(handle.read_at(size, start))

        with storage.storage_errors(f"read {self.name}"):
            return storage.with_retries(request) if self.remote else request()

    def read_ranges(self, ranges: list[tuple[int, int]]) -> Iterator[bytes]:
        """The bytes at each offset and size, read as they are asked for."""
        if self.remote:
            with self.open() as handle:
                yield from (self.read_at(handle, *where) for where in ranges)
            return
        # For a small file, Arrow's handle would take as long again.
        with storage.storage_errors(f"read {self.name}"), open(self.path, "rb", 0) as local:
            for start, size in ranges:
                local.seek(start)
                yield local.read(size)

    @contextmanager
    def decoding(self, format: str) -> Iterator[None]:
        """Explain a library's failure to decode the file, and see that it stayed the same."""
        try:
            yield
        except _UNDECODABLE as error:
            self.check_unchanged()
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error)):
                with storage.storage_errors(f"read {self.name}"):
                    raise
            reason = str(error).partition("\n")[0][:160].rstrip(". ")
            raise DataError(
                f"{self.name} is truncated, damaged or not {format} ({reason})."
            ) from None
        except DataError:
            self.check_unchanged()
            raise


class Reader(ABC):
    """A file in one format. Making one reads the head or the footer, and leaves nothing open."""

    header: Header
    estimated_rows: int

    def __init__(self, file: File, settings: Settings) -> None:
        self.file = file
        self.settings = settings

    @abstractmethod
    def kind(self, column: str) -> Kind | None:
        """None if the file has no value to tell it by."""

    def first_level(self, column: str) -> str | None:
        """As `Source.first_level`."""
        return None

    def padded_number(self, column: str) -> str | None:
        """As `Source.padded_number`."""
        return None

    @abstractmethod
    def pieces(self, reading: Reading) -> Iterator[Piece]: ...
