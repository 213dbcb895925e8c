"""The records' own clock, which the durations of `label_wait` and `half_life` follow."""

import datetime as dt
import math
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import clock as kernels
from streamreg.settings import Settings
from streamreg.settings.durations import seconds_in
from streamreg.sources import dates
from streamreg.sources.base import Chunk, Column, Kind
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.records import kind_of, values_of
from streamreg.sources.values import as_floats, as_operand, as_series

# As seconds since 1970, a larger number would be past the year 5000. So it is taken for
# milliseconds, then for microseconds, then for nanoseconds, and beyond those for no time at all.
_MOST_SECONDS = 1e11
_UNIT_BORDERS = _MOST_SECONDS * 1e3 ** np.arange(4)
_PER_SECOND = np.array([1, 1e3, 1e6, 1e9, np.nan])
_SHARE_OF_WAIT = 1 / 8  # One timestamp alone can move the clock by this share of `label_wait`.

# A date without separators, such as 20250301 or 20250301120000, and its format by its length.
_COMPACT_DATE = re.compile(
    r"(19|20)\d\d(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
    r"(([01]\d|2[0-3])([0-5]\d([0-5]\d(\d{3})?)?)?)?"
)
_COMPACT_FORMATS = {8: "%Y%m%d", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S", 17: "%Y%m%d%H%M%S%3f"}
_LEAST_COMPACT_DATE = 19_000_101


class Clock:
    """Reads timestamps as seconds, and tells the time by the rules of `kernels.online.clock`."""

    def __init__(self, least_jump: float, date_format: str | None) -> None:
        self._least_jump, self._date_format = least_jump, date_format
        self.state = np.zeros(kernels.FIELDS)
        self.state[[kernels.LATEST, kernels.DOUBTED]] = np.nan

    @classmethod
    def of(cls, settings: Settings) -> "Clock | None":
        """None unless some setting is a duration."""
        spans = (settings.label_wait, _SHARE_OF_WAIT), (settings.half_life, 1.0)
        jumps = [seconds_in(span) * share for span, share in spans if isinstance(span, str)]
        return cls(min(jumps), settings.date_format) if jumps else None

    def tell(self, stamps: Array) -> Array:
        """The time at each of these timestamps, or NaN where it is not known."""
        kernels.tell_times(stamps, self.state, self._least_jump, times := np.empty(len(stamps)))
        return times

    def stamps_of(self, chunk: Chunk, name: str, kind: Kind) -> Array:
        """A column of numbers or dates in seconds, with NaN for a missing one."""
        column = chunk.columns[name, kind]
        if kind is Kind.DATE:
            return _seconds_of_dates(column)
        numbers = as_floats(column)
        stamps = _seconds_of_counts(numbers)
        dated = np.zeros(len(numbers), bool)
        if self._date_format:
            seconds = _seconds_in_format(column, self._date_format)
            dated = ~np.isnan(seconds)
            stamps[dated] = seconds[dated]
        for row in self._leaps(stamps, ~dated & (numbers >= _LEAST_COMPACT_DATE)):
            if _COMPACT_DATE.fullmatch(digits := str(int(numbers[row]))):
                raise DataError(f"{chunk.place(row)}, column {name!r}: {_about_compact(digits)}")
        return stamps

    def stamp_of(self, value: Any) -> float:
        """As `stamps_of` for one value. Raises TypeError or ValueError if it needs more care."""
        if value is None:
            return math.nan
        if type(value) in (int, float) and not self._date_format:
            is_seconds = abs(value) < _MOST_SECONDS
            stamp = float(value if is_seconds else _seconds_of_counts(np.array([float(value)]))[0])
            if value >= _LEAST_COMPACT_DATE and not _is_near(stamp, self.state[kernels.LATEST]):
                raise ValueError
            return stamp
        if isinstance(value, str) and value[4:5] == value[7:8] == "-" and not self._date_format:
            value = dt.datetime.fromisoformat(value)
        if not isinstance(value, dt.datetime):
            raise TypeError
        return (value if value.tzinfo else value.replace(tzinfo=dt.UTC)).timestamp()

    def _leaps(self, stamps: Array, among: Array) -> list[int]:
        """The rows whose timestamp is far from the one before.

        Only these are suspected of being dates, as a count of seconds also spells one now and then.
        """
        rows = np.flatnonzero(~np.isnan(stamps))
        before = np.append(self.state[kernels.LATEST], stamps[rows])[:-1]
        return list(rows[among[rows] & ~_is_near(stamps[rows], before)].tolist())


def kind_of_time(records: Sequence[Any], name: str, notation: Notation) -> Kind:
    """Whether the first timestamp among these records is a number or a date."""
    for value in values_of(records, name):
        if isinstance(value, str) and value.strip() not in notation.missing:
            return Kind.NUMBER if is_number(value.strip()) else Kind.DATE
        if kind_of(value) not in (None, Kind.TEXT) and value == value:  # NaN is no timestamp.
            return Kind.DATE if kind_of(value) is Kind.DATE else Kind.NUMBER
    return Kind.NUMBER


def _is_near(stamp: Any, before: Any) -> Any:
    return abs(stamp - before) < stamp / 2


def _seconds_of_counts(numbers: Array) -> Array:
    seconds: Array = numbers / _PER_SECOND[np.searchsorted(_UNIT_BORDERS, np.abs(numbers), "right")]
    return seconds


def _seconds_of_dates(column: Column) -> Array:
    return np.divide(as_floats(as_operand(column, Kind.DATE).to_physical()), 1e6)


def _seconds_in_format(numbers: Column, date_format: str) -> Array:
    """NaN where a number's digits are not a date in just this format."""
    digits = as_series(numbers).cast(int, strict=False).cast(str)
    parsed = dates.parse(digits, date_format)
    is_whole = parsed.dt.to_string(date_format) == digits  # A parser lets fields be short.
    return _seconds_of_dates(parsed.set(~is_whole.fill_null(False), None).to_arrow())


def _about_compact(digits: str) -> str:
    remedy = "Write it as in 2025-03-01T12:00:00"
    if date_format := _COMPACT_FORMATS.get(len(digits)):
        remedy = f"Set date_format to {date_format!r}"
    return f"{digits} looks like a date, but a number is read as the time since 1970. {remedy}."
