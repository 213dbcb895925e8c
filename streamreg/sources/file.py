"""One file: where it is, how its bytes are read, and what a reader of its format offers."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, Self

import pyarrow as pa
from isal import isal_zlib

from streamreg import storage
from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Piece, Reading
from streamreg.sources.typed import Header

_UNDECODABLE: Any = (pa.ArrowException, isal_zlib.error, OSError, EOFError, UnicodeDecodeError)


@dataclass(frozen=True)
class File:
    path: str = field(repr=False)  # A URL may hold credentials.
    name: str  # For messages.
    size: int
    modified: int
    partitions: tuple[tuple[str, str | None], ...] = ()  # From folders named key=value.
    number: int = 0  # With `first_row`, the identity of its first row.
    first_row: int = 0
    share: float = 1.0  # Of the bytes of all the files that are read with it.

    @classmethod
    def local(cls, path: str, name: str, **more: Any) -> Self:
        status = os.stat(path)
        return cls(os.path.abspath(path), name, status.st_size, status.st_mtime_ns, **more)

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

    def check_unchanged(self) -> None:
        if self.stamp() != (self.size, self.modified):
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

    @abstractmethod
    def pieces(self, reading: Reading) -> Iterator[Piece]: ...
