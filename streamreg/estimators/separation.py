"""Rows that have no finite fit: those of one class that some terms tell from all the others.

Moving the coefficients in a direction that changes only such rows lowers the cost for ever. Each
solver finds those directions in its own way, and the terms that they move are the ones at fault.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from streamreg.errors import FitError
from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.covariance import replace_inference
from streamreg.estimators.descent.references import against_references
from streamreg.estimators.multinomial import open_directions
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit, Predictor
from streamreg.model.summary import listed
from streamreg.passes.accumulators.base import Bundle, Mapped, Starts
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.statistics import LevelMoments, Moments
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.solvers.orthogonal import factor_terms
from streamreg.terms.change_of_basis import submatrix
from streamreg.terms.design import Block
from streamreg.terms.names import INTERCEPT
from streamreg.terms.rows import Rows

_SIDES = ("above", "below")  # The targets above the lower limit, and those below the upper.
_SETTLED = 1e-6  # A prediction this near to a target at a limit says no more about the terms.


def refuse_perfect_separation(fit: Fit) -> None:
    bounded = fit.settings.penalized or "shrunk_levels" in fit.statistics
    if not bounded and (fit.metrics.get("accuracy") or 0.0) > 1 - 1e-13:
        raise FitError(
            f"Perfect separation: the features tell the classes of {fit.target!r} apart "
            "without error, so the best coefficients are infinite. Look for a feature that gives "
            "the answer away, or add a penalty (penalty: ridge, alpha: 1e-4)."
        )


def check_by_rank(fit: Fit, feed: Feed | Rows, mass: Array) -> Plan[Fit]:
    """After Newton's method, which takes separated rows to their limit: what the others leave open.

    `mass` is the mean square of each term of the basis.
    """
    space, places = fit.predictor.space, fit.places
    start = partial(Gram, space.design, True, space.shift)
    unsettled = partial(Mapped, partial(_unsettled, fit.predictor), {"gram": start})
    gram = (yield from fold(feed, unsettled, "Checking for separation"))["gram"]
    gram.reserve(space.sizes)
    factor = factor_terms(submatrix(gram.matrix(), places), 1e-24)
    directions = np.zeros((space.size, np.count_nonzero(~factor.kept[:-1])))
    directions[places] = factor.combinations[0, :-1, :-1][~factor.kept[:-1]].T
    return _noting_directions(fit, directions, mass)


def check_classes(
    fit: Fit, objective: ClassObjective, feed: Feed | Rows, theta: Array, mass: Array
) -> Plan[Fit]:
    """As `check_by_rank`, where a row may rule out some of the classes and not others."""
    directions = yield from open_directions(objective, feed, theta, _SETTLED)
    return _noting_directions(fit, directions, mass.repeat(objective.space.scores))


def _noting_directions(fit: Fit, directions: Array, mass: Array) -> Fit:
    if not directions.size:
        return fit
    sizes = np.abs(fit.predictor.space.raw(directions)) * np.sqrt(mass)[:, None]
    return noting_separation(fit, (sizes > 1e-7 * sizes.max(axis=0)).any(axis=1))


def _unsettled(predictor: Predictor, rows: Rows) -> Rows:
    error = predictor.loss.respond(predictor.score(rows, average_unseen=False)) - rows.y
    settled = np.isin(rows.y, predictor.loss.limits) & (np.abs(error) < _SETTLED)
    return rows.take(np.flatnonzero(~settled))


def check_by_term(fit: Fit, sample: Rows, feed: Feed) -> Plan[Fit]:
    """After descent, which stops far short of any limit: whether a level or a number separates.

    What separates the data separates a sample, so most fits need no pass for this.
    """
    design, limits = fit.predictor.space.design, fit.predictor.loss.limits
    statistics: Starts = {
        "numbers": partial(Moments, len(design.recipe.numbers) + 1),
        "levels": partial(LevelMoments, design),
    }
    sides = {
        side: partial(Mapped, partial(_targets_other_than, limit), statistics)
        for side, limit in zip(_SIDES, [*limits, np.inf], strict=False)
    }
    for rows in (sample,) if len(sample) == fit.rows else (sample, feed):
        totals = yield from fold(rows, partial(Bundle, sides), "Checking for separation")
        moved = _by_numbers(fit, totals) | _by_levels(fit, totals)
        if not moved[fit.places].any():
            return fit
    return noting_separation(fit, moved)


def _targets_other_than(limit: float, rows: Rows) -> Rows:
    return rows.at(np.flatnonzero(rows.y != limit))


def _by_numbers(fit: Fit, totals: Bundle) -> Array:
    """A number separates if a threshold has the targets at a limit to one side, ties aside."""
    above, below = totals["above"]["numbers"], totals["below"]["numbers"]
    moved = np.zeros(fit.terms.size, bool)
    for lower, upper in ((below.high, above.low), (above.high, below.low)):
        at_zero = (lower <= 0) & (upper >= 0)
        splits = (lower <= upper) & (at_zero | fit.settings.intercept)
        for column in np.flatnonzero(splits[:-1]):
            if column + 1 in fit.places:
                moved[column + 1] = True
                moved[0] |= not at_zero[column]
    return moved


def _by_levels(fit: Fit, totals: Bundle) -> Array:
    """A level separates if all its targets are at one limit. Its products go with it."""
    terms, direction = fit.terms, np.zeros(fit.terms.size)
    random = np.random.default_rng(0)  # So that no two levels' parts of the direction cancel.
    for factor, pure in _pure_levels(fit, totals):
        for own, _, start in terms.blocks:
            if own == factor:
                direction[start + pure] = random.uniform(1, 2, len(pure))
    moved: Array = np.abs(against_references(terms, direction)) > 1e-12
    return moved


def _pure_levels(fit: Fit, totals: Bundle) -> Iterator[tuple[int, Array]]:
    design = fit.terms.design
    for factor, size in enumerate(fit.terms.sizes[: design.first_bag]):
        if Block(factor, 0) in design.wanted_blocks:
            at = design.blocks.index(Block(factor, 0))
            above, below = (np.flatnonzero(totals[side]["levels"].sums[at][0]) for side in _SIDES)
            yield factor, np.setdiff1d(np.arange(size), np.intersect1d(above, below))


def noting_separation(fit: Fit, moved: Array) -> Fit:
    """`moved` marks the raw terms of the basis that run off to infinity."""
    terms, lost = fit.terms, moved[fit.places]
    names = terms.names_at(fit.kept[lost])
    if fit.std_error:
        fit = fit.replace(std_error=fit.std_error | dict.fromkeys(names))
        fit = replace_inference(fit, overall=None, categories={})
    note = (
        f"Perfect separation of some rows sends these coefficients to infinity: {listed(names)}. "
        "The others are sound; a penalty would make all of them finite."
    )
    whole = {group.name for group, span in terms.grouped(fit.kept) if lost[span].all()}
    categories = zip(terms.design.recipe.categories, terms.levels, terms.references, strict=False)
    references = [f"{name}={own.label(code)}" for name, own, code in categories if name in whole]
    if references and INTERCEPT in names:
        note += f" A separated reference level takes its category with it: {listed(references)}."
    return fit.replace(converged=False).noting(note)
