"""Two-stage least squares, from the same sums as an ordinary fit."""

import numpy as np

from streamreg.estimators.assembly import spans_constant
from streamreg.estimators.checks import check_data
from streamreg.estimators.covariance import filling, needs_sandwich
from streamreg.estimators.least_squares.columns import Columns
from streamreg.estimators.least_squares.fit import first_pass, needs_second_pass, second_pass
from streamreg.estimators.least_squares.solution import solve, stored_rounding, summing_error
from streamreg.estimators.least_squares.sums import Sums
from streamreg.estimators.least_squares.two_stage import INSTRUMENT, Estimate, Products, estimate
from streamreg.estimators.task import Task
from streamreg.families.base import squared_figures
from streamreg.model.record import Fit, Predictor
from streamreg.passes.plan import Plan
from streamreg.terms.change_of_basis import submatrix
from streamreg.terms.space import Space


def fit_instrumented(task: Task) -> Plan[Fit]:
    settings = task.settings
    sums, survey = yield from first_pass(task, {})
    tally, moments = sums.tally, sums.moments
    check_data(task, tally, moments, sums.levels)
    ordinary = None if settings.precision == "high" else solve(sums, settings)
    if ordinary is None or needs_second_pass(sums, ordinary.accurate and ordinary.sure_of_rank):
        sums = yield from second_pass(task, survey, sums)

    columns = Columns(task, sums.levels)
    space = columns.space(sums.gram.shift)
    while True:  # Dropping a term can pin a column's shift.
        found = _estimate(sums, columns, space)
        if np.array_equal((pinned := columns.space(space.shift, found.kept)).shift, space.shift):
            break
        space = pinned
    beta = columns.in_basis(found.beta)
    beta[0] += space.shift[-1]

    centred = spans_constant(columns.terms, moments)
    total = float(moments.variance[-1] + (0.0 if centred else moments.mean[-1] ** 2))
    metrics = squared_figures(found.residual_squares / moments.weight, total)
    level_weights = sums.gram.level_weights()
    fit = columns.record(found, space, beta, tally, moments, level_weights, metrics)
    terms, meat = int(np.count_nonzero(found.kept & (columns.roles != INSTRUMENT))), None
    if needs_sandwich(settings) and tally.rows > terms:
        shares = level_weights / moments.weight
        predictor = Predictor(task.design.recipe, task.loss, sums.levels, space.shift, beta, shares)
        directions = columns.in_basis(found.directions)
        meat = yield from filling(task, survey, predictor, tally.rows, terms, directions)
    return columns.with_inference(fit, found, tally.rows - terms, meat)


def _estimate(sums: Sums, columns: Columns, space: Space) -> Estimate:
    matrix, terms, places = sums.about(space.shift).gram.matrix(), columns.terms, columns.places
    norm = np.sqrt(np.abs(matrix[0].diagonal()))
    rounding = stored_rounding(sums.moments, terms, norm)
    error = summing_error(sums, terms) * norm
    products = Products(submatrix(matrix, places), rounding[places], error[places])
    return estimate(products, columns.roles)
