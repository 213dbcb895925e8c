"""The types of values, and the table in which the other modules define their functions."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

import numpy as np
import polars as pl

Compute = Callable[..., pl.Series]


class Type(StrEnum):
    """Where two types meet, the earlier is converted to the later."""

    NULL = "null"
    TEXT = "text"
    BOOLEAN = "boolean"
    INTERVAL = "interval"  # In seconds.
    NUMBER = "number"
    MONTHS = "interval of months"  # As polars writes an offset: "14mo0us".
    TIME = "time"
    DATE = "date"
    TIMESTAMP = "timestamp"  # What a clock shows, in no zone.
    INSTANT = "timestamp with time zone"  # In UTC.

    @property
    def dtype(self) -> Any:
        clocks = {DATE: pl.Date, TIME: pl.Time, TIMESTAMP: _MICROSECONDS, INSTANT: _MICROSECONDS}
        others = {TEXT: pl.String, MONTHS: pl.String, BOOLEAN: pl.Boolean}
        return (clocks | others).get(self, pl.Float64)


_, TEXT, BOOLEAN, INTERVAL, NUMBER, MONTHS, TIME, DATE, TIMESTAMP, INSTANT = Type
_MICROSECONDS = pl.Datetime("us")


@dataclass(frozen=True)
class Function:
    name: str  # The same for all its spellings, and shared only by functions that do the same.
    parameters: tuple[Type, ...]
    result: Type
    compute: Compute
    options: int = 0  # How many of the last arguments must be literal text.
    needs_digits: bool = False  # Whether a long identifier, once rounded, gives another result.


FUNCTIONS: dict[str, list[Function]] = defaultdict(list)  # By each of their spellings.
GENERIC: dict[str, Compute] = {}  # Functions of any one type.


def define(names: str, takes: list[Type], result: Type, compute: Compute, **more: Any) -> None:
    """The first of the `names` is the function's own. An expression can call those of one word."""
    spellings = names.split(", ")
    for spelling in spellings:
        FUNCTIONS[spelling].append(Function(spellings[0], tuple(takes), result, compute, **more))


def by_numpy(function: Callable[..., Any]) -> Compute:
    """A null enters as NaN, and whatever is not a number comes back as null."""

    def compute(*columns: pl.Series) -> pl.Series:
        with np.errstate(all="ignore"):
            values = function(*(column.to_numpy() for column in columns))
        return pl.Series(values, nan_to_null=True)

    return compute


def _by_polars(function: Callable[..., pl.Expr], result: Type, options: int = 0) -> Compute:
    """A function that is null if an argument is. Its numbers are counts, so they are made whole."""

    def compute(*columns: pl.Series) -> pl.Series:
        if any(column.null_count() == 1 == len(column) for column in columns):
            return pl.Series([None], dtype=result.dtype).new_from_index(0, count_rows(*columns))
        first, *others = (c.cast(pl.Int32) if c.dtype == pl.Float64 else c for c in columns)
        arguments = [pl.lit(c).first() if len(c) == 1 else pl.lit(c) for c in others]
        if options:
            arguments[-options:] = [column.item() for column in others[-options:]]
        value = function(pl.col("first"), *arguments).cast(result.dtype)
        if known := [column.is_not_null() for column in others if column.has_nulls()]:
            value = pl.when(*known).then(value)
        return spread(first, count_rows(*columns)).to_frame("first").select(value).to_series()

    return compute


def define_polars(
    names: str, takes: list[Type], result: Type, function: Callable[..., pl.Expr], options: int = 0
) -> None:
    define(names, takes, result, _by_polars(function, result, options), options=options)


def count_rows(*columns: pl.Series) -> int:
    """The length of those that are not constants."""
    return next((len(column) for column in columns if len(column) != 1), 1)


def spread(column: pl.Series, rows: int) -> pl.Series:
    """A constant, repeated for this many rows; any other column as it is."""
    return column if len(column) == rows else column.new_from_index(0, rows)
