"""From cells of text to numbers, dates, booleans and labels. What is unclear is an error."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import filterfalse, product
from typing import Self

import numpy as np
import polars as pl

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources import dates
from streamreg.sources.base import Kind, OddCells, Reading, find_column

Place = Callable[[int], str]

MARKERS = ("", "na", "n/a", "nan", "null", "?", ".", "#n/a", "<na>", "\\n")
_SPELLED_MARKERS = frozenset(
    "".join(letters)
    for marker in MARKERS
    for letters in product(*zip(marker, marker.upper(), strict=True))
)
_TRUTHS = {"true": True, "false": False}
_SPACES = "[ \u00a0\u202f\u2009'’]"  # As thousands separators, which no one reads as decimal marks.
_PLAIN = re.compile(
    rf"[-+−]?(?:(?:\d+|\d{{1,3}}(?:(?:[.,]|{_SPACES})\d{{3}})+)(?:[.,]\d*)?|[.,]\d+)(?:e[-+]?\d+)?"
    r"|[-+]?inf(?:inity)?",
    re.IGNORECASE,
)
_DIGITS = r"[-+−]?[\d.,]*\d"
_DECORATED = re.compile(
    rf"[-+−(]?(?:[A-Z]{{0,2}}[$€£¥₹]|USD |EUR |GBP )\s?{_DIGITS}\)?"
    rf"|{_DIGITS}(?:\s?[$€£¥₹%]|\s[^\d\s]{{1,4}})|\({_DIGITS}\)|[\d.,]*\d-"
)
# The usual spelling comes first, as it takes a third of the time to match.
_NUMBER_LIKE = re.compile(rf"-?[0-9]+\.?[0-9]*|(?i:{_PLAIN.pattern})|{_DECORATED.pattern}")
_EITHER_MARK = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")
_DOTTED_TIME = r"^[0-2]?\d\.[0-5]\d\.[0-5]\d$"
_GROUPED_BY_POINTS = re.compile(r"\.\d{3}\.")


@dataclass(frozen=True)
class Notation:
    """How a file writes its values."""

    decimal: str = "."
    grouped: bool = False  # Whether the other mark is known to separate thousands.
    na_values: tuple[str, ...] = ()
    date_format: str | None = None
    day_first: bool | None = None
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
    joined = " ".join(cells)
    if "," not in joined and not _GROUPED_BY_POINTS.search(joined):
        return ".", False
    votes, grouping = {".": 0, ",": 0}, set()
    for cell in cells:
        last = max(cell.rfind("."), cell.rfind(","))
        if last < 0 or not _PLAIN.fullmatch(cell) or _EITHER_MARK.fullmatch(cell):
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
    return _PLAIN.fullmatch(cell) is not None


def infer_kind(cells: Iterable[str], notation: Notation, categorical: bool = False) -> Kind | None:
    """What most of a column's trimmed cells are, so that a few odd ones cannot change its kind."""
    values = list(filterfalse(notation.missing.__contains__, cells))
    if not values:
        return None
    distinct = set(values)
    if categorical:
        return Kind.NUMBER if all(map(is_number, distinct)) else Kind.TEXT

    def most(matching: Iterable[str]) -> bool:
        found = set(matching)
        return 2 * len(found) > len(distinct) or 2 * sum(v in found for v in values) >= len(values)

    if notation.date_format:
        sample = pl.Series(list(distinct))
        if most(sample.filter(_parse_in_format(sample, notation.date_format).is_not_null())):
            return Kind.DATE
    if most(filter(_NUMBER_LIKE.fullmatch, distinct)):
        return Kind.NUMBER
    if most(filter(dates.SPELLING.fullmatch, distinct)):
        return Kind.DATE
    return Kind.BOOLEAN if most(c for c in distinct if c.lower() in _TRUTHS) else Kind.TEXT


def clean(cells: pl.Series, kind: Kind, notation: Notation, place: Place) -> pl.Series:
    """A column of text as `kind`. Errors name the series, and the `place` of the row at fault."""
    if kind is Kind.RAW:
        return cells
    if kind is Kind.TEXT:
        if not notation.na_values:
            return cells
        return cells.set(cells.str.strip_chars().is_in(notation.na_values), None)
    if kind is Kind.CODE:
        return _codes(_present(cells, notation), notation)
    if kind is Kind.DATE:
        return _dates(_present(cells, notation), notation, place)
    if kind is Kind.BOOLEAN:
        lowered = cells.str.strip_chars().str.to_lowercase()
        truths = lowered.replace({"true": "1", "false": "0"})
        cells = truths.zip_with(lowered.is_in(list(_TRUTHS)), cells)
    return _numbers(cells, notation, place)


def _present(cells: pl.Series, notation: Notation) -> pl.Series:
    """Trimmed cells, with null for each spelling of a missing value."""
    cells = cells.str.strip_chars()
    return cells.set(cells.is_in(list(notation.missing)).fill_null(False), None)


def parse_numbers(cells: pl.Series, notation: Notation) -> pl.Series:
    """Trimmed cells as floats, with null for whatever is not a number in this notation."""
    if (numbers := _cast(cells, notation)).null_count() == cells.null_count():
        return numbers
    separator = "," if notation.decimal == "." else r"\."
    separators = f"{_SPACES}|{separator}" if notation.grouped else _SPACES
    whole = rf"^[-+−]?[1-9]\d{{0,2}}(?:(?:{separators})\d{{3}})+(?:[{notation.decimal}]\d*)?$"
    cells = cells.str.replace_all(separators, "").zip_with(cells.str.contains(whole), cells)
    return _cast(cells.str.replace("−", "-", literal=True), notation)


def _cast(cells: pl.Series, notation: Notation) -> pl.Series:
    if notation.decimal == ",":
        cells = cells.str.replace_many([",", "."], [".", ","])
    return cells.cast(pl.Float64, strict=False)


def _numbers(cells: pl.Series, notation: Notation, place: Place) -> pl.Series:
    numbers = _cast(cells, notation)
    if numbers.null_count() > cells.null_count():  # Only the cells that failed take the slow way.
        rows = (numbers.is_null() & cells.is_not_null()).arg_true()
        odd = _present(cells.gather(rows), notation)
        if odd.null_count() < len(odd):
            mended = parse_numbers(odd, notation)
            if len(failed := (mended.is_null() & odd.is_not_null()).arg_true()):
                reason = _why_no_number(odd[failed[0]], cells.name, notation)
                error = _refusal(cells, rows[failed[0]], place, reason)
                notation.reject(cells.name, len(failed), error)
            numbers = numbers.scatter(rows, mended)
    return notation.without_sentinels(numbers)


def _why_no_number(cell: str, column: str, notation: Notation) -> str:
    if _EITHER_MARK.fullmatch(cell):
        return (
            f"is ambiguous: its {cell[-4]!r} may separate thousands or decimals. "
            "Set decimal to '.' or ',' to say which is the decimal mark."
        )
    if is_number(cell):
        return "is not written with the file's decimal mark. Set decimal to '.' or ','."
    if notation.is_time(column):
        return _NO_TIME
    if cell.casefold() == column.casefold():
        return (
            "repeats the header, so a second table starts here. Save each table as a file of its "
            "own; or, if the rows are of one kind, list the columns' names in na_values."
        )
    if _DECORATED.fullmatch(cell) and cell.endswith("-"):
        return "has its minus sign last. Save the file with the sign before the number."
    if _DECORATED.fullmatch(cell):
        return (
            "is not a plain number: it has a unit or a symbol. If it is the only such cell, list "
            f"it in na_values. {_derive_instead(column, _without_symbols(cell, column, notation))}"
        )
    return (
        "is not a number. If it means a missing value, list it in na_values; "
        "if the column holds labels, list the column in categorical."
    )


def _sql_name(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def _without_symbols(cell: str, column: str, notation: Notation) -> str:
    """SQL for the number in cells like this one. Accountants put a negative one in brackets."""
    decimal_comma = notation.decimal == "," or re.search(r",\d\d?(?!\d)", cell)
    changes = dict.fromkeys(re.findall(r"[^-+−()\d.,]+", cell), "") | {"−": "-", "(": "-", ")": ""}
    changes = {old: new for old, new in changes.items() if old in cell}
    changes |= {".": "", ",": "."} if decimal_comma else {",": ""}
    sql = _sql_name(column)
    for old, new in changes.items():
        quoted = old.replace("'", "''")
        sql = f"replace({sql}, '{quoted}', '{new}')"
    return f"CAST({sql} AS DOUBLE)"


def _derive_instead(column: str, expression: str) -> str:
    name = re.sub(r"\W+", "_", column).strip("_") + "_number"
    return (
        "To take the number from each cell, list the column in categorical, and use this derive "
        f"in its place: {name}={expression}"
    )


def _codes(cells: pl.Series, notation: Notation) -> pl.Series:
    """Labels, in which each number has one spelling. Long identifiers keep every digit."""
    verbatim = cells.str.contains(r"^-?\d+$")
    if verbatim.all():
        return cells
    numbers = parse_numbers(cells, notation)
    spelled = numbers.cast(pl.String).str.strip_suffix(".0")
    labels = cells.zip_with(verbatim | numbers.is_null(), spelled)
    return labels.set(numbers.is_not_null() & notation.without_sentinels(numbers).is_null(), None)


def _parse_in_format(cells: pl.Series, format: str) -> pl.Series:
    try:
        return dates.parse(cells, format)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"date_format cannot be {format!r}: {reason}", "date_format") from None


def _dates(cells: pl.Series, notation: Notation, place: Place) -> pl.Series:
    """Parse with `date_format`, then with the format of the first cell left, until none is."""

    def reject(rows: pl.Series, reason: str) -> None:
        notation.reject(cells.name, len(rows), _no_date(cells, rows[0], place, reason))
        pending[rows.to_numpy()] = False

    def accept(rows: pl.Series, found: pl.Series, format: str) -> None:
        if len(unclear := dates.century_is_unclear(found, format).arg_true()):
            reject(rows.gather(unclear), _which_century(found[unclear[0]].year, format))
            found.scatter(unclear, None)
        parsed.scatter(rows, found)
        pending[rows.filter(found.is_not_null()).to_numpy()] = False

    day_first, pending = notation.day_first, cells.is_not_null().to_numpy(writable=True)
    parsed = pl.Series(cells.name, dtype=pl.Datetime("us")).extend_constant(None, len(cells))
    if format := notation.date_format:
        accept(cells.is_not_null().arg_true(), _parse_in_format(cells.drop_nulls(), format), format)
        if order := re.match("%-?([dm]).%-?[dm]", format):
            day_first = order[1] == "d"
    while len(rows := pl.Series(np.flatnonzero(pending))):
        texts = cells.gather(rows)
        format = dates.format_of(texts[0], bool(day_first))
        if day_first is None and format and format.startswith("%m"):
            day_first = dates.day_comes_first(texts)
            if day_first is None and (ambiguous := dates.order_matters(texts)).any():
                reject(rows.filter(ambiguous), _AMBIGUOUS_DATE)
                continue
            format = dates.format_of(texts[0], bool(day_first))
        found = _parse_whole_years(texts, format) if format else parsed.gather(rows)
        if format and found[0] is not None:
            accept(rows, found, format)
        else:  # All that fail in the same way go together, so that the loop soon ends.
            failed = texts.filter(found.is_null()).unique()
            alike = [cell for cell in failed if dates.format_of(cell, bool(day_first)) == format]
            reason = _NO_TIME if notation.is_time(cells.name) else _NO_DATE
            reject(rows.filter(texts.is_in(alike)), reason)
    return parsed


def _parse_whole_years(cells: pl.Series, format: str) -> pl.Series:
    found = dates.parse(cells, format)
    if format.startswith("%Y"):  # Which would read 01/02/03 as a date in the year 1.
        return found.set(~cells.str.contains(r"^\d{4}"), None)
    if "%Y" in format:
        return found.set((found.dt.year() < 100).fill_null(False), None)
    return found


def _which_century(year: int, format: str) -> str:
    settled = format.replace("%y", "%y[1940]")
    return (
        f"has a two-digit year, which may mean {year - 100} or {year}. Set date_format to "
        f"{settled!r}, with the earliest year that the column may hold in the brackets."
    )


def _no_date(cells: pl.Series, row: int, place: Place, reason: str) -> DataError:
    """Times of day such as 06.30.00 look like dates, until one has no such month or day."""
    present = cells.drop_nulls()
    if present.str.contains(_DOTTED_TIME).all() and present.str.contains(r"^00|\.00\.").any():
        digits = f"CAST(replace({_sql_name(cells.name)}, '.', '') AS DOUBLE)"
        hours = f"floor({digits} / 10000) + floor({digits} % 10000 / 100) / 60"
        reason = f"looks like a time of day, not a date. {_derive_instead(cells.name, hours)}"
    return _refusal(cells, row, place, reason)


_AMBIGUOUS_DATE = (
    "is ambiguous: the day or the month may come first. "
    "Set date_format, such as %d/%m/%Y or %m/%d/%Y."
)
_NO_TIME = (
    "is not a timestamp like the others. Give a date and time, such as 2025-03-01T12:00:00, or a "
    "number of seconds; or set date_format. If it means a missing value, list it in na_values."
)
_NO_DATE = (
    "is not a date like the others. Set date_format; or list the cell in na_values if it means "
    "a missing value, or the column in categorical if it holds labels."
)


def _refusal(cells: pl.Series, row: int, place: Place, reason: str) -> DataError:
    cell = cells[row].strip()
    shown = cell if len(cell) <= 60 else cell[:60] + "…"
    return DataError(f"{place(row)}, column {cells.name!r}: {shown!r} {reason}")
