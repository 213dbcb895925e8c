"""How a file writes its numbers and its missing values."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import product
from typing import Self

import polars as pl

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import OddCells, Reading, find_column

MARKERS = ("", "na", "n/a", "nan", "null", "?", ".", "#n/a", "<na>", "\\n")
_SPELLED_MARKERS = frozenset(
    "".join(letters)
    for marker in MARKERS
    for letters in product(*zip(marker, marker.upper(), strict=True))
)
_SPACES = "[ \u00a0\u202f\u2009'’]"  # As thousands separators, which no one reads as decimal marks.
# The true minus sign, and full-width forms. Normalizing would also turn 10² into 102.
_ASCII_FORMS = {"−": "-"} | {chr(ord(sign) + 0xFEE0): sign for sign in "0123456789.,+-"}
PLAIN = re.compile(
    rf"[-+−]?(?:(?:\d+|\d{{1,3}}(?:(?:[.,]|{_SPACES})\d{{3}})+)(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
    r"|[-+]?inf(?:inity)?",
    re.IGNORECASE,
)
_DIGITS = r"[-+−]?[\d.,]*\d"
DECORATED = re.compile(  # With a currency, a unit, brackets or a minus sign at the end.
    rf"[-+−(]?(?:[A-Z]{{0,2}}[$€£¥₹]|USD |EUR |GBP )\s?{_DIGITS}\)?"
    rf"|{_DIGITS}(?:\s?[$€£¥₹%]|\s[^\d\s]{{1,4}})|\({_DIGITS}\)|[\d.,]*\d-"
)
EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")  # 1.234 may have decimals or thousands.


@dataclass(frozen=True)
class Notation:
    """How a file writes its values."""

    decimal: str = "."
    grouped: bool = False  # Whether the other mark is known to separate thousands.
    na_values: tuple[str, ...] = ()
    date_format: str | None = None
    day_first: bool | None = None  # In dates such as 01/02/2024, if that is known.
    time: str | None = None  # The column of a learner's clock, which cannot be a category.
    odd: list[OddCells] | None = field(default=None, compare=False)  # See `for_chunk`.

    @classmethod
    def of(cls, settings: Settings, sample: Iterable[str] = ()) -> Self:
        """The user's settings, and where they are silent, what a sample of cells shows."""
        decimal, grouped = (settings.decimal, True) if settings.decimal else _marks(sample)
        na_values = tuple(value.strip() for value in settings.na_values)
        return cls(decimal, grouped, na_values, settings.date_format, time=settings.time)

    def for_chunk(self, reading: Reading) -> Self:
        """For a lenient reading, a copy that lists the cells that do not fit in `odd`."""
        return replace(self, odd=[]) if reading.lenient else self

    def is_time(self, column: str) -> bool:
        return self.time is not None and find_column(self.time, [column]) is not None

    def reject(self, column: str, cells: int, error: DataError) -> None:
        """Raise the error about the first of these cells, unless odd cells are being listed."""
        if self.odd is None:
            raise error
        self.odd.append(OddCells(column, cells, str(error)))

    @cached_property
    def missing(self) -> frozenset[str]:
        """Every trimmed cell that means a missing value."""
        return _SPELLED_MARKERS.union(self.na_values)

    def without_sentinels(self, numbers: pl.Series) -> pl.Series:
        """A number among `na_values`, such as -999, is missing however it is spelled."""
        if not self.na_values:
            return numbers
        sentinels = parse_numbers(pl.Series(self.na_values), self).drop_nulls()
        return numbers.set(numbers.is_in(sentinels.to_list()), None) if len(sentinels) else numbers


def _marks(sample: Iterable[str]) -> tuple[str, bool]:
    """The decimal mark that most cells show, and whether any shows thousands beside it."""
    cells = list(sample)
    if not any(is_number(cell) for cell in cells if "," in cell or cell.count(".") > 1):
        return ".", False  # The usual case, which needs no vote.
    votes, grouping = {".": 0, ",": 0}, set()
    for cell in cells:
        last = max(cell.rfind("."), cell.rfind(","))
        if last < 0 or not PLAIN.fullmatch(cell) or EITHER_MARK.fullmatch(cell):
            continue
        mark, other = (".", ",") if cell[last] == "." else (",", ".")
        if cell.count(mark) > 1:
            mark, other = other, mark
        votes[mark] += 1
        if other in cell:
            grouping.add(mark)
    decimal = max(votes, key=votes.__getitem__)
    return decimal, decimal in grouping


def is_number(cell: str) -> bool:
    """Whether a trimmed cell is a number with either decimal mark."""
    return PLAIN.fullmatch(cell) is not None


def parse_numbers(cells: pl.Series, notation: Notation) -> pl.Series:
    """Trimmed cells as floats, with null for whatever is not a number in this notation."""
    if (numbers := cast_numbers(cells, notation)).null_count() == cells.null_count():
        return numbers
    cells = cells.str.replace_many(_ASCII_FORMS)
    separator = "," if notation.decimal == "." else r"\."
    separators = f"{_SPACES}|{separator}" if notation.grouped else _SPACES
    whole = rf"^[-+]?[1-9]\d{{0,2}}(?:(?:{separators})\d{{3}})+(?:[{notation.decimal}]\d*)?$"
    cells = cells.str.replace_all(separators, "").zip_with(cells.str.contains(whole), cells)
    return cast_numbers(cells, notation)


def cast_numbers(cells: pl.Series, notation: Notation) -> pl.Series:
    """As `parse_numbers`, but only those without thousands separators, which is far quicker."""
    if notation.decimal == ",":
        cells = cells.str.replace_many([",", "."], [".", ","])
    return cells.cast(pl.Float64, strict=False)
