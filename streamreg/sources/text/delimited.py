"""A CSV file: the layout that its head shows, and the row of totals that it may end with."""

import csv
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain, islice

import numpy as np
import polars as pl

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import is_number
from streamreg.sources.file import File
from streamreg.sources.text import dialect, totals
from streamreg.sources.text.delimited_syntax import CsvSyntax
from streamreg.sources.text.dialect import Record, records
from streamreg.sources.text.reader import (
    HEAD_ROWS,
    Block,
    TextReader,
)
from streamreg.sources.typed import Header
from streamreg.sources.values import as_series

_TAIL_ROWS = 50  # Those that a last row is compared with, before the file is summed.


def _last_lines(data: bytes, count: int) -> list[bytes]:
    start = len(data) - 1
    for _ in range(count):
        start = data.rfind(b"\n", 0, max(start, 0))
    return data[start + 1 :].removesuffix(b"\n").split(b"\n")


class CsvReader(TextReader):
    syntax: CsvSyntax

    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        head, offset = self.read_head()
        lines = head.splitlines(keepends=True)
        separator = dialect.find_separator(lines, file, settings.separator)
        filled = (row for row in records(lines, separator, file, 1) if "".join(row.cells).strip())
        rows = list(islice(filled, HEAD_ROWS))
        self.head_is_all &= len(rows) < HEAD_ROWS
        header, *self._rows = dialect.find_table(rows, lines, separator, file, settings)
        self.header = Header(header.cells, file.name)
        self._names = [cell.strip() for cell in header.cells]
        self.sample = [list(map(str.strip, row.cells)) for row in self._rows]
        self.start = offset + sum(map(len, lines[: header.stop])), header.stop + 1
        self.estimated_rows = max(self.estimated_rows - header.stop, 0)
        usual = dialect.usual_width(self._rows or [header])
        named = dialect.named_fields(header, self._rows)
        notation = self.notation
        cells = chain.from_iterable(self.sample[: 20_000 // usual + 1])
        markers = Counter(filter(notation.missing.__contains__, filter(None, cells)))
        body = b"".join(lines[header.stop : rows[-1].stop])
        self.syntax = CsvSyntax(
            file,
            separator,
            named,
            max(usual, named),
            notation,
            max(markers, key=markers.__getitem__, default=None),
            dialect.quotes_labels(lines[header.start], body, separator),
        )

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        positions = (self.header.position(n) for n, kind in reading.columns if kind is Kind.NUMBER)
        numeric = {position: self._names[position] for position in positions}
        if not reading.lenient:
            dialect.refuse_units(self._rows, numeric, self.notation, self.file)
        return super().pieces(reading)

    def blocks(self, keep_empty: bool = False) -> Iterator[Block]:
        held = None  # One block behind, so as to know the last.
        for block in super().blocks(keep_empty):
            if held:
                yield held
            held = block
        if held and (held := held if keep_empty else self._without_total(held)).lines:
            yield held

    def _without_total(self, block: Block) -> Block:
        """Refuse a last row of totals, unless a setting says what to do with it."""
        assert block.data is not None
        width = self.syntax.width
        rows = [self._cells(line) for line in _last_lines(block.data, _TAIL_ROWS)]
        if len(rows[-1]) != width:  # The end of a cell with line breaks in it.
            return block
        label = Record(rows[-1], 0, 0).label
        position = [cell.strip() for cell in rows[-1]].index(label)
        named = totals.is_total_label(label) and label not in self.head_cells(position)[:-1]
        if not (named or self._ends_with_sums([row for row in rows if len(row) == width])):
            return block
        place, where = f"{self.file.name}, line {block.lines[-1]}", self.settings.where or ""
        if is_number(label):
            if where:
                return block
            raise DataError(
                f"{place}: the row holds the totals of the rows above. Leave it out with where."
            )
        if label in self.notation.na_values:
            return replace(block, lines=block.lines[:-1])
        name, sql = self._names[position], label.replace("'", "''")
        if sql.casefold() in where.casefold() or find_column(name, self.settings.categorical):
            return block
        raise DataError(
            f"{place}, column {name!r}: {label!r} looks like a row of totals. To skip it, list "
            f"{label!r} in na_values. To keep it, list the column in categorical if the model "
            f"uses it, or else name the label in where: \"'{sql}' = '{sql}'\"."
        )

    def _cells(self, line: bytes) -> list[str]:
        text = line.decode(errors="replace").replace("\r", "")
        return next(csv.reader([text], delimiter=self.syntax.separator), [])

    def _ends_with_sums(self, tail: list[list[str]]) -> bool:
        """A long file is read again only if its last row stands out from those before it."""
        width, notation = self.syntax.width, self.notation

        def matrix(rows: list[list[str]]) -> Array:
            cells = chain.from_iterable((row + [""] * width)[:width] for row in rows)
            return totals.as_matrix(pl.Series(list(cells), dtype=pl.String), width, notation)

        def whole(block: Block) -> Array:
            columns = self.syntax.parse(
                block, block.data or b"", dict.fromkeys(range(width), False)
            )
            return np.hstack(
                [totals.as_matrix(as_series(column), 1, notation) for column in columns]
            )

        rows = matrix(self.sample if self.head_is_all else tail)
        if self.head_is_all:
            return len(rows) >= totals.FEWEST_ROWS and totals.holds_sums(rows[-1], [rows])
        if np.count_nonzero(rows[-1]) < 2 or not totals.stands_out(rows[-1], rows[:-1]):
            return False
        return totals.holds_sums(rows[-1], map(whole, super().blocks()))
