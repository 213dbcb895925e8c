"""Files of any formats as one source, with the keys of partition folders as columns."""

import hashlib
import os
from collections.abc import Iterator
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import polars as pl

from streamreg.errors import DataError
from streamreg.scratch import Scratch
from streamreg.settings import Settings
from streamreg.settings.fields import RUNNING
from streamreg.sources.base import Chunk, Kind, Piece, Reading, Source, find_column
from streamreg.sources.cleaning import Notation, clean, infer_kind
from streamreg.sources.file import File, Reader
from streamreg.sources.files.delta import DeltaFile
from streamreg.sources.files.download import ahead, fetch_ranges, stamps
from streamreg.sources.files.formats import is_empty, is_text, open_reader
from streamreg.sources.files.identity import refuse_repeats
from streamreg.sources.files.table_formats import refuse_local_tables
from streamreg.sources.text.reader import TextReader

_SMALL_BYTES = 2**21


class FileSet(Source):
    """The first file names the columns. The others are opened only as a pass reaches them."""

    def __init__(self, files: list[File], settings: Settings) -> None:
        refuse_repeats(files)
        if len(files) > 1:  # A shell turns a glob into a list of files.
            named = {os.path.dirname(file.path) for file in files if file.named}
            refuse_local_tables(map(os.path.realpath, named))
        self._files = files
        self._settings = settings
        self._just_listed = True
        self._kinds: dict[str, Kind] = {}
        self._filled = [file for file in files if not is_empty(file, settings)]
        if not self._filled:
            raise DataError(f"{self.name} is empty.")
        self._first = open_reader(self._filled[0], settings)

    @property
    def files(self) -> list[File]:
        """The user's files that are not empty."""
        return self._filled

    def keep_only(self, files: list[File]) -> None:
        """Read only these of `files`. It must come before anything is asked about the columns."""
        total = sum(file.size for file in files) or 1
        self._files = self._filled = [replace(file, share=file.size / total) for file in files]
        self._first = open_reader(self._filled[0], self._settings)

    @property
    def name(self) -> str:
        first, last = self._files[0], self._files[-1]
        if isinstance(first, DeltaFile):
            return first.table.name
        if first.name == last.name:
            return first.name
        return f"the data ({len(self._files):,} files, starting with {first.name})"

    @property
    def columns(self) -> list[str]:
        stored, file = self._first.header.names, self._first.file
        # The keys in the path that the user gave are constant, so only `features` can ask for them.
        keys = dict(file.partitions[file.outer if self._settings.features is None else 0 :])
        return stored + [key for key in keys if find_column(key, stored) is None]

    @property
    def estimated_rows(self) -> int:
        return self._estimate

    @cached_property
    def _estimate(self) -> int:
        """From the largest file, as the first may be nearly all header or footer."""
        largest = max(self._filled, key=lambda file: file.size)
        rows = self._reader(largest).estimated_rows
        return rows * sum(file.size for file in self._filled) // max(largest.size, 1)

    def _reader(self, file: File) -> Reader:
        return self._first if file is self._first.file else open_reader(file, self._settings)

    def kind(self, column: str) -> Kind:
        if column not in self._kinds:
            self._kinds[column] = next(filter(None, self._kinds_of(column)), Kind.NUMBER)
        return self._kinds[column]

    def first_level(self, column: str) -> str | None:
        stored = _partition_key(self._first, column) is None
        return self._first.first_level(column) if stored else None

    def padded_number(self, column: str) -> str | None:
        stored = _partition_key(self._first, column) is None
        return self._first.padded_number(column) if stored else None

    def _kinds_of(self, column: str) -> Iterator[Kind | None]:
        if _partition_key(self._first, column) is None:
            for at, reader in enumerate(map(self._reader, self._filled)):
                if isinstance(reader, TextReader):
                    yield reader.kind_in_set(column, map(self._reader, self._filled[at + 1 :]))
                else:
                    yield reader.kind(column)
        else:
            values = {dict(file.partitions).get(column) or "" for file in self._filled}
            categorical = find_column(column, self._settings.categorical) is not None
            yield infer_kind(values, Notation.of(self._settings), categorical)

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        # How the command is run is no concern of a reader's, and may not survive pickling.
        portable = self._settings.replace(**dict.fromkeys(RUNNING))

        def start(file: File) -> File | SmallFile:
            if len(self._filled) == 1 or file.size > _SMALL_BYTES:
                return file
            here = file.remote and not reading.distributed
            download = fetch_ranges(file, [(0, file.size)]) if here else None
            return SmallFile(file, portable, reading, download)

        for item in ahead(map(start, self._filled), 8):
            yield from _pieces(self._reader(item), reading) if isinstance(item, File) else [item]

    def fingerprint(self) -> str:
        found: list[Any] = [(file.name, (file.size, file.modified)) for file in self._files]
        if not self._just_listed:  # Asking again costs a request for each remote file.
            now: Any = dict(stamps(self._files))
            found += [now[file.name] for file in self._files if not file.has_stamp(now[file.name])]
        self._just_listed = False
        return hashlib.sha256(ascii(found).encode()).hexdigest()

    @property
    def paths(self) -> list[str]:
        return [file.name if file.remote else file.path for file in self._files]

    @property
    def parsed(self) -> bool:
        return any(is_text(file, self._settings) for file in self._files)


def _partition_key(reader: Reader, column: str) -> str | None:
    """The folder key that supplies a column, unless the file stores the column itself."""
    key = find_column(column, dict(reader.file.partitions))
    return key if key and find_column(column, reader.header.names) is None else None


def _pieces(reader: Reader, reading: Reading) -> Iterator[Piece]:
    folders = dict(reader.file.partitions)
    constants = {}
    for name, kind in reading.columns:
        if key := _partition_key(reader, name):
            cell = pl.Series(name, [folders[key]], pl.String)
            notation = Notation.of(reader.settings)
            constants[name, kind] = clean(cell, kind, notation, lambda _: reader.file.name)
    stored = tuple(column for column in reading.columns if column not in constants)
    for piece in reader.pieces(replace(reading, columns=stored)):
        yield Partitioned(piece, constants) if constants else piece


@dataclass(frozen=True)
class SmallFile:
    """A whole file as one piece, so that a worker pays for opening it."""

    file: File
    settings: Settings
    reading: Reading
    download: Future[Scratch] | None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"download": None}

    def chunks(self) -> Iterator[Chunk]:
        file = self.file
        if self.download:
            copy = File.local(self.download.result().name, file.name)
            file = replace(file, path=copy.path, modified=copy.modified)
        for piece in _pieces(open_reader(file, self.settings), self.reading):
            yield from piece.chunks()


@dataclass(frozen=True)
class Partitioned:
    """A piece with the columns that its folders give, each a single value."""

    piece: Piece
    constants: dict[tuple[str, Kind], pl.Series]

    def chunks(self) -> Iterator[Chunk]:
        for chunk in self.piece.chunks():
            repeated = {
                column: value.new_from_index(0, chunk.rows).to_arrow()
                for column, value in self.constants.items()
            }
            yield replace(chunk, columns={**chunk.columns, **repeated})
