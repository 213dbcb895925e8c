"""Arrow arrays from outside: checked, and with their rarer types turned into common ones."""

import json
import re
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import types

from streamreg.sources.bags import extent_of

_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_WEEKDAYS = ("SUN", "MON", "TUE", "WED", "THU", "FRI", "SAT")
_CLOCK_UNITS = {"h": "h", "H": "h", "min": "m", "T": "m", "s": "s", "S": "s", "ms": "ms"}
_CLOCK_UNITS |= {"us": "us", "ns": "ns", "D": "D"}
_REGISTRY_LOCK = threading.Lock()


def admit(column: Any, metadata: Mapping[bytes, bytes] | None = None) -> Any:
    """An array or a chunked one, in a type that polars and the kernels read.

    They trust its length, offsets and indices, so ArrowInvalid is raised if those point outside
    its buffers. A field's `metadata` names an extension type that no library here has registered.
    """
    if isinstance(column, pa.ChunkedArray):
        return pa.chunked_array([admit(a, metadata) for a in column.chunks or [empty(column.type)]])
    column.validate()  # The sizes of its buffers.
    _validate_values(column)
    return as_common(column, metadata)


def _validate_values(array: pa.Array) -> None:
    """Of a slice of lists, only its own entries: Arrow would check those of the whole array."""
    if isinstance(array, pa.ListArray | pa.LargeListArray):
        offsets, entries = extent_of(array)
        if (offsets[:-1] > offsets[1:]).any():
            raise pa.ArrowInvalid("the offsets of its lists decrease")
        is_struct = isinstance(entries, pa.StructArray)
        for part in map(entries.field, range(entries.type.num_fields)) if is_struct else [entries]:
            _validate_values(part)
    elif not _is_plainly_valid(array):
        array.validate(full=True)


def _is_plainly_valid(array: pa.Array) -> bool:
    """For the usual columns, numpy shows this several times faster than Arrow does."""
    type_ = array.type
    if types.is_primitive(type_) or types.is_decimal(type_) or not len(array):
        return True
    if types.is_dictionary(type_):
        indices = _values(array, f"u{type_.index_type.byte_width}", len(array))
        return indices.max() < len(array.dictionary) and _is_plainly_valid(array.dictionary)
    if types.is_string(type_) or types.is_large_string(type_):
        offsets = _values(array, "i4" if types.is_string(type_) else "i8", len(array) + 1)
        text = np.frombuffer(array.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
        return bool((offsets[:-1] <= offsets[1:]).all() and text.max(initial=0) < 128)
    if types.is_string_view(type_):  # A length, then up to 12 bytes of text or else an address.
        views = _values(array, "4u4", len(array))
        return bool(views.view(np.uint8).max() < 128 and views[:, 0].max() <= 12)
    return False


def _values(array: pa.Array, dtype: str, count: int) -> NDArray[Any]:
    return np.frombuffer(array.buffers()[1], dtype, count, array.offset * np.dtype(dtype).itemsize)


def is_plain_number(field: pa.Field) -> bool:
    return (types.is_floating(field.type) or types.is_integer(field.type)) and not (
        field.metadata and b"ARROW:extension:name" in field.metadata
    )


def empty(type_: pa.DataType) -> pa.Array:
    return pa.nulls(0, type_)


def as_common(array: pa.Array, metadata: Mapping[bytes, bytes] | None = None) -> pa.Array:
    type_, metadata = array.type, metadata or {}
    if types.is_run_end_encoded(type_):
        from pyarrow.compute import run_end_decode  # Slow to import.

        return as_common(run_end_decode(array), metadata)
    if types.is_dictionary(type_):
        values = as_common(array.dictionary, metadata)
        unsigned = type_.index_type == pa.uint64()  # With which numpy cannot index.
        if not unsigned and values.type == type_.value_type:
            return array
        indices = array.indices.view(pa.int64()) if unsigned else array.indices
        return pa.DictionaryArray.from_arrays(indices, values, ordered=type_.ordered, safe=False)
    if isinstance(type_, pa.BaseExtensionType):
        details = type_.__arrow_ext_serialize__() if isinstance(type_, pa.ExtensionType) else b""
        return _from_extension(array.storage, type_.extension_name, details)
    if name := metadata.get(b"ARROW:extension:name"):
        return _from_extension(array, name.decode(), metadata.get(b"ARROW:extension:metadata", b""))
    if types.is_timestamp(type_) and (type_.tz or "").startswith(("+", "-")):
        return array.view(pa.timestamp(type_.unit, "UTC"))  # polars knows zones only by name.
    if types.is_decimal(type_) and type_.bit_width < 128:  # Which pyarrow cannot hash.
        return array.cast(pa.decimal128(type_.precision, type_.scale))
    if type_ == pa.month_day_nano_interval():  # The INTERVAL of DuckDB and PostgreSQL.
        return _as_seconds(array)
    return array


def _as_seconds(intervals: pa.Array) -> pa.Array:
    """A month counts as 30 days."""
    parts = np.frombuffer(intervals.buffers()[1] or b"", "i4,i4,i8")[intervals.offset :]
    months, days, nanoseconds = (parts[name][: len(intervals)] for name in ("f0", "f1", "f2"))
    seconds = (30.0 * months + days) * 86_400 + nanoseconds / 1e9
    return pl.Series(seconds).set(pl.Series(intervals.is_null()), None).to_arrow()


def _from_extension(storage: pa.Array, name: str, details: bytes) -> pa.Array:
    try:
        match name:
            case "arrow.bool8":
                return (pl.Series(storage) != 0).to_arrow()
            case "arrow.uuid":
                digits = pl.Series(storage).bin.encode("hex")
                return digits.str.replace("(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-").to_arrow()
            case "pandas.interval":
                return _interval_labels(storage, json.loads(details)["closed"])
            case "pandas.period":
                return _period_starts(storage, json.loads(details)["freq"])
    except (ValueError, KeyError) as error:
        raise pa.ArrowInvalid(f"its type {name} cannot have {error}") from None
    return as_common(storage)


def _interval_labels(bounds: pa.Array, closed: str) -> pa.Array:
    """As pandas prints them: (0, 3]."""
    opening = "[" if closed in ("left", "both") else "("
    closing = "]" if closed in ("right", "both") else ")"
    labels = [
        pair and f"{opening}{pair['left']}, {pair['right']}{closing}" for pair in bounds.to_pylist()
    ]
    return pl.Series(labels, dtype=pl.String).to_arrow()


def _period_starts(ordinals: pa.Array, frequency: str) -> pa.Array:
    """pandas counts periods from 1970. In Q-NOV or W-SUN, the suffix says when they end."""
    series = pl.Series(ordinals)
    count = series.fill_null(0).to_numpy()
    unit, _, end = re.sub(r"^\d+", "", frequency).partition("-")
    if months := {"Y": 12, "A": 12, "Q": 3, "M": 1}.get(unit):
        starts = (months * count + _MONTHS.index(end or "DEC") - 11).astype("M8[M]")
    elif unit == "W":
        starts = (7 * count + _WEEKDAYS.index(end or "SUN") - 10).astype("M8[D]")
    elif unit == "B":
        starts = np.busday_offset(np.datetime64("1970-01-01"), count)
    else:
        starts = count.astype(f"M8[{_CLOCK_UNITS[unit]}]")
    moments = pl.Series(starts.astype("M8[us]" if unit in _CLOCK_UNITS.keys() - {"D"} else "M8[D]"))
    return moments.set(series.is_null(), None).to_arrow()


@contextmanager
def without_pandas_intervals() -> Iterator[None]:
    """Once pandas has registered that type, pyarrow cannot read a schema with a `pd.cut` column."""
    registry = sys.modules.get("pandas.core.arrays.arrow.extension_types")
    with ExitStack() as restore:
        if registry:
            restore.enter_context(_REGISTRY_LOCK)
            pa.unregister_extension_type("pandas.interval")
            type_ = registry.ArrowIntervalType(pa.int64(), "left")
            restore.callback(pa.register_extension_type, type_)
        yield


def is_ordered(type_: pa.DataType) -> bool:
    return bool(types.is_dictionary(type_) and type_.ordered)


def first_level(column: Any) -> str | None:
    """The first value in the dictionary of an ordered categorical, as text."""
    if is_ordered(column.type):
        for array in getattr(column, "chunks", [column]):
            if len(array.dictionary):
                label: str | None = array.dictionary[:1].cast(pa.string())[0].as_py()
                return label
    return None
