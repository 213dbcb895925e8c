"""Numeric columns that stay in their reader's memory, as copying them costs as much as XᵀX."""

import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import columns as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.products import sum_products
from streamreg.kernels.terms import Basis
from streamreg.sources.base import Column
from streamreg.sources.values import as_floats, as_series, bits_of

_ALL = np.empty(0, np.int64)
_NARROW = (pl.Boolean, pl.Int8, pl.Int16, pl.UInt8, pl.UInt16)
_ARROW = (pa.DoubleArray, pa.FloatArray, pa.Int64Array, pa.Int32Array)
_TYPES: dict[Any, int] = {
    key: code
    for code, (name, arrow) in enumerate(zip(kernels.TYPES, _ARROW, strict=True))
    for key in (np.dtype(name), arrow)
}


class Numbers:
    """Columns of one length. Kernels take the `view`, whose addresses `owner` keeps valid."""

    def __init__(self, view: kernels.View, owner: object, matrix: Array | None = None) -> None:
        self.view, self._owner, self._matrix = view, owner, matrix
        self.rows = view[2]
        self._columns: dict[int, Array] = {}
        self._described: tuple[Array, Array] | None = None

    @classmethod
    def of_columns(cls, columns: Sequence[Column], rows: int) -> Self:
        """These must be `readable`. Whatever lies under an Arrow null is read as a value."""
        return cls((np.array([*map(_location, columns)]), _ALL, rows), columns)

    @classmethod
    def of(cls, matrix: Array) -> Self:
        """From a matrix with a row for each column."""
        matrix = np.require(matrix, np.float64, ["C", "A", "W"])
        table = _float_columns(_address(matrix) + 8 * matrix.shape[1] * np.arange(len(matrix)), 1)
        return cls((table, _ALL, matrix.shape[1]), matrix, matrix)

    @classmethod
    def of_records(cls, records: Array, width: int) -> Self:
        """The first `width` columns of a float64 matrix with a row for each row."""
        table = _float_columns(_address(records) + 8 * np.arange(width), records.shape[1])
        return cls((table, _ALL, len(records)), records)

    def __reduce__(self) -> tuple[Any, ...]:
        return Numbers.of, (self.matrix,)  # Addresses mean nothing to a copy.

    def __len__(self) -> int:
        return len(self.view[0])

    def __getitem__(self, column: int) -> Array:
        if column not in self._columns:
            alone = self._matrix is None
            self._columns[column] = (
                self.select([column]).matrix[0] if alone else self.matrix[column]
            )
        return self._columns[column]

    @property
    def matrix(self) -> Array:
        """The values in float64, a row for each column."""
        if self._matrix is None:
            kernels.gather(self.view, matrix := allocate(len(self), self.rows))
            self._matrix = matrix
        return self._matrix

    def select(self, columns: Sequence[int]) -> Self:
        table, positions, rows = self.view
        return type(self)((table.take(columns, axis=0), positions, rows), self._owner)

    def at(self, chosen: Array) -> Self:
        """The rows at these positions, still in the memory of them all."""
        table, positions, _ = self.view
        chosen = positions.take(chosen) if len(positions) else np.asarray(chosen, np.int64, "C")
        return type(self)((table, chosen, len(chosen)), self._owner)

    def copied(self) -> Self:
        """The same in memory of their own, so that they can be kept without their whole chunk."""
        return self if self._owner is self._matrix else self.of(self.matrix)

    def split(self, hands: Sequence[Array]) -> list[Self]:
        """Copies of the rows at each of several sets of positions, from one read."""
        width, starts = len(self), np.cumsum([0, *map(len, hands)])
        flat = allocate(width, starts[-1]).ravel()
        kernels.deal(self.view, np.concatenate(hands).astype(np.uint32), starts, flat)
        return [self.of(part.reshape(width, -1)) for part in np.split(flat, width * starts[1:-1])]

    def is_described(self, weights: Array) -> bool:
        return self._described is not None and self._described[0] is weights

    def describe(self, weights: Array) -> Array:
        """See `kernels.columns.describe`. The search for gaps and the statistics share one read."""
        if not self.is_described(weights):
            self._described = weights, self._description(weights)
        assert self._described
        return self._described[1]

    def products(self, weights: Array, basis: Basis) -> Array:
        """The weighted sums of products of the dense terms. The same read serves `describe`."""
        products, table = sum_products(self.view, np.sqrt(weights), basis)
        if not self.is_described(weights):
            squares = enumerate(table[kernels.SQUARES].tolist())
            if unknown := [j for j, value in squares if not math.isfinite(value)]:
                table[:, unknown] = self.select(unknown)._description(weights)
            self._described = weights, table
        return products

    def _description(self, weights: Array) -> Array:
        weight = float(weights.sum()) if len(weights) else float(self.rows)
        return kernels.describe(self.view, weights, weight)


def readable(column: Any) -> Column:
    """The column itself if the kernels can read it, or else a copy that they can."""
    if type(column) in _TYPES:
        return column
    if isinstance(column, np.ndarray):
        return column if column.dtype in _TYPES and column.flags.aligned else as_floats(column)
    if isinstance(column, pa.BooleanArray) and not column.null_count:
        return bits_of(column, buffer=1).astype(np.int32)
    series = as_series(column)  # Its casts keep nulls as bits, which is faster than making NaN.
    if series.dtype in _NARROW or series.dtype == pl.Float64:
        return (series.cast(pl.Int32) if series.dtype in _NARROW else series).to_arrow()
    return as_floats(series)


def _location(column: Column) -> tuple[int, int, int, int]:
    if isinstance(column, np.ndarray):
        address, kind = _address(column), _TYPES[column.dtype]
        return address, column.strides[0] // column.itemsize, kind, kernels.reader_of(kind)
    skipped, kind = column.offset and column.offset * column.type.byte_width, _TYPES[type(column)]
    return column.buffers()[1].address + skipped, 1, kind, kernels.reader_of(kind)


def _float_columns(addresses: Array, stride: int) -> Array:
    table = np.zeros((len(addresses), 4), np.int64)
    table[:, kernels.ADDRESS], table[:, kernels.STRIDE] = addresses, stride
    table[:, kernels.READER] = kernels.reader_of(0)
    return table


def _address(array: Array) -> int:
    return int(array.__array_interface__["data"][0])


def allocate(width: int, count: int) -> Array:
    """An uninitialized matrix from Arrow's pool, which reuses a chunk's memory for the next.

    numpy would hand it back to the system, and faulting it in again costs more than filling it.
    """
    return np.frombuffer(pa.allocate_buffer(8 * width * count)).reshape(width, count)
