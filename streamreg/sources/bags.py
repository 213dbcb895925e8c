"""Bags in Arrow: which types hold them, and how they are taken apart and put together."""

import sys
from collections.abc import Iterable
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import types

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.sources.values import as_plain

FEATURES = "features"  # The bag of an svmlight file or of a sparse matrix.

_LISTS = (
    pa.MapType,
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


def entry_types(type_: pa.DataType) -> tuple[pa.DataType, pa.DataType | None] | None:
    """The types of the keys and of any values, if this is a list or a map."""
    if not isinstance(type_, _LISTS):
        return None
    if types.is_map(type_):
        return type_.key_type, type_.item_type
    entry = type_.value_type
    if types.is_struct(entry) and [field.name for field in entry] == ["key", "value"]:
        return entry.field(0).type, entry.field(1).type
    return entry, None


def parts_of(lists: pa.Array) -> tuple[Array, pa.Array, pa.Array | None]:
    """Offsets from zero, and the keys and any values of just these rows. A null row is empty."""
    if isinstance(lists, pa.ListArray | pa.LargeListArray):
        offsets, entries = extent_of(lists)
        if lists.null_count:  # Such rows may span entries all the same.
            spanning = pa.LargeListArray.from_arrays(
                as_arrow(offsets), entries, mask=lists.is_null()
            )
            offsets, entries = _flattened(spanning)
    else:
        offsets, entries = _flattened(lists)
    keys, values = entries.flatten() if types.is_struct(entries.type) else (entries, None)
    return offsets, keys, values


def extent_of(lists: "pa.ListArray | pa.LargeListArray") -> tuple[Array, pa.Array]:
    """Offsets from zero, and the entries that they span."""
    ends = as_plain(lists.offsets) if len(lists) else np.zeros(1, np.int64)
    offsets = np.subtract(ends, ends[0], dtype=np.int64)
    return offsets, lists.values.slice(ends[0], offsets[-1])


def _flattened(lists: pa.Array) -> tuple[Array, pa.Array]:
    return offsets_of(pl.Series(lists.value_lengths()).fill_null(0).to_numpy()), lists.flatten()


def offsets_of(lengths: Iterable[int]) -> Array:
    sizes = lengths if isinstance(lengths, np.ndarray) else np.fromiter(lengths, np.int64)
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)])


def bags_of(offsets: Array, keys: pa.Array, values: pa.Array | None = None) -> pa.LargeListArray:
    entries = (
        keys if values is None else pa.StructArray.from_arrays([keys, values], ["key", "value"])
    )
    return pa.LargeListArray.from_arrays(as_arrow(offsets.astype(np.int64, copy=False)), entries)


def as_arrow(numbers: Array) -> pa.Array:
    """A view, where `pa.array` would import pandas."""
    buffers = [None, pa.py_buffer(np.require(numbers, requirements=["C", "A"]))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(numbers.dtype), len(numbers), buffers)


def is_sparse(data: Any) -> bool:
    return "scipy.sparse" in sys.modules and bool(sys.modules["scipy.sparse"].issparse(data))


def bags_of_matrix(matrix: Any) -> pa.LargeListArray:
    """A scipy sparse matrix, whose keys are its columns' positions. CSR is not copied."""
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise DataError(f"A sparse matrix must have rows and columns of real numbers: {matrix!r}")
    rows = matrix.tocsr()
    plain = rows.dtype.kind != "b" and rows.dtype.isnative and rows.dtype.itemsize <= 8
    values = rows.data if plain else rows.data.astype(np.float64)
    try:
        return bags_of(rows.indptr, as_arrow(rows.indices), as_arrow(values))
    except pa.ArrowInvalid as error:
        raise DataError(f"The sparse matrix is damaged: {error}.") from None
