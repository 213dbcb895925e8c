"""DuckDB, whose arithmetic gives infinity and NaN as numpy's does."""

from collections.abc import Mapping
from typing import ClassVar

from streamreg.model.sql.dialects.base import Constant, Dialect
from streamreg.model.sql.dialects.shared import ISO_DATE, SHARED, WITH_OFFSET

_SPACE = r"[\s\v\x85\pZ]+"
_MICROSECONDS = "CAST(EPOCH_US({}) AS DOUBLE)".format


class DuckDB(Dialect):
    templates: ClassVar = SHARED | {
        "date column": _MICROSECONDS("$0"),
        "plain spaces": r"REGEXP_REPLACE(NFC_NORMALIZE($0), '\p{Zs}', ' ', 'g')",
        "trim spaces": f"REGEXP_REPLACE($0, '^{_SPACE}|{_SPACE}$', '', 'g')",
        "ltrim spaces": f"REGEXP_REPLACE($0, '^{_SPACE}', '')",
        "rtrim spaces": f"REGEXP_REPLACE($0, '{_SPACE}$', '')",
        "log2": "LOG2($0)",
        "mod": "($0 % $1)",
        "round": "ROUND($0)",
        "like": "($0 LIKE $1)",
        "ilike": "($0 ILIKE $1)",
        "regexp_like": "REGEXP_MATCHES($0, $1)",
        "regexp_like in any case": "REGEXP_MATCHES($0, $1, 'i')",
        "as timestamp": "MAKE_TIMESTAMP(CAST($0 AS BIGINT))",
        "strptime": _MICROSECONDS("TRY_STRPTIME($0, $1)"),
        "text to timestamp": (
            f"CASE WHEN REGEXP_MATCHES($0, '{WITH_OFFSET}') "
            f"THEN {_MICROSECONDS('TRY_CAST($0 AS TIMESTAMPTZ)')} "
            f"WHEN REGEXP_MATCHES($0, '{ISO_DATE}') "
            f"THEN {_MICROSECONDS('TRY_CAST($0 AS TIMESTAMP)')} END"
        ),
    }
    unguarded = frozenset(["/", "pow", "exp", "mod", "round", "trunc", "cbrt"])
    date_codes: ClassVar = {code: f"STRFTIME($0, '%{code}')" for code in "YymdjHIMSfpaAbB"}
    extremes_skip_nulls = True
    normalizes = True

    def look_up(self, key: str, table: Mapping[Constant, float], default: float) -> str:
        """DuckDB would compute the key again for each WHEN of a CASE."""
        rows = ",".join(f"\n      {self.constant(k)}: {self.constant(v)}" for k, v in table.items())
        return f"COALESCE(MAP {{{rows}\n    }}[{key}], {self.constant(default)})"
