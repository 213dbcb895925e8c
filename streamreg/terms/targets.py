"""The classes of a classifier's target."""

from collections.abc import Iterable

import polars as pl

from streamreg.errors import DataError
from streamreg.sources.values import as_labels
from streamreg.terms.levels import Levels

MAX_CLASSES = 1000


def ordered_classes(labels: Iterable[str], positive: str | None, target: str) -> tuple[str, ...]:
    """Sorted, except that the `positive` one comes last. With one class it may be still to come."""
    classes = list(Levels(list(labels)).sorted())
    if positive is None:
        return tuple(classes)
    wanted = as_labels(pl.Series([positive])).item()  # Trimmed and normalized, as labels are.
    matches = [label for label in classes if label == wanted]
    matches = matches or [label for label in classes if _spells(positive, label)]
    if not matches and len(classes) > 1:
        found = " and ".join(map(repr, classes))
        raise DataError(f"positive is {positive!r}, but the classes of {target!r} are {found}.")
    return tuple(sorted(classes, key=matches[:1].__contains__))


def _spells(text: str, label: str) -> bool:
    """Whether both are the same number or truth value, such as 1.0, 1 and True."""
    truths = {"true": "1", "false": "0"}
    try:
        first, second = (float(truths.get(word.strip().lower(), word)) for word in (text, label))
    except ValueError:
        return False
    return first == second


def refuse_empty_classes(target: str, classes: Iterable[str], weights: Iterable[float]) -> None:
    """A class can end up empty, as classes are found before rows with gaps are dropped."""
    for label, weight in zip(classes, weights, strict=True):
        if not weight:
            raise DataError(
                f"Every training row in which {target!r} is {label!r} has a missing value. "
                "Leave that class out with where, or set missing to mean."
            )
