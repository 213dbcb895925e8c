"""Writing tables: as CSV that a spreadsheet will not execute, Parquet, NDJSON or Arrow."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from functools import partial
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import polars as pl
import pyarrow as pa

from streamreg.errors import DataError, UsageError
from streamreg.model.overwrite import OutputKind
from streamreg.sources.files.listing import list_files
from streamreg.storage import redact

_ARROW = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc",
    ".ipc": "ipc",
    ".feather": "ipc",
}
_SEPARATORS = {".csv": ",", ".txt": ",", "": ",", ".tsv": "\t", ".ndjson": None, ".jsonl": None}
_COMPRESSION = {".gz": "gzip", ".zst": "zstd"}
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_GROUP_BYTES = 8 << 20
# A spreadsheet takes text that begins so for a formula, unless it is only a signed number.
# Such text is written with a leading apostrophe.
_FORMULA = r"^[=+\-@\t\r]"
_SIGNED = r"^[-+][\d.,]*([eE][-+]?\d+)?$"
# How a header of predictions ends, or a first record of them.
_PREDICTION_COLUMNS = re.compile(
    rb'(^|[,\t])prediction(([,\t]lower[,\t]upper)?$|[,\t]"?probability_)'
    rb'|[{,]"prediction":[^,]+(,"lower":[^,]+,"upper":[^,]+)?\}$'
    rb'|[{,]"prediction":(null|"([^"\\]|\\.)*"),"probability_'
)
_COEFFICIENT_COLUMNS = re.compile(
    rb'std_error[,\t]t[,\t]p[,\t]lower[,\t]upper$|"std_error":.*"upper":'
)


class Writer(NamedTuple):
    """`render` may run on any thread; `write` must get its results in order."""

    render: Callable[[pl.DataFrame], Any]
    write: Callable[[Any], object]


def _has_columns(last: re.Pattern[bytes], path: str) -> bool:
    """Whether a file's columns end as a command's output does, in the format of its name."""
    from pyarrow.parquet import read_schema  # Slow to import, and a new output does without it.

    suffix = PurePath(redact(path).lower()).suffix
    with list_files(path)[0].open() as handle:
        try:
            if suffix in _ARROW:
                is_ipc = _ARROW[suffix] == "ipc"
                schema = pa.ipc.open_file(handle).schema if is_ipc else read_schema(handle)
                header = ",".join(schema.names).encode()
            else:
                stream = pa.input_stream(handle, compression=_COMPRESSION.get(suffix))
                header = io.BufferedReader(stream).readline(_GROUP_BYTES)
        except (pa.ArrowException, OSError):
            return False
    return not header or last.search(header.rstrip(b"\r\n")) is not None


PREDICTIONS = OutputKind("a table of predictions", partial(_has_columns, _PREDICTION_COLUMNS))
COEFFICIENTS = OutputKind("a table of coefficients", partial(_has_columns, _COEFFICIENT_COLUMNS))


def is_table_name(name: str) -> bool:
    return PurePath(name.lower()).suffix in {*_ARROW, *_SEPARATORS, *_COMPRESSION} - {""}


def csv_lines(rows: Iterable[Iterable[object]], separator: str = ",") -> bytes:
    """A few rows, as `_csv_body` writes many. Through polars, even one takes 2 ms."""
    lines = (separator.join(_cell(value, separator) for value in row) + "\n" for row in rows)
    return "".join(lines).encode()


def _cell(value: object, separator: str) -> str:
    if not isinstance(value, str):
        return "" if value is None else str(value).lower()
    text = f"'{value}" if re.match(_FORMULA, value) and not re.fullmatch(_SIGNED, value) else value
    is_plain = text and {*text}.isdisjoint(f'{separator}"\r\n')
    return text if is_plain else '"' + text.replace('"', '""') + '"'


def _csv_body(table: pl.DataFrame, separator: str) -> bytes:
    for name in (name for name, dtype in table.schema.items() if dtype.is_nested()):
        wrapped = table[name].to_frame("v").to_struct().struct.json_encode()  # {"v":…}
        cells = wrapped.str.strip_prefix('{"v":').str.strip_suffix("}").replace("null", None)
        table = table.with_columns(cells.alias(name))
    if texts := [at for at, dtype in enumerate(table.dtypes) if dtype in _TEXT_TYPES]:
        text = pl.nth(texts).cast(pl.String)
        risky = text.str.contains(_FORMULA) & ~text.str.contains(_SIGNED)
        table = table.with_columns(pl.when(risky).then(text.str.replace("^", "'")).otherwise(text))
    blank = '""' if table.width == 1 else ""  # An empty line would not be read back as a row.
    out = io.BytesIO()
    table.write_csv(out, include_header=False, separator=separator, null_value=blank)
    return out.getvalue()


def table_writer(file: IO[bytes], name: str, columns: list[str]) -> AbstractContextManager[Writer]:
    """Writes tables with these columns to `file`, in the format that its `name` calls for."""
    path = PurePath(name.lower())
    if path.suffix in _ARROW:
        return _arrow_writer(file, _ARROW[path.suffix], columns)
    compression = _COMPRESSION.get(path.suffix)
    suffix = (path.with_suffix("") if compression else path).suffix
    if suffix in _SEPARATORS:
        return _text_writer(file, _SEPARATORS[suffix], compression, columns)
    raise UsageError(
        f"Cannot tell the format of {name}: end it in .csv, .parquet, .ndjson or .arrow."
    )


@contextmanager
def _text_writer(
    file: IO[bytes], separator: str | None, compression: str | None, columns: list[str]
) -> Iterator[Writer]:
    """Without a `separator`, NDJSON."""

    def compressed(text: bytes) -> bytes:  # Both kinds allow one member after another.
        return bytes(pa.compress(text, compression)) if compression else text

    def render(table: pl.DataFrame) -> bytes:
        text = _csv_body(table, separator) if separator else table.write_ndjson().encode()
        return compressed(text)

    # The header waits for the first rows, so that an early error leaves no output.
    waiting = [compressed(csv_lines([columns], separator) if separator else b"")]

    def write(text: bytes) -> None:
        file.writelines([*waiting, text])
        waiting.clear()

    yield Writer(render, write)
    file.writelines(waiting)


@contextmanager
def _arrow_writer(file: IO[bytes], kind: str, columns: list[str]) -> Iterator[Writer]:
    with ExitStack() as closing:
        groups = _RowGroups(lambda schema: closing.enter_context(_open(file, kind, schema)))
        yield Writer(pl.DataFrame.to_arrow, groups.add)
        if groups.schema is None:
            groups.add(pl.DataFrame(schema=dict.fromkeys(columns, pl.Float64)).to_arrow())
        groups.flush()


def _open(file: IO[bytes], kind: str, schema: pa.Schema) -> Any:
    if kind == "ipc":
        return pa.ipc.new_file(file, schema)
    from pyarrow.parquet import ParquetWriter  # Slow to import, and other formats do without it.

    labels = [field.name for field in schema if not pa.types.is_floating(field.type)]
    return ParquetWriter(file, schema, use_dictionary=labels)


class _RowGroups:
    """Gathers small tables into large ones, all with the types of the first."""

    def __init__(self, open_writer: Callable[[pa.Schema], Any]) -> None:
        self._open_writer = open_writer
        self._writer: Any = None
        self._waiting: list[pa.Table] = []
        self.schema: pa.Schema | None = None

    def add(self, table: pa.Table) -> None:
        if self.schema is None:
            self.schema = pa.schema((field.name, _lasting(field.type)) for field in table.schema)
        try:
            self._waiting.append(table.cast(self.schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"A kept column has another type in a later file: {error}") from None
        if sum(part.nbytes for part in self._waiting) > _GROUP_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            self._writer = self._writer or self._open_writer(self.schema)
            self._writer.write_table(pa.concat_tables(self._waiting))
            self._waiting.clear()


def _lasting(dtype: pa.DataType) -> pa.DataType:
    """A type that later tables fit too: their dictionaries differ, and their nulls may be text."""
    return pa.large_string() if pa.types.is_dictionary(dtype) or pa.types.is_null(dtype) else dtype
