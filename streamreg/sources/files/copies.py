"""Data that can be read only once, copied to temporary files so that passes can repeat."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from itertools import chain
from tempfile import gettempdir
from typing import Any

import polars as pl
import pyarrow as pa

from streamreg import storage
from streamreg.errors import DataError, UsageError
from streamreg.scratch import Scratch, remove_abandoned
from streamreg.settings import Settings
from streamreg.sources.arrow_types import empty
from streamreg.sources.base import Source
from streamreg.sources.file import File
from streamreg.sources.files.delta import live_files
from streamreg.sources.files.fileset import FileSet
from streamreg.sources.files.listing import list_files
from streamreg.sources.records import is_record
from streamreg.sources.tables import NAME, Table, is_table

_PART_BYTES = 2**25
_STREAM_CELLS = 2**20


class Copies(FileSet):
    """Files of which some or all are in a temporary folder."""

    def __init__(self, files: list[File], settings: Settings, folder: Scratch):
        super().__init__(files, settings)
        self._folder = folder

    def _is_copy(self, path: str) -> bool:
        return os.path.dirname(path) == self._folder.name

    @property
    def paths(self) -> list[str]:
        return [path for path in super().paths if not self._is_copy(path)]

    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for file in self._files:
            if self._is_copy(file.path):
                with open(file.path, "rb") as copy:
                    digest.update(hashlib.file_digest(copy, "sha256").digest())
            else:
                digest.update(ascii((file.name, file.stamp())).encode())
        return digest.hexdigest()

    def close(self) -> None:
        self._folder.close()


class TableCopies(Copies):
    """Tables that come one after another. `origin` is the file or URL that they were read from."""

    def __init__(
        self, tables: Iterable[Any], settings: Settings, name: str = NAME, origin: str | None = None
    ) -> None:
        self._origin = origin
        with _new_folder() as folder:
            if not (files := list(_write_parts(_batches(tables), folder.name, name))):
                raise DataError("The data has no rows.")
            super().__init__(files, settings.replace(format="ipc"), folder)

    @property
    def files(self) -> list[File]:
        return []

    @property
    def paths(self) -> list[str]:
        return [self._origin] if self._origin else []

    def fingerprint(self) -> str:
        return self._digest

    @cached_property
    def _digest(self) -> str:
        return super().fingerprint()


def _copy_errors() -> Any:
    return storage.storage_errors(f"copy the data to {gettempdir()} (set TMPDIR to move the copy)")


@contextmanager
def _new_folder() -> Iterator[Scratch]:
    """A folder that outlives the block, unless the block fails."""
    with ExitStack() as on_failure:
        with _copy_errors():
            folder = on_failure.enter_context(Scratch())
            folder.create_folder()
        yield folder
        on_failure.pop_all()


def _is_pipe(path: str) -> bool:
    if path in ("-", "/dev/stdin"):
        return True
    return os.path.exists(path) and not os.path.isfile(path) and not os.path.isdir(path)


def _numbered(lists: Iterable[list[File]]) -> list[File]:
    files = [*chain.from_iterable(lists)]
    total = sum(file.size for file in files) or 1
    return [replace(file, number=i, share=file.size / total) for i, file in enumerate(files)]


def open_paths(paths: list[str], settings: Settings) -> Source:
    remove_abandoned()
    if not any(map(_is_pipe, paths)):
        return FileSet(_numbered(map(list_files, paths)), settings)
    with _new_folder() as folder:
        files = _numbered(
            [_copy_pipe(path, f"{folder.name}/{i}")] if _is_pipe(path) else list_files(path)
            for i, path in enumerate(paths)
        )
        return Copies(files, settings, folder)


def _copy_pipe(path: str, copy: str) -> File:
    if path == "-" and (sys.stdin is None or sys.stdin.isatty()):
        raise UsageError("The data is to come from standard input, but nothing is piped to it.")
    with _copy_errors(), ExitStack() as stack:
        pipe = sys.stdin.buffer if path == "-" else stack.enter_context(open(path, "rb"))
        shutil.copyfileobj(pipe, stack.enter_context(open(copy, "wb")), 2**20)
    return File.local(copy, "standard input" if path == "-" else path)


def open_delta(table: Any, settings: Settings) -> Source:
    """A `deltalake.DeltaTable`, at the version that it has loaded."""
    return FileSet(_numbered([live_files(table, table.table_uri)]), settings)


def open_stream(stream: Any, settings: Settings) -> Source:
    """Anything with Arrow's C stream interface, such as a DuckDB relation."""

    def batches() -> Iterator[pa.RecordBatch]:
        try:
            if "duckdb" in type(stream).__module__:  # Its own batches would have a million rows.
                yield from batches_of(stream.to_arrow_reader(_STREAM_CELLS // len(stream.columns)))
            else:
                yield from batches_of(pa.RecordBatchReader.from_stream(stream))
        except Exception as error:  # Each library has its own.
            reason = str(error).partition("\n")[0]
            raise DataError(f"Cannot read the {type(stream).__name__}: {reason}") from error

    return TableCopies(batches(), settings)


def batches_of(reader: pa.RecordBatchReader) -> Iterator[pa.RecordBatch]:
    """At least one, so that the columns are known even if there are no rows."""
    yield next(reader, None) or pa.record_batch([*map(empty, reader.schema.types)], reader.schema)
    yield from reader


def open_tables(tables: Iterable[Any], settings: Settings) -> Source:
    """An iterable of tables; or of paths, such as `Path.glob` gives."""
    items = iter(tables)
    first = next(items, None)
    if first is None:
        raise DataError("The data has no rows: the iterable is empty, or has been used up.")
    if isinstance(first, str | os.PathLike):
        return open_paths(sorted(str(path) for path in chain([first], items)), settings)
    if is_record(first):
        raise UsageError("Give records as a list. An iterator may yield only tables or paths.")
    return TableCopies(chain([first], items), settings)


def _batches(tables: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    """Those that have rows; or if none has, the last, for the sake of its columns."""
    batch, found = None, False
    for table in tables:
        if isinstance(table, pl.LazyFrame):
            parts = _batches(table.collect_batches())
        elif is_table(table):
            parts = Table(table).batches()
        else:
            raise UsageError(f"The data must yield tables, but it gave a {type(table).__name__}.")
        for batch in parts:
            if len(batch):
                found = True
                yield batch
    if batch is not None and not found:
        yield batch


def _write_parts(batches: Iterator[pa.RecordBatch], folder: str, name: str) -> Iterator[File]:
    """Arrow streams: a new one when the last is large enough, or the columns' types change."""
    batch, rows = next(batches, None), 0
    while batch is not None:
        path, first_row, schema = f"{folder}/{rows}", rows, batch.schema
        with _copy_errors():
            sink = pa.OSFile(path, "wb")
        with sink:
            writer = pa.ipc.new_stream(sink, schema)
            while batch is not None and batch.schema == schema and sink.tell() < _PART_BYTES:
                with _copy_errors():
                    writer.write_batch(batch)
                rows += batch.num_rows
                batch = next(batches, None)  # The user's own errors pass through as they are.
        yield File.local(path, name, first_row=first_row)
