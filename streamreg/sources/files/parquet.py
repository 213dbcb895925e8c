"""Parquet: a piece is a run of row groups, decoded in memory that does not depend on their size."""

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import lru_cache
from tempfile import gettempdir
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from streamreg.scratch import Scratch
from streamreg.settings import Settings
from streamreg.sources.arrow_types import first_level, is_ordered
from streamreg.sources.bags import entry_types
from streamreg.sources.base import Chunk, Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.file import File, Reader
from streamreg.sources.files.download import ahead, fetch_ranges
from streamreg.sources.typed import (
    Cutter,
    Header,
    Loaded,
    chunk_rows,
    gather,
    has_fixed_width,
    is_text,
    kind_of_field,
    piece_rows,
    rows_that_fit,
)
from streamreg.storage import storage_errors

# Without a buffer size, pyarrow reads each column's whole chunk into memory. What it buffers is
# copied once more, so the buffer holds only what it reads to find a page's header.
_BUFFER_BYTES = 2**14
# An open column holds a page and a dictionary, about 2 MB, so a wide group is read in bands.
_OPEN_COLUMN_BYTES = 2**21
_BAND_COLUMNS = 16
_FEW_COLUMNS = 28  # With up to this many, each thread can afford a reader of its own.
_GIANT_ROWS = 2**22  # A longer row group is always shared between the threads.
_PROBE_ROWS = 256  # The first batch of texts or lists, which shows how long their cells are.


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
        with self.file.decoding("Parquet"):
            stored = self._schema.field(self.header.position(column))
            return kind_of_field(stored, find_column(column, self.settings.categorical) is not None)

    def first_level(self, column: str) -> str | None:
        """The dictionary of each row group lists the levels in their order, used or not."""
        stored = self._schema.field(self.header.position(column))
        if not is_ordered(stored.type):
            return None
        with self.file.decoding("Parquet"), self.file.open() as handle:
            parquet = pq.ParquetFile(
                handle, metadata=self._footer, pre_buffer=False, buffer_size=_BUFFER_BYTES
            )
            for batch in parquet.iter_batches(1, columns=[stored.name], use_threads=False):
                return first_level(batch.column(0))
        return None

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        file = self.file
        fields = {name: self._schema.field(i) for name, i in self.header.positions(reading).items()}
        labels = {name for name, kind in reading.columns if kind is Kind.TEXT}
        labels -= {name for name, kind in reading.columns if kind is not Kind.TEXT}
        cutter = Cutter(reading, Notation.of(self.settings), file.name, file.number)
        names = {name: stored.name for name, stored in fields.items()}
        encoded = sorted(names[name] for name in labels if is_text(fields[name].type))
        # A row group may have more levels than the stored type's indices can count.
        categorical = [f.name for f in fields.values() if pa.types.is_dictionary(f.type)]
        for name in (name for name, kind in reading.columns if kind is Kind.BAG):
            keys, _ = entry_types(fields[name].type) or (pa.null(), None)
            if pa.types.is_dictionary(keys):
                categorical.append(self._path_of_keys(names[name]))
            elif is_text(keys) and (name, Kind.RAW) not in reading.columns:
                encoded.append(self._path_of_keys(names[name]))
        step = piece_rows(reading)
        unsized = [f.name for f in fields.values() if not has_fixed_width(f.type)]
        runs = (
            RowGroups(file, cutter, names, encoded, categorical, unsized, groups, rows, first_row)
            for groups, rows, first_row in self._runs(step)
        )
        if reading.distributed:
            yield from runs
            return
        started = (replace(piece, download=piece.fetch()) for piece in runs)
        for piece in ahead(started, 1) if file.remote else runs:
            if not self._is_shared(piece, step):
                yield piece
                continue
            for batch in piece.decoded(max(step // 4, chunk_rows(reading)), reading.parallel):
                # A wide group comes whole. An even number of equal parts keeps the threads level.
                parts = 2 * math.ceil(batch.rows / (2 * step))
                yield from (
                    batch.split(math.ceil(batch.rows / parts)) if batch.rows > step else [batch]
                )

    def _path_of_keys(self, bag: str) -> str:
        """Such as tags.list.element; each writer has its own names for the inner levels."""
        paths: Iterator[str] = (leaf.path for leaf in self._footer.schema)
        return next(p for p in paths if p.startswith(f"{bag}.") and p not in self._schema.names)

    @staticmethod
    def _is_shared(piece: "RowGroups", step: int) -> bool:
        """Whether to decode a piece here, its columns in parallel, and let workers share the rows.

        A row group cannot be entered midway, so a giant or lone one would occupy a single thread.
        And a reader on each thread would multiply the memory that many open columns hold.
        """
        costly = len(piece.names) > _FEW_COLUMNS and not piece.wide
        return piece.rows > (step if piece.lone else 2 * step if costly else _GIANT_ROWS)

    def _runs(self, step: int) -> Iterator[tuple[range, int, int]]:
        """Row groups, joined while they stay within `step` rows; their row count and first row."""
        first, rows, first_row = 0, 0, 0
        for index in range(self._footer.num_row_groups):
            size = self._footer.row_group(index).num_rows
            if rows and rows + size > step:
                yield range(first, index), rows, first_row
                first, rows, first_row = index, 0, first_row + rows
            rows += size
        if rows:
            yield range(first, self._footer.num_row_groups), rows, first_row


@dataclass(frozen=True)
class RowGroups:
    """A piece: consecutive row groups of one file."""

    file: File
    cutter: Cutter
    names: dict[str, str]  # Each column's name in the file.
    encoded: list[str]  # The text columns that are wanted as dictionaries.
    categorical: list[str]  # The columns that were dictionaries when they were written.
    unsized: list[str]  # The columns whose cells may be of any size: texts and lists.
    groups: range
    rows: int
    first_row: int
    download: Future[Scratch] | None = field(default=None, compare=False)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"download": None}

    @property
    def lone(self) -> bool:
        """Whether it is most of the data, so that the other threads would have little to read."""
        return bool(2 * self.rows * self.file.share > _footer(self.file).num_rows)

    @property
    def wide(self) -> bool:
        """Whether it has too many columns to open at once, so that they are read in bands."""
        reading = self.cutter.reading
        room = reading.memory // 2 if reading.lean else reading.memory
        return len(self.names) > max(room // _OPEN_COLUMN_BYTES, _BAND_COLUMNS)

    def chunks(self) -> Iterator[Chunk]:
        for rows in self.decoded(chunk_rows(self.cutter.reading)):
            yield from rows.chunks()

    def _stored_chunks(self, columns: Iterable[str]) -> Iterator[pq.ColumnChunkMetaData]:
        footer, wanted = _footer(self.file), set(columns)
        paths = (footer.schema.column(i).path for i in range(footer.num_columns if wanted else 0))
        leaves = [i for i, path in enumerate(paths) if {path, path.partition(".")[0]} & wanted]
        return (footer.row_group(group).column(leaf) for group in self.groups for leaf in leaves)

    def _dictionaries(self) -> list[str]:
        """The text columns that are stored as dictionaries, at under three bytes a row.

        pyarrow cannot decode delta-encoded text into one, and for plain text it would build a
        dictionary of the whole row group and copy that for every batch.
        """
        plain = {
            chunk.path_in_schema
            for chunk in self._stored_chunks(self.encoded)
            if "DELTA" in "".join(chunk.encodings)
            or chunk.total_uncompressed_size > 3 * chunk.num_values + 2**18
        }
        return [name for name in self.encoded if name not in plain]

    def fetch(self) -> Future[Scratch]:
        """Start to download the needed column chunks."""
        ranges = []
        for chunk in self._stored_chunks(self.names.values()):
            start = min(
                filter(None, (chunk.dictionary_page_offset, chunk.data_page_offset)), default=0
            )
            ranges.append((start, start + chunk.total_compressed_size))
        return fetch_ranges(self.file, ranges)

    def decoded(self, batch_rows: int, parallel: bool = False) -> Iterator[Loaded]:
        with self.file.decoding("Parquet"), ExitStack() as stack:
            if self.file.remote:
                copy = (self.download or self.fetch()).result()
                handle = stack.enter_context(pa.OSFile(copy.name))
            else:
                handle = stack.enter_context(self.file.open())
            dictionaries = self._dictionaries() + self.categorical
            parquet = pq.ParquetFile(
                handle,
                metadata=_footer(self.file),
                read_dictionary=dictionaries,
                pre_buffer=False,
                buffer_size=_BUFFER_BYTES,
                coerce_int96_timestamp_unit="us",  # Nanoseconds overflow after the year 2262.
                page_checksum_verification=True,
            )
            batches = self._batches(
                parquet, batch_rows, parallel, {*self.unsized} - {*dictionaries}
            )
            read = 0
            for rows in gather(self.cutter, batches, self.names, self.first_row):
                read += rows.rows
                yield rows
            if read != self.rows:
                raise pa.ArrowInvalid(f"{read:,} rows where its footer promises {self.rows:,}")
        self.file.check_unchanged()

    def _batches(
        self, parquet: pq.ParquetFile, batch_rows: int, parallel: bool, unsized: set[str]
    ) -> Iterator[pa.RecordBatch]:
        """All columns at once; or, for a wide group, band by band into memory or through disk."""
        reading = self.cutter.reading

        def read(columns: list[str], rows: int) -> Iterator[pa.RecordBatch]:
            yield from parquet.iter_batches(rows, self.groups, columns, use_threads=parallel)

        columns = list(dict.fromkeys(self.names.values()))
        bands = (columns[i : i + _BAND_COLUMNS] for i in range(0, len(columns), _BAND_COLUMNS))
        if not self.wide or len(self.groups) > 1:
            # The footer does not tell how long the cells are, so each batch sizes the next.
            for batch in read(columns, min(batch_rows, _PROBE_ROWS) if unsized else batch_rows):
                fitting = rows_that_fit(batch_rows, map(batch.column, unsized), reading)
                parquet.reader.set_batch_size(fitting)
                yield batch
        elif (size := self._decoded_bytes(unsized)) <= reading.memory * (2 if self.lone else 1):
            # The copy sheds the decoder's spare capacity, which can double a column's size.
            yield _side_by_side([pa.concat_batches(list(read(band, self.rows))) for band in bands])
        else:
            rows = min(batch_rows, self.rows * reading.memory // (4 * size) + 1)
            yield from _through_disk((read(band, 8 * rows) for band in bands), rows)

    def _decoded_bytes(self, unsized: set[str]) -> int:
        stored = sum(chunk.total_uncompressed_size for chunk in self._stored_chunks(unsized))
        return int(8 * self.rows * len(self.names) + stored)


def _side_by_side(parts: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    """Join batches that hold different columns of the same rows."""
    names = [name for part in parts for name in part.schema.names]
    return pa.record_batch([column for part in parts for column in part.columns], names=names)


def _through_disk(bands: Iterable[Iterator[pa.RecordBatch]], rows: int) -> Iterator[pa.RecordBatch]:
    """Decode each band in turn to a temporary file, then read them back `rows` at a time."""
    with Scratch() as scratch:
        scratch.create_file().close()
        extents = []
        # Not "wb": ext4 flushes a file that was truncated, and these pages need never reach disk.
        with pa.OSFile(scratch.name, "ab") as sink:
            for band in bands:
                start, writer = sink.tell(), None
                for batch in band:
                    with storage_errors(f"write to {gettempdir()} (set TMPDIR to move from it)"):
                        writer = writer or pa.ipc.new_stream(sink, batch.schema)
                        writer.write_table(pa.Table.from_batches([batch]), rows)
                extents.append((start, sink.tell() - start))
        with pa.OSFile(scratch.name) as copy:
            streams = [pa.ipc.open_stream(copy.get_stream(*extent)) for extent in extents]
            yield from map(_side_by_side, zip(*streams, strict=True))
