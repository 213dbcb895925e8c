"""Which reader a file needs."""

import re

from streamreg.settings import Settings
from streamreg.sources.file import File, Reader
from streamreg.sources.files.ipc import IpcReader
from streamreg.sources.files.parquet import ParquetReader
from streamreg.sources.text.delimited import CsvReader
from streamreg.sources.text.ndjson import NdjsonReader
from streamreg.sources.text.reader import TextReader
from streamreg.sources.text.unpacking import first_bytes

READERS: dict[str, type[Reader]] = {
    "csv": CsvReader,
    "parquet": ParquetReader,
    "ndjson": NdjsonReader,
    "ipc": IpcReader,
}
_SUFFIXES = {
    **dict.fromkeys(("csv", "tsv", "psv"), "csv"),
    **dict.fromkeys(("parquet", "pq", "parq"), "parquet"),
    **dict.fromkeys(("ndjson", "jsonl", "json"), "ndjson"),
    **dict.fromkeys(("arrow", "arrows", "ipc", "feather"), "ipc"),
}
_OPENINGS = {rb"PAR1": "parquet", rb"ARROW1|\xff{4}": "ipc", rb"(\xef\xbb\xbf)?\s*\{": "ndjson"}


def reader_of(file: File, settings: Settings) -> type[Reader]:
    """By the `format` setting, else by the file's name, else by its first bytes."""
    suffix = re.sub(r"\.(gz|gzip|zst|zstd|bz2)$", "", file.name.lower()).rpartition(".")[2]
    if format := settings.format or _SUFFIXES.get(suffix):
        return READERS[format]
    start = first_bytes(file)
    return READERS[next((f for mark, f in _OPENINGS.items() if re.match(mark, start)), "csv")]


def open_reader(file: File, settings: Settings) -> Reader:
    return reader_of(file, settings)(file, settings)


def is_text(file: File, settings: Settings) -> bool:
    return issubclass(reader_of(file, settings), TextReader)


def is_empty(file: File, settings: Settings) -> bool:
    """Jobs leave empty parts behind. Those of a text format have not even a header."""
    return not file.size and is_text(file, settings)
