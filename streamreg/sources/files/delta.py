"""Delta tables. `deltalake` reads the log, and the live Parquet files are then read as any others.

The log adds four things to a file: its partition's values, the columns that the table has gained
since it was written, the names under which it stores the others, and which of its rows are deleted.
"""

import hashlib
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa

from streamreg import storage
from streamreg.errors import DataError, UsageError
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.bags import as_arrow
from streamreg.sources.base import Chunk, Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation, Place
from streamreg.sources.extras import import_extra
from streamreg.sources.file import File, Reader
from streamreg.sources.files.download import stamps
from streamreg.sources.files.parquet import ParquetReader
from streamreg.sources.typed import Header, conform, kind_of_field
from streamreg.sources.values import bits_of

LOG = "_delta_log"
# A table lists the features that a reader must know. These are handled here or by `deltalake`.
_KNOWN_FEATURES = {"columnMapping", "deletionVectors", "timestampNtz", "typeWidening"}
_KNOWN_FEATURES |= {"v2Checkpoint", "vacuumProtocolCheck", "variantType"}


@dataclass(frozen=True)
class DeltaTable:
    """What all the files of a table share."""

    id: str  # It stays the same if the table is moved or copied.
    name: str
    schema: pa.Schema
    stored_names: Mapping[str, str]  # With column mapping, files have other names for the columns.


@dataclass(frozen=True, kw_only=True)
class DeltaFile(File):
    table: DeltaTable = field(compare=False)
    key: str  # Its path as the log has it.
    values: Mapping[str, pa.Scalar] = field(compare=False)  # Of the partition columns.
    deleted: bytes = field(compare=False)  # A bit for each row; the rows after its end are live.

    @property
    def digest(self) -> str:
        """What identifies its rows. Delta never writes two files under one key."""
        return hashlib.sha256(self.key.encode() + b"\0" + self.deleted).hexdigest()[:24]


def is_delta_table(data: Any) -> bool:
    return "deltalake" in sys.modules and isinstance(data, sys.modules["deltalake"].DeltaTable)


def list_table(location: str) -> list[File]:
    """The live files of the table in this folder, or at this URL."""
    deltalake = import_extra("deltalake", "delta", f"the Delta table {storage.redact(location)}")
    if storage.redact(location) != location:
        raise UsageError(
            f"The URL of the Delta table {storage.redact(location)} cannot hold credentials or "
            "options. Set the store's standard environment variables."
        )
    remote = storage.is_remote(location)
    # An endpoint is http only if the user has set it so, which is enough for pyarrow too.
    options = {"allow_http": "true"} if remote else None
    with _log_errors(location):
        table = deltalake.DeltaTable(location, storage_options=options)
    return live_files(table, location)


def live_files(opened: Any, location: str) -> list[File]:
    """The files of a `deltalake.DeltaTable` at its version, in the order they were written."""
    name = storage.redact(location).rstrip("/")
    with _log_errors(name):
        for feature in sorted({*(opened.protocol().reader_features or ())} - _KNOWN_FEATURES):
            raise DataError(f"The Delta table {name} uses {feature}, which streamreg cannot read.")
        schema = pa.schema(opened.schema().to_arrow())
        table = DeltaTable(opened.metadata().id, name, schema, _stored_names(opened))
        actions = pa.table(opened.get_add_actions())
        deleted = dict(_deletions(opened, name))
    if not len(actions):
        raise DataError(f"The Delta table {name} has no rows.")
    keys, times = actions["path"].to_pylist(), actions["modification_time"].to_pylist()
    partitions = actions["partition"] if "partition" in actions.column_names else None
    files: list[File] = []
    for row in sorted(range(len(keys)), key=lambda row: (times[row], keys[row])):
        shown, values = _path_of(keys[row], name), dict(partitions[row]) if partitions else {}
        path = shown if storage.is_remote(shown) else os.path.realpath(shown)
        logged = {"key": keys[row], "values": values, "deleted": deleted.pop(shown, b"")}
        files.append(DeltaFile(path, shown, 0, 0, table=table, **logged))
    assert not deleted, "Every deletion vector belongs to a live file."
    return list(map(_stamped, files, stamps(files)))


@contextmanager
def _log_errors(name: str) -> Iterator[None]:
    errors = sys.modules["deltalake"].exceptions
    try:
        with storage.storage_errors(f"read the Delta table {name}"):
            yield
    except errors.DeltaError as error:
        reason = str(error).partition("\n")[0].rstrip(".")
        raise DataError(f"Cannot read the log of the Delta table {name}: {reason}.") from None


def _stored_names(opened: Any) -> dict[str, str]:
    columns = json.loads(opened.schema().to_json())["fields"]
    if opened.metadata().configuration.get("delta.columnMapping.mode", "none") == "none":
        return {each["name"]: each["name"] for each in columns}
    return {each["name"]: each["metadata"]["delta.columnMapping.physicalName"] for each in columns}


def _deletions(opened: Any, folder: str) -> Iterator[tuple[str, bytes]]:
    """The path of each file that has a deletion vector, and a bit for each of its rows."""
    if "deletionVectors" in (opened.protocol().reader_features or ()):
        root = opened.table_uri.rstrip("/") + "/"
        for batch in pa.RecordBatchReader.from_stream(opened.deletion_vectors()):
            for url, live in zip(batch["filepath"], batch["selection_vector"], strict=True):
                bits = np.packbits(~bits_of(live.values, buffer=1))
                yield _path_of(url.as_py().removeprefix(root), folder), bits.tobytes()


def _path_of(encoded: str, folder: str) -> str:
    """The log has URLs: relative ones, or for a shallow clone absolute ones."""
    if encoded.startswith("file:"):
        return storage.local_path("file:///" + encoded.removeprefix("file:").lstrip("/"))
    return storage.join(folder, unquote(encoded))


def _stamped(file: File, named_stamp: tuple[str, Any]) -> File:
    if (stamp := named_stamp[1]) is None:
        raise DataError(f"{file.name} is in its Delta table's log, but it has been removed.")
    return replace(file, size=stamp[0], modified=stamp[1])


class DeltaReader(Reader):
    """One file, with the columns of its table."""

    file: DeltaFile

    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        self._parquet = ParquetReader(file, settings)
        self.header = Header(self.file.table.schema.names, self.file.table.name)
        self.estimated_rows = self._parquet.estimated_rows

    def _field(self, column: str) -> pa.Field:
        return self.file.table.schema.field(self.header.position(column))

    def kind(self, column: str) -> Kind | None:
        categorical = find_column(column, self.settings.categorical) is not None
        return kind_of_field(self._field(column), categorical)

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        file, stored, constants = self.file, {}, {}
        for name, kind in reading.columns:
            own = self._field(name)
            stored_name = file.table.stored_names[own.name]
            if own.name in file.values or stored_name.strip() not in self._parquet.header.names:
                cell = pa.repeat(file.values.get(own.name, pa.nulls(1, own.type)[0]), 1)
                notation = Notation.of(self.settings)
                constants[name, kind] = conform(cell, name, kind, notation, lambda _: file.name)
            else:
                stored[name, kind] = stored_name, kind
        for piece in self._parquet.pieces(replace(reading, columns=tuple(stored.values()))):
            yield LiveRows(piece, stored, constants, file.deleted)


@dataclass(frozen=True)
class LiveRows:
    """A piece of a Parquet file as its table has it."""

    piece: Piece
    stored: Mapping[tuple[str, Kind], tuple[str, Kind]]  # Each column's key in the piece's chunks.
    constants: Mapping[tuple[str, Kind], pa.Array]  # The other columns, each a single value.
    deleted: bytes

    def chunks(self) -> Iterator[Chunk]:
        for whole in self.piece.chunks():
            chunk = self._without_deleted(whole)
            columns = {key: chunk.columns[stored] for key, stored in self.stored.items()}
            columns |= {key: pa.repeat(cell[0], chunk.rows) for key, cell in self.constants.items()}
            if chunk.rows:
                yield replace(chunk, columns=columns)

    def _without_deleted(self, chunk: Chunk) -> Chunk:
        """The live rows, numbered as if the others had never been written."""
        if not self.deleted:
            return chunk
        bits, (before, skipped) = np.frombuffer(self.deleted, np.uint8), divmod(chunk.first_row, 8)
        own = np.unpackbits(np.append(bits[before:], np.uint8(0)), count=skipped + chunk.rows)
        earlier = int(np.bitwise_count(bits[:before]).sum() + own[:skipped].sum())
        live = np.flatnonzero(own[skipped:] == 0)
        columns = {key: column.take(as_arrow(live)) for key, column in chunk.columns.items()}
        place = partial(_place_of_live, chunk.place, live)
        return Chunk(columns, len(live), chunk.file, chunk.first_row - earlier, place)


def _place_of_live(place: Place, live: Array, row: int) -> str:
    return place(int(live[row]))
