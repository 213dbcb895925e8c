"""The only readers of data. `open_source` turns whatever a user gives into a `Source`."""

import os
from collections.abc import Collection, Iterable
from typing import Any

import polars as pl
import pyarrow as pa

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Column, Kind, Piece, Reading, Source
from streamreg.sources.databases import is_database, open_database
from streamreg.sources.files.copies import open_delta, open_paths, open_stream, open_tables
from streamreg.sources.files.delta import is_delta_table
from streamreg.sources.forks import refuse_forked_child
from streamreg.sources.lazy import open_lazy
from streamreg.sources.records import RecordSource, is_record
from streamreg.sources.tables import MemorySource, Table, is_table
from streamreg.sources.targets import named_columns

__all__ = ["Chunk", "Column", "Kind", "Piece", "Reading", "Source", "open_source"]


def open_source(data: Any, settings: Settings, bags: Collection[str] = ()) -> Source:
    """`bags` are the columns that a model knows to be such, which tells records from tables."""
    refuse_forked_child()
    if isinstance(data, str | os.PathLike):
        return _open_named([os.fspath(data)], settings)
    if isinstance(data, pl.LazyFrame):
        return open_lazy(data, settings)
    if is_table(data := named_columns(data)):
        return MemorySource([Table(data)], settings)
    if isinstance(data, list | tuple):
        if not data:
            raise DataError("The list of data is empty.")
        if all(isinstance(item, str | os.PathLike) for item in data):
            return _open_named([os.fspath(item) for item in data], settings)
        if is_record(data[0], bags):
            return RecordSource(data, settings, bags)
        if all(map(is_table, data)):
            return MemorySource([Table(item) for item in data], settings)
    if is_delta_table(data):
        return open_delta(data, settings)
    # A pyarrow reader may run the user's own generator, whose errors should pass as they are.
    if hasattr(data, "__arrow_c_stream__") and not isinstance(data, pa.RecordBatchReader):
        return open_stream(data, settings)
    if isinstance(data, Iterable) and not hasattr(data, "shape") and not hasattr(data, "read"):
        return open_tables(data, settings)
    raise UsageError(
        f"Cannot read data from a {type(data).__name__}. Give a path, a table with named "
        "columns, a dict of arrays, a matrix, a list of records, or an iterable of tables."
    )


def reads_database(data: Any) -> bool:
    """Whether `query` has a use with this data."""
    names = data if isinstance(data, list | tuple) else [data]
    return any(isinstance(name, str) and is_database(name) for name in names[:1])


def _open_named(names: list[str], settings: Settings) -> Source:
    if not any(map(is_database, names)):
        return open_paths(names, settings)
    if len(names) > 1:
        raise UsageError("A database's URL must be all of the data. Join tables in query.")
    return open_database(names[0], settings)
