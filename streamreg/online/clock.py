"""The records' own clock, which the durations of `label_wait` and `half_life` follow."""

import datetime as dt
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from streamreg.kernels import clock as kernels
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.settings.durations import seconds_in
from streamreg.sources.base import Column, Kind
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.records import kind_of, values_of
from streamreg.sources.values import as_floats, as_operand

# As seconds since 1970, a larger number would be past the year 5000. So it is taken for
# milliseconds, then for microseconds, then for nanoseconds, and beyond those for no time at all.
_MOST_SECONDS = 1e11
_UNIT_BORDERS, _PER_SECOND = (
    _MOST_SECONDS * 1e3 ** np.arange(4),
    np.array([1, 1e3, 1e6, 1e9, np.nan]),
)
_SHARE_OF_WAIT = 1 / 8  # At most this much of `label_wait` passes on the word of one timestamp.


class Clock:
    """`kernels.clock` has its rules. It is kept only if some setting is a duration."""

    def __init__(self, least_jump: float) -> None:
        self._least_jump, self.state = least_jump, np.zeros(kernels.FIELDS)
        self.state[[kernels.LATEST, kernels.DOUBTED]] = np.nan

    @classmethod
    def of(cls, settings: Settings) -> "Clock | None":
        spans = (settings.label_wait, _SHARE_OF_WAIT), (settings.half_life, 1.0)
        jumps = [seconds_in(span) * share for span, share in spans if isinstance(span, str)]
        return cls(min(jumps)) if jumps else None

    def tell(self, stamps: Array) -> Array:
        """The time at each of these timestamps, or NaN where it is not known."""
        kernels.tell_times(stamps, self.state, self._least_jump, times := np.empty(len(stamps)))
        return times


def kind_of_time(records: Sequence[Any], name: str, notation: Notation) -> Kind:
    """Whether the first timestamp among these records is a number or a date."""
    for value in values_of(records, name):
        if isinstance(value, str) and value.strip() not in notation.missing:
            is_plain = is_number(value.strip()) and not notation.date_format
            return Kind.NUMBER if is_plain else Kind.DATE
        if kind_of(value) not in (None, Kind.TEXT) and value == value:  # NaN is no timestamp.
            return Kind.DATE if kind_of(value) is Kind.DATE else Kind.NUMBER
    return Kind.NUMBER


def stamps_of(column: Column, kind: Kind) -> Array:
    """In seconds, with NaN for a missing one."""
    if kind is Kind.DATE:
        return np.divide(as_floats(as_operand(column, kind).to_physical()), 1e6)
    numbers = as_floats(column)
    stamps: Array = numbers / _PER_SECOND[np.searchsorted(_UNIT_BORDERS, np.abs(numbers), "right")]
    return stamps


def stamp_of(value: Any) -> float:
    """As `stamps_of` for one value. Raises TypeError or ValueError unless that is a usual one."""
    if value is None:
        return math.nan
    if type(value) in (int, float):
        is_seconds = abs(value) < _MOST_SECONDS
        return float(value if is_seconds else stamps_of(np.array([float(value)]), Kind.NUMBER)[0])
    if isinstance(value, str) and value[4:5] == value[7:8] == "-":
        value = dt.datetime.fromisoformat(value)
    if not isinstance(value, dt.datetime):
        raise TypeError
    return (value if value.tzinfo else value.replace(tzinfo=dt.UTC)).timestamp()
