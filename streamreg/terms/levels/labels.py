"""Labels as text: how they are joined, ordered, given to kernels and turned back into values."""

from collections.abc import Sequence
from functools import reduce
from itertools import takewhile
from operator import eq

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import Labels
from streamreg.sources.base import Kind
from streamreg.sources.values import as_labels

JOIN = "\x1f"  # Between the labels of a level of crossed categories.
BLANK = "(missing)"  # The level of an empty cell, with `missing: mean`.

_STRINGS = {pa.string(): np.int32, pa.large_string(): np.int64}  # With their offsets' types.
_LEADING_BYTES = np.array(
    [2**64 - 2 ** (64 - 8 * count) for count in range(9)], np.uint64
)  # Masks.


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    return reduce(lambda labels, part: labels + JOIN + part, parts)


def split(labels: pl.Series) -> list[pl.Series]:
    """The labels of each category that is crossed in these; or just these."""
    if not labels.str.contains(JOIN, literal=True).all():
        return [labels]
    joins = labels.str.count_matches(JOIN, literal=True).to_numpy()
    return (
        labels.str.splitn(JOIN, int(joins.min()) + 1 if len(joins) else 2)
        .struct.unnest()
        .get_columns()
    )


def as_values(labels: pl.Series, kind: Kind) -> pl.Series:
    """The labels in the first type that suits the kind and gives them all back; or else as text."""
    options = []
    if kind in (Kind.NUMBER, Kind.SINGLE):
        options = [labels.cast(pl.Int64, strict=False), labels.cast(pl.Float64, strict=False)]
    elif kind is Kind.BOOLEAN:
        options = [labels == "true"]
    elif kind is Kind.DATE:
        times = labels.str.replace(r"^(\S+)$", "$1 00:00:00")
        options = [
            labels.str.to_date("%F", strict=False),
            times.str.to_datetime("%F %T%.f", strict=False),
        ]
    return next((one for one in options if as_labels(one).equals(labels)), labels)


def order_of(array: pa.Array) -> Array:
    """The positions of labels in order: as numbers if they all are numbers, else as text.

    BLANK comes last. Crossed labels are ordered by each category in turn.
    """
    labels = pl.Series(array)
    if len(labels) < 2:
        return np.arange(len(labels))
    if len(parts := split(labels)) > 1:
        keys = [key for part in parts for key in (part == BLANK, _numbers_or_text(part))]
        return _order_by(*keys, labels)
    # Sorting numbers is ten times as fast as comparing text, which is left to break the ties.
    numbers = _numbers_or_text(labels)
    ranks = _leading_bytes(array, labels) if numbers is labels else numbers.to_numpy()
    order = ranks.argsort()
    ranks = ranks.take(order)
    same = ranks[1:] == ranks[:-1]
    if len(tied := np.flatnonzero(np.append(same, False) | np.append(False, same))):
        order[tied] = order[tied][_order_by(pl.Series(ranks[tied]), labels.gather(order[tied]))]
    blank = (labels == BLANK).to_numpy()
    return np.append(order[~blank[order]], np.flatnonzero(blank)) if blank.any() else order


def _order_by(*keys: pl.Series) -> Array:
    table = pl.DataFrame({str(at): key for at, key in enumerate(keys)})
    return table.select(pl.arg_sort_by(table.columns)).to_series().to_numpy()


def _numbers_or_text(labels: pl.Series) -> pl.Series:
    numbers = labels.cast(pl.Float64, strict=False)
    return numbers if (numbers.is_not_nan().fill_null(False) | (labels == BLANK)).all() else labels


def _leading_bytes(array: pa.Array, labels: pl.Series) -> Array:
    """The first eight bytes in which the labels may differ, as numbers that sort as they do."""
    first, last = str(labels.min()).encode(), str(labels.max()).encode()
    shared = sum(takewhile(bool, map(eq, first, last)))
    text, offsets = text_of(array)
    words = np.ndarray(len(text) + 1, ">u8", np.append(text, np.zeros(8, np.uint8)), strides=1)
    masks = _LEADING_BYTES.take(np.diff(offsets) - shared, mode="clip")
    leading: Array = words[offsets[:-1] + shared] & masks
    return leading


def is_text(array: pa.Array) -> bool:
    return array.type in _STRINGS


def text_of(array: pa.Array) -> Labels:
    """An Arrow array of strings, as kernels take it."""
    _, offsets, text = array.buffers()
    starts = np.frombuffer(offsets if len(array) else bytes(8), _STRINGS[array.type])
    starts = starts[array.offset if len(array) else 0 :][: len(array) + 1]
    text = np.frombuffer(text or b"", np.uint8)
    return read_only(text), read_only(starts.astype(np.int64, copy=False))


def as_arrow(labels: Labels) -> pa.Array:
    """The inverse of `text_of`. Nothing is copied."""
    text, offsets = labels
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])]
    return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


def read_only(array: Array) -> Array:
    """numba would compile a kernel again for each mix of writable and read-only arrays."""
    (view := np.ascontiguousarray(array).view()).flags.writeable = False
    return view
