"""The common spellings of dates, and whether the day or the month comes first."""

import re
from collections.abc import Iterable

import polars as pl

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = (
    r"(?P<weekday>(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
    r"(?:\d{4}(?P<iso>[-/.])\d\d?(?P=iso)\d\d?"
    r"|\d\d?(?P<either>[-/.])\d\d?(?P=either)(?P<year>\d{4}|\d\d)"
    rf"|\d\d?(?P<before>[-/ ]|\. |){_MONTH}(?P<after>[-/ ]|[.,] |)(?P<named_year>\d{{4}}|\d\d)"
    rf"|{_MONTH}(?P<lead>[-/ ]|\. )\d\d?(?P<comma>[-/ ]|, )\d{{4}})"
)
_TIME = (
    r"(?:(?P<gap>T|,? )\d\d?:\d\d(?P<seconds>:\d\d(?:\.\d+)?)?(?P<half> ?[ap]m)?"
    r"(?:(?P<utc> ?(?:UTC|GMT|Z))|(?P<offset> ?)[-+]\d\d(?::?\d\d)?)?)?"
)
SPELLING = re.compile(_DATE + _TIME, re.IGNORECASE)
_EITHER_ORDER = r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d"


def format_of(cell: str, day_first: bool) -> str | None:
    """The strftime format that a cell is written in, if it is a date."""
    match = SPELLING.fullmatch(cell)
    if match is None:
        return None
    year = "%y" if len(match["year"] or match["named_year"] or "") == 2 else "%Y"
    if match["iso"]:
        date = match["iso"].join(("%Y", "%m", "%d"))
    elif match["either"]:
        date = match["either"].join(("%d", "%m", year) if day_first else ("%m", "%d", year))
    elif match["named_year"]:
        date = f"%d{match['before']}%B{match['after']}{year}"
    else:
        date = f"%B{match['lead']}%d{match['comma']}%Y"
    if match["weekday"]:
        date = ("%A, " if "," in match["weekday"] else "%A ") + date
    if not match["gap"]:
        return date
    clock = ("%I:%M" if match["half"] else "%H:%M") + (":%S%.f" if match["seconds"] else "")
    half = match["half"][:-2] + "%p" if match["half"] else ""
    zone = match["utc"] or ("" if match["offset"] is None else match["offset"] + "%#z")
    return date + match["gap"] + clock + half + zone


def parse(cells: pl.Series, format: str) -> pl.Series:
    """Timestamps in UTC, with null where a cell is not in this format."""
    parsed = cells.str.to_datetime(format, time_unit="us", strict=False)
    return parsed.dt.replace_time_zone(None)  # Offsets have been converted to UTC already.


def _leading_pair(cells: pl.Series) -> Iterable[pl.Series]:
    pair = cells.str.strip_chars().str.extract_groups(_EITHER_ORDER).struct.unnest()
    return (part.cast(pl.Int8, strict=False) for part in pair)


def order_matters(cells: pl.Series) -> pl.Series:
    """Which cells mean one date with the day first, and another or none with the month first."""
    first, second = _leading_pair(cells)
    return (first != second).fill_null(False)


def day_comes_first(cells: pl.Series) -> bool | None:
    """What the earliest cell with a number over 12 shows, if there is one."""
    first, second = _leading_pair(cells)
    telling = ((first > 12) != (second > 12)).arg_true()
    return bool(first[telling[0]] > 12) if len(telling) else None
