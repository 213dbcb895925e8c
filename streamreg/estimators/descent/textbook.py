"""Gradient descent as the textbook has it, with a rate that the user chooses, and AdaGrad."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from streamreg.errors import FitError
from streamreg.estimators.cross_validation import Choice, cross_validate
from streamreg.estimators.descent.classes import across_classes, for_classes
from streamreg.estimators.descent.preconditioner import (
    hessian_at,
    negligible_cost,
    null_fit,
    raked,
    rough_fit,
    second_moments,
)
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.rates import (
    curved_length,
    safe_rate,
    scaled_space,
    scaled_squares,
)
from streamreg.estimators.descent.stochastic import Descender, Scaling, rule_for
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels.compiler import Array
from streamreg.model.record import Descent
from streamreg.passes.plan import Plan
from streamreg.settings import Settings
from streamreg.solvers.lbfgs import lbfgs
from streamreg.solvers.search import Outcome, Point
from streamreg.terms.classes import score_count
from streamreg.terms.rows import UNWEIGHTED, Rows

DEFAULT_EPOCHS = 100
_DEFAULT_TOL = 1e-6  # On an epoch's change in the cost, which stops the descent.
_NEAR = 1e-4  # On the cost's distance from its minimum, which says whether it has converged.
_NOISE_SCORES = 1 << 18  # The most that are looked at, to judge the noise of the steps.


class DivergenceError(FitError):
    """It keeps the costs that led to it, which a report draws."""

    def __init__(self, message: str, history: Descent | None = None) -> None:
        super().__init__(message)
        self.history = history


class Descended(NamedTuple):
    objective: Objective
    outcome: Outcome
    history: Descent
    advice: str  # Why it has not converged, if it has not.
    choice: Choice | None = None
    shrunk: bool = False  # Whether the levels have a ridge that the descent learned for itself.


def descend_as_told(profile: Profile, kept: Array, survey: Survey) -> Plan[Descended]:
    settings, places = profile.terms.settings, profile.terms.places[kept]
    space, scaling = scaled_space(profile, places)
    each = Objective.of(space, places, profile.variance, settings)
    objective, sample, choice = for_classes(each, survey), survey.sample(), None
    loss, start = objective.loss, np.zeros(len(objective.places))
    length = float(scaled_squares(objective, scaling, profile).sum())
    if loss.needs_scale or loss.log_link or settings.cross_validated:
        moments = across_classes(objective, second_moments(each, sample, profile))
        null = null_fit(objective, sample, profile, moments)
        if loss.needs_scale or loss.log_link:  # A rough fit sets its parameter, or the rate.
            objective, rough = yield from rough_fit(objective, sample, moments, null, settings)
        if loss.log_link:
            start, length = null, curved_length(objective, scaling, sample, rough, settings)
        if settings.cross_validated:
            choice = yield from cross_validate(objective, survey, sample, moments, null, settings)
            objective = objective.penalized_by(choice.alpha)
    safe = safe_rate(objective, scaling, profile, length)
    found = yield from _descend(objective, scaling, profile, survey, sample, start, safe)
    return found._replace(choice=choice)


def _descend(
    objective: Objective,
    scaling: Scaling,
    profile: Profile,
    survey: Survey,
    sample: Rows,
    start: Array,
    safe: float,
) -> Plan[Descended]:
    settings, penalty = profile.terms.settings, objective.penalty
    squares = scaled_squares(objective, scaling, profile)
    rule = rule_for(settings, objective, survey, settings.learning_rate or safe)
    mass = profile.variance + profile.mean**2
    descender = Descender(objective, scaling, rule, mass, start)
    evaluate = objective.on(survey.again)
    # Whoever gives a number of epochs and no tolerance expects those epochs.
    tol = settings.tol if settings.tol is not None else 0.0 if settings.epochs else _DEFAULT_TOL
    # A constant rate that is small enough never raises the squared cost over all the rows.
    constant = settings.optimizer == "plain" and settings.schedule == "constant"
    steady = constant and objective.loss.quadratic and not settings.stochastic
    point, at_zero = None, _cost_at_zero(objective, profile)
    if objective.loss.log_link or not settings.stochastic:
        point = yield from evaluate(start)
        if objective.loss.log_link:  # A start that fits perfectly has only rounding for a cost.
            at_zero = max(point.cost, negligible_cost(objective, sample, profile.columns, start))
    costs, change = [at_zero], math.inf

    def check(before: float, cost: float, limit: float) -> None:
        if not cost <= limit:
            rise = f"rose from {before:.6g} to {cost:.6g}" if math.isfinite(cost) else "overflowed"
            trace = [(0.0, at_zero), *descender.trace]
            raise DivergenceError(
                f"The descent diverged in epoch {descender.epochs}: the cost {rise}. Try "
                f"learning_rate {min(safe, rule.rate / 3):.1g}, or optimizer: auto.",
                Descent([*costs[1:], cost][: descender.epochs], trace, "diverged"),
            )

    point = None if settings.stochastic else point
    while descender.epochs < (settings.epochs or DEFAULT_EPOCHS) and not change < tol:
        if point is None:
            cost = yield from descender.sweep(survey, settings)
        else:
            descender.step(point.gradient)
            point = yield from evaluate(descender.theta)
            cost = point.cost + penalty.value(point.theta)
            descender.trace.append((float(descender.epochs), cost))
        check(costs[-1], cost, costs[-1] + 1e-9 * at_zero if steady else 1e12 * at_zero)
        change = abs(costs[-1] - cost) / max(costs[-1], 1e-20 * at_zero, 1e-300)
        costs.append(cost)
    point = point or (yield from evaluate(descender.theta))
    check(at_zero, point.cost, 10 * at_zero)

    # Tiny steps change the cost as little as arriving does, so the distance is measured apart.
    outcome = yield from _judged(objective, profile, sample, point, max(tol, _NEAR), change)
    stopped = "epochs" if not change < tol else "tol" if outcome.converged else "stalled"
    noise = 0.0
    if settings.stochastic:
        noise = descender.noise(_mean_square_slope(objective, sample, point.theta), squares)
    advice = _advice(settings, costs, outcome, noise)
    return Descended(objective, outcome, Descent(costs[1:], descender.trace, stopped), advice)


def _mean_square_slope(objective: Objective, sample: Rows, theta: Array) -> float:
    most = _NOISE_SCORES // score_count(objective.loss, objective.space.design)
    few = sample.take(np.arange(min(len(sample), most)))
    _, slope, _ = objective.loss.evaluate(objective.scores(few, theta), few.y, UNWEIGHTED)
    return float(np.average(slope**2, axis=-1, weights=few.full_weights).mean())


def _judged(
    objective: Objective, profile: Profile, sample: Rows, point: Point, near: float, change: float
) -> Plan[Outcome]:
    """How far a point is from the minimum, by the estimate that self-tuning descent stops on."""
    space, penalty = objective.space, objective.penalty
    balanced = raked(sample, space, profile.share)
    hessian = hessian_at(objective, balanced, profile, point.theta)
    floor = negligible_cost(objective, sample, profile.columns, point.theta)
    outcome = yield from lbfgs(objective.on(sample), point, penalty, hessian, near, floor, steps=0)
    return replace(outcome, converged=outcome.gap <= near and (hessian.complete or change < near))


def _advice(settings: Settings, costs: list[float], outcome: Outcome, noise: float) -> str:
    """Why a descent is still short of the minimum. `noise` is the excess cost that steps cause."""
    recent, left = costs[len(costs) // 2 - 1 :], min(outcome.gap, 1.0) * costs[-1]
    noisy = noise > max(outcome.tolerance * costs[-1], 0.1 * left)
    if noisy or (not settings.stochastic and (np.diff(recent) > 0).any()):
        remedy = "a lower learning_rate"
        if settings.schedule == "constant":
            remedy += " or schedule: inverse"
        return f"The steps are too large for the cost to settle. Use {remedy}, or optimizer: auto."
    if recent[0] - recent[-1] > 0.1 * left:
        return "The cost was still falling. Allow more epochs, or use optimizer: auto."
    if settings.stochastic and not settings.shuffle:
        return "The steps are too small, or the rows too ordered. Shuffle, or use optimizer: auto."
    if settings.scale == "none":
        return (
            "Unscaled terms share one learning_rate, which is too small for some of them. "
            "Use scale: standard, or optimizer: auto."
        )
    return "The steps are too small for these terms. Raise learning_rate, or use optimizer: auto."


def _cost_at_zero(objective: Objective, profile: Profile) -> float:
    """Exact for the squared loss, and the right size for the others."""
    if objective.loss.per_class:
        return math.log(score_count(objective.loss, objective.space.design))
    columns = profile.columns
    y = np.clip(columns.root_mean_square[-1] * np.array([-1, 1]), columns.low[-1], columns.high[-1])
    return float(objective.loss.evaluate(np.zeros(2), y, np.empty(0))[0].max())
