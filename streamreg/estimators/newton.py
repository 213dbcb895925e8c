"""The exact solver for losses other than the squared: a fit on a sample, then a few passes."""

import math
from dataclasses import replace

import numpy as np

from streamreg.errors import FitError
from streamreg.estimators.assembly import assemble, spans_constant, training_figures
from streamreg.estimators.covariance import needs_sandwich, with_likelihood_errors
from streamreg.estimators.cross_validation import Choice, cross_validate, with_choice
from streamreg.estimators.leverage import FullNewton
from streamreg.estimators.likelihood import with_likelihood
from streamreg.estimators.notes import with_outcome
from streamreg.estimators.objective import Objective
from streamreg.estimators.quantile import fit_quantile
from streamreg.estimators.screening import Screening, screen
from streamreg.estimators.separation import check_by_hessian, pure_level_start
from streamreg.estimators.task import Task
from streamreg.kernels.compiler import Array
from streamreg.model.record import Fit
from streamreg.passes.plan import Plan
from streamreg.solvers.lbfgs import Curvature
from streamreg.solvers.newton import end_of, newton
from streamreg.solvers.orthogonal import inverse_root
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Outcome, Point

_TOLERANCE = 1e-15  # On the cost, so about its root on the Hessian and the standard errors.
_NEAR = 1e-8  # One more of Newton's steps leads from this gap to the tolerance.
_COSTLY = 2.5  # Below this `hessian_price`, every pass sums the Hessian.
_OVERFLOW = (
    "The predictions overflow. The offset is added to the log of the mean, so an exposure goes in "
    "as ln(exposure)."
)
_GAVE_UP = "The solver reached its limit on steps. A penalty would make the minimum easier to find."


def fit_by_newton(task: Task) -> Plan[Fit]:
    settings = task.settings
    objective, screening = yield from screen(task)
    sums, terms = screening.sums, screening.terms
    null, choice = _null_model(objective, screening), None
    fallback = yield from _fallback(objective, screening, null)
    ridge = _sample_ridge(objective, screening, fallback)

    if settings.cross_validated:
        if objective.loss.needs_scale:
            scaled, _ = yield from _fit_sample(objective.penalized_by(0), screening, null, ridge)
            objective = replace(objective, loss=scaled.loss)
        choice = yield from _choose_alpha(objective, screening, null)
        objective, start = objective.penalized_by(choice.alpha), choice.theta
    elif objective.loss.has_corner:
        start = null
    else:
        objective, start = yield from _fit_sample(objective, screening, null, ridge)
        if objective.loss.limits and not settings.penalized:
            start = start + pure_level_start(objective, screening)
    if objective.loss.has_corner:
        outcome = yield from fit_quantile(objective, screening, start)
    else:
        outcome = yield from _minimize(objective, screening, start, ridge, fallback)

    point, loss, theta = outcome.point, objective.loss, end_of(outcome)
    beta, raw = objective.beta(theta), objective.raw(theta)
    metrics = training_figures(point.details.metrics, terms, sums.moments)
    totals = sums.tally, sums.moments, sums.gram.level_weights()
    fit = assemble(terms, screening.kept, objective.space, beta, loss, *totals, metrics, raw)
    if not settings.penalized:
        fit = yield from _with_inference(task, fit, objective, screening, outcome)
    return with_outcome(with_choice(fit, choice), outcome, _GAVE_UP) if fit.converged else fit


def _with_inference(
    task: Task, fit: Fit, objective: Objective, screening: Screening, outcome: Outcome
) -> Plan[Fit]:
    """An unpenalized fit with its errors and likelihood, and any note on separation."""
    loss, point = objective.loss, outcome.point
    if not (loss.has_standard_errors or loss.limits):
        return fit
    assert point.hessian is not None
    root = inverse_root(point.hessian)
    if loss.has_standard_errors:
        bread = objective.beta(root) / np.sqrt(screening.sums.gram.weight)
        fit = fit.replace(statistics=objective.statistics(point))
        fit = yield from with_likelihood_errors(task, screening.survey, fit, point, bread)
    if loss.has_saturated and fit.inference and not fit.inference.exact:
        at_one = screening.survey.totals[loss.name]
        fit = yield from with_likelihood(fit, point.details.metrics, at_one, screening.feed)
    if loss.limits:
        fit = yield from check_by_hessian(fit, objective, screening, outcome, root)
    return fit


def _null_model(objective: Objective, screening: Screening) -> Array:
    """The model that predicts the mean, or else zero.

    With the log link a score of zero may be very far off, so any terms that span a constant are
    used in place of a missing intercept.
    """
    moments, sample = screening.sums.moments, screening.sample
    if (
        not objective.loss.log_link
        or screening.terms.settings.intercept
        or objective.axes is not None
    ):
        return objective.start(moments, sample)
    constant = np.zeros(screening.space.size)
    constant[0] = objective.mean_score(moments, sample)
    return objective.theta(screening.nearest(constant)) * spans_constant(screening.terms, moments)


def _fallback(objective: Objective, screening: Screening, null: Array) -> Plan[Point | None]:
    """With the log link, the sample's fit can overflow on a larger value than the sample has.

    The null model cannot, so it replaces a start that costs far more than it does on the sample.
    """
    if not objective.loss.log_link:
        return None
    point = yield from objective.on(screening.sample, curved=True)(null)
    if not np.isfinite(point.cost):
        raise FitError(_OVERFLOW)
    return replace(point, cost=100 * point.cost, hessian=None)


def _sample_ridge(objective: Objective, screening: Screening, null: Point | None) -> Array:
    """A ridge worth one row, which keeps what only the sample separates from going to infinity."""
    strength = 1.0 if objective.loss.limits else 1e-6
    if null and objective.loss.limits:  # The cost is in the target's units, as the dispersion is.
        strength = null.details.pearson / screening.sample.weight
    ridge: Array = strength * screening.row_ridge / len(screening.sample)
    return ridge


def _choose_alpha(objective: Objective, screening: Screening, null: Array) -> Plan[Choice]:
    own = objective.hessian_shape(objective.project_products(screening.products))
    moments = Curvature(np.arange(len(own)), own, own.diagonal(), quadratic=False)
    survey, settings = screening.survey, screening.terms.settings
    return (yield from cross_validate(objective, survey, screening.sample, moments, null, settings))


def _fit_sample(
    objective: Objective, screening: Screening, start: Array, ridge: Array
) -> Plan[tuple[Objective, Array]]:
    def minimize(objective: Objective, theta: Array) -> Plan[Array]:
        evaluate = objective.without_details().on(screening.sample, curved=True)
        penalty = Penalty(objective.penalty.l1, objective.penalty.l2 + ridge)
        return end_of((yield from newton(evaluate, theta, penalty, 1e-7)))

    return (yield from objective.warmed_up(screening.sample, start, minimize))


def _minimize(
    objective: Objective, screening: Screening, start: Array, ridge: Array, fallback: Point | None
) -> Plan[Outcome]:
    """On all the rows. The last pass sums the Hessian that the standard errors are made from.

    For classical errors that is the expected Hessian. Steps converge faster with the true one.
    """
    settings, feed = screening.terms.settings, screening.feed
    expected = objective.loss.has_dispersion and not (
        settings.penalized or needs_sandwich(settings)
    )
    on_all_rows = FullNewton(objective, screening, fallback)
    # A step with the sample's Hessian leaves about this share of the gap.
    left = min(0.5, (1 + len(start)) / len(screening.sample))
    steps = math.ceil(math.log(_TOLERANCE) / math.log(left))
    if feed is not screening.sample and objective.hessian_price > max(_COSTLY, steps / 3):
        hessian = (yield from objective.on(screening.sample, curved=True)(start)).hessian
        assert hessian is not None
        cheap = newton(
            objective.without_details().on(feed),
            start,
            objective.penalty,
            30 * _TOLERANCE,
            hessian + np.diag(ridge),
            evaluations=2 * steps,
            fallback=fallback,
        )
        start = end_of((yield from cheap))
    elif expected or objective.loss.classifies:  # Its last pass differs from the others.
        start = yield from on_all_rows.approach(start, _NEAR)
    return (yield from on_all_rows.finish(start, _TOLERANCE, expected))
