"""What fitting several classes adds to a solver: its objective, and rows with no finite fit."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamreg.errors import UsageError
from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.descent.references import against_references
from streamreg.estimators.objective import Objective
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.passes.accumulators.base import Bundle, Starts, grown
from streamreg.passes.accumulators.classes import ClassCounts, ClassGram, ClassRanges
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.solvers.orthogonal import factor_terms
from streamreg.terms.change_of_basis import doubled
from streamreg.terms.classes import ClassTerms
from streamreg.terms.design import Block
from streamreg.terms.names import Terms
from streamreg.terms.recipe import MAX_EXACT_TERMS, too_many_terms
from streamreg.terms.rows import Rows


def for_classes(each: Objective, counts: ClassCounts, penalized: bool) -> ClassObjective:
    """The first class is held at zero, in every term that no penalty settles."""
    terms, classes = len(each.places), len(counts.weights)
    if terms * classes > MAX_EXACT_TERMS:
        cause = f"{terms:,} terms for each of {classes:,} classes make {terms * classes:,}"
        raise UsageError(too_many_terms(cause, MAX_EXACT_TERMS), "solver")
    free = np.ones((terms, classes), bool)
    free[:, 0] = (each.places != 0) & penalized
    return ClassObjective.across(each, counts, free)


def empty_cells(terms: Terms, counts: ClassCounts) -> Array:
    """For each term of the basis and each class: whether it is a level that lacks that class."""
    lacking = np.zeros((terms.size, len(counts.weights)), bool)
    for factor, cells in enumerate(counts.cells):
        if (block := Block(factor, 0)) in terms.design.wanted_blocks:
            lacking[terms.span(block)] = grown(cells, terms.sizes[factor]).T == 0
    return lacking


def open_directions(
    objective: ClassObjective, feed: Feed | Rows, theta: Array, least: float
) -> Plan[Array]:
    """The changes of the coefficients that affect only classes which the rows have ruled out.

    Those have less than the `least` probability. A Hessian that takes the others as equally likely
    leaves just these directions open.
    """
    possible = partial(_possible_classes, objective, theta, least)
    start = partial(ClassGram, objective.space, possible, objective.axes_on_basis)
    products = yield from fold(feed, start, "Checking for separation")
    factor = factor_terms(doubled(-objective.project_matrix(products.matrix())), 1e-13)
    return objective.beta(factor.combinations[0, :-1, :-1][~factor.kept[:-1]].T)


def _possible_classes(objective: ClassObjective, theta: Array, least: float, rows: Rows) -> Array:
    possible = objective.loss.respond(objective.scores(rows, theta)) >= least
    possible[rows.y.astype(np.int64), np.arange(len(rows))] = True
    return possible.astype(float)


def separated_terms(fit: Fit, rows: Feed | Rows) -> Plan[Array]:
    """The raw terms that one level or one number sends to infinity. It needs no converged fit."""
    assert isinstance(fit.terms, ClassTerms)
    terms, design = fit.terms.each, fit.terms.design
    starts: Starts = {
        "levels": partial(ClassCounts, design, True),
        "numbers": partial(ClassRanges, design),
    }
    totals = yield from fold(rows, partial(Bundle, starts), "Checking for separation")
    lacking = empty_cells(terms, totals["levels"])
    # Random sizes, so that no two levels' parts of the direction cancel.
    direction = lacking * np.random.default_rng(0).uniform(1, 2, lacking.shape)
    for k in np.flatnonzero(lacking.any(axis=0)):
        direction[:, k] = against_references(terms, direction[:, k])
    moved: Array = np.abs(direction - direction[:, :1]) > 1e-12
    ranges = totals["numbers"]
    for column, (low, high) in enumerate(zip(ranges.low, ranges.high, strict=True), 1):
        for beyond, at_zero in _splits(low, high):
            if column * len(low) + 1 in fit.places and (at_zero or fit.settings.intercept):
                moved[column] |= beyond != beyond[0]
                moved[0] |= (beyond != beyond[0]) & (not at_zero)
    return moved.ravel()


def _splits(low: Array, high: Array) -> Iterator[tuple[Array, bool]]:
    """For each threshold that no class straddles: the classes above it, and whether zero is one."""
    order = np.lexsort((high, low))
    below, above = np.maximum.accumulate(high[order])[:-1], low[order][1:]
    for at in np.flatnonzero(below <= above):
        yield np.isin(np.arange(len(low)), order[at + 1 :]), below[at] <= 0 <= above[at]
