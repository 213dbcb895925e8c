"""Sets of a fit's terms: those that a table shows, and those that are tested together."""

import re
from collections.abc import Collection, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np

from streamreg.errors import UsageError, suggestion
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.sources.base import find_column
from streamreg.terms.factors import Spline
from streamreg.terms.recipe import Recipe

_SHORT = 40  # A table of up to this many terms shows them all.
_FEW_LEVELS = 10  # A longer one folds the categories that have more levels than this.
_MOST_TERMS = 600


class Selection(NamedTuple):
    """Positions are among the fit's `kept` terms."""

    shown: Array
    folded: dict[str, list[slice]]  # By category: its levels, which one line stands for.
    omitted: int = 0  # How many terms there was no room for.


def select(fits: Sequence[Fit], wanted: Collection[str] = ()) -> list[Selection]:
    """A selection for each fit. A category that is folded in one of them is folded in all."""
    if not wanted:
        crowded = {name for fit in fits for name in _crowded(fit)}
        return [_folding(fit, crowded) for fit in fits]
    names = [list(fit.coef) for fit in fits]
    chosen = [np.zeros(len(fit.kept), bool) for fit in fits]
    for text in wanted:
        found = [_named(fit, text) for fit in fits]
        if not any(map(np.any, found)):
            found = [np.array([fnmatchcase(name, text) for name in own], bool) for own in names]
        if not any(map(np.any, found)):
            known = [name for fit in fits for name in fit.predictor.recipe.columns]
            hint = suggestion(text, known + [name for own in names for name in own[:_MOST_TERMS]])
            raise UsageError(f"No term or column is named {text!r}.{hint}", "terms")
        chosen = list(map(np.logical_or, chosen, found))
    return [Selection(np.flatnonzero(own), {}) for own in chosen]


def first_terms(fit: Fit, most: int) -> Selection:
    """For a table that scrolls, and so need not fold."""
    count = len(fit.kept)
    return Selection(np.arange(min(count, most)), {}, max(count - most, 0))


def _named(fit: Fit, text: str) -> Array:
    """Which terms have this name, or are made from the column of this name."""
    recipe = fit.predictor.recipe
    columns = _made_from(recipe, text)
    found = np.array([name == text for name in fit.coef], bool)
    for group, span in fit.terms.grouped(fit.kept):
        used = {recipe.column_of.get(name, name) for name in group.inputs}
        found[span] |= text == group.name or bool(used & columns)
    return found


def _made_from(recipe: Recipe, name: str) -> set[str]:
    """The column of this name, and the derived ones whose SQL mentions it, such as log(price)."""
    if (column := find_column(name, {*recipe.columns, *recipe.kinds})) is None:
        return set()
    found = {column}
    for derived, sql in recipe.derive.items():  # Each can use only those before it.
        mentions = "|".join(map(re.escape, found))
        if re.search(rf"(?<![\w'])({mentions})(?![\w'(])", sql, re.IGNORECASE):
            found.add(derived)
    return found


def _crowded(fit: Fit) -> list[str]:
    groups = fit.terms.grouped(fit.kept) if len(fit.kept) > _SHORT else ()
    return [group.name for group, span in groups if span.stop - span.start > _FEW_LEVELS]


def _folding(fit: Fit, crowded: Collection[str]) -> Selection:
    shown, folded = list[int](), dict[str, list[slice]]()
    for group, span in fit.terms.grouped(fit.kept):
        if group.block and group.name in crowded:
            folded.setdefault(group.name, []).append(span)
        else:
            shown += range(span.start, span.stop)
    return Selection(np.array(shown[:_MOST_TERMS], int), folded, len(shown[_MOST_TERMS:]))


def tested_together(fit: Fit) -> tuple[dict[str, list[int]], dict[str, list[int]]]:
    """The terms of each category and of each spline, in every class, by position among `kept`.

    A product with a spline counts as a spline of its own.
    """
    factors = (factor for factor in fit.predictor.recipe.factors if isinstance(factor, Spline))
    spline_of = {name: name.rpartition("[")[0] for factor in factors for name in factor.inputs}
    categories, splines = dict[str, list[int]](), dict[str, list[int]]()
    for group, span in fit.terms.grouped(fit.kept):
        if group.block or not spline_of.keys().isdisjoint(group.inputs):
            name = "*".join(spline_of.get(name, name) for name in group.inputs)
            own = categories if name == group.name else splines
            own.setdefault(name, []).extend(range(span.start, span.stop))
    return categories, splines
