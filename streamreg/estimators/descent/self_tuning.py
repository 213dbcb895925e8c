"""Descent that needs no tuning: a sample gives the curvature, and the curvature gives the steps.

The stochastic solvers make one epoch of whitened, implicit steps of size 1.5/t, which leaves each
coefficient a weighted average of all its batches' Newton steps. A full gradient then estimates
how far the minimum is, and any further epochs are L-BFGS steps, as all of `batch`'s are: unlike
noisy steps, they converge linearly. Many ids have an epoch of their own, in `ids`.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.cross_validation import Choice, cross_validate, noise_tolerance
from streamreg.estimators.descent.classes import (
    centred,
    class_curvatures,
    for_classes,
    of_one_class,
    spread,
)
from streamreg.estimators.descent.ids import first_priors, has_many_ids, learn_ids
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
from streamreg.solvers.quadratic import Penalty
from streamreg.terms.classes import score_count
from streamreg.terms.design import Design
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_RATE = 1.5
_PATIENCE = 5
_ROUNDS = (6, 18)  # Under a log link, the steps after which the curvature is found anew.
_ROWS_PER_COEFFICIENT = (
    10  # With fewer, a sample's classes would seem easier to tell than they are.
)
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
    terms *= score_count(family_for(settings), design)
    return max(_FEWEST_ROWS, round(5 * terms / _tolerance(settings)))


class _Start(NamedTuple):
    """Where the L-BFGS steps begin."""

    objective: Objective
    theta: Array
    hessian: Curvature
    floor: float
    trace: list[tuple[float, float]] | None = None  # Of the first epoch, if getting here was one.
    choice: Choice | None = None
    many: bool = False  # Whether there are many ids.
    shrunk: bool = False
    hessian_at: Callable[[Array], Plan[Curvature]] | None = None  # Where it can change widely.


def descend_by_itself(profile: Profile, kept: Array, survey: Survey) -> Plan[Descended]:
    settings = profile.terms.settings
    start = yield from _start(profile, kept, survey)
    objective, tol, epochs = (
        start.objective,
        _tolerance(settings),
        settings.epochs or DEFAULT_EPOCHS,
    )
    # A rare level's minimum is at a corner of the loss, where its gradient does not vanish.
    patience = _PATIENCE if start.many and objective.loss.has_corner else None
    # Steps among such corners gain ever less. And priors are estimates, so their minimum is too.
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
    space, places = (
        Space(terms.design, terms.sizes, shift),
        with_references(terms, places, variance),
    )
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
    if not (
        loss.quadratic or crowded
    ):  # The curvature depends on the fit, so it needs a rough one.
        shape, core_only = spread(objective, moments), many and not loss.per_class
        objective, rough = yield from rough_fit(objective, sample, shape, null, settings, core_only)
    if loss.log_link:  # Most of the curvature may be in a few rows.
        moments = hessian_at(objective, balanced, profile, rough)
        moments = moments.scaled(1 / mean_curvature(objective, balanced, rough))

    theta, trace, choice = rough, None, None
    if shrunk and loss.per_class:  # The epoch of many ids has one score, so folds choose the ridge.
        ridge = objective.places >= terms.design.width * score_count(loss, terms.design)
        objective = replace(objective, penalty=Penalty(objective.penalty.l1, 1.0 * ridge))
    if settings.cross_validated or (shrunk and loss.per_class):
        shape = spread(objective, moments)
        choice = yield from cross_validate(objective, survey, sample, shape, null, settings)
        # The folds' fits are a better start than an epoch would give.
        objective, theta = objective.penalized_by(choice.alpha), choice.theta
    elif settings.stochastic:
        ids = many and not loss.per_class
        epoch = _first_epoch(objective, profile, survey, sample, moments, rough, ids)
        objective, theta, trace = yield from epoch
        strayed = yield from _has_strayed(objective, sample, theta, rough)
        theta, trace = (rough, []) if strayed else (theta, trace[:-1])
    # At a corner, rare levels fit their own rows exactly, which would pass for a huge curvature.
    near = theta if (many or choice) and not (many and loss.has_corner) else rough
    hessian = hessian_at(objective, balanced, profile, near, moments)
    floor = negligible_cost(objective, sample, profile.columns, near)
    choice = choice._replace(theta=np.empty(0)) if choice and not shrunk else None
    anew = (
        partial(log_link_hessian, objective, balanced, profile, survey.again)
        if loss.log_link
        else None
    )
    return _Start(objective, theta, hessian, floor, trace, choice, many, shrunk, anew)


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
    whitens, paces = many or not settings.penalized, None
    scaling, crowding = _scaling(of_one_class(objective), sample, moments, mass, whitens)
    if isinstance(objective, ClassObjective):
        paces = 1 / class_curvatures(objective, sample, start)[1]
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
    levels = _level_curvatures(objective, moments, mass) if objective.loss.log_link else 1.0
    descender = Descender(objective, scaling, rule, mass, start, paces, levels)
    yield from descender.sweep(survey, settings, wanted)
    theta = descender.theta
    if paces is not None and not objective.penalty.l1.any():
        theta = centred(theta.reshape(-1, len(paces)))
    return objective, theta, descender.trace


def _has_strayed(objective: Objective, sample: Rows, theta: Array, rough: Array) -> Plan[bool]:
    """Whether an epoch is of no use. Under a log link, one wild target can throw it far off."""
    if not (np.isfinite(theta).all() and objective.loss.log_link):
        return not np.isfinite(theta).all()
    evaluate = objective.on(sample)
    return not (yield from evaluate(theta)).cost <= 2 * (yield from evaluate(rough)).cost


def _level_curvatures(objective: Objective, moments: Curvature, mass: Array) -> Array:
    """For each basis term: one, or a core level's curvature as a multiple of the mean."""
    curvatures, core = np.ones(len(mass)), objective.places[moments.core]
    curvatures[core] = moments.matrix.diagonal() / mass[core]
    curvatures[: objective.space.design.width] = 1.0
    return curvatures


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
