"""What CSV and NDJSON share: a stream of bytes cut into blocks of records, and kinds from cells."""

import codecs
import io
import re
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import polars as pl
import pyarrow as pa

from streamreg.errors import DataError, UsageError
from streamreg.sources import dates
from streamreg.sources.base import Chunk, Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation, clean, infer_kind
from streamreg.sources.file import File, Reader
from streamreg.sources.typed import chunk_rows

BLOCK_BYTES = 2**23
LONGEST_RECORD = 2**24
HEAD_BYTES = 2**18
HEAD_ROWS = 1000

_CODECS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18": "zstd", rb"BZh\d1AY": "bz2"}


class _Bytes(io.RawIOBase):
    """A file read by offset, so that a failed request to an object store can be made again."""

    def __init__(self, file: File, handle: pa.NativeFile) -> None:
        self._read_at, self._size, self.offset = partial(file.read_at, handle), file.size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read_at(self.offset, len(buffer)) if self.offset < self._size else b""
        buffer[: len(data)] = data
        self.offset += len(data)
        return len(data)


def _codec(file: File, handle: pa.NativeFile) -> str | None:
    start = file.read_at(handle, 0, 8)
    return next((name for mark, name in _CODECS.items() if re.match(mark, start)), None)


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[tuple[Any, bool]]:
    """The file's text in UTF-8, and whether that is its bytes just as they are stored."""
    try:
        "".encode(encoding)
        recoded = codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig")
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.", "encoding") from None
    with file.decoding("compressed as it claims"), file.open() as handle:
        codec = _codec(file, handle)
        handle.seek(0)
        stream = io.BufferedReader(_Bytes(file, handle), BLOCK_BYTES) if file.remote else handle
        stream = pa.input_stream(stream, compression=codec)
        try:
            yield (
                pa.transcoding_input_stream(stream, encoding, "utf-8") if recoded else stream,
                not (codec or recoded),
            )
        except UnicodeError:
            raise DataError(f"{file.name} is not in {encoding}. Set encoding to its own.") from None


def first_bytes(file: File) -> bytes:
    with open_text(file, "utf-8") as (stream, _):
        return bytes(stream.read(64))


def decode(line: bytes, file: File, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        around = repr(line[max(error.start - 12, 0) : error.end + 12].strip())[1:]
        raise DataError(
            f"{file.name}, line {number}: {around} is not UTF-8. "
            "Set encoding, such as cp1252, latin-1 or utf-16."
        ) from None


@dataclass(frozen=True)
class Block:
    """Whole records of a text file, as the format's fast parser wants them."""

    data: bytes | None  # None after a journey to a worker, which reads `extent` instead.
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


class Syntax(ABC):
    """How a format's text is cut into records and cells. It travels with each piece."""

    file: File

    @abstractmethod
    def cut(self, text: memoryview, line: int, final: bool, keep_empty: bool) -> Cut: ...

    @abstractmethod
    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[pl.Series]:
        """The columns at these positions: as text, or as floats if so marked and that works."""


@dataclass(frozen=True)
class Field:
    """How to read one column."""

    position: int
    notation: Notation
    plain: bool  # Whether it is wanted only as numbers, which a typed parse may give at once.


@dataclass(frozen=True)
class TextPiece:
    syntax: Syntax
    block: Block
    first_row: int
    reading: Reading
    fields: dict[str, Field]

    def chunks(self) -> Iterator[Chunk]:
        file, lines, data = self.syntax.file, self.block.lines, self.block.data
        if data is None:
            assert self.block.extent
            with file.open() as handle:
                data = file.read_at(handle, *self.block.extent)
            file.check_unchanged()
        numeric: dict[int, bool] = {}
        for field in self.fields.values():
            numeric[field.position] = numeric.get(field.position, True) and field.plain
        parsed = self.syntax.parse(self.block, data, numeric) if numeric else []
        cells = dict(zip(numeric, parsed, strict=True))
        columns = {}
        for name, kind in self.reading.columns:
            field = self.fields[name]
            series = cells[field.position]
            if series.dtype == pl.String:
                series = clean(series.alias(name), kind, field.notation, _line_of(file, lines))
            else:
                series = field.notation.without_sentinels(series)
            columns[name, kind] = series.to_arrow()
        step = self.reading.chunk_rows or 2 * chunk_rows(self.reading)
        for start in range(0, len(lines), step):
            own = lines[start : start + step]
            part = {key: column.slice(start, len(own)) for key, column in columns.items()}
            yield Chunk(part, len(own), file.number, self.first_row + start, _line_of(file, own))


def _line_of(file: File, lines: Sequence[int]) -> partial[str]:
    return partial(_describe_line, file.name, lines)


def _describe_line(name: str, lines: Sequence[int], row: int) -> str:
    return f"{name}, line {lines[row]}"


class TextReader(Reader):
    """A subclass reads the head, and from it sets these and `header`."""

    syntax: Syntax
    start: tuple[int, int]  # The offset and line of the first record.
    sample: list[list[str]]  # The head's rows, trimmed.
    head_is_all: bool

    def read_head(self) -> tuple[bytes, int]:
        """Enough lines to tell the layout by, and the offset at which they start."""
        with open_text(self.file, self.settings.encoding) as (stream, _):
            head = stream.read(HEAD_BYTES)
            while max(map(head.count, (b"\n", b"\r"))) < 50 and len(head) <= LONGEST_RECORD:
                if not (more := stream.read(len(head))):
                    break
                head += more
            self.head_is_all = not stream.read(1)
        lines = head.splitlines(keepends=True)
        if not self.head_is_all and len(lines) == 1:
            raise self._too_long(1)
        offset = len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0
        self.estimated_rows = len(lines) if self.head_is_all else self._scale(len(lines), head)
        return head[offset : len(head) - (0 if self.head_is_all else len(lines[-1]))], offset

    def _scale(self, lines: int, head: bytes) -> int:
        with self.file.open() as handle:
            stored = pa.compress(head, "zstd") if _codec(self.file, handle) else head
        return max(lines * self.file.size // len(stored), lines)

    def _too_long(self, line: int) -> DataError:
        return DataError(
            f"{self.file.name}, line {line}: the record is longer than {LONGEST_RECORD >> 20} MB. "
            "A quote may be left open, or the file may not be a table."
        )

    def blocks(self, keep_empty: bool = False) -> Iterator[Block]:
        offset, line = self.start
        buffer, filled, final = (
            memoryview(bytearray(min(BLOCK_BYTES, 64 * self.file.size))),
            0,
            False,
        )
        with open_text(self.file, self.settings.encoding) as (stream, stored):
            stream.read(offset)
            while filled or not final:
                while filled < len(buffer) and not final:
                    count = stream.readinto(buffer[filled:])
                    filled, final = filled + count, not count
                cut = self.syntax.cut(buffer[:filled], line, final, keep_empty)
                if cut.lines and cut.rewritten is not None:
                    yield Block(cut.rewritten, cut.lines)
                elif cut.lines:
                    extent = (offset, cut.size) if stored else None
                    yield Block(bytes(buffer[: cut.size]), cut.lines, extent)
                rest = bytes(buffer[cut.size : filled])
                if len(rest) >= LONGEST_RECORD:
                    raise self._too_long(line)
                if not final and (not cut.size or len(buffer) < BLOCK_BYTES):
                    buffer = memoryview(bytearray(min(4 * len(buffer), LONGEST_RECORD)))
                buffer[: len(rest)] = rest
                offset, line, filled = offset + cut.size, line + cut.line_count, len(rest)
        self.file.check_unchanged()

    @cached_property
    def notation(self) -> Notation:
        rows = self.sample[: max(20_000 // max(len(self.header.names), 1), 10)]
        return Notation.of(self.settings, {cell for row in rows for cell in row})

    def head_cells(self, position: int) -> list[str]:
        return [row[position] for row in self.sample if position < len(row)]

    def _all_cells(self, position: int) -> Iterator[pl.Series]:
        for block in self.blocks():
            assert block.data is not None
            yield self.syntax.parse(block, block.data, {position: False})[0]

    def kind(self, column: str) -> Kind | None:
        position = self.header.position(column)
        categorical = find_column(column, self.settings.categorical) is not None
        if kind := infer_kind(self.head_cells(position), self.notation, categorical):
            return kind
        for cells in self._all_cells(position):
            distinct = cells.drop_nulls().unique(maintain_order=True).head(HEAD_ROWS)
            if kind := infer_kind(distinct.str.strip_chars(), self.notation, categorical):
                return kind
        return None

    def _day_first(self, position: int) -> bool | None:
        """Settled by the head, or else by reading on."""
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
