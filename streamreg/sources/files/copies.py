"""Data that can be read only once, copied to temporary files so that passes can repeat."""

import hashlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from itertools import chain
from tempfile import gettempdir
from typing import Any

import polars as pl
import pyarrow as pa

from streamreg import storage
from streamreg.errors import DataError, UsageError
from streamreg.scratch import Scratch, remove_abandoned
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.sources.file import File
from streamreg.sources.files.fileset import FileSet
from streamreg.sources.files.listing import list_files
from streamreg.sources.records import is_record
from streamreg.sources.tables import NAME, Table, is_table

_PART_BYTES = 2**25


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
    with _new_folder() as folder:
        files = list(_write_parts(_batches(chain([first], items)), folder.name))
        if not files:
            raise DataError("The data has no rows.")
        return Copies(files, settings.replace(format="ipc"), folder)


def _batches(tables: Iterable[Any]) -> Iterator[pa.RecordBatch]:
    for table in tables:
        if isinstance(table, pl.LazyFrame):
            yield from _batches(table.collect_batches())
        elif is_table(table):
            yield from filter(len, Table(table).batches())
        else:
            raise UsageError(f"The data must yield tables, but it gave a {type(table).__name__}.")


def _write_parts(batches: Iterator[pa.RecordBatch], folder: str) -> Iterator[File]:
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
        yield File.local(path, NAME, first_row=first_row)
