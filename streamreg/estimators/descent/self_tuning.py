"""Descent that needs no tuning: a sample gives the curvature, and the curvature gives the steps.

The stochastic solvers make one epoch of whitened, implicit steps of size 1.5/t, which leaves each
coefficient a weighted average of all its batches' Newton steps. A full gradient then estimates
how far the minimum is, and any further epochs are L-BFGS steps, as all of `batch`'s are: unlike
noisy steps, they converge linearly.
"""

import numpy as np

from streamreg.estimators.descent.preconditioner import (
    hessian_at,
    mean_curvature,
    negligible_cost,
    raked,
    second_moments,
    warm_start,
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
    if not (settings.stochastic and settings.shuffle and stops_itself):
        return None
    terms = design.width + 100 * len(design.blocks)  # The levels are not yet known.
    return max(_FEWEST_ROWS, round(5 * terms / _tolerance(settings)))


def descend_by_itself(profile: Profile, places: Array, survey: Survey) -> Plan[Descended]:
    terms, settings, sample = profile.terms, profile.terms.settings, survey.sample()
    shift = profile.columns.centre * terms.movable(places, raw_products=settings.penalized)
    space = Space(terms.design, terms.sizes, shift)
    places = with_references(terms, places, profile.variance)
    objective, mass = Objective.of(space, places, profile.variance, settings), profile.mass(space)
    balanced = raked(sample, space, profile.share)
    moments = second_moments(objective, balanced, mass)
    theta = objective.start(profile.columns)
    if not objective.loss.quadratic:  # The curvature depends on the fit, so it needs a rough one.
        objective, theta = yield from warm_start(objective, sample, moments, theta)
    hessian = hessian_at(objective, balanced, mass, theta, moments)
    floor = negligible_cost(objective, sample, profile.columns, theta)
    costs: list[float] = []
    trace: list[tuple[float, float]] = []

    def record(cost: float) -> None:
        costs.append(cost)
        trace.append((float(len(costs)), cost))

    if settings.stochastic:
        scaling, crowding = _scaling(objective, sample, moments, mass, settings.penalized)
        rule = rule_for(
            settings, objective, survey, _RATE / mean_curvature(objective, sample, theta)
        )
        head_start = _RATE * (rule.batch_size * crowding + len(scaling.centre))
        if not objective.loss.quadratic:  # The start is worth the rows that it was fitted on.
            head_start += len(sample)
        if wanted := rows_needed(terms.design, settings):
            rule = rule._replace(epoch_rows=max(1, survey.totals["spool"].count(wanted)))
        descender = Descender(objective, scaling, rule._replace(head_start=head_start), mass, theta)
        yield from descender.sweep(survey, settings, wanted)
        trace += descender.trace[:-1]
        if np.isfinite(descender.theta).all():
            theta = descender.theta
    evaluate = objective.on(survey.again)
    point = yield from evaluate(theta)
    if settings.stochastic:
        record(point.cost + objective.penalty.value(theta))

    tol, epochs = _tolerance(settings), settings.epochs or DEFAULT_EPOCHS
    steps = epochs - len(costs)
    outcome = yield from lbfgs(
        evaluate, point, objective.penalty, hessian, tol, floor, steps, record
    )
    stopped = "tol" if outcome.converged else "epochs" if len(costs) >= epochs else "stalled"
    advice = "Allow more epochs." if stopped == "epochs" else _STALLED
    return Descended(objective, outcome, Descent(costs, trace, stopped), advice)


def _scaling(
    objective: Objective, sample: Rows, moments: Curvature, mass: Array, penalized: bool
) -> tuple[Scaling, float]:
    """Scaled terms, and about the largest eigenvalue of their mean products.

    The dense terms are whitened if they are few, unless a penalty needs each on its own axis.
    """
    space, places = objective.space, objective.places
    width, blocks = space.design.width, len(space.blocks)
    factor = objective.beta(np.where(places < width, mass[places] ** -0.5, 1.0))
    dense = np.flatnonzero(places[moments.core] < width)
    if len(dense) and not penalized:
        at = places[moments.core[dense]]
        products, unit = moments.matrix[np.ix_(dense, dense)], np.eye(width)
        unit[np.ix_(at, at)] = products * np.outer(factor[at], factor[at])
        root = np.linalg.cholesky(unit + np.diag(1e-12 * unit.diagonal()))
        return Scaling(np.zeros(width), factor, root), 1.0 + blocks
    few = sample.take(np.arange(0, len(sample), 1 + len(sample) // 1000))
    z = space.dense(few) * factor[:width, None]
    crowding = float(np.linalg.norm(z, 2)) ** 2 / z.shape[1]
    return Scaling(np.zeros(width), factor), max(1.0, crowding) + blocks
