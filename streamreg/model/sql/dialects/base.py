"""How a database spells names, constants and functions. By default, as sqlglot says it does.

A *template* is a function's SQL, with $0, $1 and so on for its arguments. It must be safe beside
any operator, so one that is not a call or a CASE stands in parentheses.
"""

import math
import re
import unicodedata
from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import ClassVar

import sqlglot

Constant = bool | float | str

_MOST_OPERANDS = 100  # SQLite takes 127 arguments, and it and DuckDB a depth of 1,000 operators.

_OPERATORS = {sign: f"($0 {sign} $1)" for sign in ("+", "-", "*", "/", "=", "<", "<=", ">", ">=")}
_OPERATORS |= {"and": "($0 AND $1)", "or": "($0 OR $1)"}
_OPERATORS |= {"xor": "($0 <> $1)", "not": "(NOT $0)", "is null": "($0 IS NULL)"}


def trims(characters: str) -> dict[str, str]:
    """The templates that trim white space, given the SQL of its characters."""
    names = ("trim", "ltrim", "rtrim")
    return {f"{name} spaces": f"{name.upper()}($0, {characters})" for name in names}


def _logarithm(base: int) -> str:
    """A power of the base gives exactly a whole number, in case `floor` is applied next."""
    rough = f"LN($0) * {1 / math.log(base)}e0"
    whole = f"FLOOR({rough} + 5e-1)"
    return f"CASE WHEN POWER({base}e0, {whole}) = $0 THEN {whole} ELSE {rough} END"


# In sqlglot's own dialect. Dates and times are numbers: microseconds since 1970, in UTC.
_PORTABLE = {
    **{name: f"{name.upper()}($0)" for name in ("abs", "sign", "ceil", "floor", "sqrt", "exp")},
    **{name: f"{name.upper()}($0)" for name in ("ln", "sin", "cos", "tan", "asin", "acos", "atan")},
    **{name: f"{name.upper()}($0)" for name in ("lower", "upper")},
    "infinity": "CAST('Infinity' AS DOUBLE)",
    "NaN to null": "CASE WHEN ABS($0) <= CAST('Infinity' AS DOUBLE) THEN $0 END",
    "number column": "CAST($0 AS DOUBLE)",
    "boolean column": "(CAST($0 AS INT) <> 0)",
    "text column": "CAST($0 AS TEXT)",
    "date column": "ROUND(CAST(TIME_TO_UNIX(CAST($0 AS TIMESTAMP)) AS DOUBLE) * 1e6)",
    "plain spaces": "REPLACE($0, CHR(160), ' ')",
    "character": "CHR($0)",
    "in byte order": "$0",
    "without underflow": "$0",
    "is true": "COALESCE($0, FALSE)",
    "pow": "POWER($0, $1)",
    "to square": "POWER($0, 2)",
    "atan2": "ATAN2($0, $1)",
    "log10": _logarithm(10),
    "log2": _logarithm(2),
    "&": "CAST(CAST($0 AS BIGINT) & CAST($1 AS BIGINT) AS DOUBLE)",
    "|": "CAST(CAST($0 AS BIGINT) | CAST($1 AS BIGINT) AS DOUBLE)",
    "boolean to number": "CAST(CAST($0 AS INT) AS DOUBLE)",
    "number to text": (
        "CASE WHEN $0 = FLOOR($0) AND ABS($0) < 1e16 THEN CAST(CAST($0 AS BIGINT) AS TEXT) "
        "ELSE CAST($0 AS TEXT) END"
    ),
    "text to number": "TRY_CAST($0 AS DOUBLE)",
    "||": "($0 || $1)",
    "length": "CAST(LENGTH($0) AS DOUBLE)",
    "strpos": "CAST(STR_POSITION($0, $1) AS DOUBLE)",
    "substr": "SUBSTRING($0, CAST($1 AS INT), CAST($2 AS INT))",
    "substr to end": "SUBSTRING($0, CAST($1 AS INT))",
    "replace": "REPLACE($0, $1, $2)",
    **{name: f"{name.upper()}($0, $1)" for name in ("trim", "ltrim", "rtrim")},
    **trims("' ' || CHR(9) || CHR(10) || CHR(13)"),
    "as timestamp": "UNIX_TO_TIME(CAST(FLOOR($0 / 1e6) AS BIGINT))",
    **{
        f"{field} of": f"CAST(EXTRACT({field.upper()} FROM $0) AS DOUBLE)"
        for field in ("year", "month", "day")
    },
}


class Inexpressible(Exception):
    """A dialect cannot give the same values as we do. The message names the function at fault."""


class Dialect:
    templates: ClassVar[Mapping[str, str]] = {}  # These take the place of the portable ones.
    # The functions whose templates give our values for all arguments, and so need no definition.
    unguarded: ClassVar[frozenset[str]] = frozenset()
    # Templates that write a timestamp as a code of strftime does.
    date_codes: ClassVar[Mapping[str, str]] = {}
    extremes: ClassVar[Mapping[str, str]] = {"greatest": "GREATEST", "least": "LEAST"}
    extremes_skip_nulls: ClassVar[bool] = False
    normalizes: ClassVar[bool] = False  # Whether "plain spaces" also puts text in Unicode's NFC.

    def __init__(self, name: str) -> None:
        self.name = name
        self._writer = sqlglot.Dialect.get_or_raise(name).generator()
        self._templates = {**_OPERATORS, **self.templates}

    def call(self, function: str, *arguments: str) -> str:
        if function not in self._templates:
            self._templates[function] = self._translated(function)
        return fill(self._templates[function], *arguments)

    def _translated(self, function: str) -> str:
        if function not in _PORTABLE:
            raise Inexpressible(function)
        try:
            (sql,) = sqlglot.transpile(
                _PORTABLE[function].replace("$", "_"),
                write=self.name,
                unsupported_level=sqlglot.ErrorLevel.RAISE,
            )
        except sqlglot.UnsupportedError:
            raise Inexpressible(function) from None
        return re.sub(r"\b_(\d)\b", r"$\1", sql)

    def column(self, name: str) -> str:
        return self._writer.generate(sqlglot.exp.to_identifier(name, quoted=True))

    def constant(self, value: Constant) -> str:
        if isinstance(value, bool):
            return str(value).upper()
        if isinstance(value, str):
            return self.text(value)
        if math.isinf(value):
            return ("-" if value < 0 else "") + self.call("infinity")
        return self.number(float(value))

    def number(self, value: float) -> str:
        """With an exponent, as it would otherwise be an integer or a decimal."""
        return repr(value) if "e" in repr(value) else repr(value).removesuffix(".0") + "e0"

    def text(self, value: str) -> str:
        """Control characters go by their codes, as an editor may change a line break or a tab."""
        if value.isprintable():
            return self.quoted(value)
        parts = []
        for is_plain, run in groupby(value, lambda each: unicodedata.category(each) != "Cc"):
            if is_plain:
                parts.append(self.quoted("".join(run)))
            else:
                parts += [self.call("character", str(ord(each))) for each in run]
        return chain(" || ", parts)

    def quoted(self, text: str) -> str:
        return self._writer.generate(sqlglot.exp.Literal.string(text), copy=False)

    def label(self, text: str, every_space: bool = False) -> str:
        """Text as `as_labels` spells it, except that a blank stays one.

        Unless `every_space` is set, a dialect may leave the rare kinds of space as they are.
        """
        return self.call("trim spaces", self.call("plain spaces", text))

    def among(self, value: str, members: Iterable[Constant]) -> str:
        listed = ", ".join(map(self.constant, members))
        return f"({value} IN ({listed}))" if listed else "FALSE"

    def look_up(self, key: str, table: Mapping[Constant, float], default: float) -> str:
        """The table's number for a key, or `default`. The table must not be empty."""
        rows = (
            f"\n      WHEN {self.constant(k)} THEN {self.constant(v)}" for k, v in table.items()
        )
        return f"CASE {key}{''.join(rows)}\n      ELSE {self.constant(default)} END"

    def extreme(self, which: str, values: Sequence[str]) -> str:
        """The "greatest" or the "least" of some values."""
        return in_groups(values, lambda group: f"{self.extremes[which]}({', '.join(group)})")

    def check_pattern(self, pattern: str | None) -> None:
        """Refuse a regular expression that means something else here. None is a column of them."""


def fill(template: str, *arguments: str) -> str:
    return re.sub(r"\$(\d)", lambda place: arguments[int(place[1])], template)


def chain(operator: str, operands: Sequence[str]) -> str:
    """Any number of operands, with the same operator between them."""
    return in_groups(operands, lambda group: f"({operator.join(group)})")


def in_groups(items: Sequence[str], join: Callable[[Sequence[str]], str]) -> str:
    """Join items as a shallow tree, since databases limit the depth of an expression."""
    while len(items) > 1:
        groups = (items[at : at + _MOST_OPERANDS] for at in range(0, len(items), _MOST_OPERANDS))
        items = [join(group) if len(group) > 1 else group[0] for group in groups]
    return items[0]
