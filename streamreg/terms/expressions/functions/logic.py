"""Conditions, comparisons and choices."""

import operator
from functools import partial, reduce

import polars as pl

from streamreg.terms.expressions.functions.base import (
    BOOLEAN,
    GENERIC,
    Compute,
    count_rows,
    define,
    spread,
)

define("and, &", [BOOLEAN] * 2, BOOLEAN, operator.and_)
define("or, |", [BOOLEAN] * 2, BOOLEAN, operator.or_)
define("xor", [BOOLEAN] * 2, BOOLEAN, operator.ne)
define("not", [BOOLEAN], BOOLEAN, pl.Series.not_)
define("is true", [BOOLEAN], BOOLEAN, lambda b: b.fill_null(False) if b.has_nulls() else b)


def case(*columns: pl.Series) -> pl.Series:
    """The conditions, then a result for each, and a last one for the other rows."""
    count, rows = len(columns) // 2, count_rows(*columns)
    result = columns[-1]
    for condition, value in reversed(list(zip(columns[:count], columns[count:-1], strict=True))):
        result = value.zip_with(spread(condition, rows), result)
    return result


def _best(beats: Compute, *columns: pl.Series) -> pl.Series:
    """Nulls are passed over."""
    return reduce(lambda a, b: case(beats(b, a).fill_null(False) | a.is_null(), b, a), columns)


_OF_ANY_TYPE: dict[str, Compute] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, *members: value.is_in(pl.concat(members).implode()),
    "is null": pl.Series.is_null,
    "case": case,
    "coalesce": lambda *columns: reduce(lambda a, b: case(a.is_null(), b, a), columns),
    "greatest": partial(_best, operator.gt),
    "least": partial(_best, operator.lt),
}
GENERIC.update(_OF_ANY_TYPE)
