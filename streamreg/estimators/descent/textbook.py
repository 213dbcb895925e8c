"""Gradient descent as the textbook has it, with a rate that the user chooses, and AdaGrad."""

import math
from typing import NamedTuple

import numpy as np

from streamreg.errors import FitError
from streamreg.estimators.descent.preconditioner import second_moments, warm_start
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.stochastic import Descender, Scaling, rule_for
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels.compiler import Array
from streamreg.model.record import Descent
from streamreg.passes.plan import Plan
from streamreg.solvers.search import Point
from streamreg.terms.space import Space

DEFAULT_EPOCHS = 100
_DEFAULT_TOL = 1e-6


class Descended(NamedTuple):
    objective: Objective
    point: Point
    history: Descent
    converged: bool


def descend_as_told(profile: Profile, places: Array, survey: Survey) -> Plan[Descended]:
    settings = profile.terms.settings
    space, scaling = _scaled_space(profile, places)
    objective = Objective.of(space, places, profile.variance, settings)
    if objective.loss.needs_scale:  # A fit on the sample sets its parameter.
        sample, start = survey.sample(), objective.start(profile.columns)
        moments = second_moments(objective, sample, profile.mass(space))
        objective, _ = yield from warm_start(objective, sample, moments, start)
    return (yield from _descend(objective, scaling, profile, survey))


def _scaled_space(profile: Profile, places: Array) -> tuple[Space, Scaling]:
    """The scaling that the settings ask for, with as much of it as can be in the space's shift."""
    terms = profile.terms
    settings, width = terms.settings, terms.design.width
    centre, unit = np.zeros(width), np.ones(width)
    if settings.scale == "standard":
        centre, unit = profile.mean[:width], np.sqrt(profile.variance[:width])
    elif settings.scale == "minmax":
        centre, unit = profile.low[:width], (profile.high - profile.low)[:width]
    fitted = np.isin(np.arange(terms.size), places)
    centre = np.where(fitted[:width] & (unit > 0) & settings.intercept, centre, 0.0)
    columns = len(terms.design.recipe.numbers)
    shift = np.append(centre[1 : 1 + columns], 0.0) * terms.movable(places, raw_products=True)
    centre[1 : 1 + columns] -= shift[:-1]
    factor = fitted / np.where(unit > 0, unit, 1.0)[terms.multipliers]
    return Space(terms.design, terms.sizes, shift), Scaling(centre, factor)


def _descend(
    objective: Objective, scaling: Scaling, profile: Profile, survey: Survey
) -> Plan[Descended]:
    settings, penalty = profile.terms.settings, objective.penalty
    safe = _safe_rate(objective, scaling, profile)
    rule = rule_for(settings, objective, survey, settings.learning_rate or safe)
    mass = profile.variance + profile.mean**2
    descender = Descender(objective, scaling, rule, mass, np.zeros(len(objective.places)))
    evaluate = objective.on(survey.again)
    # Whoever gives a number of epochs and no tolerance expects those epochs.
    tol = settings.tol if settings.tol is not None else 0.0 if settings.epochs else _DEFAULT_TOL
    # A constant rate that is small enough never raises the squared cost over all the rows.
    constant = settings.optimizer == "plain" and settings.schedule == "constant"
    steady = constant and objective.loss.quadratic and not settings.stochastic
    at_zero = _cost_at_zero(objective, profile)
    costs, change = [at_zero], math.inf

    def check(cost: float, limit: float) -> None:
        if not cost <= limit:
            rise = f"rose from {at_zero:.3g} to {cost:.3g}" if math.isfinite(cost) else "overflowed"
            raise FitError(
                f"The descent diverged in epoch {descender.epochs}: the cost {rise}. Try "
                f"learning_rate {min(safe, rule.rate / 3):.1g}, or optimizer: auto."
            )

    point = None if settings.stochastic else (yield from evaluate(descender.theta))
    while descender.epochs < (settings.epochs or DEFAULT_EPOCHS) and not change < tol:
        if point is None:
            cost = yield from descender.sweep(survey, settings)
        else:
            descender.step(point.gradient)
            point = yield from evaluate(descender.theta)
            cost = point.cost + penalty.value(point.theta)
            descender.trace.append((float(descender.epochs), cost))
        check(cost, costs[-1] + 1e-9 * at_zero if steady else 1e12 * at_zero)
        change = abs(costs[-1] - cost) / max(costs[-1], 1e-20 * at_zero, 1e-300)
        costs.append(cost)
    point = point or (yield from evaluate(descender.theta))
    check(point.cost, 10 * at_zero)
    # Tiny steps change the cost as little as arriving does.
    far = _sure_gain(objective, profile, point) > max(0.01, 10 * tol) * point.cost + 1e-12 * at_zero
    stopped = "epochs" if not change < tol else "stalled" if far else "tol"
    converged = change < (tol or _DEFAULT_TOL) and not far
    return Descended(objective, point, Descent(costs[1:], descender.trace, stopped), converged)


def _sure_gain(objective: Objective, profile: Profile, point: Point) -> float:
    """What moving the best single coefficient would gain at least, if the loss is smooth."""
    if objective.loss.has_corner:
        return 0.0
    l1, l2 = objective.penalty
    slope = np.maximum(np.abs(point.gradient + l2 * point.theta) - l1, 0.0)
    curvature = profile.mass(objective.space)[objective.places] + l2
    simple = objective.places <= len(objective.space.design.recipe.numbers)  # Their mass is exact.
    return float((slope**2 / (2 * curvature))[simple].max(initial=0.0))


def _cost_at_zero(objective: Objective, profile: Profile) -> float:
    """Exact for the squared loss, and the right size for the others."""
    columns = profile.columns
    y = np.clip(columns.root_mean_square[-1] * np.array([-1, 1]), columns.low[-1], columns.high[-1])
    return float(objective.loss.evaluate(np.zeros(2), y, np.empty(0))[0].max())


def _safe_rate(objective: Objective, scaling: Scaling, profile: Profile) -> float:
    """A rate that cannot diverge on typical rows: the inverse of a scaled row's squared length."""
    settings, size = profile.terms.settings, float(profile.columns.root_mean_square[-1]) or 1.0
    if settings.optimizer == "adagrad":  # Its steps are in the coefficients' own units.
        return 0.5 * size
    offset = np.zeros(objective.space.size)
    offset[: len(scaling.centre)] = scaling.centre
    offset[1 : len(objective.space.shift)] += objective.space.shift[:-1]
    length = (profile.variance + (profile.mean - offset) ** 2) @ scaling.factor**2
    length += objective.penalty.l2 @ scaling.factor[objective.places] ** 2
    rate = {"batch": 1.0, "minibatch": 0.5, "sgd": 0.05}[settings.solver] / (float(length) or 1.0)
    return rate * (0.1 * size if objective.loss.has_corner else 1.0)
