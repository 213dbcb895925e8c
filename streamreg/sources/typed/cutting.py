"""From the columns of a file or a table to pieces and chunks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources.arrow_types import admit, is_plain_number
from streamreg.sources.base import Chunk, Reading, require_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.markers import without_markers
from streamreg.sources.typed.conversion import Stored, conform, to_arrow
from streamreg.sources.typed.sizes import chunk_rows, rows_that_fit, runs_of


class Header:
    """The names of a table's columns, trimmed, without those that are only an unnamed index."""

    def __init__(self, stored: Sequence[Any], owner: str) -> None:
        self._owner = owner
        names = [str(name).strip() for name in stored]
        self._counts = Counter(names)
        self._positions = {
            name: position
            for position, name in enumerate(names)
            if name and name != "Unnamed: 0" and not name.startswith("__index_level_")
        }
        self.names = list(self._positions)

    def position(self, name: str) -> int:
        if name not in self._positions:
            name = require_column(name, self.names, self._owner)
        if self._counts[name] > 1:
            raise DataError(f"{self._owner} has more than one column named {name!r}.")
        return self._positions[name]

    def positions(self, reading: Reading) -> dict[str, int]:
        return {name: self.position(name) for name, _ in reading.columns}


@dataclass(frozen=True)
class Cutter:
    """Turns rows of one file or table into the chunks that a reading asks for."""

    reading: Reading
    notation: Notation
    owner: str
    file: int = 0

    def cut(self, columns: Mapping[str, Stored], rows: int, first_row: int) -> Iterator[Chunk]:
        step = rows_that_fit(chunk_rows(self.reading), columns.values(), self.reading)
        for start in range(0, rows, step):
            place = partial(_row_of, self.owner, first_row + start)
            part = columns if rows <= step else _sliced(columns, start, start + step)
            notation = self.notation.for_chunk(self.reading)
            delivered = {
                (name, kind): without_markers(
                    conform(part[name], name, kind, notation, place), kind, notation
                )
                for name, kind in self.reading.columns
            }
            count, odd = min(step, rows - start), notation.odd or ()
            yield Chunk(delivered, count, self.file, first_row + start, place, odd=odd)


def _row_of(owner: str, first_row: int, row: int) -> str:
    return f"{owner}, row {first_row + row + 1}"


def _sliced(columns: Mapping[str, Stored], start: int, stop: int) -> dict[str, Stored]:
    return {name: column[start:stop] for name, column in columns.items()}


@dataclass(frozen=True)
class Loaded:
    """A piece that is in memory."""

    cutter: Cutter
    columns: Mapping[str, Stored]
    rows: int
    first_row: int

    def chunks(self) -> Iterator[Chunk]:
        return self.cutter.cut(self.columns, self.rows, self.first_row)

    def split(self, step: int) -> Iterator["Loaded"]:
        for start in range(0, self.rows, step):
            yield replace(
                self,
                columns=_sliced(self.columns, start, start + step),
                rows=min(step, self.rows - start),
                first_row=self.first_row + start,
            )

    def __getstate__(self) -> dict[str, Any]:
        """An Arrow slice would pickle with the whole array that it is a view of."""
        copies = {
            name: column if isinstance(column, np.ndarray) else pa.concat_arrays([to_arrow(column)])
            for name, column in self.columns.items()
        }
        return vars(self) | {"columns": copies}


def gather(
    cutter: Cutter, batches: Iterable[pa.RecordBatch], names: Mapping[str, str], first_row: int
) -> Iterator[Loaded]:
    """Record batches as pieces, tiny ones joined. `names` gives each column's name in a batch.

    The batches must be as long as they say, which `RecordBatch.validate` checks.
    """
    unusual = None  # The columns that are not plain numbers. Finding them is slow in a wide table.
    for group in runs_of(batches, chunk_rows(cutter.reading)):
        table = group[0] if len(group) == 1 else pa.Table.from_batches(group)
        if unusual is None:
            unusual = {f.name: f.metadata for f in table.schema if not is_plain_number(f)}
        columns = {name: table.column(stored) for name, stored in names.items()}
        for name, stored in names.items():
            if stored in unusual:
                columns[name] = admit(columns[name], unusual[stored])
        yield Loaded(cutter, columns, table.num_rows, first_row)
        first_row += table.num_rows
