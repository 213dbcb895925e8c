"""What the methods of `OnlineRegressor` accept: records, tables and files, with or without `y`."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.online.cells import as_chunk
from streamreg.online.learner import Learner
from streamreg.online.reader import Batch, Purpose, Reader
from streamreg.online.records import Record, RecordSchema, kind_of
from streamreg.settings import Settings
from streamreg.sources import open_source
from streamreg.sources.base import Chunk, Kind, Reading, Source, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.tables import is_table

Gaps = dict[str, Array]  # Which records lack each column.

_CHUNK_VALUES = 1_500_000


def as_record(x: Any) -> Record:
    if not hasattr(x, "keys"):
        raise DataError(f"A record is a dict of columns' values, not a {type(x).__name__}.")
    return x if isinstance(x, dict) else dict(x)


def with_target(settings: Settings, columns: Collection[Any], has_y: bool) -> Settings:
    """Settings that name the target. Where it comes as `y`, the user need not have."""
    if settings.target is None and not has_y:
        raise UsageError("Give y, or name the column that holds it with target.", "target")
    if settings.target is None:
        taken = [*map(str, columns), *settings.derive]
        free = (name for name in ("y", "target", "(target)") if not find_column(name, taken))
        return settings.replace(target=next(free))
    if has_y and find_column(settings.target, settings.derive):
        raise UsageError(f"The target {settings.target!r} is derived, so leave out y.", "target")
    return settings


def replacing(columns: Mapping[Any, Any], name: str | None, y: Any) -> dict[Any, Any]:
    """`columns` with `y` under the target's name, however they spelled that."""
    spelled = find_column(name or "", (key for key in columns if isinstance(key, str)))
    return {key: value for key, value in columns.items() if key != spelled} | {name: y}


@dataclass(frozen=True)
class Records:
    records: Sequence[Record]
    settings: Settings

    @property
    def is_empty(self) -> bool:
        return not self.records

    def count(self) -> int:
        return len(self.records)

    def plan(self) -> tuple[Learner, Gaps]:
        """From the first record that can be learned, as in a loop of `learn_one`.

        The gaps are those for which that loop would have skipped the records before it.
        """
        settings = with_target(self.settings, (), has_y=False)
        gaps: Gaps = defaultdict(lambda: np.zeros(len(self.records), bool))
        for row, record in enumerate(self.records):
            learner = Learner.plan(RecordSchema.of(record, settings), settings)
            batch = learner.read([record], "learn")
            if batch.weights[0] > 0:
                break
            for name in batch.missing:
                gaps[name][row] = True
        return learner, gaps

    def chunks(self, learner: Learner, purpose: Purpose) -> tuple[Reader, Iterator[Chunk]]:
        reader = learner.record_reader(purpose)
        chunk = as_chunk(self.records, reader.needs, Notation.of(self.settings), _numbered)
        return reader, iter([chunk])


@dataclass(frozen=True)
class Table:
    source: Source
    settings: Settings

    @property
    def is_empty(self) -> bool:
        return not self.source.columns

    def count(self) -> int:
        first = tuple((name, Kind.RAW) for name in self.source.columns[:1])
        return sum(chunk.rows for chunk in self._read(Reading(first, keep_empty=True)))

    def plan(self) -> tuple[Learner, Gaps]:
        return Learner.plan(self.source, self.settings), {}

    def chunks(self, learner: Learner, purpose: Purpose) -> tuple[Reader, Iterator[Chunk]]:
        reader = learner.reader(self.source, purpose)
        rows = max(1000, _CHUNK_VALUES // (len(reader.needs) + 3))
        return reader, self._read(Reading(reader.needs, rows, keep_empty=purpose == "predict"))

    def _read(self, reading: Reading) -> Iterator[Chunk]:
        return (chunk for piece in self.source.pieces(reading) for chunk in piece.chunks())


@contextmanager
def opened(data: Any, y: Any, settings: Settings) -> Iterator[Records | Table]:
    if isinstance(data, list | tuple) and all(map(_is_record, data[:1])):
        yield _records(list(map(as_record, data)), y, settings)
        return
    if y is not None:
        columns = _columns(data)
        settings = with_target(settings, columns, has_y=True)
        data = replacing(columns, settings.target, y)
    with open_source(data, settings) as source:
        yield Table(source, settings)


def batches(
    learner: Learner, reader: Reader, chunks: Iterator[Chunk], ahead: bool
) -> Iterator[Batch]:
    """The chunks' batches. With `ahead`, each is read on a thread while the last is learned."""
    for chunk in chunks:  # How gaps are read depends on the learner, until it has a row.
        yield reader.read(chunk, learner.state.rows > 0)
        if ahead and learner.state.rows:
            yield from _read_ahead(reader, chunks)


def _read_ahead(reader: Reader, chunks: Iterator[Chunk]) -> Iterator[Batch]:
    def read_next(spent: Batch | None) -> Batch | None:
        chunk = next(chunks, None)
        return reader.read(chunk, has_means=True, spent=spent) if chunk else None

    with ThreadPoolExecutor(1) as thread:
        coming, spent = thread.submit(read_next, None), None
        while (batch := coming.result()) is not None:
            coming, spent = thread.submit(read_next, spent), batch
            yield batch


def _records(records: Sequence[Record], y: Any, settings: Settings) -> Records:
    if y is None or not records:
        return Records(records, settings)
    if len(y) != len(records):
        raise DataError(f"There are {len(records):,} records, but y has {len(y):,} values.")
    settings = with_target(settings, records[0], has_y=True)
    pairs = zip(records, y, strict=True)
    return Records([replacing(record, settings.target, value) for record, value in pairs], settings)


def _columns(table: Any) -> dict[Any, Any]:
    if not is_table(table):
        raise UsageError(
            "y goes with a table that has named columns, or a list of records. "
            "For files, name the target's column with target."
        )
    names = table if isinstance(table, Mapping) else getattr(table, "column_names", None)
    return {name: table[name] for name in (table.columns if names is None else names)}


def _is_record(item: Any) -> bool:
    """A dict of single values, unlike a dict of arrays, which is a table."""
    return isinstance(item, Mapping) and any(kind_of(v) is not Kind.OTHER for v in item.values())


def _numbered(row: int) -> str:
    return f"Record {row + 1}"
