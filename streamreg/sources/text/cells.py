"""The cells of a block as columns, read by kernels. This is twice as fast as polars' parsers."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import cells as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.decimals import WORKSPACE_SIZE
from streamreg.kernels.objects import find_values
from streamreg.sources.file import File
from streamreg.sources.text.reader import Parsed

COMPILED_BYTES = 2**23  # Less data than this goes to polars, which has nothing to compile.


def repays_compiling(file: File) -> bool:
    """Whether the file, with the others that are read with it, is large enough for the kernels."""
    return file.size >= COMPILED_BYTES * file.share


@dataclass(frozen=True)
class Cells:
    """The cell of a row and a column lies between its offsets in `before` and `after`."""

    data: Array
    before: Array
    after: Array

    @classmethod
    def of_csv(cls, text: bytes, separator: str, rows: int, width: int) -> Self | None:
        """The first `rows` tidy records, unless the text is not UTF-8."""
        data = np.frombuffer(text, np.uint8)
        if (borders := _borders(text, separator.encode(), rows * width)) is None:
            return None
        return cls(data, borders[:-1].reshape(rows, width), borders[1:].reshape(rows, width))

    @classmethod
    def of_objects(cls, text: bytes, rows: int, keys: int, as_text: list[int]) -> Self | None:
        """The values of lines of JSON, if all are flat and have the first's keys in its order.

        The keys at the positions `as_text` must have no number that a parser would respell.
        """
        data, respelled = np.frombuffer(text, np.uint8), np.zeros(keys, bool)
        if (borders := _borders(text, b":,", 2 * rows * keys)) is None:
            return None
        before, after = _allocate(2 * rows * keys, np.int32).reshape(2, rows, keys)
        are_flat = find_values(data, borders[1:].reshape(rows, -1), before, after, respelled)
        return cls(data, before, after) if are_flat and not respelled[as_text].any() else None

    def columns(
        self, numeric: Mapping[int, bool], point: str = ".", marker: str | None = None
    ) -> list[Parsed]:
        """As `Syntax.parse` gives them."""
        chosen = [column for column, as_number in numeric.items() if as_number]
        numbers = dict(zip(chosen, self.numbers(chosen, point, marker), strict=True))
        return [self.text(c) if numbers.get(c) is None else numbers[c] for c in numeric]

    def numbers(
        self, columns: list[int], point: str = ".", marker: str | None = None
    ) -> list[pa.Array | None]:
        """Each column as floats, or None unless each cell is a plain number, empty or `marker`."""
        if not columns:
            return []
        rows, counts = len(self.before), np.zeros((len(columns), 2), np.int64)
        numbers = _allocate(len(columns) * rows, np.float64).reshape(len(columns), rows)
        kernels.read_numbers(
            self.data,
            self.before,
            self.after,
            np.array(columns, np.int64),
            ord(point),
            np.frombuffer((marker or "").encode(), np.uint8),
            np.empty(WORKSPACE_SIZE, np.int64),
            numbers,
            counts,
        )
        return [
            None if odd else _array(pa.float64(), ~np.isnan(own) if gaps else None, rows, own)
            for own, (gaps, odd) in zip(numbers, counts.tolist(), strict=True)
        ]

    def binary(self, column: int) -> pa.Array:
        """A column's cells without their quotes, and null where they have nothing at all."""
        rows, most = len(self.before), int((self.after[:, column] - self.before[:, column]).sum())
        offsets, present = _allocate(rows + 1, np.int64), np.empty(rows, bool)
        text = _allocate(most + kernels.SPARE_BYTES, np.uint8)
        kernels.read_text(self.data, self.before, self.after, column, offsets, text, present)
        nulls = None if present.all() else present
        return _array(pa.large_binary(), nulls, rows, offsets, text[: offsets[-1]])

    def text(self, column: int) -> Parsed:
        cells = self.binary(column).view(pa.large_string())
        if (np.frombuffer(cells.buffers()[2], np.uint8) == ord('"')).any():
            return pl.Series(cells).str.replace_all('""', '"', literal=True)
        return cells


def _borders(text: bytes, separators: bytes, count: int) -> Array | None:
    """−1, and then where each of `count` cells ends; if the text is UTF-8 and has so many."""
    data = np.frombuffer(text, np.uint8)
    borders = _allocate(1 + count + kernels.SPARE_BORDERS, np.int32)
    borders[0] = -1
    found = kernels.find_borders(data, separators[0], separators[-1], borders[1:])
    return borders[: 1 + count] if found >= count and _is_utf8(text) else None


def _allocate(count: int, dtype: Any) -> Array:
    """Arrow's pool reuses a block's memory for the next, where numpy's would be faulted in anew."""
    return np.frombuffer(pa.allocate_buffer(count * np.dtype(dtype).itemsize), dtype)


def _array(type_: pa.DataType, present: Array | None, rows: int, *parts: Any) -> pa.Array:
    validity = None if present is None else pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(type_, rows, [validity, *map(pa.py_buffer, parts)])


def _is_utf8(text: bytes) -> bool:
    if text.isascii():
        return True
    whole = _array(pa.large_string(), None, 1, np.array([0, len(text)], np.int64), text)
    try:  # This is several times as fast as decoding it.
        whole.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
