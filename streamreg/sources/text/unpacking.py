"""From a file's stored bytes, which may be remote, compressed or in any encoding, to UTF-8."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import pyarrow as pa
from isal import igzip

from streamreg.errors import DataError, UsageError
from streamreg.sources.file import File

_CODECS = {rb"\x1f\x8b": "gzip", rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18": "zstd", rb"BZh\d1AY": "bz2"}
_REQUEST_BYTES = 2**23
_LINE_BYTES = 2**16  # How far to look for the end of a line.


@dataclass(frozen=True)
class Text:
    stream: Any  # A buffered reader.
    compressed: bool
    verbatim: bool  # Whether it is the file's bytes just as they are stored.
    seekable: bool

    @property
    def at_end(self) -> bool:
        return not self.stream.peek(1)

    def lines(self, size: int) -> bytes:
        """The next `size` bytes, and the rest of their last line if that is short."""
        stream: IO[bytes] = self.stream
        if not self.seekable:
            return stream.read(size) + stream.readline(_LINE_BYTES)
        # Joining two reads would copy the block, which takes twice as long as reading it.
        start = stream.tell()
        stream.seek(start + size)
        size += len(stream.readline(_LINE_BYTES))
        stream.seek(start)
        return stream.read(size)


class _Bytes(io.RawIOBase):
    """A file read by offset, so that a failed request to an object store can be made again."""

    def __init__(self, file: File, handle: pa.NativeFile) -> None:
        self._read_at, self._size, self.offset = partial(file.read_at, handle), file.size, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self._read_at(self.offset, len(buffer)) if self.offset < self._size else b""
        buffer[: len(data)] = data
        self.offset += len(data)
        return len(data)


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[Text]:
    try:
        "".encode(encoding)
        recoded = codecs.lookup(encoding).name not in ("utf-8", "utf-8-sig")
    except LookupError:
        raise UsageError(f"There is no encoding {encoding!r}.", "encoding") from None
    with file.decoding("compressed as it claims"), file.open() as handle:
        start = file.read_at(handle, 0, 8)
        codec = next((name for mark, name in _CODECS.items() if re.match(mark, start)), None)
        handle.seek(0)
        stream: Any = (
            io.BufferedReader(_Bytes(file, handle), _REQUEST_BYTES) if file.remote else handle
        )
        if codec == "gzip":
            stream = igzip.IGzipFile(mode="rb", fileobj=stream)
        elif codec:
            stream = pa.input_stream(stream, compression=codec)
        if recoded:
            stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
        buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
        try:
            yield Text(buffered, bool(codec), not (codec or recoded), stream is handle)
        except UnicodeError:
            raise DataError(f"{file.name} is not in {encoding}. Set encoding to its own.") from None


def first_bytes(file: File) -> bytes:
    with open_text(file, "utf-8") as text:
        return bytes(text.stream.read(64))


def decode(line: bytes, file: File, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        around = repr(line[max(error.start - 12, 0) : error.end + 12].strip())[1:]
        raise DataError(
            f"{file.name}, line {number}: {around} is not UTF-8. "
            "Set encoding, such as cp1252, latin-1 or utf-16."
        ) from None
