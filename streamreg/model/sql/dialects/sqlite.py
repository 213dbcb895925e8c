"""SQLite, where a column can hold any type, NaN is null, and a date is text."""

import math
from collections.abc import Iterable
from decimal import Decimal
from typing import ClassVar

from streamreg.model.sql.dialects.base import Dialect, trims

# A cast by itself would read '' and 'NA' as zero.
_NUMBER = "CASE WHEN CAST($0 AS NUMERIC) = $0 THEN CAST($0 AS REAL) END"
# SQLite's functions round a time to the millisecond, so the fraction of a second is read apart.
_FRACTION = "IIF(SUBSTR($0, 20, 1) = '.', CAST(SUBSTR($0, 20) AS REAL), 0)"
_WHOLE_SECONDS = f"ROUND((JULIANDAY($0) - 2440587.5) * 86400 - {_FRACTION})"
# LIKE ignores case, so a pattern is rewritten for GLOB.
_GLOB = {"[": "[[]", "*": "[*]", "?": "[?]", "%": "*", "_": "?"}
# Unicode's other spaces, which a label has as plain ones. The commonest come first.
_SPACES = (0xA0, 0x202F, 0x3000, 0x1680, *range(0x2000, 0x200B), 0x205F)
_COMMON_SPACES = 3
_WHITE_SPACE = sorted([*range(0x9, 0xE), 0x20, 0x85, 0x2028, 0x2029, *_SPACES])


def _replaced(text: str, pairs: Iterable[tuple[str, str]]) -> str:
    for old, new in pairs:
        text = f"REPLACE({text}, {old}, {new})"
    return text


class SQLite(Dialect):
    templates: ClassVar = {
        **trims(f"CHAR({', '.join(map(str, _WHITE_SPACE))})"),
        "infinity": "9e999",
        "NaN to null": "$0",
        "number column": _NUMBER,
        "boolean column": (
            f"CASE LOWER($0) WHEN 'true' THEN 1 WHEN 'false' THEN 0 ELSE {_NUMBER} <> 0 END"
        ),
        "date column": f"({_WHOLE_SECONDS} * 1e6 + ROUND({_FRACTION} * 1e6))",
        "text to number": _NUMBER,
        "sign": "(1e0 * SIGN($0))",  # An integer would divide as one.
        "trunc": "TRUNC($0)",
        "mod": "MOD($0, $1)",
        "like": f"($0 GLOB {_replaced('$1', ((repr(a), repr(b)) for a, b in _GLOB.items()))})",
        "ilike": "($0 LIKE $1)",
        "as timestamp": "DATETIME(FLOOR($0 / 1e6), 'unixepoch')",
        "year of": "CAST(STRFTIME('%Y', $0) AS REAL)",
        "month of": "CAST(STRFTIME('%m', $0) AS REAL)",
        "day of": "CAST(STRFTIME('%d', $0) AS REAL)",
    }
    unguarded = frozenset(
        ["pow", "exp", "sqrt", "mod", "trunc", "sin", "cos", "tan", "asin", "acos"]
    )
    date_codes: ClassVar = {code: f"STRFTIME('%{code}', $0)" for code in "YmdjHMS"}
    extremes: ClassVar = {"greatest": "MAX", "least": "MIN"}

    def column(self, name: str) -> str:
        """In double quotes, the name of a column that the table lacks would be read as text."""
        return "`" + name.replace("`", "``") + "`"

    def number(self, value: float) -> str:
        """SQLite can misread digits that lie almost halfway between two floats, so give more."""
        if abs(Decimal(repr(value)) - Decimal(value)) > Decimal(0.49 * math.ulp(value)):
            return f"{value:.18e}"
        return super().number(value)

    def label(self, text: str, every_space: bool = False) -> str:
        """Each kind of space takes a nested REPLACE, and SQLite parses only about 30 of those."""
        spaces = _SPACES if every_space else _SPACES[:_COMMON_SPACES]
        return self.call("trim spaces", _replaced(text, ((f"CHAR({c})", "' '") for c in spaces)))
