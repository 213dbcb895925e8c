"""Refusing a new level that shows its column to be no category.

A stream cannot look ahead as a fit does. So each rule looks at the levels in order of arrival, and
its verdict does not depend on how the records were batched.
"""

from collections.abc import Iterable

import numpy as np

from streamreg.errors import DataError, TooManyLevelsError
from streamreg.kernels.compiler import Array
from streamreg.sources.cleaning import is_number
from streamreg.terms.design import identifier_advice

MOST_LEVELS_A_ROW = 0.9  # A column with more, and over a thousand, is taken for an identifier.
FIRST_LEVELS = 16  # Those that `refuse_numbers` needs to see.
_FEWEST_LEVELS = 3  # Two levels fit as well as a number would.


def refuse_identifier(name: str, sizes: Array, rows: Array) -> None:
    """`sizes` are the column's level counts at each arrival, and `rows` the row counts."""
    for at in np.flatnonzero(sizes > np.maximum(1000, MOST_LEVELS_A_ROW * rows))[:1]:
        found = f"Column {name!r} has {sizes[at]:,} different values in {rows[at]:,} rows."
        raise TooManyLevelsError(f"{found} {identifier_advice(name)}")


def refuse_numbers(name: str, known: Iterable[str], arrivals: Iterable[str]) -> None:
    """For a column that is a category only because its first value was text."""
    labels = list(known)
    for label in arrivals:
        labels.append(label)
        if not is_number(label):
            continue
        decimal_after_word = len(labels) == 2 and not is_number(labels[0]) and "." in label
        mostly = len(labels) >= _FEWEST_LEVELS and 2 * sum(map(is_number, labels)) > len(labels)
        if decimal_after_word or mostly:
            found = "is mostly numbers, such as" if mostly else "has the number"
            raise DataError(
                f"Column {name!r} {found} {label}, but its first value, the text {labels[0]!r}, "
                "made it a category. Start a new model, with numbers as numbers and other text "
                "in na_values, or the column in categorical."
            )
