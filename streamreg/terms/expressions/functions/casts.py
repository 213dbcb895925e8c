"""Conversions between types. From text they give null for what cannot be read."""

from functools import partial

import polars as pl

from streamreg.sources.values import as_labels
from streamreg.terms.expressions.functions.base import (
    BOOLEAN,
    DATE,
    INSTANT,
    INTERVAL,
    NUMBER,
    TEXT,
    TIME,
    TIMESTAMP,
    Compute,
    Function,
    Type,
)
from streamreg.terms.expressions.functions.times import strptime

_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "1": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "n": False, "0": False}
_CLOCK = r"(?<clock>\d\d?:\d\d)(?<seconds>:[0-5]\d(?:\.\d{1,9})?)?"
_ISO = (
    rf"^\s*(?<year>\d{{4}})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)(?:[T ]{_CLOCK})?"
    r" ?(?:Z|UTC|(?<offset>[-+]\d\d(?::?\d\d)?))?\s*$"
)


def _from_iso(to: Type, text: pl.Series) -> pl.Series:
    """The year comes first, so that no value needs a guess, or depends on its neighbours."""
    parts = text.str.extract_groups(rf"^\s*{_CLOCK}\s*$" if to is TIME else _ISO).struct.unnest()
    date, seconds = (
        pl.format("{}-{}-{}", "year", "month", "day"),
        pl.col("seconds").fill_null(":00"),
    )
    if to is TIME:
        parsed = (pl.col("clock") + seconds).str.to_time("%T%.f", strict=False)
    elif to is DATE:
        parsed = date.str.to_date("%F", strict=False)
    else:
        clock, offset = pl.col("clock").fill_null("00:00"), pl.col("offset").fill_null("+00")
        parsed = strptime(date + " " + clock + seconds + offset, "%F %T%.f%#z")
    return parts.select(parsed).to_series()


def _cast_plainly(to: Type, column: pl.Series) -> pl.Series:
    return column.cast(to.dtype)


def _read_number(text: pl.Series) -> pl.Series:
    return text.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)


def _read_boolean(text: pl.Series) -> pl.Series:
    lowered = text.str.strip_chars().str.to_lowercase()
    return lowered.replace_strict(_TRUTHS, default=None, return_dtype=pl.Boolean)


_CASTS: dict[tuple[Type, Type], Compute] = {
    (TEXT, NUMBER): _read_number,
    (TEXT, BOOLEAN): _read_boolean,
    **{(TEXT, to): partial(_from_iso, to) for to in (TIME, DATE, TIMESTAMP, INSTANT)},
    (NUMBER, TEXT): as_labels,
    **{
        (source, to): partial(_cast_plainly, to)
        for source, targets in {
            BOOLEAN: (NUMBER, TEXT),
            NUMBER: (BOOLEAN,),
            INTERVAL: (NUMBER,),
            TIME: (TEXT,),
            DATE: (TEXT, TIMESTAMP, INSTANT),
            TIMESTAMP: (TEXT, TIME, DATE, INSTANT),
            INSTANT: (TEXT, TIME, DATE, TIMESTAMP),
        }.items()
        for to in targets
    },
}
CASTS = {
    (source, to): Function(
        f"{source} to {to}", (source,), to, compute, needs_digits=(source, to) == (NUMBER, TEXT)
    )
    for (source, to), compute in _CASTS.items()
}
