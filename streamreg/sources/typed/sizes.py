"""How many rows go in a chunk and in a piece, so that their memory is bounded."""

from collections.abc import Iterable, Iterator

import polars as pl
import pyarrow as pa
from pyarrow import types

from streamreg.sources.bags import entry_types, parts_of
from streamreg.sources.base import Kind, Reading
from streamreg.sources.typed.conversion import PLAIN_NUMBERS, Stored

_CHUNK_VALUES = 2**21
_PIECE_VALUES = 2**22


def chunk_rows(reading: Reading) -> int:
    """Rows for up to 16 MB of values, or 4 MB if they get copied; and a column must fit the cache.

    Each column of a chunk has a fixed cost, so a wide table gets up to 32 MB rather than few rows.
    Plain numbers that are not copied are read a tile at a time, so their columns may be longer.
    """
    width = max(len(reading.columns), 1)
    values = _CHUNK_VALUES // 4 if reading.copied else _CHUNK_VALUES
    is_plain = all(kind in (Kind.NUMBER, Kind.SINGLE) for _, kind in reading.columns)
    fewest, most = (2**13, 2**18) if is_plain and not reading.copied else (2**12, 2**16)
    rows = max(values // width, min(fewest, 2 * _CHUNK_VALUES // width))
    return reading.chunk_rows or max(min(rows, most, reading.memory // (64 * width)), 1)


def rows_that_fit(rows: int, columns: Iterable[Stored], reading: Reading) -> int:
    """This many rows, or fewer where the cells of these columns are long texts or lists."""
    room = min(8 * _CHUNK_VALUES, reading.memory // 16)
    fitting = int(room / max(sum(map(_cell_bytes, columns)), 1))
    return max(min(rows, fitting), 1)


def _cell_bytes(column: Stored) -> float:
    """The mean size of a cell once it is decoded. `chunk_rows` has allowed for plain numbers."""
    if isinstance(column, PLAIN_NUMBERS) or not len(column):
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


def runs_of(batches: Iterable[pa.RecordBatch], size: int) -> Iterator[list[pa.RecordBatch]]:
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
