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
    r"(?:(?P<gap>T|,? )\d\d?:\d\d(?P<seconds>:\d\d(?P<fraction>\.\d+)?)?(?P<half> ?[ap]m)?"
    r"(?:(?P<utc> ?(?:UTC|GMT|Z))|(?P<offset> ?)[-+]\d\d(?::?\d\d)?)?)?"
)
_WHOLE_MONTH = rf"\d{{4}}(?P<then_month>[-/])(?:0[1-9]|1[0-2])|{_MONTH}(?P<then_year>[- ])\d{{4}}"
SPELLING = re.compile(f"{_DATE}{_TIME}|{_WHOLE_MONTH}", re.IGNORECASE)
_FIRST_YEAR = re.compile(r"(?<=%y)\[(\d{4})\]")  # %y[1940] reads 40 as 1940, and 39 as 2039.
_EITHER_ORDER = r"^(\d\d?)[-/.](\d\d?)[-/.]\d\d"


def format_of(cell: str, day_first: bool) -> str | None:
    """The strftime format that a cell is written in, if it is a date."""
    match = SPELLING.fullmatch(cell)
    if match is None:
        return None
    if match["then_month"]:
        return f"%Y{match['then_month']}%m"
    if match["then_year"]:
        return f"%B{match['then_year']}%Y"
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
    clock = ("%I:%M" if match["half"] else "%H:%M") + (":%S" if match["seconds"] else "")
    clock += "%.f" if match["fraction"] else ""  # With it, polars is six times as slow.
    half = match["half"][:-2] + "%p" if match["half"] else ""
    zone = match["utc"] or ("" if match["offset"] is None else match["offset"] + "%#z")
    return date + match["gap"] + clock + half + zone


def parse(cells: pl.Series, format: str) -> pl.Series:
    """Timestamps in UTC, with null where a cell is not in this format."""
    # ISO dates are parsed sooner than they are looked up among those that have been.
    plain, cache = _FIRST_YEAR.sub("", format), not format.startswith("%Y-%m-%d")
    parsed = cells.str.to_datetime(plain, time_unit="us", strict=False, cache=cache)
    parsed = parsed.dt.replace_time_zone(None)  # Offsets have been converted to UTC already.
    if first_year := _FIRST_YEAR.search(format):
        centuries = (int(first_year[1]) + 99 - parsed.dt.year()) // 100
        return parsed.dt.offset_by((100 * centuries).cast(pl.String) + "y")
    return parsed


def century_is_unclear(parsed: pl.Series, format: str) -> pl.Series:
    """Which dates had a year that convention puts in 2040 or later, but may be in the 1900s."""
    two_digits = "%y" in format and not _FIRST_YEAR.search(format)
    years = parsed.dt.year() if two_digits else parsed.clear().dt.year()
    return years >= 2040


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
