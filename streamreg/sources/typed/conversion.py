"""The kinds of Arrow types, and the conversion of a stored column to the kind that is asked for."""

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import types

from streamreg.errors import DataError
from streamreg.sources.arrow_types import admit, as_common, empty, is_plain_number
from streamreg.sources.bags import bags_of, entry_types, parts_of
from streamreg.sources.base import Column, Kind
from streamreg.sources.cleaning import Notation, Place, clean
from streamreg.sources.values import as_floats

Stored: TypeAlias = "Column | pa.ChunkedArray | pl.Series"

_NUMERIC_KINDS = frozenset((Kind.NUMBER, Kind.SINGLE, Kind.BOOLEAN))
_WANTED = {Kind.DATE: "dates", Kind.BAG: "lists of text, or maps from text to numbers"}
PLAIN_NUMBERS = (pa.FloatingPointArray, pa.IntegerArray, np.ndarray)
_STRINGS = (pa.string(), pa.large_string())
_OTHER_TEXT = (pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


def kind_of(type_: pa.DataType, categorical: bool = False) -> Kind | None:
    """The kind of an Arrow type. The null type has none, as it serves for any.

    A list of integers is a bag only if it is `categorical`, as it could be a vector.
    """
    if types.is_null(type_):
        return None
    if entry := entry_types(type_):
        keys, values = entry
        ids = types.is_integer(keys) and (categorical or values is not None)
        counted = values is None or kind_of(values) in (*_NUMERIC_KINDS, None)
        return Kind.BAG if counted and (ids or kind_of(keys) in (Kind.TEXT, None)) else Kind.OTHER
    if types.is_float32(type_) or types.is_float16(type_):
        return Kind.SINGLE
    numeric = (
        types.is_floating,
        types.is_integer,
        types.is_decimal,
        types.is_duration,
        types.is_time,
    )
    if any(test(type_) for test in numeric):
        return Kind.NUMBER
    if types.is_boolean(type_):
        return Kind.BOOLEAN
    if types.is_date(type_) or types.is_timestamp(type_):
        return Kind.DATE
    return Kind.TEXT if is_text(type_) or types.is_dictionary(type_) else Kind.OTHER


def kind_of_field(field: pa.Field, categorical: bool) -> Kind | None:
    type_ = field.type if is_plain_number(field) else admit(empty(field.type), field.metadata).type
    return kind_of(type_, categorical)


def is_text(type_: pa.DataType) -> bool:
    return type_ in _STRINGS or type_ in _OTHER_TEXT


def to_arrow(column: Stored) -> pa.Array:
    if isinstance(column, np.ndarray):
        column = pl.Series(column)  # pa.array would import pandas.
    if isinstance(column, pl.Series):
        if column.dtype in (pl.Int128, pl.UInt128):  # Which Arrow lacks.
            return column.cast(pl.String).to_arrow().cast(pa.decimal256(39))
        if column.dtype.is_nested():  # A slice would be converted with all that it is a view of.
            column = column.gather(np.arange(len(column)))
        return column.to_arrow()
    if not isinstance(column, pa.ChunkedArray):
        return column
    if column.num_chunks == 1:
        return column.chunk(0)
    if types.is_dictionary(column.type) and not _share_levels(column.chunks):
        # Together their levels may overflow the indices, and ordered ones cannot be joined at all.
        return pa.concat_arrays([chunk.dictionary_decode() for chunk in column.chunks])
    if (entry := entry_types(column.type)) and types.is_dictionary(entry[0]) and column.num_chunks:
        return pa.concat_arrays(list(map(_with_plain_keys, column.chunks)))
    return column.combine_chunks()


def _with_plain_keys(lists: pa.Array) -> pa.Array:
    offsets, keys, values = parts_of(lists)
    return bags_of(offsets, keys.dictionary_decode(), values)


def _share_levels(arrays: Sequence[pa.DictionaryArray]) -> bool:
    return all(array.dictionary.equals(arrays[0].dictionary) for array in arrays[1:])


def conform(column: Stored, name: str, kind: Kind, notation: Notation, place: Place) -> Column:
    """A stored column as the `kind` that was asked for."""
    numeric = kind in _NUMERIC_KINDS
    if numeric and isinstance(column, PLAIN_NUMBERS):
        return column
    array = to_arrow(column)
    held = kind_of(array.type, categorical=True)
    if kind is Kind.BAG and (held is kind or array.null_count == len(array)):
        return _as_bags(array, name, place)
    if types.is_decimal256(array.type) and kind not in (Kind.DATE, Kind.BAG):  # Which polars lacks.
        text = pl.Series(name, array.cast(pa.large_string()))
        if numeric or kind is Kind.RAW:
            return (text.cast(pl.Float64) if numeric else text).to_arrow()
        return clean(text.str.replace(r"\.0*$", ""), Kind.CODE, Notation(), place).to_arrow()
    if kind is Kind.RAW and entry_types(array.type):
        return pa.concat_arrays([array])  # Only this slice of the entries has been validated.
    if kind is Kind.RAW or (numeric and held in (Kind.NUMBER, Kind.SINGLE)):
        return array
    if array.null_count == len(array):
        empty = {Kind.DATE: pa.date32(), Kind.TEXT: pa.string()}.get(kind, pa.float64())
        return pa.nulls(len(array), empty)
    if held is Kind.TEXT and kind is not Kind.BAG:
        array = _as_strings(array, name, place)
        if kind is Kind.TEXT:
            return array
        if types.is_dictionary(array.type):
            return conform(array.dictionary_decode(), name, kind, notation, place)
        return clean(pl.Series(name, array), kind, notation, place).to_arrow()
    if held is kind or (held not in (Kind.BAG, Kind.OTHER) and kind in (Kind.TEXT, Kind.CODE)):
        return array
    if held is Kind.BOOLEAN and numeric:
        return array.cast(pa.uint8())
    wanted = "numbers" if numeric else _WANTED.get(kind, "labels")
    raise DataError(f"{place(0)}, column {name!r}: expected {wanted}, but it holds {array.type}.")


def _as_bags(array: pa.Array, name: str, place: Place) -> pa.LargeListArray:
    if array.null_count == len(array):
        return bags_of(np.zeros(len(array) + 1, np.int64), empty(pa.string()))
    offsets, keys, values = parts_of(array)
    keys = conform(as_common(keys), name, Kind.TEXT, Notation(), place)
    if values is not None and values.type != pa.float64():
        numbers = conform(as_common(values), name, Kind.NUMBER, Notation(), place)
        values = pl.Series(as_floats(numbers), nan_to_null=True).to_arrow()
    return bags_of(offsets, keys, values)


def _as_strings(array: pa.Array, name: str, place: Place) -> pa.Array:
    encoded = types.is_dictionary(array.type)
    if (array.type.value_type if encoded else array.type) not in _OTHER_TEXT:
        return array
    try:
        text = pa.large_string()
        return array.cast(pa.dictionary(array.type.index_type, text) if encoded else text)
    except pa.ArrowInvalid:
        raise DataError(
            f"{place(0)} or later, column {name!r}: it holds bytes that are not text."
        ) from None
