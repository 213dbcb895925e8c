"""Recognizing the row of totals that a spreadsheet may end with."""

import re
from collections.abc import Iterable

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.sources.cleaning import Notation, parse_numbers

FEWEST_ROWS = 6  # Among fewer small numbers, one may be the sum of the others by chance.
_LABEL = re.compile(
    r"(?:grand |sub-? ?)?totals?\b.*|(?:sum|summe|gesamt|average|mean):?", re.IGNORECASE
)


def is_total_label(cell: str) -> bool:
    return _LABEL.fullmatch(cell) is not None


def as_matrix(cells: pl.Series, width: int, notation: Notation) -> Array:
    """Cells, listed row by row, as a matrix of numbers. Whatever is not a finite number is zero."""
    numbers = parse_numbers(cells.str.strip_chars(), notation).to_numpy()
    return np.where(np.isfinite(numbers), numbers, 0).reshape(-1, width)


def stands_out(last: Array, above: Array) -> bool:
    """Whether half of a row's numbers dwarf those just above them, as sums of many rows do."""
    largest = np.abs(above).max(axis=0, initial=0)
    dwarfing = (np.abs(last) > 2 * largest) & ((largest > 0) | (len(above) < FEWEST_ROWS))
    return bool(2 * dwarfing.sum() >= np.count_nonzero(last))


def holds_sums(last: Array, table: Iterable[Array]) -> bool:
    """Whether most of the last row's numbers, and at least two, are the sums of those above.

    `table` gives all the rows, the last one too, a block at a time.
    """
    sums, repeats = -last, np.zeros(len(last))
    for block in table:
        sums, repeats = sums + block.sum(axis=0), repeats + (block == last).sum(axis=0)
    # Cells and totals are rounded apart. And a lone value "sums" to any repeat of itself.
    matches = np.sum((np.abs(sums - last) <= 1e-4 * np.abs(last)) & (repeats == 1) & (last != 0))
    return bool(matches >= 2 and 2 * matches > np.count_nonzero(last))
