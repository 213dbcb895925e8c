"""Descent that needs no tuning: a sample gives the curvature, and the curvature gives the steps.

The stochastic solvers make one epoch of whitened, implicit steps of size 1.5/t, which leaves each
coefficient a weighted average of all its batches' Newton steps. A full gradient then estimates
how far the minimum is, and any further epochs are L-BFGS steps, as all of `batch`'s are: unlike
noisy steps, they converge linearly. Many ids have an epoch of their own, in `ids`.
"""

from typing import NamedTuple

import numpy as np

from streamreg.estimators.cross_validation import Choice, cross_validate, noise_tolerance
from streamreg.estimators.descent.ids import first_priors, has_many_ids, learn_ids
from streamreg.estimators.descent.preconditioner import (
    hessian_at,
    mean_curvature,
    negligible_cost,
    raked,
    rough_fit,
    second_moments,
)
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.references import with_references
from streamreg.estimators.descent.stochastic import Descender, Scaling, rule_for
from streamreg.estimators.descent.textbook import DEFAULT_EPOCHS, Descended
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.families import family_for
from streamreg.kernels.compiler import Array
from streamreg.model.record import Descent
from streamreg.passes.plan import Plan
from streamreg.settings import Settings
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.terms.design import Design
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_RATE = 1.5
_PATIENCE = 5
_FEWEST_ROWS = 1_000_000
_STALLED = "No step along the gradient lowers the cost. Raise tol, or use solver: exact."


def _tolerance(settings: Settings) -> float:
    if settings.tol is not None:
        return settings.tol
    if settings.stochastic:
        return 1e-4
    return 1e-5 if family_for(settings).has_corner else 1e-10


def rows_needed(design: Design, settings: Settings) -> int | None:
    """After how many shuffled rows the first epoch has converged; None if it must see them all.

    t rows leave an excess cost of about terms/t. Stopping at a fifth of the tolerance spares
    large data most of its shuffle, and the full gradient that follows checks the result.
    """
    stops_itself = settings.optimizer == "auto" and not settings.epochs and _tolerance(settings)
    if design.bag_blocks or not (settings.stochastic and settings.shuffle and stops_itself):
        return None
    terms = design.width + 100 * len(design.blocks)  # The levels are not yet known.
    return max(_FEWEST_ROWS, round(5 * terms / _tolerance(settings)))


class _Start(NamedTuple):
    """Where the L-BFGS steps begin."""

    objective: Objective
    theta: Array
    hessian: Curvature
    floor: float
    trace: list[tuple[float, float]] | None = None  # Of the first epoch, if getting here was one.
    choice: Choice | None = None
    shrunk: bool = False


def descend_by_itself(profile: Profile, places: Array, survey: Survey) -> Plan[Descended]:
    settings = profile.terms.settings
    start = yield from _start(profile, places, survey)
    objective, tol, epochs = (
        start.objective,
        _tolerance(settings),
        settings.epochs or DEFAULT_EPOCHS,
    )
    if start.shrunk and settings.tol is None:  # The priors are estimates, so their minimum is too.
        tol = max(tol, noise_tolerance(objective, survey.totals["tally"].rows))
    costs, trace = list[float](), start.trace or []

    def record(cost: float) -> None:
        costs.append(cost)
        trace.append((float(len(costs)), cost))

    evaluate, penalty = objective.on(survey.again), objective.penalty
    point = yield from evaluate(start.theta)
    if start.trace is not None:
        record(point.cost + penalty.value(start.theta))
    steps = epochs - len(costs)
    # A rare level's minimum is at a corner of the loss, where its gradient does not vanish.
    patience = _PATIENCE if start.shrunk and objective.loss.has_corner else None
    outcome = yield from lbfgs(
        evaluate, point, penalty, start.hessian, tol, start.floor, steps, record, patience
    )
    stopped = "tol" if outcome.converged else "epochs" if len(costs) >= epochs else "stalled"
    advice = "Allow more epochs." if stopped == "epochs" else _STALLED
    history = Descent(costs, trace, stopped)
    return Descended(objective, outcome, history, advice, start.choice, start.shrunk)


def _start(profile: Profile, places: Array, survey: Survey) -> Plan[_Start]:
    terms, settings, sample = profile.terms, profile.terms.settings, survey.sample()
    shift = profile.columns.centre * terms.movable(places, raw_products=settings.penalized)
    space = Space(terms.design, terms.sizes, shift)
    places = with_references(terms, places, profile.variance)
    objective = Objective.of(space, places, profile.variance, settings)
    many = has_many_ids(profile, sample, survey.totals["tally"].rows)
    # Most of many ids are in no row of the sample, so it could not be made to match them.
    balanced = sample if many else raked(sample, space, profile.share)
    moments = second_moments(objective, balanced, profile)
    rough = null = objective.start(profile.columns)
    if not objective.loss.quadratic:  # The curvature depends on the fit, so it needs a rough one.
        objective, rough = yield from rough_fit(objective, sample, moments, null, settings, many)

    theta, trace, choice = rough, None, None
    if settings.cross_validated:  # The folds' fits are a better start than an epoch would give.
        choice = yield from cross_validate(objective, survey, sample, moments, null, settings)
        objective, theta = objective.penalized_by(choice.alpha), choice.theta
    elif settings.stochastic:
        epoch = _first_epoch(objective, profile, survey, sample, moments, rough, many)
        objective, theta, trace = yield from epoch
        theta, trace = theta if np.isfinite(theta).all() else rough, trace[:-1]
    # At a corner, rare levels fit their own rows exactly, which would pass for a huge curvature.
    near = theta if (many or choice) and not (many and objective.loss.has_corner) else rough
    hessian = hessian_at(objective, balanced, profile, near, moments)
    floor = negligible_cost(objective, sample, profile.columns, near)
    shrunk = many and settings.stochastic and settings.penalty == "none"
    return _Start(objective, theta, hessian, floor, trace, choice, shrunk)


def _first_epoch(
    objective: Objective,
    profile: Profile,
    survey: Survey,
    sample: Rows,
    moments: Curvature,
    start: Array,
    many: bool,
) -> Plan[tuple[Objective, Array, list[tuple[float, float]]]]:
    settings, mass = profile.terms.settings, profile.mass(objective.space)
    curvature = mean_curvature(objective, sample, start)
    scaling, crowding = _scaling(objective, sample, moments, mass, many or not settings.penalized)
    rule = rule_for(settings, objective, survey, _RATE / curvature)
    head_start = _RATE * (rule.batch_size * crowding + len(scaling.centre))
    if not (objective.loss.quadratic or many):  # The start is worth the rows it was fitted on.
        head_start += len(sample)
    rule = rule._replace(head_start=head_start)
    if wanted := rows_needed(objective.space.design, settings):
        rule = rule._replace(epoch_rows=max(1, survey.totals["spool"].count(wanted)))
    if many:
        blocks = first_priors(objective, profile, sample, survey.totals["tally"].rows, curvature)
        return (
            yield from learn_ids(
                objective, scaling, survey, settings, rule, blocks, start, curvature, wanted
            )
        )
    descender = Descender(objective, scaling, rule, mass, start)
    yield from descender.sweep(survey, settings, wanted)
    return objective, descender.theta, descender.trace


def _scaling(
    objective: Objective, sample: Rows, moments: Curvature, mass: Array, whitens: bool
) -> tuple[Scaling, float]:
    """Scaled terms, and about the largest eigenvalue of their mean products.

    With `whitens`, the dense terms are whitened if they are few. A penalty needs their own axes.
    """
    space, places = objective.space, objective.places
    width = space.design.width
    blocks = len(space.blocks) + sum(len(bag.codes) for bag in sample.bags) / len(sample)
    factor = objective.beta(np.where(places < width, mass[places] ** -0.5, 1.0))
    dense = np.flatnonzero(places[moments.core] < width)
    if len(dense) and whitens:
        at = places[moments.core[dense]]
        products, unit = moments.matrix[np.ix_(dense, dense)], np.eye(width)
        unit[np.ix_(at, at)] = products * np.outer(factor[at], factor[at])
        root = np.linalg.cholesky(unit + np.diag(1e-12 * unit.diagonal()))
        return Scaling(np.zeros(width), factor, root), 1.0 + blocks
    few = sample.take(np.arange(0, len(sample), 1 + len(sample) // 1000))
    z = space.dense(few) * factor[:width, None]
    crowding = float(np.linalg.norm(z, 2)) ** 2 / z.shape[1]
    return Scaling(np.zeros(width), factor), max(1.0, crowding) + blocks
