"""Why a cell cannot be read, and what to do about it."""

import re
from collections.abc import Callable

import polars as pl

from streamreg.errors import DataError
from streamreg.sources.cleaning.notation import (
    DECORATED,
    EITHER_MARK,
    Notation,
    is_number,
)

Place = Callable[[int], str]  # Where a row is, for a message.

AMBIGUOUS_DATE = (
    "is ambiguous: the day or the month may come first. "
    "Set date_format, such as %d/%m/%Y or %m/%d/%Y."
)
NO_TIME = (
    "is not a timestamp like the others. Give a date and time, such as 2025-03-01T12:00:00, or a "
    "number of seconds; or set date_format. If it means a missing value, list it in na_values."
)
NO_DATE = (
    "is not a date like the others. Set date_format; or list the cell in na_values if it means "
    "a missing value, or the column in categorical if it holds labels."
)
_DOTTED_TIME = r"^[0-2]?\d\.[0-5]\d\.[0-5]\d$"


def no_number(cells: pl.Series, row: int, place: Place, notation: Notation) -> DataError:
    return _refusal(cells, row, place, _why_no_number(cells[row].strip(), cells.name, notation))


def _why_no_number(cell: str, column: str, notation: Notation) -> str:
    if EITHER_MARK.fullmatch(cell):
        return (
            f"is ambiguous: its {cell[-4]!r} may separate thousands or decimals. "
            "Set decimal to '.' or ',' to say which is the decimal mark."
        )
    if is_number(cell):
        return "is not written with the file's decimal mark. Set decimal to '.' or ','."
    if notation.is_time(column):
        return NO_TIME
    if cell.casefold() == column.casefold():
        return (
            "repeats the header, so a second table starts here. Save each table as a file of its "
            "own; or, if the rows are of one kind, list the columns' names in na_values."
        )
    if DECORATED.fullmatch(cell) and cell.endswith("-"):
        return "has its minus sign last. Save the file with the sign before the number."
    if DECORATED.fullmatch(cell):
        return (
            "is not a plain number: it has a unit, a symbol or brackets. If it is the only such "
            "cell, list it in na_values. "
            f"{_derive_instead(column, _without_symbols(cell, column, notation))}"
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


def which_century(year: int, format: str) -> str:
    settled = format.replace("%y", "%y[1940]")
    return (
        f"has a two-digit year, which may mean {year - 100} or {year}. Set date_format to "
        f"{settled!r}, with the earliest year that the column may hold in the brackets."
    )


def no_date(cells: pl.Series, row: int, place: Place, reason: str) -> DataError:
    """Times of day such as 06.30.00 look like dates, until one has no such month or day."""
    present = cells.drop_nulls()
    if present.str.contains(_DOTTED_TIME).all() and present.str.contains(r"^00|\.00\.").any():
        digits = f"CAST(replace({_sql_name(cells.name)}, '.', '') AS DOUBLE)"
        hours = f"floor({digits} / 10000) + floor({digits} % 10000 / 100) / 60"
        reason = f"looks like a time of day, not a date. {_derive_instead(cells.name, hours)}"
    return _refusal(cells, row, place, reason)


def _refusal(cells: pl.Series, row: int, place: Place, reason: str) -> DataError:
    cell = cells[row].strip()
    shown = cell if len(cell) <= 60 else cell[:60] + "…"
    return DataError(f"{place(row)}, column {cells.name!r}: {shown!r} {reason}")
