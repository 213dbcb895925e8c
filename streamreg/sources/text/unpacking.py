"""From a file's stored bytes, which may be remote, compressed or in any encoding, to UTF-8."""

import codecs
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

import pyarrow as pa
from isal import igzip

from streamreg.errors import DataError, UsageError
from streamreg.sources.file import File
from streamreg.sources.text.foreign import WORKBOOK, refuse_foreign

_CODECS = {
    rb"\x1f\x8b": "gzip",
    rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18": "zstd",
    rb"BZh\d(1AY|\x17rE)": "bz2",
    rb"\xfd7zXZ": "xz",
    rb"PK\x03\x04": "zip",
}
_SIGNATURE_BYTES = 512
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

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self.offset = offset + (0, self.offset, self._size)[whence]
        return self.offset

    def readinto(self, buffer: Any) -> int:
        data = self._read_at(self.offset, len(buffer)) if self.offset < self._size else b""
        buffer[: len(data)] = data
        self.offset += len(data)
        return len(data)


def is_utf8(encoding: str) -> bool:
    try:
        "".encode(encoding)  # Which refuses the codecs that are not for text, such as hex.
        codecs.getincrementaldecoder(encoding)("replace").decode(b"")
    except (LookupError, UnicodeError):
        raise UsageError(f"There is no encoding {encoding!r}.", "encoding") from None
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def open_text(file: File, encoding: str) -> Iterator[Text]:
    recoded = not is_utf8(encoding)
    with file.decoding("compressed as it claims"), file.open() as handle:
        start = file.read_at(handle, 0, _SIGNATURE_BYTES)
        codec = next((name for mark, name in _CODECS.items() if re.match(mark, start)), None)
        handle.seek(0)
        stream: Any = (
            io.BufferedReader(_Bytes(file, handle), _REQUEST_BYTES) if file.remote else handle
        )
        try:
            if codec:
                stream = _unpacked(stream, codec, file.name)
                start = stream.peek(_SIGNATURE_BYTES)
            refuse_foreign(start, file.name)
            if codec and start.startswith((b"PAR1\x15", b"ARROW1\0")):
                raise DataError(f"{file.name} holds a Parquet or Arrow file. Unpack it first.")
            if recoded:
                stream = pa.transcoding_input_stream(pa.input_stream(stream), encoding, "utf-8")
            buffered = stream if hasattr(stream, "peek") else io.BufferedReader(stream)
            yield Text(buffered, bool(codec), not (codec or recoded), stream is handle)
        except UnicodeError:
            raise DataError(f"{file.name} is not in {encoding}. Set encoding to its own.") from None
        except (zipfile.BadZipFile, zlib.error, lzma.LZMAError) as error:
            raise OSError(error) from None  # Which `decoding` reports as damage.


def _unpacked(stream: Any, codec: str, name: str) -> Any:
    if codec == "gzip":
        return igzip.IGzipFile(mode="rb", fileobj=stream)
    if codec == "xz":
        return lzma.LZMAFile(stream)
    if codec == "zip":
        return _only_member(zipfile.ZipFile(stream), name)
    return io.BufferedReader(pa.input_stream(stream, compression=codec))


def _only_member(archive: zipfile.ZipFile, name: str) -> IO[bytes]:
    # Folders are left out, and the hidden files that macOS adds.
    members = [path for path in archive.namelist() if not re.search(r"(^|/)(\.[^/]*)?$", path)]
    if {"[Content_Types].xml", "mimetype"} & {*members}:
        raise DataError(f"{name} is {WORKBOOK}")
    if len(members) != 1:
        raise DataError(f"{name} is a zip archive of {len(members)} files. Unpack it first.")
    try:
        return io.BufferedReader(archive.open(members[0]))  # type: ignore[type-var]
    except RuntimeError as error:  # It needs a password, or an unusual method.
        raise DataError(f"{name} is a zip archive. Unpack it first ({error}).") from None


def first_bytes(file: File) -> bytes:
    with open_text(file, "utf-8") as text:
        return bytes(text.stream.read(_SIGNATURE_BYTES)).removeprefix(codecs.BOM_UTF8)


def decode(line: bytes, file: File, number: int) -> str:
    try:
        return line.decode()
    except UnicodeDecodeError as error:
        around = repr(line[max(error.start - 12, 0) : error.end + 12].strip())[1:]
        raise DataError(
            f"{file.name}, line {number}: {around} is not UTF-8. "
            "Set encoding, such as cp1252, latin-1 or utf-16."
        ) from None
