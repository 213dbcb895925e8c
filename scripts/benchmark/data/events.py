"""Logs of records and their late labels, as NDJSON."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from .recipes import Recipe

ID = "event"


def visits(users: int | None) -> Recipe:
    """A number, a page and a user: one of so many in turn, or else a new one each time."""

    def recipe(rows: int) -> Iterator[pl.DataFrame]:
        rng = np.random.default_rng(0)
        for first in range(0, rows, 1_000_000):
            numbers = np.arange(first, min(first + 1_000_000, rows))
            x, page = rng.standard_normal(len(numbers)), rng.integers(100, size=len(numbers))
            y = rng.logistic(size=len(numbers)) < x + page % 3 - 2
            user = "u" + pl.Series(numbers % (users or rows)).cast(pl.String)
            page = "p" + pl.Series(page).cast(pl.String)
            yield pl.DataFrame({"x0": x, "page": page, "user": user, "y": y.astype(int)})

    return recipe


def late(delay: int, share: float = 1.0):
    """A writer that gives a `share` of the records a label, up to `delay` records later."""

    def write(recipe: Recipe, rows: int, path: Path) -> None:
        rng, first = np.random.default_rng(1), 0
        pending = pl.DataFrame(schema={"line": pl.String, "due": pl.Float64})
        with path.open("wb") as file:
            for table in recipe(rows):
                numbers = first + np.arange(len(table))
                first += len(table)
                table = table.select(
                    ("e" + pl.Series(numbers).cast(pl.String)).alias(ID),
                    *table.with_columns(pl.col(pl.Float64).round(6)),
                )
                labels = _lines(table[ID, "y"], numbers + rng.uniform(0.5, delay, len(table)))
                labels = labels.filter(rng.random(len(table)) < share)
                lines = pl.concat([pending, _lines(table.drop("y"), numbers), labels]).sort("due")
                pending = lines.filter(pl.col("due") >= first)
                ready = lines[: len(lines) - len(pending), ["line"]]
                ready.write_csv(file, include_header=False, quote_style="never")

    return write


def _lines(table: pl.DataFrame, due: np.ndarray) -> pl.DataFrame:
    return pl.DataFrame({"line": table.to_struct().struct.json_encode(), "due": due.astype(float)})
