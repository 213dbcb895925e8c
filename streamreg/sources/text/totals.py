"""Recognizing the row of totals that a spreadsheet may end with."""

import re

import polars as pl

from streamreg.sources.cleaning import Notation, parse_numbers

_LABEL = re.compile(
    r"(?:grand |sub-? ?)?totals?\b.*|(?:sum|summe|gesamt|average|mean):?", re.IGNORECASE
)
_FEWEST_ROWS = 6  # Among fewer small numbers, one may be the sum of the others by chance.


def is_total_label(cell: str) -> bool:
    return _LABEL.fullmatch(cell) is not None


def ends_with_sums(rows: list[list[str]], notation: Notation) -> bool:
    """Whether most numbers in the last row, and at least two, are the sums of their columns."""
    if len(rows) < _FEWEST_ROWS:
        return False
    last = parse_numbers(pl.Series(rows[-1]), notation).to_list()
    totals = {position: total for position, total in enumerate(last) if total}
    if len(totals) < 2:
        return False
    cells = pl.Series([row[i] if i < len(row) else "" for i in totals for row in rows[:-1]])
    columns = parse_numbers(cells, notation).fill_nan(0).fill_null(0).to_numpy()
    pairs = zip(columns.reshape(len(totals), -1).tolist(), totals.values(), strict=True)
    # Cells and totals are rounded apart. And a lone value "sums" to any repeat of itself.
    matches = sum(
        abs(sum(column) - total) <= 1e-4 * abs(total) and total not in column
        for column, total in pairs
    )
    return matches >= 2 and 2 * matches > len(totals)
