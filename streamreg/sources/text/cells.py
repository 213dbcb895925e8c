"""The cells of a block as columns, read by kernels. This is far faster than polars."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import cells as kernels
from streamreg.kernels.bytes import SPARE_BYTES
from streamreg.kernels.compiler import Array
from streamreg.kernels.decimals import WORKSPACE_SIZE
from streamreg.kernels.objects import find_values
from streamreg.sources.file import File
from streamreg.sources.text.reader import ParsedColumn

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
        if (borders := _borders(data, separator.encode(), rows * width)) is None:
            return None
        return cls(data, borders[:-1].reshape(rows, width), borders[1:].reshape(rows, width))

    @classmethod
    def of_objects(cls, text: bytes, rows: int, keys: int, as_text: list[int]) -> Self | None:
        """The values of lines of JSON, if all are flat and have the first's keys in its order.

        The keys at the positions `as_text` must have no number that a parser would respell.
        """
        data, respelled = np.frombuffer(text, np.uint8), np.zeros(keys, bool)
        if (borders := _borders(data, b":,", 2 * rows * keys)) is None:
            return None
        before, after = _allocate(np.int32, 2, rows, keys)
        are_flat = find_values(data, borders[1:].reshape(rows, -1), before, after, respelled)
        return cls(data, before, after) if are_flat and not respelled[as_text].any() else None

    def columns(
        self, numeric: Mapping[int, bool], point: str = ".", marker: str | None = None
    ) -> list[ParsedColumn]:
        """As `Syntax.parse` gives them."""
        found: dict[int, ParsedColumn] = {}
        for trim in (False, True):  # Trimming takes time, and few columns need it.
            chosen = [c for c, as_number in numeric.items() if as_number and c not in found]
            found |= self.numbers(chosen, point, marker, trim)
        others = [column for column in numeric if column not in found]
        found |= zip(others, self._text(others), strict=True)
        return [found[column] for column in numeric]

    def numbers(
        self, columns: list[int], point: str = ".", marker: str | None = None, trim: bool = False
    ) -> dict[int, pa.Array]:
        """Those of the columns in which each cell is a plain number, or empty, or the `marker`."""
        if not columns:
            return {}
        rows, counts = len(self.before), np.zeros((len(columns), 2), np.int64)
        numbers = _allocate(np.float64, len(columns), rows)
        kernels.read_numbers(
            self.data,
            self.before,
            self.after,
            np.array(columns, np.int64),
            ord(point),
            np.frombuffer((marker or "").encode(), np.uint8),
            trim,
            np.empty(WORKSPACE_SIZE, np.int64),
            numbers,
            counts,
        )
        return {
            column: _array(pa.float64(), rows, ~np.isnan(own) if gaps else None, own)
            for column, own, (gaps, odd) in zip(columns, numbers, counts.tolist(), strict=True)
            if not odd
        }

    def _text(self, columns: list[int]) -> list[ParsedColumn]:
        """Each column's cells without their quotes, and null where they have nothing at all."""
        if not columns:
            return []
        rows, chosen = len(self.before), np.array(columns, np.int64)
        sizes = kernels.total_sizes(self.before, self.after, chosen) + SPARE_BYTES
        starts, text = np.cumsum(sizes) - sizes, _allocate(np.uint8, sizes.sum())
        offsets = _allocate(np.int64, len(columns), rows + 1)
        offsets[:, 0], present = 0, _allocate(bool, len(columns), rows)
        kernels.read_text(
            self.data, self.before, self.after, chosen, starts, text, offsets, present
        )
        return [
            _strings(own_present, ends, text[start : start + ends[-1]])
            for own_present, ends, start in zip(present, offsets, starts, strict=True)
        ]


def _strings(present: Array, offsets: Array, text: Array) -> ParsedColumn:
    """Any quote that is left in a cell is one of a pair, which stands for one."""
    cells = _array(pa.large_string(), len(present), present, offsets, text)
    if (text == ord('"')).any():
        return pl.Series(cells).str.replace_all('""', '"', literal=True)
    return cells


def _borders(data: Array, separators: bytes, count: int) -> Array | None:
    """−1, and then where each of `count` cells ends; if the text is UTF-8 and has so many."""
    borders = _allocate(np.int32, 1 + count + kernels.SPARE_BORDERS)
    borders[0] = -1
    found = kernels.find_borders(data, separators[0], separators[-1], borders[1:])
    return borders[: 1 + count] if found >= count and _is_valid_utf8(data) else None


def _allocate(dtype: Any, *shape: int) -> Array:
    """Arrow's pool reuses a block's memory for the next, where numpy's would be faulted in anew."""
    buffer = pa.allocate_buffer(math.prod(shape) * np.dtype(dtype).itemsize)
    return np.frombuffer(buffer, dtype).reshape(shape)


def _array(type_: pa.DataType, rows: int, present: Array | None, *parts: Array) -> pa.Array:
    validity = None
    if present is not None and not present.all():
        validity = pa.py_buffer(np.packbits(present, bitorder="little"))
    return pa.Array.from_buffers(type_, rows, [validity, *map(pa.py_buffer, parts)])


def _is_valid_utf8(data: Array) -> bool:
    """This is several times as fast as decoding, and other threads can run meanwhile."""
    try:
        if data.max(initial=0) >= 128:
            ends = np.array([0, len(data)], np.int64)
            _array(pa.large_string(), 1, None, ends, data).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True
