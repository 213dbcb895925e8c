"""Rows that have no finite fit: those of one class, or zeros, that some terms tell from the rest.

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
from streamreg.estimators.multinomial import empty_cells, open_directions, separated_terms
from streamreg.estimators.objective import Objective
from streamreg.estimators.screening import Screening
from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.model.formatting import listed
from streamreg.model.record import Fit, Predictor
from streamreg.passes.accumulators.base import Bundle, Mapped, Starts
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.statistics import LevelMoments, Moments
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.solvers.newton import end_of
from streamreg.solvers.orthogonal import factor_terms, inverse_root
from streamreg.solvers.search import Outcome
from streamreg.terms.change_of_basis import submatrix
from streamreg.terms.design import Block
from streamreg.terms.names import INTERCEPT
from streamreg.terms.rows import UNWEIGHTED, Rows

_SIDES = ("above", "below")  # The targets above the lower limit, and those below the upper.
_CERTAIN = 30.0  # A score so large that its prediction is as good as at its limit.
_SETTLED = 1e-6  # A prediction this near to a target at a limit says no more about the terms.


def refuse_perfect_separation(fit: Fit) -> None:
    bounded = fit.settings.penalized or "shrunk_levels" in fit.statistics
    if not bounded and (fit.metrics.get("accuracy") or 0.0) > 1 - 1e-13:
        raise FitError(
            f"Perfect separation: the features tell the classes of {fit.target!r} apart "
            "without error, so the best coefficients are infinite. Look for a feature that gives "
            "the answer away, or add a penalty (penalty: ridge, alpha: 1e-4)."
        )


def pure_level_start(objective: Objective, screening: Screening) -> Array:
    """A move of θ that takes far out each level whose targets are all at one limit.

    Its best coefficient is infinite, and each of Newton's steps would add only one to it.
    """
    if isinstance(objective, ClassObjective):
        sides = -1.0 * empty_cells(screening.terms, objective.counts)
        sides = sides - sides[:, :1]
    else:
        sides = _pure_levels_sides(objective.loss, screening)
    if objective.axes is None and sides.any():
        sides = screening.nearest(sides)  # A reference level is no term, but others add up to it.
    return objective.theta(sides.ravel()) * _CERTAIN / objective.loss.tail_rate


def _pure_levels_sides(loss: Family, screening: Screening) -> Array:
    """Over the basis: −1 for a level with only the lower limit as its target, 1 for the upper."""
    terms, products, shift = screening.terms, screening.products, screening.space.shift[-1]
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = products[terms.design.target] / products[0] + shift
    sides = np.zeros(terms.size)
    for limit, side in zip(loss.limits, (-1, 1), strict=False):
        pure = terms.indicators & (np.abs(mean - limit) < 1e-14 * max(mean[0], abs(shift), limit))
        for span in map(terms.span, terms.design.wanted_blocks):
            sides[span] += side * pure[span]
    return sides


def check_by_hessian(
    fit: Fit, objective: Objective, screening: Screening, outcome: Outcome, root: Array
) -> Plan[Fit]:
    """After Newton's method, which takes separated rows to their limit.

    There they add no curvature, so the Hessian, whose inverse is root·rootᵀ, is flat. The terms at
    fault are those that the other rows leave open.
    """
    loss, mass, unit, scale = objective.loss, screening.mass, 1.0, screening.scale
    if loss.log_link:  # Predictions and curvatures are then in the target's units.
        unit = float(screening.sums.moments.mean[-1])
        scale = scale * loss.expected_curvature(np.log([unit]), UNWEIGHTED)
    if not _is_flat(root, scale):
        return fit
    if isinstance(objective, ClassObjective):  # A row may rule out some classes and not others.
        theta = end_of(outcome)
        directions = yield from open_directions(objective, screening.feed, theta, _SETTLED)
        return _noting_directions(fit, directions, mass.repeat(objective.space.scores))
    pure = _pure_levels_sides(loss, screening) != 0
    rest, hessian = ~pure[objective.places], outcome.point.hessian
    assert hessian is not None
    rest_root = inverse_root(hessian[np.ix_(rest, rest)])
    if objective.axes is None and not _is_flat(rest_root, scale[rest]):
        return noting_separation(fit, pure)  # Those levels are all there is, so spare a pass.
    directions = yield from _left_open(fit, screening.feed, _SETTLED * unit)
    return _noting_directions(fit, directions, mass)


def _is_flat(root: Array, scale: Array) -> bool:
    """Whether the curvature vanishes in some direction, or is tiny for the size of some term."""
    return bool(root.shape[1] < len(root) or ((root**2).sum(axis=1) * scale > 1e6).any())


def _left_open(fit: Fit, feed: Feed | Rows, near: float) -> Plan[Array]:
    """The changes of the coefficients that affect only rows predicted this `near` their limit."""
    space, places = fit.predictor.space, fit.places
    start = partial(Gram, space.design, True, space.shift)
    unsettled = partial(Mapped, partial(_unsettled, fit.predictor, near), {"gram": start})
    gram = (yield from fold(feed, unsettled, "Checking for separation"))["gram"]
    gram.reserve(space.sizes)
    factor = factor_terms(submatrix(gram.matrix(), places), 1e-24)
    directions = np.zeros((space.size, np.count_nonzero(~factor.kept[:-1])))
    directions[places] = factor.combinations[0, :-1, :-1][~factor.kept[:-1]].T
    return directions


def _noting_directions(fit: Fit, directions: Array, mass: Array) -> Fit:
    if not directions.size:
        return fit
    sizes = np.abs(fit.predictor.space.raw(directions)) * np.sqrt(mass)[:, None]
    return noting_separation(fit, (sizes > 1e-7 * sizes.max(axis=0)).any(axis=1))


def _unsettled(predictor: Predictor, near: float, rows: Rows) -> Rows:
    error = predictor.loss.respond(predictor.score(rows, average_unseen=False)) - rows.y
    settled = np.isin(rows.y, predictor.loss.limits) & (np.abs(error) < near)
    return rows.take(np.flatnonzero(~settled))


def check_by_term(fit: Fit, sample: Rows, feed: Feed) -> Plan[Fit]:
    """After descent, which stops far short of any limit: whether a level or a number separates.

    What separates the data separates a sample, so most fits need no pass for this.
    """
    find = separated_terms if fit.predictor.loss.per_class else _separated_terms
    for rows in (sample,) if len(sample) == fit.rows else (sample, feed):
        if not (moved := (yield from find(fit, rows)))[fit.places].any():
            return fit
    return noting_separation(fit, moved)


def _separated_terms(fit: Fit, rows: Feed | Rows) -> Plan[Array]:
    design, limits = fit.predictor.space.design, fit.predictor.loss.limits
    statistics: Starts = {
        "numbers": partial(Moments, len(design.recipe.numbers) + 1),
        "levels": partial(LevelMoments, design),
    }
    sides = {
        side: partial(Mapped, partial(_targets_other_than, limit), statistics)
        for side, limit in zip(_SIDES, [*limits, np.inf], strict=False)
    }
    totals = yield from fold(rows, partial(Bundle, sides), "Checking for separation")
    moved: Array = _by_numbers(fit, totals) | _by_levels(fit, totals)
    return moved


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
