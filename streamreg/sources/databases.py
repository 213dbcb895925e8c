"""SQLite and PostgreSQL, through ADBC. The query is run once, and its rows are copied to disk.

So every pass sees the same rows, however the database changes, and the server works only once.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl
import pyarrow as pa

from streamreg import storage
from streamreg.errors import DataError, StorageError, UsageError
from streamreg.settings import FIELDS, Settings
from streamreg.sources.base import Kind, Reading, Source, find_column
from streamreg.sources.cleaning import Notation, infer_kind
from streamreg.sources.extras import import_extra
from streamreg.sources.files.copies import TableCopies, batches_of
from streamreg.sources.text.reader import HEAD_ROWS

# SQLAlchemy names its driver after a plus sign, which is passed over.
_SCHEME = re.compile(r"(sqlite|postgres(?:ql)?)(?:\+\w+)?://", re.IGNORECASE)
_ENCODED = r"""(?:[^%@/?#\s'"]|%[0-9a-fA-F]{2})"""
_PARAMETER = rf"\w+=(?:(?![&=]){_ENCODED}|/)*"
# In any other URL it is unclear where a password ends, so a part of it could reach a message.
_POSTGRES_ADDRESS = re.compile(
    rf"(?:{_ENCODED}*@)?{_ENCODED}*(?:/{_ENCODED}*)?(?:\?{_PARAMETER}(?:&{_PARAMETER})*)?"
)
_DRIVER_PREFIX = re.compile(r"^([A-Z_]+: )?(\[\w+\] )?((Failed to|Execution).*?: )?(ERROR: +)?")
_SQLITE_BATCH_CELLS = 2**19
_POSTGRES_BATCH_BYTES = 2**22


def is_database(path: str) -> bool:
    return _SCHEME.match(path) is not None


def open_database(url: str, settings: Settings) -> Source:
    _, system, address = _SCHEME.split(url, maxsplit=1)
    if not (query := re.sub(r"[\s;]+$", "", settings.query or "")):
        raise UsageError("A database needs query, such as 'SELECT * FROM trips'.", "query")
    query += "\n"  # It may end with a comment, and will be put in brackets.
    if system.lower() == "sqlite":
        return SqliteRows(_sqlite_path(address, ""), query, settings)
    if not _POSTGRES_ADDRESS.fullmatch(address):
        raise UsageError(
            "A PostgreSQL URL is written postgresql://user:password@host:port/database?key=value, "
            "with special characters percent-encoded, such as %40 for @ and %2F for /."
        )
    return PostgresRows(f"postgresql://{address}", query, settings)


def anchored(url: str, folder: str) -> str:
    """A database's URL, with a SQLite file's path made absolute, as seen from `folder`."""
    if not url.lower().startswith("sqlite"):
        return url
    path = _sqlite_path(url.partition("://")[2], folder)
    return "sqlite:///" + os.path.abspath(path).replace("%", "%25").replace("?", "%3F")


def _sqlite_path(address: str, folder: str) -> str:
    """sqlite:///data/a.db is a relative path in SQLAlchemy, and an absolute one elsewhere."""
    written = unquote(address.partition("?")[0])
    paths = [storage.join(folder, path) for path in (written.removeprefix("/"), written)]
    return next(filter(os.path.isfile, paths), paths[0])


class SqliteRows(TableCopies):
    """A SQLite column may hold values of any type, so they are read as a text file's cells are."""

    def __init__(self, path: str, query: str, settings: Settings) -> None:
        for name in ("format", "header", "separator", "encoding"):
            if getattr(settings, name) != FIELDS[name].default:
                raise UsageError(f"{name} has no effect on a database.", name)
        if not os.path.isfile(path):
            raise DataError(f"There is no file {path}.")
        super().__init__(_sqlite_batches(path, query), settings, f"the query on {path}", path)

    @property
    def parsed(self) -> bool:
        return True

    def _kinds_of(self, column: str) -> Iterator[Kind | None]:
        if next(super()._kinds_of(column)) is Kind.OTHER:
            yield Kind.OTHER
        categorical = find_column(column, self._settings.categorical) is not None
        for piece in self.pieces(Reading(((column, Kind.TEXT),))):
            for chunk in piece.chunks():
                cells = pl.Series(chunk.columns[column, Kind.TEXT]).drop_nulls().str.strip_chars()
                distinct = cells.unique(maintain_order=True).head(HEAD_ROWS)
                yield infer_kind(distinct, Notation.of(self._settings), categorical)


def _sqlite_batches(path: str, query: str) -> Iterator[pa.RecordBatch]:
    driver = import_extra("adbc_driver_sqlite.dbapi", "sqlite", "a SQLite database")
    with (
        _database_errors(driver, path),
        driver.connect(f"{Path(path).resolve().as_uri()}?mode=ro") as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute(f"SELECT * FROM ({query}) LIMIT 0")
        names = [column[0] for column in cursor.description]
        # The driver fixes each column's type from the first rows, and fails on a later value of
        # another. So all are cast to text, after a first row that is text even where they are null.
        quoted = ['"' + name.replace('"', '""') + '"' for name in names]
        first = ", ".join(f"'' AS {name}" for name in quoted)
        texts = ", ".join(f"CAST({name} AS TEXT)" for name in quoted)
        rows = _SQLITE_BATCH_CELLS // len(names)
        cursor.adbc_statement.set_options(**{"adbc.sqlite.query.batch_rows": str(rows)})
        cursor.execute(f"SELECT {first} UNION ALL SELECT {texts} FROM ({query})")
        batches = iter(cursor.fetch_record_batch())
        yield next(batches).slice(1)
        yield from batches


class PostgresRows(TableCopies):
    """NUMERIC values come as text, and stay so, which keeps every digit of an identifier."""

    def __init__(self, url: str, query: str, settings: Settings) -> None:
        self._declared: dict[str | None, Kind] = {}
        shown = storage.redact(url)
        super().__init__(self._batches(url, query), settings, f"the query on {shown}", shown)

    def _batches(self, url: str, query: str) -> Iterator[pa.RecordBatch]:
        driver = import_extra("adbc_driver_postgresql.dbapi", "postgres", "a PostgreSQL database")
        with (
            _database_errors(driver, storage.redact(url)),
            driver.connect(url) as connection,
            connection.cursor() as cursor,
        ):
            cursor.execute("SET TRANSACTION READ ONLY")
            size = {"adbc.postgresql.batch_size_hint_bytes": str(_POSTGRES_BATCH_BYTES)}
            cursor.adbc_statement.set_options(**size)
            cursor.execute(query)
            reader = cursor.fetch_record_batch()
            for field in reader.schema:
                if isinstance(field.type, pa.OpaqueType):  # Any but NUMERIC is the server's bytes.
                    is_number = field.type.type_name == "numeric"
                    self._declared[field.name.strip()] = Kind.NUMBER if is_number else Kind.OTHER
            for batch in batches_of(reader):
                yield pa.record_batch([*map(_from_postgres, batch.columns)], batch.schema.names)

    def _kinds_of(self, column: str) -> Iterator[Kind | None]:
        yield self._declared.get(find_column(column, self.columns))
        yield from super()._kinds_of(column)


def _from_postgres(column: pa.Array) -> pa.Array:
    """The date `infinity` as missing."""
    if pa.types.is_date(column.type) or pa.types.is_timestamp(column.type):
        moments, bits = pl.Series(column), column.type.bit_width
        is_finite = moments.to_physical().is_between(-(2 ** (bits - 2)), 2 ** (bits - 2))
        return moments.set(~is_finite.fill_null(True), None).to_arrow()
    return column


@contextmanager
def _database_errors(driver: Any, name: str) -> Iterator[None]:
    """The driver's own errors are not chained, as their frames hold the URL."""
    try:
        yield
    except (driver.Error, pa.ArrowException, OSError) as error:
        kind = StorageError if isinstance(error, driver.OperationalError) else DataError
        reason = _DRIVER_PREFIX.sub("", str(error).partition("\n")[0]).rstrip(". ")
        raise kind(f"Cannot run the query on {name}: {reason}.") from None
