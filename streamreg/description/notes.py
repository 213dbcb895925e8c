"""What about a column would spoil a fit, and what to do about it."""

import re
from collections.abc import Iterator

from streamreg.description.columns import Described
from streamreg.description.profile import MOST_LEVELS
from streamreg.estimators.notes import label_notes
from streamreg.model.formatting import count_of
from streamreg.sources.base import OddCells, is_named_like_id

_CODE = re.compile(r"-1|-9|-?9{2,}|-?9{2,}[5-8]|-?9{2,}\.9+|-32768")

_FEWEST_ROWS = 10  # Among fewer, any column may well have no repeats.


def notes_on(column: Described, odd: OddCells | None, is_target: bool) -> Iterator[str]:
    name = f"Column {column.column!r}"
    if odd:
        cells = count_of(odd.cells, "odd cell")
        yield f"{name} has {cells}, counted here as missing. The first: {odd.reason}"
    if column.infinite:
        values = count_of(column.infinite, "infinite value")
        yield f"{name} has {values}, left out of its figures. Leave such rows out with where."
    if column.type == "other":
        yield f"{name} holds records, bytes or lists of numbers, which a model cannot use."
    elif column.missing == column.rows and not odd:
        yield f"{name} has no values. Leave it out with exclude."
    elif 2 * (column.missing or 0) > column.rows and not odd:
        yield (
            f"{name} is missing in {1 - column.present / column.rows:.0%} of the rows, which a "
            "fit would drop. Leave it out with exclude, or fill it with missing: mean."
        )
    if column.type == "bag":
        return
    if column.levels == 1 and column.present > 1:
        yield f"{name} is constant, so a fit can learn nothing from it."
    if not is_target:
        yield from _feature_notes(column, name)
    elif column.labels is not None and (column.levels or 0) > 2:
        yield f"{name} has more than two classes, so there is no correlation with it."
    for code in _codes_for_missing(column):
        yield f"{name} has {code}, which looks like a code for missing. If so, add it to na_values."
    if column.labels is not None:
        yield from label_notes(column.column, column.labels)


def _feature_notes(column: Described, name: str) -> Iterator[str]:
    if column.has_lost_digits and column.levels is None:
        yield (
            f"{name} looks like an identifier, with more digits than a number keeps. Leave it "
            "out with exclude, or list it in categorical to count its levels."
        )
    elif _is_identifier(column):
        yield f"{name} looks like an identifier: it hardly repeats. Leave it out with exclude."
    elif column.type == "number" and column.is_whole and is_named_like_id(column.column):
        yield (
            f"{name} is named like an identifier, but a fit would take it for a quantity. "
            "List it in categorical, or leave it out with exclude."
        )
    elif column.type == "number" and column.is_whole and column.padded_number:
        yield (
            f"{name} has leading zeros, as in {column.padded_number}, so it looks like a code. "
            "A fit would take it for a quantity, unless it is listed in categorical."
        )
    elif column.labels is not None and (column.levels or 0) >= MOST_LEVELS:
        yield (
            f"{name} has too many levels for an exact fit. Leave it out with exclude, or use "
            "solver: sgd, with hash_bits to bound the model's size."
        )
    elif abs(column.correlation or 0) > 0.9999 and column.present >= _FEWEST_ROWS:
        yield f"{name} all but equals the target. If it is not known beforehand, exclude it."


def _is_identifier(column: Described) -> bool:
    """Labels that hardly repeat; or whole numbers that also leave few gaps, as row numbers do."""
    levels = column.levels or 0
    if (
        column.present < _FEWEST_ROWS
        or levels < (0.85 if column.estimated else 0.95) * column.present
    ):
        return False
    if column.min is None or column.max is None:
        return True
    return column.type == "number" and column.is_whole and column.max - column.min < 2 * levels


def _codes_for_missing(column: Described) -> Iterator[str]:
    """Values such as −999 that stand apart from the others, or are far commoner."""
    low, high, values = column.min, column.max, column.values
    if column.type != "number" or low is None or high is None or values is None or low == high:
        return
    others = values[(low < values) & (values < high)]
    above, below = others.min(initial=high), others.max(initial=low)
    suspects = []
    for end, neighbour in ((low, above), (high, below)):
        is_only_negative = end < 0 <= neighbour and high >= 10
        is_far = abs(end) >= 99 and abs(end - neighbour) > max(2 * (below - above), abs(end) / 4)
        if is_only_negative or is_far:
            suspects.append(f"{end:.7g}" if end % 1 else f"{end:.0f}")
    commonest, usual_rows = column.commonest or "", column.present / (column.levels or 1)
    if len(commonest) > 2 and (column.commonest_rows or 0) > 10 * usual_rows:
        suspects.append(commonest)
    yield from filter(_CODE.fullmatch, dict.fromkeys(suspects))
