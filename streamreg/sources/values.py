"""What a column's cells mean, as numbers or as labels."""

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import hash_strings
from streamreg.sources.base import Column, Kind

_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_PLAIN = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "bhilfdBHI"}


def as_series(column: "Column | pl.Series") -> pl.Series:
    return column if isinstance(column, pl.Series) else pl.Series(column)


def as_plain(array: pa.Array) -> Array:
    """A view of an Arrow array's values, whatever lies under its nulls."""
    # pyarrow's own to_numpy imports pandas, which costs half a second.
    dtype = _PLAIN[array.type]
    return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)


def as_floats(column: "Column | pl.Series") -> Array:
    """Float64 values, NaN where missing: dates as days since 1970 UTC, durations as seconds."""
    if isinstance(column, np.ndarray):
        return np.require(column, np.float64, "A")
    if isinstance(column, pa.Array) and column.type in _PLAIN and not column.null_count:
        return np.require(as_plain(column), np.float64, "A")
    return _as_float_series(as_series(column)).to_numpy()


def _as_float_series(series: pl.Series) -> pl.Series:
    match series.dtype:
        case pl.Datetime(time_unit=unit):
            series = _divided(series, _PER_SECOND[unit] * 86_400)
        case pl.Duration(time_unit=unit):
            series = _divided(series, _PER_SECOND[unit])
        case pl.Time():
            series = _divided(series, _PER_SECOND["ns"])
    return series.cast(pl.Float64)


def nulls_of(column: Column) -> Array | None:
    """Which cells are Arrow nulls, if any is."""
    if isinstance(column, np.ndarray) or not column.null_count:
        return None
    return ~bits_of(column, buffer=0)


def bits_of(array: pa.Array, buffer: int) -> Array:
    """The bitmap in an array's buffer: 0 for its validity, 1 for the values of booleans."""
    first, skipped = divmod(array.offset, 8)
    size = (skipped + len(array) + 7) // 8
    packed = np.frombuffer(array.buffers()[buffer], np.uint8, size, first)
    return np.unpackbits(packed, bitorder="little").view(bool)[skipped : skipped + len(array)]


def _divided(series: pl.Series, ticks: int) -> pl.Series:
    """Whole and fraction apart, so that the result does not depend on the stored unit."""
    count = series.to_physical()
    return count // ticks + pl.Series((count % ticks).cast(pl.Float64).to_numpy() / ticks)


def as_operand(column: Column, kind: Kind) -> pl.Series:
    """A column for SQL, in one type per kind, so that no result depends on the file's format."""
    if kind is Kind.TEXT:
        return as_labels(as_series(column))
    if kind is Kind.DATE:
        series = as_series(column)
        if isinstance(series.dtype, pl.Datetime) and series.dtype.time_zone:
            series = series.dt.convert_time_zone("UTC").dt.replace_time_zone(None)
        return series.cast(pl.Datetime("us"))
    if isinstance(column, pa.Array) and column.null_count:  # Slow to turn into NaN and back.
        numbers = _as_float_series(as_series(column)).fill_nan(None)
    else:
        numbers = pl.Series(as_floats(column), nan_to_null=True)
    return numbers.cast(pl.Boolean) if kind is Kind.BOOLEAN else numbers


def lost_digits(name: str, operand: pl.Series) -> str | None:
    """What to tell the user if an operand may hold identifiers that float64 has rounded."""
    if operand.dtype != pl.Float64:
        return None
    sizes = np.abs(operand.to_numpy())
    if not ((sizes >= 2.0**53) & (sizes <= 2.0**128)).any():
        return None
    return (
        f"needs every digit of {name!r}, which has more than float64 holds. "
        "Store it as text, or group by the stored column with split_by or categorical."
    )


def as_labels(series: pl.Series) -> pl.Series:
    """Each value's name as a level: trimmed and normalized, 1.0 as "1", null where blank."""
    if series.dtype.is_decimal():  # A whole one may be an identifier, and keeps every digit.
        text = series.cast(pl.String)
        digits = text.str.extract(r"^(-?\d+)(?:\.0*)?$")
        return digits.fill_null(as_labels(text.cast(pl.Float64))) if digits.has_nulls() else digits
    if series.dtype.is_float():
        exact = series.cast(pl.String).cast(pl.Float64) if series.dtype != pl.Float64 else series
        return exact.fill_nan(None).cast(pl.String).str.strip_suffix(".0").replace("-0", "0")
    if isinstance(series.dtype, pl.Datetime):
        text = as_operand(series, Kind.DATE).dt.to_string("%F %T%.f")
        return text.str.strip_suffix(" 00:00:00")
    if series.dtype == pl.Duration:
        return as_labels(pl.Series(as_floats(series)))
    if series.dtype.is_integer():
        return series.cast(pl.String)
    text = series.cast(pl.String).str.strip_chars()
    if text.str.contains(r"[^\x01-\x7f]|^$").any():  # Normalizing is slow, and ASCII is normal.
        # NFKC would cover no-break spaces too, but it would also make m² and m2 one level.
        return text.str.normalize("NFC").str.replace_all(r"\p{Zs}", " ").replace("", None)
    return text


def factorize(column: "Column | pl.Series") -> tuple[Array, pa.Array]:
    """The distinct values, and each row's position among them (one past the end for a null)."""
    array = column if isinstance(column, pa.Array) else as_series(column).to_arrow()
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    positions = as_plain(array.indices)
    if (nulls := nulls_of(array)) is not None:
        positions = np.where(nulls, np.int32(len(array.dictionary)), positions)
    return positions, array.dictionary


def _are_labels(values: pa.Array) -> bool:
    """Whether they are ASCII text without blanks. Seeing that is far quicker than `as_labels`."""
    if values.type not in (pa.string(), pa.large_string()) or values.null_count:
        return False
    return bool(np.frombuffer(values.buffers()[2] or b"", np.int8).min(initial=127) > 32)


def as_group_keys(column: "Column | pl.Series") -> Array:
    """A 64-bit hash of each row's label, zero where there is none."""
    positions, distinct = factorize(column)
    if not _are_labels(distinct):
        distinct = as_labels(as_series(distinct)).fill_null("").to_arrow()
    labels = distinct.cast(pa.large_string())
    _, offsets, text = labels.buffers()
    keys = np.zeros(len(labels) + 1, np.uint64)
    if len(labels):
        starts = np.frombuffer(offsets, np.int64)[labels.offset :]
        hash_strings(np.frombuffer(bytearray(text or b""), np.uint8), starts.copy(), keys[:-1])
    return keys.take(positions, mode="clip")  # Which skips a slow check of the bounds.
