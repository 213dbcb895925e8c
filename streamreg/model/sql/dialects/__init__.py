"""The databases that SQL can be written for."""

from streamreg.errors import UsageError, suggestion
from streamreg.model.sql.dialects.base import Dialect
from streamreg.model.sql.dialects.duckdb import DuckDB
from streamreg.model.sql.dialects.postgres import Postgres
from streamreg.model.sql.dialects.sqlite import SQLite

TESTED: dict[str, type[Dialect]] = {"duckdb": DuckDB, "postgres": Postgres, "sqlite": SQLite}
# sqlglot knows more, but those lack infinity or booleans, or compare text without regard to case.
WAREHOUSES = ("athena", "bigquery", "databricks", "redshift", "snowflake", "spark", "trino")


def dialect_named(name: str) -> Dialect:
    known = [*TESTED, *WAREHOUSES]
    chosen = name.lower().replace("postgresql", "postgres")
    if chosen not in known:
        raise UsageError(
            f"SQL can be written for {', '.join(known)}, but not for {name!r}."
            + suggestion(name, known)
        )
    return TESTED.get(chosen, Dialect)(chosen)
