"""Arrow IPC: files (Feather), whose batches can be read apart, and streams, which cannot."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from streamreg.settings import Settings
from streamreg.sources.arrow_types import admit, first_level, is_ordered, without_pandas_intervals
from streamreg.sources.base import Chunk, Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.file import File, Reader
from streamreg.sources.typed import Cutter, Header, Loaded, gather, kind_of_field, piece_rows

_ONE_PIECE_BYTES = 2**26  # A longer stream is decoded on one thread, and its rows shared out.


@contextmanager
def _opened(file: File, fields: list[int] | None = None) -> Iterator[Any]:
    options = pa.ipc.IpcReadOptions(included_fields=fields, use_threads=False)

    def open_reader(handle: pa.NativeFile) -> Any:
        if file.read_at(handle, 0, 6) != b"ARROW1":
            handle.seek(0)
            return pa.ipc.open_stream(handle, options=options)
        # Mapped, so that a slice of a giant batch costs only its own pages.
        return pa.ipc.open_file(
            handle if file.remote else pa.memory_map(file.path), options=options
        )

    with file.decoding("Arrow IPC"), file.open() as handle:
        try:
            reader = open_reader(handle)
        except TypeError:
            with without_pandas_intervals():
                reader = open_reader(handle)
        yield reader


def _validated(batch: pa.RecordBatch) -> pa.RecordBatch:
    """pyarrow takes the lengths that a file declares on trust. This reads no values."""
    batch.validate()
    return batch


class IpcReader(Reader):
    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        with _opened(file) as reader:
            self._schema = reader.schema
            self._seekable = hasattr(reader, "get_batch")
            if self._seekable:
                self.estimated_rows = reader.count_rows()
            else:
                batch = next(map(_validated, reader), None)
                self.estimated_rows = len(batch) * file.size // max(batch.nbytes, 1) if batch else 0
        self.header = Header(self._schema.names, file.name)

    def kind(self, column: str) -> Kind | None:
        with self.file.decoding("Arrow IPC"):
            stored = self._schema.field(self.header.position(column))
            return kind_of_field(stored, find_column(column, self.settings.categorical) is not None)

    def first_level(self, column: str) -> str | None:
        position = self.header.position(column)
        stored = self._schema.field(position)
        if not is_ordered(stored.type):
            return None
        with _opened(self.file, [position]) as reader:
            seekable = self._seekable
            batches = (
                map(reader.get_batch, range(reader.num_record_batches)) if seekable else reader
            )
            levels = (first_level(admit(batch.column(0), stored.metadata)) for batch in batches)
            return next((level for level in levels if level is not None), None)

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        file, positions = self.file, self.header.positions(reading)
        whole = Batches(
            file,
            Cutter(reading, Notation.of(self.settings), file.name, file.number),
            {name: self._schema.field(position).name for name, position in positions.items()},
            sorted(set(positions.values())) or [0],
            file.first_row,
        )
        if self._seekable:
            yield from self._ranges(whole, piece_rows(reading))
        elif file.size <= _ONE_PIECE_BYTES:
            yield whole
        else:
            yield from whole.decoded()

    def _ranges(self, whole: "Batches", step: int) -> Iterator[Piece]:
        """Pieces of about `step` rows: runs of small batches, and slices of large ones."""
        first, first_row, rows = 0, 0, 0
        with _opened(self.file, whole.fields[:1]) as reader:
            for index in range(reader.num_record_batches):
                batch = _validated(reader.get_batch(index))
                rows += batch.num_rows
                if rows < step and index + 1 < reader.num_record_batches:
                    continue
                # A batch that had to be decompressed would be so again for each slice of it.
                mapped = not any(b and b.is_mutable for b in batch.column(0).buffers())
                size = step if mapped and not self.file.remote and rows > 2 * step else rows
                for start in range(0, rows, max(size, 1)):
                    part = range(first, index + 1), start, size
                    yield replace(whole, first_row=first_row + start, part=part)
                first, first_row, rows = index + 1, first_row + rows, 0


@dataclass(frozen=True)
class Batches:
    """A piece: some of a file's record batches, or a whole stream."""

    file: File
    cutter: Cutter
    names: dict[str, str]
    fields: list[int]
    first_row: int
    part: tuple[range, int, int] | None = None  # Batches, and the offset and count of their rows.

    def decoded(self) -> Iterator[Loaded]:
        with _opened(self.file, self.fields) as batches:
            if self.part:
                indices, offset, rows = self.part
                table = pa.Table.from_batches(_validated(batches.get_batch(i)) for i in indices)
                batches = table.slice(offset, rows).to_batches()
            yield from gather(self.cutter, map(_validated, batches), self.names, self.first_row)
        self.file.check_unchanged()

    def chunks(self) -> Iterator[Chunk]:
        for rows in self.decoded():
            yield from rows.chunks()
