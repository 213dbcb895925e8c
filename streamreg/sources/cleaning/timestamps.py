"""A column of dates and times, which may be spelled in several ways."""

import re

import numpy as np
import polars as pl

from streamreg.errors import UsageError
from streamreg.sources import dates
from streamreg.sources.cleaning.notation import (
    Notation,
)
from streamreg.sources.cleaning.refusals import (
    AMBIGUOUS_DATE,
    NO_DATE,
    NO_TIME,
    Place,
    no_date,
    which_century,
)


def clean_dates(cells: pl.Series, notation: Notation, place: Place) -> pl.Series:
    """Parse with `date_format`, then with the format of the first cell left, until none is."""

    def reject(rows: pl.Series, reason: str) -> None:
        notation.reject(cells.name, len(rows), no_date(cells, rows[0], place, reason))
        pending[rows.to_numpy()] = False

    def accept(rows: pl.Series, found: pl.Series, format: str) -> None:
        if len(unclear := dates.century_is_unclear(found, format).arg_true()):
            reject(rows.gather(unclear), which_century(found[unclear[0]].year, format))
            found.scatter(unclear, None)
        parsed.scatter(rows, found)
        pending[rows.filter(found.is_not_null()).to_numpy()] = False

    day_first, pending = notation.day_first, cells.is_not_null().to_numpy(writable=True)
    parsed = pl.Series(cells.name, dtype=pl.Datetime("us")).extend_constant(None, len(cells))
    if format := notation.date_format:
        accept(cells.is_not_null().arg_true(), parse_in_format(cells.drop_nulls(), format), format)
        if order := re.match("%-?([dm]).%-?[dm]", format):
            day_first = order[1] == "d"
    while len(rows := pl.Series(np.flatnonzero(pending))):
        texts = cells.gather(rows)
        format = dates.format_of(texts[0], bool(day_first))
        if day_first is None and format and format.startswith("%m"):
            day_first = dates.day_comes_first(texts)
            if day_first is None and (ambiguous := dates.order_matters(texts)).any():
                reject(rows.filter(ambiguous), AMBIGUOUS_DATE)
                continue
            format = dates.format_of(texts[0], bool(day_first))
        found = _parse_whole_years(texts, format) if format else parsed.gather(rows)
        if format and found[0] is not None:
            accept(rows, found, format)
        else:  # All that fail in the same way go together, so that the loop soon ends.
            failed = texts.filter(found.is_null()).unique()
            alike = [cell for cell in failed if dates.format_of(cell, bool(day_first)) == format]
            reason = NO_TIME if notation.is_time(cells.name) else NO_DATE
            reject(rows.filter(texts.is_in(alike)), reason)
    return parsed


def _parse_whole_years(cells: pl.Series, format: str) -> pl.Series:
    """%Y would take the 03 of 01/02/03 for the year 3, so such cells are left null."""
    found = dates.parse(cells, format)
    if "%Y" not in format or not (found.dt.year() < 1000).any():
        return found
    if format.startswith("%Y"):
        return found.set(~cells.str.contains(r"^\d{4}"), None)
    return found.set((found.dt.year() < 100).fill_null(False), None)


def parse_in_format(cells: pl.Series, format: str) -> pl.Series:
    try:
        return dates.parse(cells, format)
    except pl.exceptions.PolarsError as error:
        reason = str(error).partition("\n")[0]
        raise UsageError(f"date_format cannot be {format!r}: {reason}", "date_format") from None
