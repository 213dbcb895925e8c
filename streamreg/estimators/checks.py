"""Refusing data, after a first pass, that would give a model nobody wanted."""

from collections.abc import Mapping

import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.task import Task
from streamreg.families import Family
from streamreg.model.formatting import by_column
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.terms.design import Design, identifier_advice
from streamreg.terms.levels import Levels

_LARGEST_EXPONENT = 140  # Of a term, so that the sum of its squares stays within float64.


def check_data(task: Task, tally: Tally, moments: Moments, levels: list[Levels]) -> None:
    settings, recipe = task.settings, task.design.recipe
    complete = tally.rows + tally.weightless
    if settings.missing is None or not complete:
        refuse_mostly_missing(tally.skipped, complete, tally.missing)
    if not moments.weight:
        raise DataError(f"{task.source.name} has no rows {_which_rows(settings, tally)}.")
    _check_target(task.loss, recipe.target, moments)
    for name, labels in zip(recipe.categories, levels, strict=False):
        if settings.features is None and not find_column(name, settings.categorical):
            _refuse_identifier(name, len(labels), tally.rows)
    _refuse_extremes(task.design, moments)


def refuse_mostly_missing(skipped: int, usable: int, missing: Mapping[str, int]) -> None:
    if skipped > usable:
        choice = "mean to fill them in" + " or to drop to go on without them" * bool(usable)
        raise DataError(
            f"{skipped:,} of {skipped + usable:,} rows have a missing value "
            f"({by_column(missing)}). Exclude those columns, or set missing to {choice}."
        )


def _which_rows(settings: Settings, tally: Tally) -> str:
    if tally.weightless:
        return "of positive weight"
    filters = [name for name in ("where", "holdout", "holdout_where") if getattr(settings, name)]
    return f"left after {' and '.join(filters)}" if filters else "to fit"


def _check_target(loss: Family, target: str, moments: Moments) -> None:
    if moments.low[-1] == moments.high[-1] and moments.low[-1] in loss.limits:
        raise DataError(f"Every training row has the same value of {target!r}.")


def _refuse_identifier(name: str, levels: int, rows: int) -> None:
    """A column with nearly a level for each row was probably not meant to be a feature."""
    share = 0.5 if levels > 100 else 0.9 if levels >= 8 else 1.0
    if levels > share * rows:
        found = f"Column {name!r} has {levels:,} different values in {rows:,} rows."
        raise DataError(f"{found} {identifier_advice(name)}")


def _refuse_extremes(design: Design, moments: Moments) -> None:
    recipe = design.recipe
    size = np.maximum(np.abs(moments.low), np.abs(moments.high))
    exponents = np.abs(np.log10(np.where(size > 0, size, 1.0)))
    exponents[:-1] *= design.degree
    for at in np.flatnonzero(exponents > _LARGEST_EXPONENT):
        raise DataError(
            f"Column {[*recipe.numbers, recipe.target][at]!r} reaches {size[at]:g}, and its "
            "terms' squares would leave the range of float64. Rescale it with derive."
        )
