"""From cells of text to numbers, dates, booleans and labels. What is unclear is an error."""

import re
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, filterfalse

import polars as pl

from streamreg.sources import dates
from streamreg.sources.base import Kind
from streamreg.sources.cleaning.notation import (
    DECORATED,
    MARKERS,
    PLAIN,
    Notation,
    cast_numbers,
    is_number,
    parse_numbers,
)
from streamreg.sources.cleaning.refusals import Place, no_number
from streamreg.sources.cleaning.timestamps import clean_dates, parse_in_format

__all__ = ["MARKERS", "Notation", "Place", "clean", "infer_kind", "is_number", "parse_numbers"]

_TRUTHS = {"true": True, "false": False}
# The usual spelling comes first, as it takes a third of the time to match.
_NUMBER_LIKE = re.compile(rf"-?[0-9]+\.?[0-9]*|(?i:{PLAIN.pattern})|{DECORATED.pattern}")


def infer_kind(cells: Iterable[str], notation: Notation, categorical: bool = False) -> Kind | None:
    """What most of a column's trimmed cells are, so that a few odd ones cannot change its kind."""
    values = list(filterfalse(notation.missing.__contains__, cells))
    if not values:
        return None
    distinct = Counter(values)
    if categorical:
        return Kind.NUMBER if all(map(is_number, distinct)) else Kind.TEXT

    def most(matching: Iterable[str]) -> bool:
        """Whether these are most of the distinct values, or fill half of the cells."""
        totals = enumerate(accumulate(distinct[value] for value in matching), 1)
        return any(2 * found > len(distinct) or 2 * rows >= len(values) for found, rows in totals)

    if notation.date_format:
        sample = pl.Series(list(distinct))
        if most(sample.filter(parse_in_format(sample, notation.date_format).is_not_null())):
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
        return clean_dates(_present(cells, notation), notation, place)
    if kind is Kind.BOOLEAN:
        lowered = cells.str.strip_chars().str.to_lowercase()
        truths = lowered.replace({"true": "1", "false": "0"})
        cells = truths.zip_with(lowered.is_in(list(_TRUTHS)), cells)
    return _numbers(cells, notation, place)


def _present(cells: pl.Series, notation: Notation) -> pl.Series:
    """Trimmed cells, with null for each spelling of a missing value."""
    cells = cells.str.strip_chars()
    return cells.set(cells.is_in(list(notation.missing)).fill_null(False), None)


def _numbers(cells: pl.Series, notation: Notation, place: Place) -> pl.Series:
    numbers = cast_numbers(cells, notation)
    if numbers.null_count() > cells.null_count():  # Only the cells that failed take the slow way.
        rows = (numbers.is_null() & cells.is_not_null()).arg_true()
        odd = _present(cells.gather(rows), notation)
        if odd.null_count() < len(odd):
            mended = parse_numbers(odd, notation)
            if len(failed := (mended.is_null() & odd.is_not_null()).arg_true()):
                error = no_number(cells, rows[failed[0]], place, notation)
                notation.reject(cells.name, len(failed), error)
            numbers = numbers.scatter(rows, mended)
    return notation.without_sentinels(numbers)


def _codes(cells: pl.Series, notation: Notation) -> pl.Series:
    """Labels, in which each number has one spelling. Long identifiers keep every digit."""
    verbatim = cells.str.contains(r"^-?\d+$")
    if verbatim.all():
        return cells
    numbers = parse_numbers(cells, notation)
    spelled = numbers.cast(pl.String).str.strip_suffix(".0")
    labels = cells.zip_with(verbatim | numbers.is_null(), spelled)
    return labels.set(numbers.is_not_null() & notation.without_sentinels(numbers).is_null(), None)
