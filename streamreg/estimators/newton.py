"""The exact solver for losses other than the squared: a fit on a sample, then a few passes."""

from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.errors import FitError
from streamreg.estimators.assembly import assemble, training_figures
from streamreg.estimators.checks import check_data
from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.covariance import (
    likelihood_figures,
    needs_sandwich,
    sandwich,
    with_errors,
)
from streamreg.estimators.cross_validation import cross_validate, with_choice
from streamreg.estimators.least_squares.fit import first_pass, needs_second_pass, second_pass
from streamreg.estimators.least_squares.solution import solve, term_variances
from streamreg.estimators.leverage import Passes
from streamreg.estimators.multinomial import empty_cells, for_classes
from streamreg.estimators.notes import with_outcome
from streamreg.estimators.objective import Objective
from streamreg.estimators.quantile import fit_quantile
from streamreg.estimators.separation import check_by_rank, check_classes, noting_separation
from streamreg.estimators.task import Survey, Task
from streamreg.kernels.compiler import Array
from streamreg.model.record import Covariance, Fit
from streamreg.passes.plan import Feed, Plan
from streamreg.solvers.lbfgs import Curvature
from streamreg.solvers.newton import newton
from streamreg.solvers.orthogonal import factor_terms
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Outcome, Point
from streamreg.terms.change_of_basis import doubled
from streamreg.terms.names import Terms
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_TOLERANCE = 1e-15  # On the cost, so about its root on the Hessian and the standard errors.
_NEAR = 1e-9  # One more of Newton's steps leads from this gap to the tolerance.
_COSTLY = 2.5  # From this `hessian_price` on, more passes of the cheap kind take less time.
_MOST_CHEAP_PASSES = 20
_CERTAIN = 30.0  # A score that stands for infinity.
_MOST_INFLATION = 1e8  # Beyond this variance inflation factor, float64 sums leave under 8 digits.
_OVERFLOW = (
    "The predictions overflow. The offset is added to the log of the mean, so an exposure goes in "
    "as ln(exposure)."
)
_GAVE_UP = "The solver reached its limit on steps. A penalty would make the minimum easier to find."


def fit_by_newton(task: Task) -> Plan[Fit]:
    settings = task.settings
    sums, survey = yield from first_pass(task, task.for_iterating(sample=True))
    check_data(task, sums.tally, sums.moments, sums.levels)
    # Least squares says which terms are independent, and for that any alpha will do.
    screening = settings.replace(alpha=1.0) if settings.cross_validated else settings
    solution = solve(sums, screening)
    if needs_second_pass(sums, solution.sure_of_rank):
        sums = yield from second_pass(task, survey, sums)
        solution = solve(sums, screening)
    terms = Terms(task.design, sums.levels, settings)
    places = terms.places[solution.kept]
    shift = sums.gram.shift * terms.movable(places, raw_products=settings.penalized)
    space = Space(terms.design, terms.sizes, shift)
    objective = Objective.of(space, places, term_variances(sums.gram, terms), settings)
    (gram := sums.gram.copy()).rebase(shift)
    products = gram.matrix()[0] / gram.weight
    mass, sparse = products.diagonal(), places >= terms.design.width

    inflation = _inflation(products[np.ix_(places, places)])
    if settings.penalized:  # Every level is then a term, so each block is collinear by design.
        inflation[sparse] = 1.0
    scale = mass[places] / inflation  # The mean square of what the other terms leave of each.
    if inflation.max(initial=1.0) > _MOST_INFLATION and not settings.penalized:
        objective, scale = objective.orthonormal(gram), np.ones(len(places))

    row_ridge = np.where(sparse, 1.0, scale * (places != 0))
    if objective.loss.per_class:
        objective = for_classes(objective, survey.totals["classes"], settings.penalized)
        scale, row_ridge = scale[objective.terms], row_ridge[objective.terms]

    sample = survey.sample()
    feed = sample if len(sample) == sums.tally.rows else survey.again
    start = null = objective.start(sums.moments, sample)
    unbounded = bool(objective.loss.limits) and not settings.penalized
    choice = None
    if settings.cross_validated:
        if objective.loss.needs_scale:
            scaled, _ = yield from _fit_sample(objective.penalized_by(0), sample, start, row_ridge)
            objective = replace(objective, loss=scaled.loss)
        own = objective.spread(products[np.ix_(places, places)])
        moments = Curvature(np.arange(len(own)), own, own.diagonal(), quadratic=False)
        choice = yield from cross_validate(objective, survey, sample, moments, start, settings)
        objective, start = objective.penalized_by(choice.alpha), choice.theta
    if objective.loss.has_corner:
        outcome = yield from fit_quantile(
            objective, feed, sample, start, mass, scale, settings.seed
        )
    else:
        fallback = yield from _fallback(objective, sample, null)
        if choice is None:  # The folds' fits are a better start.
            objective, start = yield from _fit_sample(objective, sample, start, row_ridge)
        if unbounded:
            start = start + objective.theta(_pure_level_scores(terms, objective, products))
        # Classical errors are from the expected Hessian, and a sandwich's bread from the true one.
        classical = not (settings.penalized or needs_sandwich(settings))
        expected = classical and objective.loss.has_dispersion
        if isinstance(feed, Rows):
            minimize = partial(_minimize_in_memory, objective, sample)
        else:
            passes = Passes(objective, feed, space, mass, gram.weight, len(sample))
            minimize = partial(passes.minimize, fallback=fallback)
        if isinstance(feed, Feed) and objective.hessian_price > _COSTLY:
            start = yield from _approach(objective, feed, sample, start, row_ridge, fallback)
        elif expected:
            start = _end_of((yield from minimize(start, _NEAR)))
        outcome = yield from minimize(start, _TOLERANCE, expected)

    point, loss, kept = outcome.point, objective.loss, solution.kept
    beta = objective.beta(_end_of(outcome))
    level_weights = sums.gram.level_weights()
    metrics = training_figures(point.details.metrics, terms, sums.moments)
    fit = assemble(
        terms, kept, objective.space, beta, loss, sums.tally, sums.moments, level_weights, metrics
    )
    if settings.penalized or not (loss.has_standard_errors or unbounded):
        return with_outcome(with_choice(fit, choice), outcome, _GAVE_UP)

    assert point.hessian is not None
    root = _inverse_root(point.hessian)
    if loss.has_standard_errors:
        bread = objective.beta(root) / np.sqrt(gram.weight)
        fit = fit.replace(statistics=objective.statistics(point))
        fit = yield from _with_inference(task, survey, fit, point, bread)
    if isinstance(objective, ClassObjective):
        if _is_flat(root, scale):
            fit = yield from check_classes(fit, objective, feed, _end_of(outcome), mass)
    elif unbounded and _is_flat(root, scale):
        pure = _pure_level_scores(terms, objective, products) != 0
        rest = ~pure[places]
        rest_root = _inverse_root(point.hessian[np.ix_(rest, rest)])
        if objective.axes is None and not _is_flat(rest_root, scale[rest]):
            fit = noting_separation(fit, pure)  # Those levels are all there is, so spare a pass.
        else:
            fit = yield from check_by_rank(fit, feed, mass)
    return with_outcome(fit, outcome, _GAVE_UP) if fit.converged else fit


def _inverse_root(hessian: Array) -> Array:
    return factor_terms(doubled(hessian), 1e-15).root()[:-1]


def _is_flat(root: Array, scale: Array) -> bool:
    """Separated rows add no curvature, so it vanishes or is tiny for the size of some term."""
    return bool(root.shape[1] < len(root) or ((root**2).sum(axis=1) * scale > 1e6).any())


def _inflation(products: Array) -> Array:
    """Each term's variance inflation factor, up to about 1e12."""
    norm = np.sqrt(np.where(products.diagonal() > 0, products.diagonal(), 1.0))
    unit = products / norm / norm[:, None] + 1e-12 * np.eye(len(norm))
    inflation: Array = np.abs(np.linalg.inv(unit).diagonal())
    return inflation


def _fit_sample(
    objective: Objective, sample: Rows, start: Array, row_ridge: Array
) -> Plan[tuple[Objective, Array]]:
    """A row's worth of ridge keeps what only the sample separates from going to infinity."""
    ridge = row_ridge / len(sample) * (1.0 if objective.loss.limits else 1e-6)

    def minimize(objective: Objective, theta: Array) -> Plan[Array]:
        penalty = Penalty(objective.penalty.l1, objective.penalty.l2 + ridge)
        outcome = yield from newton(objective.on(sample, curved=True), theta, penalty, 1e-7)
        return _end_of(outcome)

    return (yield from objective.warmed_up(sample, start, minimize))


def _fallback(objective: Objective, sample: Rows, null: Array) -> Plan[Point | None]:
    """With the log link, the sample's fit can overflow on a larger value than the sample has.

    The null model cannot, so it replaces a start that costs far more than it does on the sample.
    """
    if not objective.loss.log_link:
        return None
    point = yield from objective.on(sample)(null)
    if not np.isfinite(point.cost):
        raise FitError(_OVERFLOW)
    return replace(point, cost=100 * point.cost)


def _minimize_in_memory(
    objective: Objective, rows: Rows, start: Array, tolerance: float, expected: bool = False
) -> Plan[Outcome]:
    evaluate = objective.on(rows, True, expected)
    return (yield from newton(evaluate, start, objective.penalty, tolerance))


def _approach(
    objective: Objective,
    feed: Feed,
    sample: Rows,
    start: Array,
    row_ridge: Array,
    fallback: Point | None,
) -> Plan[Array]:
    """Nearly all the way by passes that sum only the gradient, with the sample's Hessian."""
    hessian = (yield from objective.on(sample, curved=True)(start)).hessian
    assert hessian is not None
    hessian += np.diag(row_ridge / len(sample))
    passes = min(_MOST_CHEAP_PASSES, round(3 * objective.hessian_price))
    outcome = yield from newton(
        objective.on(feed),
        start,
        objective.penalty,
        30 * _TOLERANCE,
        hessian,
        evaluations=passes,
        fallback=fallback,
    )
    return _end_of(outcome)


def _end_of(outcome: Outcome) -> Array:
    """The last step of a search that has converged needs no pass to check it."""
    theta: Array = outcome.point.theta + outcome.step * outcome.converged
    return theta


def _pure_level_scores(terms: Terms, objective: Objective, products: Array) -> Array:
    """A start far out for each level whose targets are all at a limit, such as all of one class.

    Its best coefficient is infinite, and each of Newton's steps would add only one to it.
    """
    if isinstance(objective, ClassObjective):
        return _CERTAIN * empty_cells(terms, objective, products)
    space = objective.space
    with np.errstate(divide="ignore", invalid="ignore"):
        mean = products[space.design.target] / products[0] + space.shift[-1]
    scores = np.zeros(space.size)
    for limit, score in zip(objective.loss.limits, (-_CERTAIN, _CERTAIN), strict=False):
        scores[terms.indicators & (np.abs(mean - limit) < 1e-14)] = score
    return scores


def _with_inference(task: Task, survey: Survey, fit: Fit, point: Point, bread: Array) -> Plan[Fit]:
    """bread·breadᵀ is the inverse of the summed Hessian."""
    loss, (metrics, pearson), terms = fit.predictor.loss, point.details, len(fit.kept)
    statistics = dict(fit.statistics)
    cost = point.cost * metrics.target.weight
    likelihood = loss.log_likelihood(cost, fit.rows, metrics.tally.log_weight)
    if likelihood is not None:
        statistics |= likelihood_figures(likelihood, fit.rows, terms)
    estimate = pearson / max(fit.rows - terms, 1)
    dispersion = estimate if loss.has_dispersion else 1.0
    if loss.log_link:
        statistics["dispersion"] = dispersion
        if not loss.has_dispersion:  # It shows whether the classical errors can be trusted.
            statistics["pearson_dispersion"] = estimate
    fit = fit.replace(statistics=statistics)
    if needs_sandwich(task.settings):
        return (yield from sandwich(task, survey, fit, bread))
    root = bread * np.sqrt(dispersion)
    return with_errors(fit, Covariance(root, np.ones(root.shape[1])), "classical", None)
