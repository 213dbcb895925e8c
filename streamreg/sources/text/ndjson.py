"""NDJSON, and JSON arrays of objects. Their values go through the same cleaner as CSV cells."""

import codecs
import io
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, islice
from typing import Any

import msgspec
import numpy as np
import polars as pl

from streamreg.errors import DataError
from streamreg.kernels.objects import count_objects, lines_by_colons, split_array
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.file import File
from streamreg.sources.records import as_column, kind_of
from streamreg.sources.text.cells import Cells, repays_compiling
from streamreg.sources.text.reader import (
    HEAD_ROWS,
    KERNEL_BYTES,
    SEARCHED_BLOCKS,
    Block,
    Cut,
    ParsedColumn,
    Syntax,
    TextPiece,
    TextReader,
    whole_lines,
)
from streamreg.sources.text.unpacking import Text, decode
from streamreg.sources.typed import Header

_ARRAY = re.compile(rb"(\xef\xbb\xbf)?\s*\[\s*[{\]]")
_MOST_NOTED_KEYS = 5
_SPACED_LINES = 100
_OBJECT = msgspec.json.Decoder(dict)
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


class _ArrayAsLines(io.RawIOBase):
    """A JSON array, read as one line for each element."""

    def __init__(self, stream: Any, name: str) -> None:
        self._stream, self._name, self._state = stream, name, (0, False, False)
        if stream.peek(3).startswith(codecs.BOM_UTF8):
            stream.read(3)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while count := self._stream.readinto(buffer):
            size, depth, quoted, escaped = split_array(
                np.frombuffer(buffer, np.uint8, count), *self._state
            )
            self._state = depth, quoted, escaped
            if size:
                return size
        if self._state[0]:
            raise DataError(f"{self._name} is truncated or damaged: its array is never closed.")
        return 0


def _cell(value: Any, decimal: str = ".") -> str | None:
    if value is None or isinstance(value, str):
        return value
    return repr(value).replace(".", decimal) if isinstance(value, float) else json.dumps(value)


def _numbered(lines: list[bytes], first: int) -> dict[int, bytes]:
    return {number: line for number, line in enumerate(lines, first) if line.strip()}


def _varied_lines(data: bytes) -> list[bytes]:
    """Lines that show a block's keys: one for each number of keys, and others evenly spaced."""
    if len(data) < KERNEL_BYTES:
        return data.split(b"\n")
    firsts = lines_by_colons(np.frombuffer(data, np.uint8))
    spaced = range(0, len(data), len(data) // _SPACED_LINES + 1)
    offsets = [*spaced, *firsts[firsts > 0].tolist(), *range(len(data) - 64, len(data))]
    starts = sorted({data.rfind(b"\n", 0, max(offset, 0)) + 1 for offset in offsets})
    return [data[start : data.find(b"\n", start) + 1 or None] for start in starts]


def _parse_flat(data: bytes, rows: int, numeric: Mapping[str, bool]) -> list[ParsedColumn] | None:
    """The columns of these keys, if the lines are regular enough for the kernels."""
    first = data[: data.find(b"\n") + 1]
    try:
        positions = {key: at for at, key in enumerate(_OBJECT.decode(first))}
    except (ValueError, RecursionError, msgspec.DecodeError):
        return None
    if b"\\" in first or not numeric.keys() <= positions.keys():
        return None
    wanted = {positions[key]: as_number for key, as_number in numeric.items()}
    as_text = [position for position, as_number in wanted.items() if not as_number]
    cells = Cells.of_objects(data, rows, len(positions), as_text)
    return cells.columns(wanted) if cells else None


@dataclass(frozen=True)
class NdjsonSyntax(Syntax):
    file: File
    keys: tuple[str, ...]
    decimal: str = "."  # Of numbers within strings.
    is_array: bool = False  # If so, a "line" is an element of the array.
    known: frozenset[str] | None = None  # If given, any other key gets a note.

    def place(self, line: int) -> str:
        return f"{self.file.name}, record {line}" if self.is_array else super().place(line)

    def objects(
        self, lines: Iterable[tuple[int, bytes]], parse: Callable[[str], Any] = json.loads
    ) -> Iterator[dict[str, Any]]:
        for number, line in lines:
            record, reason = None, ""
            try:
                record = parse(decode(line, self.file, number))
            except json.JSONDecodeError as error:
                reason = f" ({error.msg.removesuffix(' at')} at character {error.colno})"
            except RecursionError:
                reason = " (it is nested too deeply)"
            if not isinstance(record, dict):
                raise DataError(
                    f"{self.place(number)}: {line.decode().strip()[:60]!r} is not a JSON object"
                    f"{reason}. The file must have one whole object on each line, or be an array "
                    "of objects."
                )
            yield record

    def notes(self, data: bytes) -> tuple[str, ...]:
        if self.known is None:
            return ()
        keys: dict[str, Any] = {}
        for line in _varied_lines(data):
            with suppress(ValueError, TypeError, RecursionError):  # `parse` judges the lines.
                keys |= json.loads(line)
        late = [key for key in keys if key not in self.known][:_MOST_NOTED_KEYS]
        return tuple(
            f"The key {key!r} is not used, as the first rows lack it. "
            "To use it, list it in features with the others."
            for key in late
        )

    def cut(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        size = whole_lines(text, final)
        if size >= KERNEL_BYTES and (rows := count_objects(np.frombuffer(text, np.uint8, size))):
            return Cut(size, rows, range(line, line + rows))
        lines = text[:size].splitlines()
        filled = _numbered(lines, line)
        return Cut(size, len(lines), list(filled), b"\n".join([*filled.values(), b""]))

    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[ParsedColumn]:
        keys = [self.keys[position] for position in numeric]
        if self.decimal == "." and repays_compiling(self.file):
            wanted = dict(zip(keys, numeric.values(), strict=True))
            if columns := _parse_flat(data, len(block.lines), wanted):
                return columns
        typed = [pl.Float64 if plain else pl.String for plain in numeric.values()]
        # With decimal commas polars cannot serve: it would spell JSON's own numbers with a point.
        for types in (typed, [pl.String] * len(keys)) if self.decimal == "." else ():
            try:
                frame = pl.read_ndjson(data, schema=dict(zip(keys, types, strict=True)))
            except pl.exceptions.PolarsError:
                continue
            if frame.height == len(block.lines):
                return frame.get_columns()
        # Python's parser finds the line at fault; it also accepts the NaN that Python writes.
        lines = zip(block.lines, data.split(b"\n"), strict=False)
        objects = list(self.objects(lines))
        return [
            pl.Series([_cell(o.get(key), self.decimal) for o in objects], dtype=pl.String)
            for key in keys
        ]

    def values(self, block: Block, key: str) -> list[Any]:
        """One key's values as Python objects, for lists and objects, which polars would coerce."""
        assert block.data is not None
        with suppress(ValueError, RecursionError, msgspec.DecodeError):
            slot = msgspec.defstruct(
                "Slot", [("value", Any, None)], rename={"value": key}, gc=False
            )
            records: list[Any] = msgspec.json.Decoder(slot).decode_lines(block.data)
            if len(records) == len(block.lines):
                return [record.value for record in records]
        lines = zip(block.lines, block.data.split(b"\n"), strict=False)
        return [record.get(key) for record in self.objects(lines)]


@dataclass(frozen=True)
class PieceWithBags:
    """A piece of single values, and the bags that are read from the same block."""

    piece: TextPiece
    keys: Mapping[str, str]  # Each bag's key in the file.
    notation: Notation

    def chunks(self) -> Iterator[Chunk]:
        piece = self.piece.loaded()
        syntax, block = piece.syntax, piece.block
        assert isinstance(syntax, NdjsonSyntax)
        place = partial(syntax.place_of_row, block.lines)
        bags = {
            (name, Kind.BAG): as_column(
                syntax.values(block, key), name, Kind.BAG, self.notation, place
            )
            for name, key in self.keys.items()
        }
        for chunk in piece.chunks():
            start = chunk.first_row - piece.first_row
            own = {key: column[start : start + chunk.rows] for key, column in bags.items()}
            yield replace(chunk, columns={**chunk.columns, **own})


class NdjsonReader(TextReader):
    syntax: NdjsonSyntax

    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        head, offset = self.read_head()
        self.start, self.syntax = (offset, 1), NdjsonSyntax(file, (), is_array=self._is_array)
        lines = _numbered(head.splitlines(), 1).items()
        head_lines = dict(islice(lines, HEAD_ROWS))
        self._head = Block(b"\n".join(head_lines.values()), list(head_lines))
        self._objects = list(self.syntax.objects(head_lines.items(), _NUMBERS_AS_TEXT.decode))
        self.head_is_all &= len(self._objects) < HEAD_ROWS
        keys = list(dict.fromkeys(key for record in self._objects for key in record))
        self._keys = (*keys, *self._late_keys(keys))
        self.header = Header(self._keys, file.name)
        self.sample = [
            [(_cell(record.get(key)) or "").strip() for key in self._keys]
            for record in self._objects
        ]
        takes_every_key = settings.features is None and not self.head_is_all
        known = frozenset((*self._keys, *settings.exclude)) if takes_every_key else None
        self.syntax = replace(
            self.syntax, keys=self._keys, decimal=self.notation.decimal, known=known
        )

    @contextmanager
    def open(self) -> Iterator[Text]:
        with super().open() as text:
            self._is_array = _ARRAY.match(text.stream.peek(1)) is not None
            if self._is_array:
                lines = io.BufferedReader(_ArrayAsLines(text.stream, self.file.name), 2**16)
                yield Text(lines, text.compressed, verbatim=False, seekable=False)
            else:
                yield text

    def _late_keys(self, keys: list[str]) -> list[str]:
        """Named columns that the head lacks, as some writers leave out the keys of null values."""
        settings, features = self.settings, self.settings.features or ()
        named = filter(None, (settings.target, settings.weights, *features, *settings.exclude))
        known = [*keys, *settings.derive, *dict(self.file.partitions)]
        absent = [name for name in dict.fromkeys(named) if find_column(name, known) is None]
        unfound = set(absent)
        # The search for a target is cut short, as the data to predict on has none.
        for count, block in enumerate(self.blocks() if absent else (), 1):
            unfound -= {name for name in unfound if f'"{name}"'.encode() in (block.data or b"")}
            if not unfound or (count >= SEARCHED_BLOCKS and unfound.isdisjoint(features)):
                break
        return [name for name in absent if name not in unfound]

    def kind(self, column: str) -> Kind | None:
        key = self._keys[self.header.position(column)]
        held = {type(record.get(key)) for record in self._objects} - {type(None)}
        if held and held <= {str, bool}:  # The head's numbers were kept as text.
            return super().kind(column)
        if not (values := self._first_values(key)):
            return None
        nested = [value for value in values if isinstance(value, list | dict)]
        if 2 * len(nested) <= len(values):
            return super().kind(column)
        categorical = find_column(column, self.settings.categorical) is not None
        kinds = Counter(kind_of(value, categorical, parsed=True) for value in nested)
        return max(kinds, key=kinds.__getitem__)

    def _first_values(self, key: str) -> list[Any]:
        """Those that are not null, from the first block that has more than empty lists."""
        values: list[Any] = []
        for block in chain([self._head], self.blocks()):
            values = [v for v in self.syntax.values(block, key) if v is not None] or values
            if filled := [value for value in values if value not in ([], {})]:
                return filled[:HEAD_ROWS]
        return values

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        bags = [name for name, kind in reading.columns if kind is Kind.BAG]
        keys = {name: self._keys[self.header.position(name)] for name in bags}
        others = tuple(column for column in reading.columns if column[1] is not Kind.BAG)
        for piece in super().pieces(replace(reading, columns=others)):
            assert isinstance(piece, TextPiece)
            yield PieceWithBags(piece, keys, self.notation) if keys else piece
