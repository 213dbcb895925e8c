"""Descent that needs no tuning: a sample gives the curvature, and the curvature gives the steps.

The stochastic solvers make one epoch of small steps, in `first_epoch`. A full gradient then
estimates how far the minimum is, and any further epochs are L-BFGS steps, as all of `batch`'s are:
unlike noisy steps, they converge linearly.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.estimators.cross_validation import Choice, cross_validate, noise_tolerance
from streamreg.estimators.descent.classes import (
    across_classes,
    for_classes,
    of_one_class,
)
from streamreg.estimators.descent.first_epoch import first_epoch, has_strayed, tolerance
from streamreg.estimators.descent.ids import has_many_ids
from streamreg.estimators.descent.preconditioner import (
    hessian_at,
    log_link_hessian,
    mean_curvature,
    negligible_cost,
    null_fit,
    raked,
    rough_fit,
    second_moments,
)
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.references import with_references
from streamreg.estimators.descent.stochastic import Trace
from streamreg.estimators.descent.textbook import DEFAULT_EPOCHS, Descended
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels.compiler import Array
from streamreg.model.record import Descent
from streamreg.passes.plan import Plan
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.solvers.quadratic import Penalty
from streamreg.terms.classes import score_count
from streamreg.terms.space import Space

_PATIENCE, _PATIENCE_WITH_IDS = 15, 5
_ROUNDS = (6, 18)  # Under a log link, the steps after which the curvature is found anew.
# With fewer rows than this, a sample's classes would seem easier to tell apart than they are.
_ROWS_PER_COEFFICIENT = 10
_STALLED = "No step along the gradient lowers the cost. Raise tol, or use solver: exact."


class _Start(NamedTuple):
    """Where the L-BFGS steps begin."""

    objective: Objective
    theta: Array
    hessian: Curvature
    floor: float
    trace: Trace | None = None  # Of the first epoch, if getting here was one.
    choice: Choice | None = None
    many: bool = False  # Whether there are many ids.
    shrunk: bool = False
    hessian_at: Callable[[Array], Plan[Curvature]] | None = None  # Where it can change widely.


def descend_by_itself(profile: Profile, kept: Array, survey: Survey) -> Plan[Descended]:
    settings = profile.terms.settings
    start = yield from _start(profile, kept, survey)
    objective, tol, epochs = start.objective, tolerance(settings), settings.epochs or DEFAULT_EPOCHS
    # At the minimum of a loss with a corner, a row for each term lies on the corner. The gradient
    # does not vanish there, so it cannot tell when the minimum is near.
    patience = None
    if objective.loss.has_corner:
        patience = _PATIENCE_WITH_IDS if start.many else _PATIENCE
    # Steps among such corners gain ever less, and learned priors are only estimates. Either way,
    # there is no point in getting nearer to the minimum than the noise in the data.
    if (patience or start.shrunk) and settings.tol is None:
        tol = max(tol, noise_tolerance(objective, survey.totals["tally"].rows))
    costs, trace = list[float](), start.trace or []

    def record(cost: float) -> None:
        costs.append(cost)
        trace.append((float(len(costs)), cost))

    evaluate, penalty = objective.on(survey.again), objective.penalty
    # In a list, so that nothing here keeps a point of millions of terms that L-BFGS has left.
    points, hessian = [(yield from evaluate(start.theta))], start.hessian
    start = start._replace(theta=np.empty(0))
    if start.trace is not None:
        record(points[0].cost + penalty.value(points[0].theta))
    for most in (*_ROUNDS * objective.loss.log_link, epochs):
        if start.hessian_at and len(costs) < epochs:
            hessian = yield from start.hessian_at(points[0].theta)
        steps = min(most, epochs - len(costs))
        outcome = yield from lbfgs(
            evaluate, points.pop(), penalty, hessian, tol, start.floor, steps, record, patience
        )
        if outcome.converged or len(costs) >= epochs:
            break
        points.append(outcome.point)
    stopped = "tol" if outcome.converged else "epochs" if len(costs) >= epochs else "stalled"
    advice = "Allow more epochs." if stopped == "epochs" else _STALLED
    history = Descent(costs, trace, stopped)
    return Descended(objective, outcome, history, advice, start.choice, start.shrunk)


def _objective(profile: Profile, kept: Array, survey: Survey) -> Objective:
    """On centred columns, with every level of a category."""
    terms, settings, variance = profile.terms, profile.terms.settings, profile.variance
    places = terms.places[kept]
    shift = profile.columns.centre * terms.movable(places, raw_products=settings.penalized)
    space = Space(terms.design, terms.sizes, shift)
    places = with_references(terms, places, variance)
    objective = Objective.of(space, places, variance, settings)
    if not settings.lasso_share:  # Millions of zeros need no memory.
        nothing = np.broadcast_to(0.0, len(places))
        objective = replace(objective, penalty=objective.penalty._replace(l1=nothing))
    return for_classes(objective, survey)


def _start(profile: Profile, kept: Array, survey: Survey) -> Plan[_Start]:
    terms, settings, sample = profile.terms, profile.terms.settings, survey.sample()
    objective = _objective(profile, kept, survey)
    loss, many = objective.loss, has_many_ids(profile, sample, survey.totals["tally"].rows)
    shrunk = many and settings.stochastic and settings.penalty == "none"
    # Most of many ids are in no row of the sample, so it could not be made to match them.
    balanced = sample if many else raked(sample, objective.space, profile.share)
    moments = second_moments(of_one_class(objective), balanced, profile)
    rough = null = null_fit(objective, sample, profile, moments)
    crowded = loss.per_class and len(null) * _ROWS_PER_COEFFICIENT > len(sample)
    if not (loss.quadratic or crowded):  # The curvature depends on the fit, so make a rough one.
        shape, core_only = across_classes(objective, moments), many and not loss.per_class
        objective, rough = yield from rough_fit(objective, sample, shape, null, settings, core_only)
    if loss.log_link:  # Most of the curvature may be in a few rows.
        moments = hessian_at(objective, balanced, profile, rough)
        moments = moments.scaled(1 / mean_curvature(objective, balanced, rough))

    theta, trace, choice = rough, None, None
    if shrunk and loss.per_class:  # The epoch of many ids has one score, so folds choose the ridge.
        ridge = objective.places >= terms.design.width * score_count(loss, terms.design)
        objective = replace(objective, penalty=Penalty(objective.penalty.l1, 1.0 * ridge))
    if settings.cross_validated or (shrunk and loss.per_class):
        shape = across_classes(objective, moments)
        choice = yield from cross_validate(objective, survey, sample, shape, null, settings)
        # The folds' fits are a better start than an epoch would give.
        objective, theta = objective.penalized_by(choice.alpha), choice.theta
    elif settings.stochastic:
        ids = many and not loss.per_class
        epoch = first_epoch(objective, profile, survey, sample, moments, rough, ids)
        objective, theta, trace = yield from epoch
        strayed = yield from has_strayed(objective, sample, theta, rough)
        theta, trace = (rough, []) if strayed else (theta, trace[:-1])
    # The curvature is found near the best fit so far. But under a loss with a corner, rare levels
    # fit their own rows exactly, which would pass for a huge curvature.
    near = theta if (many or choice) and not (many and loss.has_corner) else rough
    hessian = hessian_at(objective, balanced, profile, near, moments)
    floor = negligible_cost(objective, sample, profile.columns, near)
    choice = choice._replace(theta=np.empty(0)) if choice and not shrunk else None
    anew = None
    if loss.log_link:
        anew = partial(log_link_hessian, objective, balanced, profile, survey.again)
    return _Start(objective, theta, hessian, floor, trace, choice, many, shrunk, anew)
