"""Which reader a file needs."""

import re

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.file import File, Reader
from streamreg.sources.files.delta import DeltaFile, DeltaReader
from streamreg.sources.files.ipc import IpcReader
from streamreg.sources.files.parquet import ParquetReader
from streamreg.sources.text.delimited import CsvReader
from streamreg.sources.text.ndjson import NdjsonReader
from streamreg.sources.text.reader import TextReader
from streamreg.sources.text.svmlight import SvmlightReader, looks_like_svmlight
from streamreg.sources.text.unpacking import first_bytes

READERS: dict[str, type[Reader]] = {
    "csv": CsvReader,
    "parquet": ParquetReader,
    "ndjson": NdjsonReader,
    "ipc": IpcReader,
    "svmlight": SvmlightReader,
}
_SUFFIXES = {
    **dict.fromkeys(("csv", "tsv", "psv"), "csv"),
    **dict.fromkeys(("parquet", "pq", "parq"), "parquet"),
    **dict.fromkeys(("ndjson", "jsonl", "json"), "ndjson"),
    **dict.fromkeys(("arrow", "arrows", "ipc", "feather"), "ipc"),
    **dict.fromkeys(("svm", "svmlight", "libsvm"), "svmlight"),
}
_OPENINGS = {rb"PAR1": "parquet", rb"ARROW1|\xff{4}": "ipc", rb"\s*(\[\s*)?\{": "ndjson"}
_PACKED = re.compile(r"\.(gz|gzip|zst|zstd|bz2|xz|zip)$", re.IGNORECASE)
_EMPTY_PACKED_BYTES = {"gz": 20, "bz2": 14, "zst": 9}  # No file of this size holds anything.


def reader_of(file: File, settings: Settings) -> type[Reader]:
    """By the `format` setting, else by the file's name, else by its first bytes."""
    if isinstance(file, DeltaFile):
        return DeltaReader
    if format := settings.format or _format_by_name(file):
        return READERS[format]
    start = first_bytes(file)
    return READERS[next((f for mark, f in _OPENINGS.items() if re.match(mark, start)), "csv")]


def _format_by_name(file: File) -> str | None:
    return _SUFFIXES.get(_PACKED.sub("", file.name.lower()).rpartition(".")[2])


def open_reader(file: File, settings: Settings) -> Reader:
    reader = reader_of(file, settings)
    assumed = (
        reader is CsvReader and settings.header and not (settings.format or settings.separator)
    )
    # A look costs a request if the file is remote, so there a name such as a.csv is trusted.
    worth_a_look = assumed and not file.number and not (file.remote and _format_by_name(file))
    if worth_a_look and looks_like_svmlight(first_bytes(file)):
        raise DataError(f"{file.name} looks like an svmlight file. Set format to svmlight.")
    return reader(file, settings)


def is_text(file: File, settings: Settings) -> bool:
    return issubclass(reader_of(file, settings), TextReader)


def is_empty(file: File, settings: Settings) -> bool:
    """Whether it is text without even a header, as the empty parts that jobs leave behind are.

    Only a file that is small enough to be empty is opened.
    """
    packed = _PACKED.search(file.name)
    if not file.size or (
        file.remote and packed and file.size == _EMPTY_PACKED_BYTES.get(packed[1])
    ):
        return is_text(file, settings)
    # gzip may store the file's name. Looking costs a request if the file is remote.
    packing = 32 + len(file.name.rpartition("/")[2]) if file.remote else 300
    if file.size > (packing if packed else 5) or not is_text(file, settings):
        return False
    return re.fullmatch(rb"\s{0,9}(\[\]\s{0,9})?", first_bytes(file)) is not None
