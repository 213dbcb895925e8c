"""The databases that exported SQL runs in. Each gives an expression's value for a table's rows."""

import sqlite3
from datetime import date, datetime

import duckdb
import polars as pl
import psycopg
import pytest

ZONE = "America/St_Johns"  # A session's time zone must make no difference.


def quoted(name):
    return '"' + name.replace('"', '""') + '"'


class Database:
    table = None

    def load(self, table):
        if table is self.table:
            return
        self.table = table
        self.connection.execute("DROP TABLE IF EXISTS data")
        self.create(table.with_row_index("position").cast({"position": pl.Int32}))

    def select(self, sql):
        rows = self.connection.execute(f"SELECT {sql} FROM data ORDER BY position").fetchall()
        return [value for (value,) in rows]


class DuckDB(Database):
    dialect = "duckdb"

    def __init__(self, zone=ZONE):
        self.connection = duckdb.connect(config={"threads": 1})
        self.connection.execute(f"SET TimeZone = '{zone}'")

    def create(self, table):
        self.connection.from_arrow(table.to_arrow()).create("data")


class SQLite(Database):
    dialect = "sqlite"

    def __init__(self):
        self.connection = sqlite3.connect(":memory:")

    def create(self, table):
        table = table.with_columns(pl.col(pl.Decimal).cast(pl.Float64))
        rows = [
            [cell.isoformat() if isinstance(cell, date | datetime) else cell for cell in row]
            for row in table.rows()
        ]
        self.connection.execute(f"CREATE TABLE data ({', '.join(map(quoted, table.columns))})")
        self.connection.executemany(
            f"INSERT INTO data VALUES ({','.join('?' * table.width)})", rows
        )


class Postgres(Database):
    dialect = "postgres"

    def __init__(self, url):
        self.connection = psycopg.connect(url, autocommit=True, prepare_threshold=None)
        self.connection.execute(f"SET TimeZone = '{ZONE}'")

    def create(self, table):
        types = {pl.Float64: "FLOAT8", pl.Float32: "FLOAT4", pl.Int64: "INT8", pl.Int32: "INT4"}
        types |= {pl.String: "TEXT", pl.Boolean: "BOOL", pl.Date: "DATE", pl.Decimal: "NUMERIC"}

        def type_of(dtype):
            if dtype == pl.Datetime:
                return "TIMESTAMPTZ" if dtype.time_zone else "TIMESTAMP"
            return types[dtype.base_type()]

        columns = [f"{quoted(name)} {type_of(dtype)}" for name, dtype in table.schema.items()]
        self.connection.execute(f"CREATE TABLE data ({', '.join(columns)})")
        with self.connection.cursor().copy("COPY data FROM STDIN") as copy:
            for row in table.rows():
                copy.write_row(row)


@pytest.fixture(scope="session", params=["duckdb", "sqlite", "postgres"])
def database(request):
    if request.param == "postgres":
        opened = Postgres(request.getfixturevalue("postgres_server").new_database())
    else:
        opened = DuckDB() if request.param == "duckdb" else SQLite()
    yield opened
    opened.connection.close()


@pytest.fixture
def duckdb_in_utc():
    opened = DuckDB("UTC")
    yield opened
    opened.connection.close()
