"""What CSV and NDJSON share: a stream of bytes cut into blocks of records, and kinds from cells."""

import codecs
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import islice
from typing import Any, Self, TypeAlias

import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.sources import dates
from streamreg.sources.base import Chunk, Kind, OddCells, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation, clean, infer_kind, is_number
from streamreg.sources.file import File, Reader
from streamreg.sources.text.unpacking import Text, open_text
from streamreg.sources.typed import chunk_rows
from streamreg.sources.values import as_series

ParsedColumn: TypeAlias = "pl.Series | pa.Array"

BLOCK_BYTES = 2**23
LONGEST_RECORD = 2**24
KERNEL_BYTES = 2**15  # Python cuts less than this in the time that it takes to load a kernel.
HEAD_BYTES = 2**18
HEAD_ROWS = 1000
SEARCHED_BLOCKS = 16  # How far to read on for something that the file may well lack.

_PADDED = re.compile(r"0[0-9]{2,}")


@dataclass(frozen=True)
class Block:
    """Whole records of a text file, as the format's fast parser wants them."""

    data: bytes | None  # Left out when pickled if there is an `extent` to read it from.
    lines: Sequence[int]  # The line on which each row starts.
    extent: tuple[int, int] | None = None  # The offset and size of `data`, if the file has it.

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | ({"data": None} if self.extent else {})


@dataclass(frozen=True)
class Cut:
    """The whole records at the start of some text."""

    size: int  # The bytes that they take.
    line_count: int
    lines: Sequence[int]
    rewritten: bytes | None = None  # A tidy form of them, if they are not tidy as they stand.


def whole_lines(text: bytes, final: bool) -> int:
    """The size of the lines that are surely complete. A CR at the end may be half of a CRLF."""
    return len(text) if final else text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1


class Syntax(ABC):
    """How a format's text is cut into records and cells. It travels with each piece."""

    file: File

    @abstractmethod
    def cut(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        """`text` starts at this `line` of the file, and reaches its end if `final`."""

    @abstractmethod
    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[ParsedColumn]:
        """The columns at these positions: as text, or as floats if so marked and that works."""

    def notes(self, data: bytes) -> tuple[str, ...]:
        """What the user should know about a block."""
        return ()

    def place(self, line: int) -> str:
        return f"{self.file.name}, line {line}"

    def place_of_row(self, lines: Sequence[int], row: int) -> str:
        return self.place(lines[row])


@dataclass(frozen=True)
class Field:
    """How to read one column."""

    position: int
    notation: Notation
    numeric: bool  # Whether it is wanted only as numbers, which the parser may then give at once.

    def is_clean(self, cells: ParsedColumn, kind: Kind) -> bool:
        """Whether they can go into a chunk as they are, which spares text two copies."""
        if not isinstance(cells, pa.Array) or self.notation.na_values:
            return False
        return kind in (Kind.TEXT, Kind.RAW) or cells.type != pa.large_string()


@dataclass(frozen=True)
class TextPiece:
    syntax: Syntax
    block: Block
    first_row: int
    reading: Reading
    fields: dict[str, Field]

    def loaded(self) -> Self:
        """The piece with its text, which must be read again if it was sent to another process."""
        if self.block.data is not None:
            return self
        assert self.block.extent
        (data,) = self.syntax.file.read_ranges([self.block.extent])
        self.syntax.file.check_unchanged()
        return replace(self, block=replace(self.block, data=data))

    def chunks(self) -> Iterator[Chunk]:
        data, lines = self.loaded().block.data, self.block.lines
        assert data is not None
        odd: list[OddCells] = []
        columns, notes = self._columns(data, odd), self.syntax.notes(data)
        step = self.reading.chunk_rows or 2 * chunk_rows(self.reading)
        for start in range(0, len(lines), step):
            own, first_row = lines[start : start + step], self.first_row + start
            part = {key: column.slice(start, len(own)) for key, column in columns.items()}
            place = partial(self.syntax.place_of_row, own)
            yield Chunk(part, len(own), self.syntax.file.number, first_row, place, notes, odd)
            odd = []  # They are the whole block's, and count once.

    def _columns(self, data: bytes, odd: list[OddCells]) -> dict[tuple[str, Kind], pa.Array]:
        """ParsedColumn and cleaned. A lenient reading adds the cells that do not fit to `odd`."""
        numeric: dict[int, bool] = {}
        for field in self.fields.values():  # Two spellings of a name may mean one position.
            numeric[field.position] = numeric.get(field.position, True) and field.numeric
        parsed = self.syntax.parse(self.block, data, numeric) if numeric else []
        by_position = dict(zip(numeric, parsed, strict=True))
        columns, place = {}, partial(self.syntax.place_of_row, self.block.lines)
        for name, kind in self.reading.columns:
            field = self.fields[name]
            cells, notation = by_position[field.position], field.notation.for_chunk(self.reading)
            if field.is_clean(cells, kind):
                columns[name, kind] = cells
            elif (series := as_series(cells)).dtype == pl.String:
                columns[name, kind] = clean(series.alias(name), kind, notation, place).to_arrow()
                odd += notation.odd or ()
            else:
                columns[name, kind] = notation.without_sentinels(series).to_arrow()
        return columns


class TextReader(Reader):
    """A subclass reads the head, and from it sets `header` and the attributes below."""

    syntax: Syntax
    start: tuple[int, int]  # The offset and line of the first record.
    sample: list[list[str]]  # The head's rows, trimmed.
    head_is_all: bool
    expansion = 1  # A format whose rows grow so many times when parsed gets smaller blocks.

    def open(self) -> AbstractContextManager[Text]:
        return open_text(self.file, self.settings.encoding)

    def read_head(self) -> tuple[bytes, int]:
        """Enough lines to tell the layout by, and the offset at which they start."""
        with self.open() as text:
            head = text.stream.read(HEAD_BYTES)
            while max(map(head.count, (b"\n", b"\r"))) < 50 and len(head) <= LONGEST_RECORD:
                if text.at_end:
                    break
                head += text.stream.read(len(head))
            self.head_is_all = text.at_end
        if head.startswith(b"PAR1\x15"):
            raise DataError(f"{self.file.name} is not text, but Parquet. Set format to parquet.")
        if b"\0" in head[:4]:
            raise DataError(f"{self.file.name} is not text in UTF-8. Set encoding, such as utf-16.")
        lines = head.splitlines(keepends=True)
        if not self.head_is_all and len(lines) == 1:
            raise self._too_long(1)
        offset = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        self.estimated_rows = len(lines)
        if self.head_is_all:
            return head[offset:], offset
        stored = pa.compress(head, "zstd") if text.compressed else head
        self.estimated_rows = max(len(lines) * self.file.size // len(stored), len(lines))
        return head[offset : -len(lines[-1])], offset

    def _too_long(self, line: int) -> DataError:
        return DataError(
            f"{self.file.name}, line {line}: the record is longer than {LONGEST_RECORD >> 20} MB. "
            "A quote may be left open, or the file may not be a table."
        )

    def blocks(self, keep_empty: bool = False) -> Iterator[Block]:
        (offset, line), data, most = self.start, b"", BLOCK_BYTES // self.expansion
        with self.open() as text:
            text.stream.read(offset)
            while data or not text.at_end:
                if len(data) >= LONGEST_RECORD:
                    raise self._too_long(line)
                # The first blocks are small, so that the workers have something to start on.
                size = min(max(BLOCK_BYTES // 8, offset + len(data)), most)
                data += text.lines(min(size, LONGEST_RECORD - len(data)))
                cut = self.syntax.cut(data, line, text.at_end, keep_empty)
                if cut.lines and cut.rewritten is not None:
                    yield Block(cut.rewritten, cut.lines)
                elif cut.lines:
                    extent = (offset, cut.size) if text.verbatim else None
                    yield Block(data[: cut.size], cut.lines, extent)
                offset, line, data = offset + cut.size, line + cut.line_count, data[cut.size :]
        self.file.check_unchanged()

    @cached_property
    def notation(self) -> Notation:
        rows = self.sample[: max(20_000 // max(len(self.header.names), 1), 10)]
        return Notation.of(self.settings, {cell for row in rows for cell in row})

    def head_cells(self, position: int) -> list[str]:
        return [row[position] for row in self.sample if position < len(row)]

    def padded_number(self, column: str) -> str | None:
        return next(filter(_PADDED.fullmatch, self.head_cells(self.header.position(column))), None)

    def _all_cells(self, position: int) -> Iterator[pl.Series]:
        for block in self.blocks():
            assert block.data is not None
            yield as_series(self.syntax.parse(block, block.data, {position: False})[0])

    def kind(self, column: str) -> Kind | None:
        position = self.header.position(column)
        categorical = find_column(column, self.settings.categorical) is not None
        cells = self.head_cells(position)
        kind = infer_kind(cells, self.notation, categorical)
        later = (self._distinct(block) for block in self._all_cells(position))
        while kind is None and (cells := next(later, [])):
            kind = infer_kind(cells, self.notation, categorical)
        if kind is Kind.TEXT and not (categorical or self.head_is_all):
            return self._kind_past_marker(cells, later)
        return kind

    def kind_in_set(self, column: str, following: Iterable[Reader]) -> Kind | None:
        """As `kind`, given the readers of the files that come after this one."""
        kind = self.kind(column)
        if kind is not Kind.TEXT or find_column(column, self.settings.categorical):
            return kind
        later = (
            self._distinct(block)
            for reader in following
            if isinstance(reader, TextReader) and find_column(column, reader.header.names)
            for block in reader._all_cells(reader.header.position(column))
        )
        return self._kind_past_marker(self.head_cells(self.header.position(column)), later)

    def _kind_past_marker(self, cells: list[str], later: Iterator[list[str]]) -> Kind | None:
        """A lone label may stand for a missing value, in a column whose numbers come later."""
        kind: Kind | None = Kind.TEXT
        searched = islice(later, SEARCHED_BLOCKS)
        while kind is Kind.TEXT and self._has_one_label(cells) and (more := next(searched, [])):
            cells += more
            kind = infer_kind(cells, self.notation)
        return kind

    @staticmethod
    def _distinct(cells: pl.Series) -> list[str]:
        distinct = cells.fill_null("").unique(maintain_order=True).head(HEAD_ROWS)
        return distinct.str.strip_chars().to_list()

    def _has_one_label(self, cells: list[str]) -> bool:
        return sum(not is_number(cell) for cell in {*cells} - self.notation.missing) == 1

    def _day_first(self, position: int) -> bool | None:
        """Whether a column's dates have the day first. It reads on if the head does not tell."""
        head = pl.Series(self.head_cells(position), dtype=pl.String)
        if (order := dates.day_comes_first(head)) is not None:
            return order
        if self.notation.date_format or head.str.contains(r"^\d{4}|[A-Za-z]{3}.*\d{4}").any():
            return None
        orders = map(dates.day_comes_first, self._all_cells(position))
        return next((order for order in orders if order is not None), None)

    def fields(self, reading: Reading) -> dict[str, Field]:
        labels = {n for n, kind in reading.columns if kind not in (Kind.NUMBER, Kind.SINGLE)}
        fields = {}
        for name, position in self.header.positions(reading).items():
            notation = self.notation
            if (name, Kind.DATE) in reading.columns:
                notation = replace(notation, day_first=self._day_first(position))
            fields[name] = Field(position, notation, name not in labels)
        return fields

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        fields, first_row = self.fields(reading), 0
        for block in self.blocks(reading.keep_empty):
            yield TextPiece(self.syntax, block, first_row, reading, fields)
            first_row += len(block.lines)
