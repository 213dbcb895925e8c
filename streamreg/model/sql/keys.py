"""How SQL finds a row's level: by a *key*, an expression with a known value for each level.

Databases spell numbers, dates and booleans in their own ways, so those are compared as numbers
and not as labels.
"""

import math
import sys
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from streamreg.errors import UsageError
from streamreg.kernels.compiler import Array
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects.base import Constant, Dialect, chain
from streamreg.model.sql.translator import Sql
from streamreg.sources.base import Kind
from streamreg.terms.groups import Grouping
from streamreg.terms.levels import BLANK, JOIN, Levels, as_values, split

_NO_NUMBER = -sys.float_info.max  # The key of a missing number, where that is a level.


@dataclass(frozen=True)
class Key:
    """The SQL of a value that identifies a level, and the code of each such value."""

    sql: str
    codes: Mapping[Constant, int]
    present: str | None = None  # The condition that it is not missing; None if it cannot be.

    def known(self, dialect: Dialect) -> str:
        """The condition that a row has one of the levels."""
        return dialect.among(self.sql, self.codes)

    def only(self, wanted: Array) -> "Key":
        """A key that knows only some of the levels. `wanted` has a boolean for each code."""
        return replace(self, codes={key: code for key, code in self.codes.items() if wanted[code]})

    def look_up(self, dialect: Dialect, by_code: Array, default: float) -> str:
        """The entry of `by_code` for a row's level, or `default` for a level that is new."""
        numbers = by_code.tolist()
        table = {key: numbers[code] for key, code in self.codes.items() if numbers[code] != default}
        return dialect.look_up(self.sql, table, default) if table else dialect.constant(default)


def category_key(columns: SqlColumns, name: str, levels: Levels, keeps_gaps: bool) -> Key:
    """With `keeps_gaps`, a missing label counts as a level, which training may not have had."""
    kind, labels = columns.kind(name), levels.labels
    values = _as_numbers(labels.replace(BLANK, None), kind)
    if values is None:
        return _text_key(columns, name, labels.to_list(), keeps_gaps)
    codes = {value: code for code, value in enumerate(values) if value is not None}
    if kind is Kind.SINGLE:  # A table may hold either the float32, or the double of its digits.
        codes |= {float(np.float32(value)): code for value, code in codes.items()}
    sql = columns.operand(name) if kind is Kind.DATE else columns.number(name)
    return number_key(columns, sql, codes, levels, keeps_gaps)


def number_key(
    columns: SqlColumns, sql: Sql, codes: Mapping[float, int], levels: Levels, keeps_gaps: bool
) -> Key:
    value, known = columns.translator.without_nan(sql).text, dict[Constant, int](codes.items())
    if not keeps_gaps:
        return Key(value, known, f"{value} IS NOT NULL")
    if (blank := int(levels.find([BLANK])[0])) >= 0:
        known[_NO_NUMBER] = blank
    return Key(f"COALESCE({value}, {columns.dialect.constant(_NO_NUMBER)})", known)


def _text_key(columns: SqlColumns, name: str, labels: list[str], keeps_gaps: bool) -> Key:
    label = columns.label(name, every_space=any(" " in each for each in labels))
    codes: dict[Constant, int] = {each: code for code, each in enumerate(labels)}
    if not columns.dialect.normalizes:  # So accept the other usual form of an accented letter.
        codes |= {unicodedata.normalize("NFD", each): code for code, each in enumerate(labels)}
    if not keeps_gaps:
        return Key(label, codes, f"{label} <> ''")
    if BLANK in codes:
        codes[""] = codes[BLANK]
    return Key(f"COALESCE({label}, '')", codes)


def _as_numbers(labels: pl.Series, kind: Kind) -> list[float | None] | None:
    """The number that each label stands for, or None if the labels must be compared as text."""
    values = as_values(labels, kind)
    if values.dtype == pl.String:
        return None
    if values.dtype.is_temporal():
        return values.dt.epoch("us").to_list()
    numbers = values.cast(pl.Float64)
    is_too_long = labels.str.contains(r"^-?\d+$") & (numbers.abs() >= 2.0**53)  # For a double.
    return None if is_too_long.any() else numbers.to_list()


def crossed_key(dialect: Dialect, parts: Sequence[tuple[Key, Levels]], levels: Levels) -> Key:
    """The key of a product of categories, whose `levels` are the combinations that occurred."""
    keys, sizes = [key for key, _ in parts], [len(own) for _, own in parts]
    if math.prod(sizes) > 2**52 or any(own.labels.str.contains(JOIN).any() for _, own in parts):
        raise UsageError(
            "SQL cannot tell the levels of an interaction apart, as it has over 2⁵² combinations "
            "or a label with the control character U+001F."
        )
    codes = [
        own.find(labels) for (_, own), labels in zip(parts, split(levels.labels), strict=False)
    ]
    return combined_key(dialect, keys, sizes, np.ravel_multi_index(codes, sizes).tolist())


def combined_key(
    dialect: Dialect, keys: Sequence[Key], sizes: Sequence[int], cells: Iterable[int]
) -> Key:
    """One key for several: a row's position in a flattened table that has an axis for each.

    The position is negative if any of the row's levels is new. `cells` are the positions that
    count as levels, in the order of their codes.
    """
    addends = [
        key.look_up(dialect, np.arange(size) * math.prod(sizes[at + 1 :]), -math.prod(sizes))
        for at, (key, size) in enumerate(zip(keys, sizes, strict=True))
    ]
    return Key(chain(" + ", addends), {cell: code for code, cell in enumerate(cells)})


def product_key(columns: SqlColumns, grouping: Grouping, levels: Sequence[Levels], at: int) -> Key:
    """The key of an absorbed effect or of `by`. `levels` are all of the predictor's."""
    levels_of = dict(zip(grouping.columns, levels[-grouping.size :], strict=False))
    parts = [
        (category_key(columns, name, levels_of[name], grouping.keeps_gaps), levels_of[name])
        for name in grouping.products[at]
    ]
    if len(parts) == 1:
        return parts[0][0]
    crossed = crossed_key(columns.dialect, parts, levels[grouping.places[at]])
    return replace(crossed, present=" AND ".join(key.present for key, _ in parts if key.present))
