"""PostgreSQL, which raises an error wherever arithmetic would give infinity or NaN."""

import json
import re
from collections.abc import Mapping
from typing import ClassVar

from streamreg.errors import UsageError
from streamreg.model.sql.dialects.base import Constant, Dialect, Inexpressible, trims
from streamreg.model.sql.dialects.shared import ISO_DATE, SHARED, WITH_OFFSET

_MOST_WHENS = 100  # A longer table of labels is quicker as JSON, whose keys are sorted.
_ODD_SPACE = r"E'[\u00A0\u1680\u2000-\u200A\u202F\u205F\u3000]'"
_NUMBER = "^ *[-+]?(([0-9]+[.]?[0-9]*|[.][0-9]+)(e[-+]?[0-9]+)?|inf|infinity) *$"
_MICROSECONDS = "(EXTRACT(EPOCH FROM {}) * 1000000)::FLOAT8".format
_DATE_CODES = {"Y": "YYYY", "y": "YY", "m": "MM", "d": "DD", "j": "DDD", "H": "HH24", "I": "HH12"}
_DATE_CODES |= {"M": "MI", "S": "SS", "f": "US", "p": "AM"}
_DATE_CODES |= {"a": "Dy", "A": "FMDay", "b": "Mon", "B": "FMMonth"}
# Where its regular expressions differ from ours: escapes other than the usual classes, and flags.
_OTHER_MEANING = re.compile(r"\\(?![dDsSwWnt])[a-zA-Z<>]|\(\?[^:]")


class Postgres(Dialect):
    templates: ClassVar = {
        **SHARED,
        **trims(r"E' \t\n\x0B\f\r\u0085\u2028\u2029'"),
        "number column": "$0::FLOAT8",
        "date column": _MICROSECONDS("$0"),
        "plain spaces": f"REGEXP_REPLACE(NORMALIZE($0), {_ODD_SPACE}, ' ', 'g')",
        # A product that rounds to zero is an error, so a factor under 1e-76 is made zero first.
        "without underflow": "($0 + 1e-60::FLOAT8 - 1e-60::FLOAT8)",
        "in byte order": '($0 COLLATE "C")',
        "text to number": f"CASE WHEN $0 ~* '{_NUMBER}' THEN $0::FLOAT8 END",
        "like": "($0 LIKE $1 ESCAPE '')",
        "ilike": "($0 ILIKE $1 ESCAPE '')",
        # With (?p), a dot does not match a line break.
        "regexp_like": "($0 ~ ('(?p)' || $1))",
        "regexp_like in any case": "($0 ~* ('(?p)' || $1))",
        "as timestamp": "(TIMESTAMP 'epoch' + $0 * INTERVAL '1 microsecond')",
        "text to timestamp": (
            f"CASE WHEN $0 ~ '{WITH_OFFSET}' THEN {_MICROSECONDS('$0::TIMESTAMPTZ')} "
            f"WHEN $0 ~ '{ISO_DATE}' THEN {_MICROSECONDS('$0::TIMESTAMP')} END"
        ),
    }
    unguarded = frozenset(["trunc", "cbrt"])
    date_codes: ClassVar = {code: f"TO_CHAR($0, '{own}')" for code, own in _DATE_CODES.items()}
    extremes_skip_nulls = True
    normalizes = True

    def number(self, value: float) -> str:
        """Even with an exponent, a constant would be a decimal."""
        return repr(value).removesuffix(".0") + "::FLOAT8"

    def text(self, value: str) -> str:
        if "\0" in value:
            raise UsageError(f"Text in PostgreSQL cannot hold a NUL, as {value[:60]!r} does.")
        return super().text(value)

    def quoted(self, text: str) -> str:
        """Only in an E'…' string is a backslash read the same way under every server setting."""
        plain = super().quoted(text)
        return "E" + plain.replace("\\", "\\\\") if "\\" in text else plain

    def look_up(self, key: str, table: Mapping[Constant, float], default: float) -> str:
        if len(table) <= _MOST_WHENS or not isinstance(next(iter(table)), str):
            return super().look_up(key, table, default)
        document = self.text(json.dumps(table, ensure_ascii=False))
        return f"COALESCE(({document}::JSONB ->> {key})::FLOAT8, {self.constant(default)})"

    def check_pattern(self, pattern: str | None) -> None:
        if pattern is None or _OTHER_MEANING.search(pattern):
            raise Inexpressible("this regular expression")
