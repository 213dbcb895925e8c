"""How SQL finds a row's level.

Databases spell numbers, dates and booleans in their own ways, so those are compared as values.
"""

import math
import sys
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from streamreg.errors import UsageError
from streamreg.kernels.compiler import Array
from streamreg.model.sql.columns import SqlColumns
from streamreg.model.sql.dialects.base import Constant, Dialect, chain
from streamreg.model.sql.translator import Sql
from streamreg.sources.base import Kind
from streamreg.sources.values import as_labels
from streamreg.terms.levels import BLANK, JOIN, Levels, split

_NO_NUMBER = -sys.float_info.max  # The key of a missing number, where that is a level.


@dataclass(frozen=True)
class Key:
    """The SQL of a value that identifies a level, and the code of each such value."""

    sql: str
    codes: Mapping[Constant, int]
    present: str | None = None  # The condition that it is not missing, unless it never is.

    def known(self, dialect: Dialect) -> str:
        return dialect.among(self.sql, self.codes)

    def look_up(self, dialect: Dialect, by_code: Array, default: float) -> str:
        """The number of a row's level, or `default` for a level that is new."""
        numbers = by_code.tolist()
        table = {key: numbers[code] for key, code in self.codes.items() if numbers[code] != default}
        return dialect.look_up(self.sql, table, default) if table else dialect.constant(default)


def category_key(columns: SqlColumns, name: str, levels: Levels) -> Key:
    kind, labels = columns.kind(name), levels.labels
    values = _as_values(labels.replace(BLANK, None), kind)
    if values is None:
        return _text_key(columns, name, labels.to_list())
    codes = {value: code for code, value in enumerate(values) if value is not None}
    if kind is Kind.SINGLE:  # A table may hold either the float32, or the double of its digits.
        codes |= {float(np.float32(value)): code for value, code in codes.items()}
    sql = columns.operand(name) if kind is Kind.DATE else columns.number(name)
    return number_key(columns, sql, codes, levels)


def number_key(columns: SqlColumns, sql: Sql, codes: Mapping[float, int], levels: Levels) -> Key:
    value, known = columns.translator.without_nan(sql).text, dict[Constant, int](codes.items())
    if columns.recipe.fill is None:
        return Key(value, known, f"{value} IS NOT NULL")
    if (blank := int(levels.find([BLANK])[0])) >= 0:
        known[_NO_NUMBER] = blank
    return Key(f"COALESCE({value}, {columns.dialect.constant(_NO_NUMBER)})", known)


def _text_key(columns: SqlColumns, name: str, labels: list[str]) -> Key:
    label = columns.label(name, thorough=any(" " in each for each in labels))
    codes: dict[Constant, int] = {each: code for code, each in enumerate(labels)}
    if not columns.dialect.normalizes:  # Text that is not composed is usually decomposed in full.
        codes |= {unicodedata.normalize("NFD", each): code for code, each in enumerate(labels)}
    if columns.recipe.fill is None:
        return Key(label, codes, f"{label} <> ''")
    if BLANK in codes:
        codes[""] = codes[BLANK]
    return Key(f"COALESCE({label}, '')", codes)


def _as_values(labels: pl.Series, kind: Kind) -> list[float | None] | None:
    """The number that each label stands for, or None if they must be compared as text."""
    if kind is Kind.TEXT:
        return None
    if kind is Kind.BOOLEAN:
        return (labels == "true").cast(pl.Float64).to_list()
    if kind is Kind.DATE:
        padded = labels.str.replace(r"^([^ ]*)$", "$1 00:00:00")
        return padded.str.to_datetime("%F %T%.f", time_unit="us").dt.epoch("us").to_list()
    numbers = labels.cast(pl.Float64, strict=False)
    # Codes such as 007, and identifiers too long for a double, have more to them than a number.
    is_long = labels.str.contains(r"^-?\d+$") & (numbers.abs() >= 2.0**53)
    return numbers.to_list() if as_labels(numbers).equals(labels) and not is_long.any() else None


def crossed_key(dialect: Dialect, parts: Sequence[tuple[Key, Levels]], levels: Levels) -> Key:
    """Several categories' codes as the digits of one number, which a new level makes negative."""
    size = math.prod(len(own) for _, own in parts)
    if size > 2**52 or any(own.labels.str.contains(JOIN).any() for _, own in parts):
        raise UsageError(
            "SQL cannot tell the levels of an interaction apart, as it has over 2⁵² combinations "
            "or a label with the control character U+001F."
        )
    addends, numbers, place = [], np.zeros(len(levels)), 1.0
    for (key, own), labels in zip(parts, split(levels.labels), strict=False):
        addends.append(key.look_up(dialect, place * np.arange(len(own)), default=-size))
        numbers += place * own.find(labels)
        place *= len(own)
    codes: dict[Constant, int] = {number: code for code, number in enumerate(numbers.tolist())}
    return Key(chain(" + ", addends), codes)
