"""Tables in memory: polars, pandas, Arrow and dicts of arrays, read without copying."""

import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.arrow_types import admit, first_level
from streamreg.sources.bags import entry_types, parts_of
from streamreg.sources.base import Kind, Piece, Reading, Source, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import as_column, holds_maps
from streamreg.sources.typed import Cutter, Header, Loaded, Stored, kind_of, piece_rows, to_arrow

NAME = "the data"


def _is_pandas(data: Any, class_name: str) -> bool:
    return "pandas" in sys.modules and isinstance(data, getattr(sys.modules["pandas"], class_name))


def is_table(data: Any) -> bool:
    known = isinstance(data, Mapping | pl.DataFrame | pa.Table | pa.RecordBatch)
    return known or _is_pandas(data, "DataFrame")


class Table:
    """Any of those tables. A column is converted when it is first asked for."""

    def __init__(self, data: Any) -> None:
        self._data = data
        self._converted: dict[tuple[int, bool], Stored] = {}
        if isinstance(data, Mapping):
            self._keys, self.rows = list(data), _common_length(data)
        else:
            arrow = isinstance(data, pa.Table | pa.RecordBatch)
            self._keys, self.rows = list(data.column_names if arrow else data.columns), len(data)
        self.header = Header(self._keys, NAME)

    def column(self, name: str, raw: bool = False) -> Stored:
        """Python dicts of numbers become bags; or, if the column is wanted `raw`, structs."""
        position = self.header.position(name)
        if (position, raw) not in self._converted:
            try:
                self._converted[position, raw] = self._convert(self._keys[position], raw)
            except (pa.ArrowException, OSError, TypeError, ValueError, OverflowError) as error:
                raise DataError(
                    f"Column {name!r} is damaged, or is not plain values of one type: {error}."
                ) from None
        return self._converted[position, raw]

    def _convert(self, key: Any, raw: bool) -> Stored:
        column, table = _stored(self._data[key], str(key), raw), self._data
        if isinstance(column, pl.Series) and isinstance(column.dtype, pl.BaseExtension):
            table = column.to_frame(key).to_arrow()
            column = table[key]
        if len(column) != self.rows:
            raise ValueError(f"it has {len(column):,} of the {self.rows:,} rows")
        if isinstance(column, np.ndarray | pl.Series):
            return column
        arrow = isinstance(table, pa.Table | pa.RecordBatch)
        return admit(column, table.schema.field(key).metadata if arrow else None)

    def first_level(self, name: str) -> str | None:
        column = self.column(name)
        return first_level(column if isinstance(column, pa.ChunkedArray) else to_arrow(column[:0]))

    def kind(self, name: str, categorical: bool) -> Kind | None:
        column = self.column(name)
        if isinstance(column, np.ndarray):
            single = column.dtype.kind == "f" and column.itemsize < 8
            return Kind.SINGLE if single else Kind.NUMBER
        type_ = to_arrow(column[:0]).type if isinstance(column, pl.Series) else column.type
        return kind_of(type_, categorical)

    def batches(self) -> Iterator[pa.RecordBatch]:
        """Every column, as Arrow. One that cannot be converted is a fault only if it is used."""
        step = max(2**20 // max(len(self._keys), 1), 1024)
        # A name that comes twice does so in the batches too, for an error that says so.
        named = set(self.header.names)
        names = [name for key in self._keys if (name := str(key).strip()) in named]
        for start in range(0, max(self.rows, 1), step):
            arrays = {}
            for name in self.header.names:
                try:
                    arrays[name] = to_arrow(self.column(name)[start : start + step])
                except DataError:
                    rows = min(step, self.rows - start)
                    arrays[name] = pa.repeat(pa.scalar({"mixed values": True}), rows)
            yield pa.record_batch([arrays[name] for name in names], names)


def _common_length(columns: Mapping[Any, Any]) -> int:
    lengths = {}
    for name, values in columns.items():
        if (
            isinstance(values, str)
            or not hasattr(values, "__len__")
            or not getattr(values, "ndim", 1)
        ):
            raise DataError(f"Column {name!r} must be an array or a list, not a single value.")
        lengths[len(values)] = name
    if len(lengths) > 1:
        sizes = " and ".join(f"{name!r} has {length:,}" for length, name in lengths.items())
        raise DataError(f"The columns must have the same number of rows, but {sizes}.")
    return next(iter(lengths), 0)


def _stored(values: Any, name: str, raw: bool) -> Stored:
    if isinstance(values, pl.Series) and values.dtype == pl.Object:
        values = values.to_list()
    if isinstance(values, pl.Series | pa.Array | pa.ChunkedArray):
        return values
    if _is_pandas(values, "Series") and isinstance(values.dtype, np.dtype):
        values = values.to_numpy()
    if type(values) is np.ndarray:
        if values.ndim != 1:
            raise ValueError(f"it has the shape {values.shape}")
        if values.dtype.kind in "fiu":
            plain = values.dtype.isnative and values.itemsize <= 8
            return values if plain else values.astype(np.float64)
    if not raw and holds_maps(values):
        return as_column(values, name, Kind.BAG, Notation(), lambda row: f"{NAME}, row {row + 1}")
    return pa.array(values, from_pandas=True)


def digest_of(batches: Iterable[pa.RecordBatch]) -> str:
    digest = hashlib.sha256()
    for batch in batches:
        digest.update(batch.schema.serialize())
        for column in batch.columns:
            parts = [column, parts_of(column)[1]] if entry_types(column.type) else [column]
            for part in parts:  # A batch is serialized without its dictionaries.
                plain = part.dictionary_decode() if pa.types.is_dictionary(part.type) else part
                digest.update(pa.record_batch({"": plain}).serialize())
    return digest.hexdigest()


class MemorySource(Source):
    """One table, or several that follow each other."""

    def __init__(self, tables: list[Table], settings: Settings) -> None:
        self._tables = [table for table in tables if table.rows] or tables
        self._notation, self._categorical = Notation.of(settings), settings.categorical

    @property
    def name(self) -> str:
        return NAME

    @property
    def columns(self) -> list[str]:
        return self._tables[0].header.names

    @property
    def estimated_rows(self) -> int:
        return sum(table.rows for table in self._tables)

    def kind(self, column: str) -> Kind:
        categorical = find_column(column, self._categorical) is not None
        kinds = (table.kind(column, categorical) for table in self._tables)
        return next(filter(None, kinds), Kind.NUMBER)

    def first_level(self, column: str) -> str | None:
        return self._tables[0].first_level(column)

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        cutter = Cutter(reading, self._notation, NAME)
        # At least eight pieces keep the threads level, unless that makes them too small to pay.
        step = max(min(piece_rows(reading), self.estimated_rows // 8 + 1), piece_rows(reading) // 4)
        first_row, used = 0, {name for name, kind in reading.columns if kind is not Kind.RAW}
        for table in self._tables:
            columns = {name: table.column(name, name not in used) for name, _ in reading.columns}
            yield from Loaded(cutter, columns, table.rows, first_row).split(step)
            first_row += table.rows

    def fingerprint(self) -> str:
        return digest_of(batch for table in self._tables for batch in table.batches())
