"""Functions of dates and times."""

from collections.abc import Callable
from functools import partial

import polars as pl

from streamreg.terms.expressions.functions.base import (
    DATE,
    INSTANT,
    INTERVAL,
    MONTHS,
    NUMBER,
    TEXT,
    TIME,
    TIMESTAMP,
    Compute,
    by_numpy,
    define,
    define_polars,
)


def strptime(text: pl.Expr, format: str) -> pl.Expr:
    format = format.replace(".%f", "%.f")  # Alone, %f would be a count of nanoseconds.
    return text.str.to_datetime(format, time_unit="us", strict=False).dt.replace_time_zone(None)


def _seconds(microseconds: pl.Series) -> pl.Series:
    return by_numpy(lambda count: count / 1e6)(microseconds.to_physical().cast(pl.Float64))


def _shift(unit: float, moment: pl.Series, count: pl.Series) -> pl.Series:
    """`unit` is one of `count` in the moment's own ticks: days, or microseconds."""
    ticks = (count * unit).round().cast(moment.to_physical().dtype, strict=False)
    return (moment.to_physical() + ticks).cast(moment.dtype)


def _add_months(sign: str, moment: pl.Expr, offset: pl.Expr) -> pl.Expr:
    return moment.dt.offset_by((sign + offset).str.strip_prefix("--"))


def _local_time(instant: pl.Expr, zone: str) -> pl.Expr:
    return instant.dt.replace_time_zone("UTC").dt.convert_time_zone(zone).dt.replace_time_zone(None)


def _instant(clock: pl.Expr, zone: str) -> pl.Expr:
    """A time that the clocks skip has the offset of the day before; one they repeat, the later."""

    def in_utc(clock: pl.Expr) -> pl.Expr:
        zoned = clock.dt.replace_time_zone(zone, ambiguous="latest", non_existent="null")
        return zoned.dt.convert_time_zone("UTC").dt.replace_time_zone(None)

    day = pl.duration(days=1)
    return in_utc(clock).fill_null(in_utc(clock - day) + day)


def _swapped(compute: Compute) -> Compute:
    return lambda a, b: compute(b, a)


def _nanoseconds(moment: pl.Expr) -> pl.Expr:
    return moment.dt.second().cast(pl.Int64) * 10**9 + moment.dt.nanosecond()


_FIELDS: dict[str, Callable[[pl.Expr], pl.Expr]] = {
    "millennium, millennia": lambda t: t.dt.millennium(),
    "century, centuries": lambda t: t.dt.century(),
    "decade": lambda t: t.dt.year() // 10,
    "year, y": lambda t: t.dt.year(),
    "isoyear": lambda t: t.dt.iso_year(),
    "quarter": lambda t: t.dt.quarter(),
    "month, mon": lambda t: t.dt.month(),
    "week, isoweek": lambda t: t.dt.week(),
    "day, d": lambda t: t.dt.day(),
    "doy, dayofyear": lambda t: t.dt.ordinal_day(),
    "dow, dayofweek, weekday": lambda t: t.dt.weekday() % 7,
    "isodow": lambda t: t.dt.weekday(),
    "hour, h": lambda t: t.dt.hour(),
    "minute, min, m": lambda t: t.dt.minute(),
    "second, sec": lambda t: t.dt.second(),
    "microsecond, us": lambda t: _nanoseconds(t) // 1000,
    "nanosecond, ns": _nanoseconds,
}
for _names, _field in _FIELDS.items():
    _spellings = ", ".join(f"extract {name}" for name in _names.split(", "))
    define_polars(_spellings, [TIMESTAMP], NUMBER, _field)
    define_polars(_spellings, [TIME], NUMBER, _field)
define_polars("extract time", [TIMESTAMP], TIME, lambda t: t.dt.time())
define("extract epoch", [TIMESTAMP], NUMBER, _seconds)
define("as seconds, extract epoch", [NUMBER], NUMBER, lambda seconds: seconds)

for _moment in (TIMESTAMP, INSTANT):
    define("add seconds, +", [_moment, INTERVAL], _moment, partial(_shift, 1e6))
    define("add to seconds, +", [INTERVAL, _moment], _moment, _swapped(partial(_shift, 1e6)))
    define("subtract seconds, -", [_moment, INTERVAL], _moment, partial(_shift, -1e6))
    define_polars("add months, +", [_moment, MONTHS], _moment, partial(_add_months, ""))
    define_polars("subtract months, -", [_moment, MONTHS], _moment, partial(_add_months, "-"))
define("add days, +", [DATE, NUMBER], DATE, partial(_shift, 1))
define("subtract days, -", [DATE, NUMBER], DATE, partial(_shift, -1))
define("elapsed", [TIMESTAMP] * 2, INTERVAL, lambda end, start: _seconds(end - start))
define("elapsed", [TIME] * 2, INTERVAL, lambda a, b: _seconds((a - b).cast(pl.Duration("us"))))
define_polars("at time zone", [INSTANT, TEXT], TIMESTAMP, _local_time, options=1)
define_polars("from time zone, at time zone", [TIMESTAMP, TEXT], INSTANT, _instant, options=1)
define_polars("strptime", [TEXT] * 2, TIMESTAMP, strptime, options=1)
for _moment in (TIMESTAMP, TIME):
    define_polars(
        "strftime", [_moment, TEXT], TEXT, lambda t, f: t.dt.to_string(f.replace("%f", "%6f")), 1
    )
