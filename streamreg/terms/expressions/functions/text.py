"""Functions of text."""

import operator
from functools import partial, reduce

import polars as pl

from streamreg.terms.expressions.functions.base import (
    BOOLEAN,
    GENERIC,
    NUMBER,
    TEXT,
    define,
    define_polars,
)
from streamreg.terms.expressions.functions.logic import case

_MAX_PADDING = 1000


def _substring(text: pl.Expr, start: pl.Expr, length: pl.Expr | None = None) -> pl.Expr:
    """Positions start at 1, and those before it count towards the length."""
    skipped = start.cast(pl.Int64) - 1
    length = None if length is None else (length + skipped.clip(upper_bound=0)).clip(0)
    return text.str.slice(skipped.clip(0), length)


def _position(text: pl.Expr, part: pl.Expr) -> pl.Expr:
    before = text.str.split(part).list.first().str.len_chars()
    found = text.str.contains(part, literal=True)
    return pl.when(found & (part == "")).then(1).otherwise(found * (before + 1))


def _split_part(text: pl.Expr, separator: pl.Expr, number: pl.Expr) -> pl.Expr:
    part = text.str.split(separator).list.get(number - (number > 0), null_on_oob=True)
    return pl.when(text.is_not_null()).then(pl.when(number != 0).then(part).fill_null(""))


def _pad(side: str, text: pl.Expr, width: pl.Expr, fill: str = " ") -> pl.Expr:
    width = pl.when(width <= _MAX_PADDING).then(width.clip(0))
    padding = pl.lit((fill * _MAX_PADDING)[:_MAX_PADDING])
    padding = padding.str.head((width - text.str.len_chars().cast(pl.Int32)).clip(0))
    return (padding + text if side == "l" else text + padding).str.head(width)


def _trim(name: str, text: pl.Expr, characters: pl.Expr | None = None) -> pl.Expr:
    sides = {"ltrim": text.str.strip_chars_start, "rtrim": text.str.strip_chars_end}
    return sides.get(name, text.str.strip_chars)(characters)


def _replace(text: pl.Expr, old: pl.Expr, new: pl.Expr) -> pl.Expr:
    return pl.when(old == "").then(text).otherwise(text.str.split(old).list.join(new))


def _like(flags: str, text: pl.Expr, pattern: pl.Expr) -> pl.Expr:
    regex = pattern.str.escape_regex().str.replace_all("%", ".*").str.replace_all("_", ".")
    return text.str.contains(f"(?s{flags})^" + regex + "$")


def _join(separator: pl.Series, *parts: pl.Series) -> pl.Series:
    """Nulls among the parts are passed over."""

    def append(text: pl.Series, part: pl.Series) -> pl.Series:
        return GENERIC["coalesce"](text + separator + part, text, part)

    joined = reduce(append, parts, pl.Series([None], dtype=pl.String)).fill_null("")
    return case(separator.is_null(), separator, joined)


GENERIC["concat_ws"] = _join
define("||", [TEXT] * 2, TEXT, operator.add)
define_polars("length, char_length", [TEXT], NUMBER, lambda s: s.str.len_chars())
define_polars("lower", [TEXT], TEXT, lambda s: s.str.to_lowercase())
define_polars("upper", [TEXT], TEXT, lambda s: s.str.to_uppercase())
define_polars("initcap", [TEXT], TEXT, lambda s: s.str.to_titlecase())
define_polars("reverse", [TEXT], TEXT, lambda s: s.str.reverse())
define_polars("left", [TEXT, NUMBER], TEXT, lambda s, n: s.str.head(n))
define_polars("right", [TEXT, NUMBER], TEXT, lambda s, n: s.str.tail(n))
define_polars("substr to end, substr, substring", [TEXT, NUMBER], TEXT, _substring)
define_polars("substr, substring", [TEXT, NUMBER, NUMBER], TEXT, _substring)
define_polars("strpos", [TEXT] * 2, NUMBER, _position)
define_polars("split_part", [TEXT, TEXT, NUMBER], TEXT, _split_part)
define_polars("replace", [TEXT] * 3, TEXT, _replace)
define_polars("starts_with", [TEXT] * 2, BOOLEAN, lambda s, part: s.str.starts_with(part))
define_polars("ends_with", [TEXT] * 2, BOOLEAN, lambda s, part: s.str.ends_with(part))
define_polars("like, ~~", [TEXT] * 2, BOOLEAN, partial(_like, ""))
define_polars("ilike, ~~*", [TEXT] * 2, BOOLEAN, partial(_like, "i"))
define_polars("regexp_like, regexp, rlike, ~", [TEXT] * 2, BOOLEAN, lambda s, r: s.str.contains(r))
define_polars(
    "regexp_like in any case, ~*", [TEXT] * 2, BOOLEAN, lambda s, r: s.str.contains("(?i)" + r)
)
define_polars(
    "regexp_like with flags, regexp_like",
    [TEXT] * 3,
    BOOLEAN,
    lambda s, r, f: s.str.contains(f"(?{f})" + r),
    options=1,
)
for _side in "lr":
    define_polars(f"{_side}pad with spaces, {_side}pad", [TEXT, NUMBER], TEXT, partial(_pad, _side))
    define_polars(f"{_side}pad", [TEXT, NUMBER, TEXT], TEXT, partial(_pad, _side), options=1)
for _name in ("trim", "ltrim", "rtrim"):
    define_polars(f"{_name} spaces, {_name}", [TEXT], TEXT, partial(_trim, _name))
    define_polars(_name, [TEXT] * 2, TEXT, partial(_trim, _name))
