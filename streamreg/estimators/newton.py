"""The exact solver for losses other than the squared: a fit on a sample, then a few passes."""

import numpy as np

from streamreg.estimators.assembly import assemble
from streamreg.estimators.checks import check_data
from streamreg.estimators.covariance import (
    likelihood_figures,
    needs_sandwich,
    replace_inference,
    sandwich,
    with_errors,
)
from streamreg.estimators.least_squares.fit import first_pass, needs_second_pass, second_pass
from streamreg.estimators.least_squares.solution import solve, term_variances
from streamreg.estimators.objective import Objective
from streamreg.estimators.quantile import fit_quantile
from streamreg.estimators.task import Survey, Task
from streamreg.kernels.compiler import Array
from streamreg.model.record import Covariance, Fit
from streamreg.model.summary import listed
from streamreg.passes.plan import Plan
from streamreg.solvers.newton import newton
from streamreg.solvers.orthogonal import orthogonalize
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Outcome
from streamreg.terms.change_of_basis import doubled
from streamreg.terms.names import Terms
from streamreg.terms.space import Space

_TOLERANCE = 1e-15  # On the cost, so about its root on the Hessian and the standard errors.
_CERTAIN = 30.0  # A score that stands for infinity.


def fit_by_newton(task: Task) -> Plan[Fit]:
    settings = task.settings
    sums, survey = yield from first_pass(task, task.for_iterating(sample=True))
    check_data(task, sums.tally, sums.moments, sums.levels)
    solution = solve(sums, settings)  # Least squares says which terms are independent.
    if needs_second_pass(sums, solution.sure_of_rank):
        solution = solve((yield from second_pass(task, survey, sums)), settings)
    terms = solution.terms
    places = terms.places[solution.kept]
    shift = sums.gram.shift * terms.movable(places, raw_products=settings.penalized)
    space = Space(terms.design, terms.sizes, shift)
    objective = Objective.of(space, places, term_variances(sums.gram, terms), settings)
    (gram := sums.gram.copy()).rebase(shift)
    products = gram.matrix()[0] / gram.weight
    mass = products.diagonal()

    sample = survey.sample()
    feed = sample if sums.tally.rows <= task.sample_size else survey.again
    start = objective.start(sums.moments)
    if objective.loss.has_corner:
        outcome = yield from fit_quantile(objective, feed, sample, start, mass, settings.seed)
    else:
        # A row's worth of ridge keeps what only the sample separates from going to infinity.
        dense = places < terms.design.width
        ridge = np.where(dense, mass[places] * (places != 0), 1.0) / len(sample)
        scale = 1.0 if objective.loss.limits else 1e-6

        def on_sample(objective: Objective, theta: Array) -> Plan[Array]:
            penalty = Penalty(objective.penalty.l1, objective.penalty.l2 + scale * ridge)
            outcome = yield from newton(objective.on(sample, curved=True), theta, penalty, 1e-7)
            return outcome.point.theta + outcome.step

        objective, start = yield from objective.warmed_up(sample, start, on_sample)
        if objective.loss.limits and not settings.penalized:
            start = _with_pure_levels_settled(terms, objective, products, start)
        evaluate = objective.on(feed, curved=True)
        outcome = yield from newton(evaluate, start, objective.penalty, _TOLERANCE)

    point = outcome.point
    theta = point.theta + outcome.step * (outcome.converged and not objective.loss.has_corner)
    beta, loss, kept = objective.beta(theta), objective.loss, solution.kept
    level_weights, metrics = sums.gram.level_weights(), point.details.figures(settings.intercept)
    fit = assemble(terms, kept, space, beta, loss, sums.tally, sums.moments, level_weights, metrics)
    fit = fit.replace(converged=outcome.converged)
    if loss.has_standard_errors and not settings.penalized:
        fit = yield from _inference(task, survey, fit, objective, outcome, mass)
    return fit


def _with_pure_levels_settled(
    terms: Terms, objective: Objective, products: Array, start: Array
) -> Array:
    """Start far out for a level whose targets are all at a limit, such as all of one class.

    Its best coefficient is infinite, and each of Newton's steps would add only one to it.
    """
    space, places = objective.space, objective.places
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = (products[space.design.target] / products[0] + space.shift[-1])[places]
    plain = (places >= space.design.width) & (terms.multipliers[places] == 0)
    for limit in objective.loss.limits:
        with np.errstate(divide="ignore"):
            direction = np.sign(objective.loss.link(np.array([limit])))
        start = start + _CERTAIN * direction * (plain & (np.abs(mean - limit) < 1e-14))
    return start


def _inference(
    task: Task, survey: Survey, fit: Fit, objective: Objective, outcome: Outcome, mass: Array
) -> Plan[Fit]:
    point, places = outcome.point, objective.places
    loss, tally, target = objective.loss, point.details.tally, point.details.target
    weight = target.weight
    statistics = loss.statistics(point.cost, float(target.mean[0]))
    likelihood = loss.log_likelihood(point.cost * weight, fit.rows, tally.log_weight)
    if likelihood is not None:
        statistics |= likelihood_figures(likelihood, fit.rows, len(fit.coef))
    fit = fit.replace(statistics=statistics)

    assert point.hessian is not None
    hessian = doubled(np.pad(point.hessian * weight, (0, 1)))
    factor = orthogonalize(
        hessian, np.zeros(len(places) + 1), 1e-15 * np.sqrt(hessian[0].diagonal())
    )
    bread = np.zeros((objective.space.size, factor.kept.sum()))
    bread[places] = factor.root()[:-1]
    if needs_sandwich(task.settings):
        fit = yield from sandwich(task, survey, fit, bread)
    else:
        fit = with_errors(fit, Covariance(bread, np.ones(bread.shape[1])), "classical", None)

    # Where rows are separated they add no curvature: the variance is huge for the term's size.
    inflation = np.einsum("ij,ij->i", bread, bread)[places] * mass[places] * weight
    runaway = (inflation > 1e6) & (np.abs(outcome.step) * np.sqrt(mass[places]) > 1e-7)
    # Or the curvature has vanished altogether, along a combination of terms that all run off.
    flat = np.abs(factor.combinations[0, :-1, :-1][~factor.kept[:-1]]) * np.sqrt(mass[places])
    runaway |= (flat > 1e-4 * flat.max(axis=1, keepdims=True, initial=0.0)).any(axis=0)
    if not runaway.any():
        return fit
    names = [name for name, lost in zip(fit.coef, runaway, strict=True) if lost]
    fit = fit.replace(converged=False, std_error=(fit.std_error or {}) | dict.fromkeys(names))
    return replace_inference(fit, overall=None, categories={}).noting(
        f"Perfect separation of some rows sends these coefficients to infinity: {listed(names)}. "
        "The others are sound; a penalty would make all of them finite."
    )
