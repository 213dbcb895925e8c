"""Parquet: a piece is a run of row groups, decoded in memory that does not depend on their size."""

from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from tempfile import NamedTemporaryFile, gettempdir
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Kind, Piece, Reading
from streamreg.sources.cleaning import Notation
from streamreg.sources.download import fetch_ranges
from streamreg.sources.file import File, Reader
from streamreg.sources.typed import (
    Cutter,
    Header,
    Rows,
    chunk_rows,
    gather,
    is_text,
    kind_of,
    piece_rows,
)
from streamreg.storage import storage_errors

# Without a buffer size, pyarrow reads each column's whole chunk into memory.
_BUFFER_BYTES = 2**16
# An open column holds a page and a dictionary, about 2 MB, so a wide group is read in bands.
_MOST_OPEN_COLUMNS = 128
_BAND_COLUMNS = 16
_MOST_HELD_VALUES = 2**25
_GIANT_ROWS = 2**22


@lru_cache(maxsize=2)
def _footer(file: File) -> pq.FileMetaData:
    """Cached, as the pieces of a file all need it, and it may be megabytes long."""
    with file.decoding("Parquet"), file.open() as handle:
        if not file.remote:
            return pq.read_metadata(handle)
        tail = file.read_at(handle, max(file.size - 2**16, 0), 2**16)
        length = int.from_bytes(tail[-8:-4], "little") + 8
        if tail.endswith(b"PAR1") and len(tail) < length <= file.size:
            tail = file.read_at(handle, file.size - length, length)
        return pq.read_metadata(pa.BufferReader(tail))


class ParquetReader(Reader):
    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        self._footer = _footer(file)
        with file.decoding("Parquet"):
            self._schema = self._footer.schema.to_arrow_schema()
            self.header = Header(self._schema.names, file.name)
        self.estimated_rows = self._footer.num_rows

    def kind(self, column: str) -> Kind | None:
        return kind_of(self._schema.field(self.header.position(column)).type)

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        file, settings = self.file, self.settings
        fields = {name: self._schema.field(i) for name, i in self.header.positions(reading).items()}
        labels = {name for name, kind in reading.columns if kind is Kind.TEXT}
        labels -= {name for name, kind in reading.columns if kind is not Kind.TEXT}
        cutter = Cutter(reading, Notation.of(settings), file.name, file.number)
        names = {name: stored.name for name, stored in fields.items()}
        encoded = sorted(names[name] for name in labels if is_text(fields[name].type))
        step, first_row = piece_rows(reading), 0
        for groups, rows in self._runs(step):
            piece = RowGroups(file, cutter, names, encoded, groups, rows, first_row)
            first_row += rows
            if settings.scheduler is not None:
                yield piece
            elif rows > _GIANT_ROWS or (rows == self.estimated_rows and rows > 2 * step):
                # A row group cannot be entered midway. So decode it here, its columns in
                # parallel, and let the workers share what comes out.
                yield from piece.decoded(step // 4, parallel=settings.threads != 1)
            else:
                yield replace(piece, download=piece.fetch()) if file.remote else piece

    def _runs(self, step: int) -> Iterator[tuple[range, int]]:
        """Consecutive row groups, joined for as long as they stay within `step` rows."""
        first, rows = 0, 0
        for index in range(self._footer.num_row_groups):
            size = self._footer.row_group(index).num_rows
            if rows and rows + size > step:
                yield range(first, index), rows
                first, rows = index, 0
            rows += size
        if rows:
            yield range(first, self._footer.num_row_groups), rows


@dataclass(frozen=True)
class RowGroups:
    file: File
    cutter: Cutter
    names: dict[str, str]  # Each column's name in the file.
    encoded: list[str]  # The text columns to keep as dictionaries.
    groups: range
    rows: int
    first_row: int
    download: Future[IO[bytes]] | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"download": None}

    def chunks(self) -> Iterator[Chunk]:
        for rows in self.decoded(chunk_rows(self.cutter.reading)):
            yield from rows.chunks()

    def fetch(self) -> Future[IO[bytes]]:
        """Start to download the needed column chunks."""
        footer, wanted = _footer(self.file), set(self.names.values())
        paths = (footer.schema.column(i).path for i in range(footer.num_columns))
        leaves = [i for i, path in enumerate(paths) if {path, path.partition(".")[0]} & wanted]
        ranges = []
        for group in map(footer.row_group, self.groups):
            for column in map(group.column, leaves):
                start = min(filter(None, (column.dictionary_page_offset, column.data_page_offset)))
                ranges.append((start, start + column.total_compressed_size))
        return fetch_ranges(self.file, ranges)

    def decoded(self, batch_rows: int, parallel: bool = False) -> Iterator[Rows]:
        with self.file.decoding("Parquet"), ExitStack() as stack:
            if self.file.remote:
                copy = (self.download or self.fetch()).result()
                handle = stack.enter_context(pa.OSFile(copy.name))
            else:
                handle = stack.enter_context(self.file.open())
            parquet = pq.ParquetFile(
                handle,
                metadata=_footer(self.file),
                read_dictionary=self.encoded,
                pre_buffer=False,
                buffer_size=_BUFFER_BYTES,
                coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
                page_checksum_verification=True,
            )
            batches = self._batches(parquet, batch_rows, parallel)
            read = 0
            for rows in gather(self.cutter, batches, self.names, self.first_row):
                read += rows.rows
                yield rows
            if read != self.rows:
                raise pa.ArrowInvalid(f"{read:,} rows where its footer promises {self.rows:,}")
        self.file.check_unchanged()

    def _batches(
        self, parquet: pq.ParquetFile, batch_rows: int, parallel: bool
    ) -> Iterator[pa.RecordBatch]:
        def read(columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
            yield from parquet.iter_batches(rows, self.groups, columns, use_threads=parallel)

        columns = list(dict.fromkeys(self.names.values()))
        if len(columns) <= _MOST_OPEN_COLUMNS or len(self.groups) > 1:
            yield from read(columns, batch_rows)
            return
        bands = [columns[i : i + _BAND_COLUMNS] for i in range(0, len(columns), _BAND_COLUMNS)]
        if self.rows * len(columns) <= _MOST_HELD_VALUES:
            yield from _side_by_side([list(read(band, self.rows)) for band in bands])
        else:
            yield from _through_disk([read(band, batch_rows) for band in bands])


def _side_by_side(bands: list[Any]) -> Iterator[pa.RecordBatch]:
    """Join streams of batches that hold different columns of the same rows."""
    for parts in zip(*bands, strict=True):
        names = [name for part in parts for name in part.schema.names]
        yield pa.record_batch([column for part in parts for column in part.columns], names=names)


def _through_disk(bands: list[Iterator[pa.RecordBatch]]) -> Iterator[pa.RecordBatch]:
    """Decode each band in turn to a temporary file, then read them back side by side."""
    what = f"write to {gettempdir()} (set TMPDIR to use another folder)"
    with NamedTemporaryFile(prefix="streamreg-") as scratch:
        extents = []
        with pa.OSFile(scratch.name, "wb") as sink:
            for band in bands:
                start, writer = sink.tell(), None
                for batch in band:
                    with storage_errors(what):
                        writer = writer or pa.ipc.new_stream(sink, batch.schema)
                        writer.write_batch(batch)
                extents.append((start, sink.tell() - start))
        with pa.OSFile(scratch.name) as copy:
            yield from _side_by_side([pa.ipc.open_stream(copy.get_stream(*e)) for e in extents])
