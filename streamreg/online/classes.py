"""The two values of a logistic target, found as they arrive."""

from collections.abc import Sequence

import numpy as np

from streamreg.errors import DataError
from streamreg.online.reader import Batch
from streamreg.terms.levels import sorted_labels

_LIKELY_POSITIVE = ("1", "true", "yes")
_UNKNOWN = "(other)"


def pair(seen: Sequence[str]) -> tuple[str, ...]:
    """Both labels, the positive one last. Until the second arrives, the order is a guess."""
    if len(seen) != 1:
        return tuple(sorted_labels(seen))
    return (_UNKNOWN, *seen) if seen[0].lower() in _LIKELY_POSITIVE else (*seen, _UNKNOWN)


def encode(batch: Batch, seen: Sequence[str], target: str) -> tuple[list[str], int | None]:
    """Fill the batch's `y` with zeros and ones.

    Returns the classes after this batch and, if the guess about the first turns out wrong, the
    record from which the two change places.
    """
    assert batch.classes
    seen, swap = list(seen), None
    for label, row in batch.classes.firsts(among=batch.weights > 0).items():
        if label in seen:
            continue
        if len(seen) == 2:
            raise DataError(
                f"{batch.place(row)}, column {target!r}: a logistic target has two values, "
                f"and {label!r} is neither {seen[0]!r} nor {seen[1]!r}."
            )
        if seen and pair(seen).index(seen[0]) != pair([*seen, label]).index(seen[0]):
            swap = row
        seen.append(label)
    positions, labels = batch.classes
    batch.y[:] = np.array([label in pair(seen)[1:] for label in labels]).take(positions)
    if swap is not None:
        batch.y[:swap] = 1.0 - batch.y[:swap]
    return seen, swap
