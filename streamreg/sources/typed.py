"""Columns that have a type already: their kinds, and how they are cut into chunks."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa
from pyarrow import types

from streamreg.errors import DataError
from streamreg.sources.arrow_types import admit, as_common, empty, is_plain_number
from streamreg.sources.bags import bags_of, entry_types, parts_of
from streamreg.sources.base import Chunk, Column, Kind, Reading, require_column
from streamreg.sources.cleaning import Notation, Place, clean
from streamreg.sources.markers import without_markers
from streamreg.sources.values import as_floats

Stored: TypeAlias = "Column | pa.ChunkedArray | pl.Series"

_CHUNK_VALUES = 2**21
_PIECE_VALUES = 2**22
_NUMERIC_KINDS = frozenset((Kind.NUMBER, Kind.SINGLE, Kind.BOOLEAN))
_WANTED = {Kind.DATE: "dates", Kind.BAG: "lists of text, or maps from text to numbers"}
_NUMBERS = (pa.FloatingPointArray, pa.IntegerArray, np.ndarray)


def chunk_rows(reading: Reading) -> int:
    """Up to 16 MB of values, or 4 MB if they get copied, in columns that each fit the cache.

    Each column of a chunk has a fixed cost, so a wide table gets up to 32 MB rather than few rows.
    """
    width = max(len(reading.columns), 1)
    values = _CHUNK_VALUES // 4 if reading.copied else _CHUNK_VALUES
    rows = max(values // width, min(4096, 2 * _CHUNK_VALUES // width))
    return reading.chunk_rows or max(min(rows, 2**16, reading.memory // (64 * width)), 1)


def rows_that_fit(rows: int, columns: Iterable[Stored], reading: Reading) -> int:
    """This many rows, or fewer where the cells of these columns are long texts or lists."""
    room = min(8 * _CHUNK_VALUES, reading.memory // 16)
    fitting = int(room / max(sum(map(_cell_bytes, columns)), 1))
    return max(min(rows, fitting), 1)


def _cell_bytes(column: Stored) -> float:
    """The mean size of a cell once it is decoded. `chunk_rows` has allowed for plain numbers."""
    if isinstance(column, _NUMBERS) or not len(column):
        return 0
    if isinstance(column, pl.Series):
        return 0 if column.dtype.is_numeric() else column.estimated_size() / len(column)
    if has_fixed_width(column.type):
        return 0
    if isinstance(column, pa.ChunkedArray):
        return float(sum(_cell_bytes(part) * len(part) for part in column.chunks) / len(column))
    if isinstance(column, pa.DictionaryArray):
        return _cell_bytes(column.dictionary)
    if entry_types(column.type):  # Arrow would count a dictionary of keys whole, for any slice.
        _, keys, values = parts_of(column)
        return (_cell_bytes(keys) + (8 if values is None else 16)) * len(keys) / len(column)
    if isinstance(column, pa.StringViewArray | pa.BinaryViewArray):
        return _cell_bytes(pl.Series(column))  # Arrow would count all that a slice is a view of.
    return float(column.nbytes / len(column))


def has_fixed_width(type_: pa.DataType) -> bool:
    return bool(types.is_primitive(type_) or types.is_decimal(type_))


def piece_rows(reading: Reading) -> int:
    """Enough rows that starting and merging a piece's sums costs little beside filling them."""
    return min(max(_PIECE_VALUES // max(len(reading.columns), 1), 2**14), 2**18)


class Header:
    """The names of a table's columns, trimmed, without those that are only an unnamed index."""

    def __init__(self, stored: Sequence[Any], owner: str) -> None:
        self._owner = owner
        names = [str(name).strip() for name in stored]
        self._counts = Counter(names)
        self._positions = {
            name: position
            for position, name in enumerate(names)
            if name and name != "Unnamed: 0" and not name.startswith("__index_level_")
        }
        self.names = list(self._positions)

    def position(self, name: str) -> int:
        if name not in self._positions:
            name = require_column(name, self.names, self._owner)
        if self._counts[name] > 1:
            raise DataError(f"{self._owner} has more than one column named {name!r}.")
        return self._positions[name]

    def positions(self, reading: Reading) -> dict[str, int]:
        return {name: self.position(name) for name, _ in reading.columns}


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


_STRINGS = (pa.string(), pa.large_string())
_OTHER_TEXT = (pa.string_view(), pa.binary(), pa.large_binary(), pa.binary_view())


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
    if numeric and isinstance(column, _NUMBERS):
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


@dataclass(frozen=True)
class Cutter:
    """Turns rows of one file or table into the chunks that a reading asks for."""

    reading: Reading
    notation: Notation
    owner: str
    file: int = 0

    def cut(self, columns: Mapping[str, Stored], rows: int, first_row: int) -> Iterator[Chunk]:
        step = rows_that_fit(chunk_rows(self.reading), columns.values(), self.reading)
        for start in range(0, rows, step):
            place = partial(_row_of, self.owner, first_row + start)
            part = columns if rows <= step else _sliced(columns, start, start + step)
            notation = self.notation.for_chunk(self.reading)
            delivered = {
                (name, kind): without_markers(
                    conform(part[name], name, kind, notation, place), kind, notation
                )
                for name, kind in self.reading.columns
            }
            count, odd = min(step, rows - start), notation.odd or ()
            yield Chunk(delivered, count, self.file, first_row + start, place, odd=odd)


def _row_of(owner: str, first_row: int, row: int) -> str:
    return f"{owner}, row {first_row + row + 1}"


def _sliced(columns: Mapping[str, Stored], start: int, stop: int) -> dict[str, Stored]:
    return {name: column[start:stop] for name, column in columns.items()}


@dataclass(frozen=True)
class Loaded:
    """A piece that is in memory."""

    cutter: Cutter
    columns: Mapping[str, Stored]
    rows: int
    first_row: int

    def chunks(self) -> Iterator[Chunk]:
        return self.cutter.cut(self.columns, self.rows, self.first_row)

    def split(self, step: int) -> Iterator["Loaded"]:
        for start in range(0, self.rows, step):
            yield replace(
                self,
                columns=_sliced(self.columns, start, start + step),
                rows=min(step, self.rows - start),
                first_row=self.first_row + start,
            )

    def __getstate__(self) -> dict[str, Any]:
        """An Arrow slice would pickle with the whole array that it is a view of."""
        copies = {
            name: column if isinstance(column, np.ndarray) else pa.concat_arrays([to_arrow(column)])
            for name, column in self.columns.items()
        }
        return vars(self) | {"columns": copies}


def gather(
    cutter: Cutter, batches: Iterable[pa.RecordBatch], names: Mapping[str, str], first_row: int
) -> Iterator[Loaded]:
    """Record batches as pieces, tiny ones joined. `names` gives each column's name in a batch.

    The batches must be as long as they say, which `RecordBatch.validate` checks.
    """
    unusual = None  # Found once, as a wide table pays dearly for each step that every column takes.
    for group in _runs(batches, chunk_rows(cutter.reading)):
        table = group[0] if len(group) == 1 else pa.Table.from_batches(group)
        if unusual is None:
            unusual = {f.name: f.metadata for f in table.schema if not is_plain_number(f)}
        columns = {name: table.column(stored) for name, stored in names.items()}
        for name, stored in names.items():
            if stored in unusual:
                columns[name] = admit(columns[name], unusual[stored])
        yield Loaded(cutter, columns, table.num_rows, first_row)
        first_row += table.num_rows


def _runs(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
    """Runs of batches that together have half of `size` rows, or half of a chunk's bytes."""
    run: list[pa.RecordBatch] = []
    filled = 0.0
    for batch in batches:
        share = 2 * batch.num_rows / size
        if share < 1:
            share = max(share, batch.get_total_buffer_size() / (4 * _CHUNK_VALUES))
        if share >= 1 and run:  # Joining would copy a batch that is large enough by itself.
            yield run
            run, filled = [], 0.0
        run.append(batch)
        filled += share
        if filled >= 1 or len(run) == 256:
            yield run
            run, filled = [], 0.0
    if run:
        yield run
