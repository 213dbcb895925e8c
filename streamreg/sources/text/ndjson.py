"""NDJSON: one JSON object on each line. Its values go through the same cleaner as CSV cells."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
import polars as pl

from streamreg.errors import DataError
from streamreg.kernels.records import count_objects
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.sources.file import File
from streamreg.sources.text.reader import HEAD_ROWS, KERNEL_BYTES, Block, Cut, Syntax, TextReader
from streamreg.sources.text.unpacking import decode
from streamreg.sources.typed import Header

_SEARCHED_BLOCKS = 16  # So that a misspelt name is not looked for through the whole file.
_NUMBERS_AS_TEXT = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def _objects(
    lines: Iterable[tuple[int, bytes]], file: File, parse: Callable[[str], Any] = json.loads
) -> Iterator[dict[str, Any]]:
    for number, line in lines:
        try:
            record = parse(decode(line, file, number))
        except (json.JSONDecodeError, RecursionError):
            record = None
        if not isinstance(record, dict):
            raise DataError(
                f"{file.name}, line {number}: {line.decode().strip()[:60]!r} is not a JSON object. "
                "NDJSON has one whole object on each line."
            )
        yield record


def _cell(value: Any, decimal: str = ".") -> str | None:
    if value is None or isinstance(value, str):
        return value
    return repr(value).replace(".", decimal) if isinstance(value, float) else json.dumps(value)


def _numbered(lines: list[bytes], first: int) -> dict[int, bytes]:
    return {number: line for number, line in enumerate(lines, first) if line.strip()}


@dataclass(frozen=True)
class NdjsonSyntax(Syntax):
    file: File
    keys: tuple[str, ...]
    decimal: str = "."  # Of numbers within strings.

    def cut(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        size = len(text) if final else text.rfind(b"\n") + 1 or text.rfind(b"\r", 0, -1) + 1
        if size >= KERNEL_BYTES and (rows := count_objects(np.frombuffer(text, np.uint8, size))):
            return Cut(size, rows, range(line, line + rows))
        lines = text[:size].splitlines()
        filled = _numbered(lines, line)
        return Cut(size, len(lines), list(filled), b"\n".join(filled.values()))

    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[pl.Series]:
        keys = [self.keys[position] for position in numeric]
        typed = [pl.Float64 if plain else pl.String for plain in numeric.values()]
        # As text from polars, JSON's own numbers would have a point among decimal commas.
        for types in (typed, [pl.String] * len(keys)) if self.decimal == "." else ():
            try:
                frame = pl.read_ndjson(data, schema=dict(zip(keys, types, strict=True)))
            except pl.exceptions.PolarsError:
                continue
            if frame.height == len(block.lines):
                return frame.get_columns()
        # Python's parser finds the line at fault; it also accepts the NaN that Python writes.
        lines = zip(block.lines, data.split(b"\n"), strict=False)
        objects = list(_objects(lines, self.file))
        return [
            pl.Series([_cell(o.get(key), self.decimal) for o in objects], dtype=pl.String)
            for key in keys
        ]


class NdjsonReader(TextReader):
    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        head, offset = self.read_head()
        lines = _numbered(head.splitlines(), 1).items()
        self._objects = list(islice(_objects(lines, file, _NUMBERS_AS_TEXT.decode), HEAD_ROWS))
        self.start, self.syntax = (offset, 1), NdjsonSyntax(file, ())
        keys = list(dict.fromkeys(key for record in self._objects for key in record))
        self._keys = (*keys, *self._late_keys(keys))
        self.header = Header(self._keys, file.name)
        self.sample = [
            [(_cell(record.get(key)) or "").strip() for key in self._keys]
            for record in self._objects
        ]
        self.syntax = NdjsonSyntax(file, self._keys, self.notation.decimal)

    def _late_keys(self, keys: list[str]) -> list[str]:
        """Named columns that the head lacks, as some writers leave out the keys of null values."""
        settings = self.settings
        named = filter(None, (settings.target, settings.weights, *(settings.features or ())))
        known = [*keys, *settings.derive, *dict(self.file.partitions)]
        absent = [name for name in dict.fromkeys(named) if find_column(name, known) is None]
        found = set()
        for block in islice(self.blocks(), _SEARCHED_BLOCKS if absent else 0):
            found |= {name for name in absent if f'"{name}"'.encode() in (block.data or b"")}
        return [name for name in absent if name in found]

    def kind(self, column: str) -> Kind | None:
        key = self._keys[self.header.position(column)]
        types = Counter(type(record.get(key)) for record in self._objects)
        nested = types[list] + types[dict] > types[str] + types[bool]
        return Kind.OTHER if nested else super().kind(column)
