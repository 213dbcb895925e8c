"""Writing tables: as CSV that a spreadsheet will not execute, Parquet, NDJSON or Arrow."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePath
from typing import IO, Any, NamedTuple

import polars as pl
import pyarrow as pa

from streamreg.errors import DataError, UsageError

_BINARY = {
    ".parquet": "parquet",
    ".pq": "parquet",
    ".arrow": "ipc",
    ".ipc": "ipc",
    ".feather": "ipc",
}
_TEXT = {".ndjson": "ndjson", ".jsonl": "ndjson", ".tsv": "\t", ".csv": ",", ".txt": ",", "": ","}
_COMPRESSION = {".gz": "gzip", ".zst": "zstd"}
_TEXT_TYPES = (pl.String, pl.Categorical, pl.Enum)
_GROUP_BYTES = 8 << 20


class Writer(NamedTuple):
    """`render` may run on any thread; `write` must get its results in order."""

    render: Callable[[pl.DataFrame], Any]
    write: Callable[[Any], object]


def csv_bytes(table: pl.DataFrame, header: bool = True, separator: str = ",") -> bytes:
    """Text that a spreadsheet would take for a formula gets a leading apostrophe."""
    if texts := [name for name, dtype in table.schema.items() if dtype in _TEXT_TYPES]:
        table = table.with_columns(
            _inert(pl.nth(*map(table.get_column_index, texts)).cast(pl.String))
        )
    if header:
        names = pl.DataFrame({"name": table.columns}).select(_inert(pl.col("name")))
        table = table.rename(dict(zip(table.columns, names["name"], strict=True)))
    # An empty line would not be read back as a row.
    blank = '""' if table.width == 1 else ""
    table.write_csv(
        out := io.BytesIO(), include_header=header, separator=separator, null_value=blank
    )
    return out.getvalue()


def _inert(text: pl.Expr) -> pl.Expr:
    risky = text.str.contains(r"^[=+\-@\t\r]") & ~text.str.contains(r"^[-+][\d.,]*([eE][-+]?\d+)?$")
    return pl.when(risky).then(text.str.replace("^", "'")).otherwise(text)


@contextmanager
def table_writer(file: IO[bytes], name: str, columns: list[str]) -> Iterator[Writer]:
    """Writes tables with these columns to `file`, in the format that its `name` calls for."""
    path = PurePath(name.lower())
    compression = _COMPRESSION.get(path.suffix)
    suffix = (path.with_suffix("") if compression else path).suffix
    if suffix in _BINARY and not compression:
        with _arrow_writer(file, _BINARY[suffix], columns) as append:
            yield Writer(pl.DataFrame.to_arrow, append)
        return
    if suffix not in _TEXT:
        raise UsageError(
            f"Cannot tell the format of {name}: end it in .csv, .parquet, .ndjson or .arrow."
        )

    def compressed(text: bytes) -> bytes:  # Both formats allow one member after another.
        return bytes(pa.compress(text, compression)) if compression else text

    def render(table: pl.DataFrame) -> bytes:
        if _TEXT[suffix] == "ndjson":
            return compressed(table.write_ndjson().encode())
        return compressed(csv_bytes(table, False, _TEXT[suffix]))

    headers = (
        []
        if _TEXT[suffix] == "ndjson"
        else [csv_bytes(pl.DataFrame(schema=columns), True, _TEXT[suffix])]
    )

    def write(text: bytes) -> None:  # The header waits, so that an early error leaves no output.
        if headers:
            file.write(compressed(headers.pop()))
        file.write(text)

    yield Writer(render, write)
    write(b"")


@contextmanager
def _arrow_writer(
    file: IO[bytes], kind: str, columns: list[str]
) -> Iterator[Callable[[Any], None]]:
    import pyarrow.parquet as pq

    writer: Any = None
    schema: Any = None
    waiting: list[pa.Table] = []

    def flush() -> None:
        nonlocal writer
        if writer is None and kind == "parquet":
            texts = [field.name for field in schema if not pa.types.is_floating(field.type)]
            writer = closing.enter_context(pq.ParquetWriter(file, schema, use_dictionary=texts))
        elif writer is None:
            writer = closing.enter_context(pa.ipc.new_file(file, schema))
        writer.write_table(pa.concat_tables(waiting))
        waiting.clear()

    def write(table: pa.Table) -> None:
        nonlocal schema
        if schema is None:
            plain = (
                pa.large_string()
                if pa.types.is_dictionary(f.type) or pa.types.is_null(f.type)
                else f.type
                for f in table.schema
            )
            schema = pa.schema(zip(table.column_names, plain, strict=True))
        try:
            waiting.append(table.cast(schema))
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
            raise DataError(f"A kept column has another type in a later file: {error}") from None
        if sum(part.nbytes for part in waiting) > _GROUP_BYTES:
            flush()

    with ExitStack() as closing:
        yield write
        if schema is None:
            write(pl.DataFrame(schema=dict.fromkeys(columns, pl.Float64)).to_arrow())
        if waiting:
            flush()
