"""All that an expression can compute. Each function takes and gives Series; a constant has one row.

Every number is a float64, and numpy does the arithmetic: polars would divide by a constant through
its reciprocal, in some chunks. Where SQL dialects differ, these follow DuckDB or PostgreSQL.
"""

import operator
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial, reduce
from typing import Any

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.sources.values import as_labels

Compute = Callable[..., pl.Series]


class Type(StrEnum):
    """Where two types meet, the earlier is converted to the later."""

    NULL = "null"
    TEXT = "text"
    BOOLEAN = "boolean"
    INTERVAL = "interval"  # In seconds.
    NUMBER = "number"
    MONTHS = "interval of months"  # As polars writes an offset: "14mo0us".
    TIME = "time"
    DATE = "date"
    TIMESTAMP = "timestamp"  # What a clock shows, in no zone.
    INSTANT = "timestamp with time zone"  # In UTC.

    @property
    def dtype(self) -> Any:
        clocks = {DATE: pl.Date, TIME: pl.Time, TIMESTAMP: _MICROSECONDS, INSTANT: _MICROSECONDS}
        others = {TEXT: pl.String, MONTHS: pl.String, BOOLEAN: pl.Boolean}
        return (clocks | others).get(self, pl.Float64)


_, TEXT, BOOLEAN, INTERVAL, NUMBER, MONTHS, TIME, DATE, TIMESTAMP, INSTANT = Type
_MICROSECONDS = pl.Datetime("us")
_MAX_PADDING = 1000


@dataclass(frozen=True)
class Function:
    parameters: tuple[Type, ...]
    result: Type
    compute: Compute
    options: int = 0  # How many of the last arguments must be literal text.
    needs_digits: bool = False  # Whether a long identifier, once rounded, gives another result.


FUNCTIONS: dict[str, list[Function]] = defaultdict(list)


def _define(names: str, takes: list[Type], result: Type, compute: Compute, **more: Any) -> None:
    for name in names.split(", "):
        FUNCTIONS[name].append(Function(tuple(takes), result, compute, **more))


def _by_numpy(function: Callable[..., Any]) -> Compute:
    """A null enters as NaN, and whatever is not a number comes back as null."""

    def compute(*columns: pl.Series) -> pl.Series:
        with np.errstate(all="ignore"):
            values = function(*(column.to_numpy() for column in columns))
        return pl.Series(values, nan_to_null=True)

    return compute


def _by_polars(function: Callable[..., pl.Expr], result: Type, options: int = 0) -> Compute:
    """A function that is null if an argument is. Its numbers are counts, so they are made whole."""

    def compute(*columns: pl.Series) -> pl.Series:
        if any(column.null_count() == 1 == len(column) for column in columns):
            return pl.Series([None], dtype=result.dtype).new_from_index(0, _rows(*columns))
        first, *others = (c.cast(pl.Int32) if c.dtype == pl.Float64 else c for c in columns)
        arguments = [pl.lit(c).first() if len(c) == 1 else pl.lit(c) for c in others]
        if options:
            arguments[-options:] = [column.item() for column in others[-options:]]
        value = function(pl.col("first"), *arguments).cast(result.dtype)
        if known := [column.is_not_null() for column in others if column.has_nulls()]:
            value = pl.when(*known).then(value)
        return _spread(first, _rows(*columns)).to_frame("first").select(value).to_series()

    return compute


def _define_polars(
    names: str, takes: list[Type], result: Type, function: Callable[..., pl.Expr], options: int = 0
) -> None:
    _define(names, takes, result, _by_polars(function, result, options), options=options)


def _rows(*columns: pl.Series) -> int:
    return next((len(column) for column in columns if len(column) != 1), 1)


def _spread(column: pl.Series, rows: int) -> pl.Series:
    return column if len(column) == rows else column.new_from_index(0, rows)


# Numbers


def _power(base: Array, exponent: Array) -> Array:
    # np.power takes shortcuts for a lone exponent, which round differently. And NaN ** 0 is 1.
    return np.where(np.isnan(base) | np.isnan(exponent), np.nan, np.float_power(base, exponent))


def _round(x: Array) -> Array:
    """Halves go away from zero, where numpy's go to the even number."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _to_places(rounding: Callable[[Array], Array], x: Array, places: Array) -> Array:
    scale = np.float_power(10.0, np.minimum(np.abs(np.rint(places)), 308))
    rounded = np.where(places < 0, rounding(x / scale) * scale, rounding(x * scale) / scale)
    return np.where(np.isinf(rounded), x, rounded)


def _bitwise(function: Callable[[Array, Array], Array], a: Array, b: Array) -> Array:
    bits = function(a.astype(np.int64), b.astype(np.int64))
    return np.where(np.maximum(np.abs(a), np.abs(b)) < 2.0**63, bits, np.nan)


_OF_ONE_NUMBER: dict[str, Callable[[Array], Any]] = {
    "+": np.positive,
    "-": np.negative,
    "abs": np.abs,
    "sign": np.sign,
    "ceil, ceiling": np.ceil,
    "floor": np.floor,
    "trunc": np.trunc,
    "round": _round,
    "to integer": lambda x: np.where(np.isinf(x), np.nan, np.rint(x)),
    "to real": lambda x: x.astype(np.float32).astype(np.float64),
    "to square": np.square,
    "sqrt": np.sqrt,
    "cbrt": np.cbrt,
    "exp": np.exp,
    "ln": np.log,
    "log, log10": np.log10,
    "log2": np.log2,
    "log1p": np.log1p,
    "degrees": np.degrees,
    "radians": np.radians,
    "sin": np.sin,
    "cos": np.cos,
    "tan": np.tan,
    "cot": lambda x: 1 / np.tan(x),
    "asin": np.arcsin,
    "acos": np.arccos,
    "atan": np.arctan,
    "sind": lambda x: np.sin(np.radians(x)),
    "cosd": lambda x: np.cos(np.radians(x)),
    "tand": lambda x: np.tan(np.radians(x)),
    "cotd": lambda x: 1 / np.tan(np.radians(x)),
    "asind": lambda x: np.degrees(np.arcsin(x)),
    "acosd": lambda x: np.degrees(np.arccos(x)),
    "atand": lambda x: np.degrees(np.arctan(x)),
}
_OF_TWO_NUMBERS: dict[str, Callable[[Array, Array], Any]] = {
    "+": np.add,
    "-": np.subtract,
    "*": np.multiply,
    "/": np.divide,
    "//, div": lambda a, b: np.trunc(a / b),
    "pow, power": _power,
    "log": lambda base, x: np.log10(x) / np.log10(base),
    "round": partial(_to_places, _round),
    "trunc": partial(_to_places, np.trunc),
    "atan2": np.arctan2,
    "atan2d": lambda y, x: np.degrees(np.arctan2(y, x)),
}
_OF_DIGITS: dict[str, Callable[[Array, Array], Any]] = {
    "%, mod": np.fmod,
    "&": partial(_bitwise, np.bitwise_and),
    "|": partial(_bitwise, np.bitwise_or),
    "xor": partial(_bitwise, np.bitwise_xor),
}
for _names, _unary in _OF_ONE_NUMBER.items():
    _define(_names, [NUMBER], NUMBER, _by_numpy(_unary))
for _names, _binary in (_OF_TWO_NUMBERS | _OF_DIGITS).items():
    _define(_names, [NUMBER] * 2, NUMBER, _by_numpy(_binary), needs_digits=_names in _OF_DIGITS)
for _names, _takes in {  # Spans of time stay spans, so that they can be added to a date.
    "+, -, abs": [INTERVAL],
    "+, -, %": [INTERVAL, INTERVAL],
    "*, /": [INTERVAL, NUMBER],
    "*": [NUMBER, INTERVAL],
}.items():
    for _name in _names.split(", "):
        _plain = next(each for each in FUNCTIONS[_name] if len(each.parameters) == len(_takes))
        _define(_name, _takes, INTERVAL, _plain.compute)
_define("pi", [], NUMBER, lambda: pl.Series([np.pi]))

# Logic

_define("and, &", [BOOLEAN] * 2, BOOLEAN, operator.and_)
_define("or, |", [BOOLEAN] * 2, BOOLEAN, operator.or_)
_define("xor", [BOOLEAN] * 2, BOOLEAN, operator.ne)
_define("not", [BOOLEAN], BOOLEAN, pl.Series.not_)
_define("is true", [BOOLEAN], BOOLEAN, lambda b: b.fill_null(False) if b.has_nulls() else b)


def _case(*columns: pl.Series) -> pl.Series:
    """The conditions, then a result for each, and a last one for the other rows."""
    count, rows = len(columns) // 2, _rows(*columns)
    result = columns[-1]
    for condition, value in reversed(list(zip(columns[:count], columns[count:-1], strict=True))):
        result = value.zip_with(_spread(condition, rows), result)
    return result


def _best(beats: Compute, *columns: pl.Series) -> pl.Series:
    """Nulls are passed over."""
    return reduce(lambda a, b: _case(beats(b, a).fill_null(False) | a.is_null(), b, a), columns)


# Functions of any one type.
GENERIC: dict[str, Compute] = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": lambda value, *members: value.is_in(pl.concat(members).implode()),
    "is null": pl.Series.is_null,
    "case": _case,
    "coalesce": lambda *columns: reduce(lambda a, b: _case(a.is_null(), b, a), columns),
    "greatest": partial(_best, operator.gt),
    "least": partial(_best, operator.lt),
}

# Text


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
    return _case(separator.is_null(), separator, joined)


GENERIC["concat_ws"] = _join
_define("||", [TEXT] * 2, TEXT, operator.add)
_define_polars("length, char_length", [TEXT], NUMBER, lambda s: s.str.len_chars())
_define_polars("lower", [TEXT], TEXT, lambda s: s.str.to_lowercase())
_define_polars("upper", [TEXT], TEXT, lambda s: s.str.to_uppercase())
_define_polars("initcap", [TEXT], TEXT, lambda s: s.str.to_titlecase())
_define_polars("reverse", [TEXT], TEXT, lambda s: s.str.reverse())
_define_polars("left", [TEXT, NUMBER], TEXT, lambda s, n: s.str.head(n))
_define_polars("right", [TEXT, NUMBER], TEXT, lambda s, n: s.str.tail(n))
_define_polars("substr, substring", [TEXT, NUMBER], TEXT, _substring)
_define_polars("substr, substring", [TEXT, NUMBER, NUMBER], TEXT, _substring)
_define_polars("strpos", [TEXT] * 2, NUMBER, _position)
_define_polars("split_part", [TEXT, TEXT, NUMBER], TEXT, _split_part)
_define_polars("replace", [TEXT] * 3, TEXT, _replace)
_define_polars("starts_with", [TEXT] * 2, BOOLEAN, lambda s, part: s.str.starts_with(part))
_define_polars("ends_with", [TEXT] * 2, BOOLEAN, lambda s, part: s.str.ends_with(part))
_define_polars("like, ~~", [TEXT] * 2, BOOLEAN, partial(_like, ""))
_define_polars("ilike, ~~*", [TEXT] * 2, BOOLEAN, partial(_like, "i"))
_define_polars("regexp_like, regexp, rlike, ~", [TEXT] * 2, BOOLEAN, lambda s, r: s.str.contains(r))
_define_polars("~*", [TEXT] * 2, BOOLEAN, lambda s, r: s.str.contains("(?i)" + r))
_define_polars("regexp_like", [TEXT] * 3, BOOLEAN, lambda s, r, f: s.str.contains(f"(?{f})" + r), 1)
for _side in "lr":
    _define_polars(f"{_side}pad", [TEXT, NUMBER], TEXT, partial(_pad, _side))
    _define_polars(f"{_side}pad", [TEXT, NUMBER, TEXT], TEXT, partial(_pad, _side), options=1)
for _takes in ([TEXT], [TEXT] * 2):
    _define_polars("trim", _takes, TEXT, lambda s, chars=None: s.str.strip_chars(chars))
    _define_polars("ltrim", _takes, TEXT, lambda s, chars=None: s.str.strip_chars_start(chars))
    _define_polars("rtrim", _takes, TEXT, lambda s, chars=None: s.str.strip_chars_end(chars))

# Dates and times

_CLOCK = r"(?<clock>\d\d?:\d\d)(?<seconds>:[0-5]\d(?:\.\d{1,9})?)?"
_ISO = (
    rf"^\s*(?<year>\d{{4}})[-/.](?<month>\d\d?)[-/.](?<day>\d\d?)(?:[T ]{_CLOCK})?"
    r" ?(?:Z|UTC|(?<offset>[-+]\d\d(?::?\d\d)?))?\s*$"
)


def _strptime(text: pl.Expr, format: str) -> pl.Expr:
    format = format.replace(".%f", "%.f")  # Alone, %f would be a count of nanoseconds.
    return text.str.to_datetime(format, time_unit="us", strict=False).dt.replace_time_zone(None)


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
        parsed = _strptime(date + " " + clock + seconds + offset, "%F %T%.f%#z")
    return parts.select(parsed).to_series()


def _seconds(microseconds: pl.Series) -> pl.Series:
    return _by_numpy(lambda count: count / 1e6)(microseconds.to_physical().cast(pl.Float64))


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
    for _name in _names.split(", "):
        _define_polars(f"extract {_name}", [TIMESTAMP], NUMBER, _field)
        _define_polars(f"extract {_name}", [TIME], NUMBER, _field)
_define_polars("extract time", [TIMESTAMP], TIME, lambda t: t.dt.time())
_define("extract epoch", [TIMESTAMP], NUMBER, _seconds)
_define("extract epoch", [NUMBER], NUMBER, lambda seconds: seconds)

for _moment in (TIMESTAMP, INSTANT):
    _define("+", [_moment, INTERVAL], _moment, partial(_shift, 1e6))
    _define("+", [INTERVAL, _moment], _moment, _swapped(partial(_shift, 1e6)))
    _define("-", [_moment, INTERVAL], _moment, partial(_shift, -1e6))
    _define_polars("+", [_moment, MONTHS], _moment, partial(_add_months, ""))
    _define_polars("-", [_moment, MONTHS], _moment, partial(_add_months, "-"))
_define("+", [DATE, NUMBER], DATE, partial(_shift, 1))
_define("-", [DATE, NUMBER], DATE, partial(_shift, -1))
_define("elapsed", [TIMESTAMP] * 2, INTERVAL, lambda end, start: _seconds(end - start))
_define("elapsed", [TIME] * 2, INTERVAL, lambda a, b: _seconds((a - b).cast(pl.Duration("us"))))
_define_polars("at time zone", [INSTANT, TEXT], TIMESTAMP, _local_time, options=1)
_define_polars("at time zone", [TIMESTAMP, TEXT], INSTANT, _instant, options=1)
_define_polars("strptime", [TEXT] * 2, TIMESTAMP, _strptime, options=1)
for _moment in (TIMESTAMP, TIME):
    _define_polars(
        "strftime", [_moment, TEXT], TEXT, lambda t, f: t.dt.to_string(f.replace("%f", "%6f")), 1
    )

# Casts. From text they give null for what cannot be read.

_TRUTHS = {"true": True, "t": True, "yes": True, "y": True, "1": True}
_TRUTHS |= {"false": False, "f": False, "no": False, "n": False, "0": False}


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
    (source, to): Function((source,), to, compute, needs_digits=(source, to) == (NUMBER, TEXT))
    for (source, to), compute in _CASTS.items()
}
