"""The exact least-squares fit: one pass, and a second when the first cannot give ten digits."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.errors import StreamregError
from streamreg.estimators.assembly import assemble, spans_constant
from streamreg.estimators.checks import check_data
from streamreg.estimators.covariance import (
    NO_DEGREES_OF_FREEDOM,
    as_exact,
    cluster_finders,
    likelihood_figures,
    needs_sandwich,
    replace_inference,
    sandwich,
    with_errors,
)
from streamreg.estimators.least_squares.solution import TOLERANCE, Solution, solve
from streamreg.estimators.least_squares.sums import Sums
from streamreg.estimators.notes import unconverged
from streamreg.estimators.task import Survey, Task
from streamreg.families import family_for
from streamreg.families.base import squared_figures
from streamreg.kernels.compiler import Array
from streamreg.model.record import Covariance, Fit, JointTest
from streamreg.passes.accumulators.base import Accumulator, Bundle, Folds, Starts
from streamreg.passes.accumulators.gram import PRECISE_ERROR, Gram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.levels import Levels
from streamreg.terms.recipe import Recipe

# Data is small while high precision costs it no more than about a twentieth of a second.
_SMALL_ROWS = 100_000
_SMALL_PRODUCTS = 2e8

Widen = Callable[[set[str]], tuple[Recipe, int]]
"""Given the columns known to have gaps: a recipe and a fold count that serve other fits too."""


def fit_exactly(task: Task, widen: Widen | None = None) -> Plan[Fit]:
    settings = task.settings
    sums, survey = yield from _shared_sums(task, widen)
    check_data(task, sums.tally, sums.moments, sums.levels)
    solution = None if settings.precision == "high" else solve(sums, settings)
    if solution is None or needs_second_pass(sums, solution.accurate and solution.sure_of_rank):
        sums = yield from second_pass(task, survey, sums)
        solution = solve(sums, settings)
    fit = least_squares_fit(sums, solution)
    if fit.inference and needs_sandwich(settings):
        assert solution.root is not None
        fit = yield from sandwich(task, _own(task, survey, sums), fit, solution.root)
    return fit


def first_pass(task: Task, more: Starts, folds: int = 0) -> Plan[tuple[Sums, Survey]]:
    """The sums, in double-double if the data is small. It also fills the `more` accumulators."""
    design, rows = task.design, task.source.estimated_rows
    precise = rows <= _SMALL_ROWS and rows * design.width**2 <= _SMALL_PRODUCTS
    starts = {"gram": _grams(task, folds, precise), **cluster_finders(task), **more}
    survey = yield from task.survey(starts, folds=folds)
    totals = survey.totals
    return _sums(totals["gram"], survey.levels, totals["moments"], totals["tally"]), survey


def needs_second_pass(sums: Sums, trusted: bool) -> bool:
    return not trusted and sums.gram.error > PRECISE_ERROR


def second_pass(task: Task, survey: Survey, sums: Sums) -> Plan[Sums]:
    """The same sums, about the means and in double-double."""
    start = _grams(task, len(sums.folds), precise=True, shift=sums.moments.centre)
    grams = yield from fold(_own(task, survey, sums).feed, start, "Refining")
    return _sums(grams, sums.levels, sums.moments, sums.tally)


def _grams(
    task: Task, folds: int, precise: bool, shift: Array | None = None
) -> Callable[[], Accumulator]:
    start, settings = partial(Gram, task.design, precise, shift), task.settings
    return partial(Folds, start, folds, settings.seed, settings.split_by) if folds else start


def _sums(grams: Accumulator, levels: list[Levels], moments: Moments, tally: Tally) -> Sums:
    if isinstance(grams, Gram):
        return Sums(levels, grams, moments, tally)
    assert isinstance(grams, Bundle)
    return Sums.of_folds(levels, [grams[name] for name in grams.parts], moments, tally)


def _own(task: Task, survey: Survey, sums: Sums) -> Survey:
    """The survey with a feed of the task's own design, in case it was made with a wider one."""
    encoder = Encoder(task.source, task.design, task.settings, "training", sums.levels)
    encoder.gapless = not sums.tally.missing and task.design.recipe.fill is None
    return replace(survey, levels=sums.levels, feed=Feed(task.source, encoder))


def _shared_sums(task: Task, widen: Widen | None) -> Plan[tuple[Sums, Survey]]:
    """Sums from a pass that other fits share, if their extra columns cost this one no rows."""
    recipe, settings = task.design.recipe, task.settings
    gappy: set[str] = set()
    for _ in range(2 if widen else 0):
        assert widen
        wide, folds = widen(gappy)
        try:
            wider = replace(task, design=Design(wide))
            sums, survey = yield from first_pass(wider, {}, folds)
        except StreamregError:  # The fault may lie in a column that only another fit uses.
            if wide == recipe:
                raise
            break
        gappy = set(sums.tally.missing)
        if gappy.isdisjoint({*wide.columns} - {*recipe.columns}):
            if not settings.cross_validated:
                sums = replace(sums, folds=())
            return sums.restricted(task.design) if sums.gram.weight else sums, survey
    return (yield from first_pass(task, {}, settings.folds * settings.cross_validated))


def least_squares_fit(sums: Sums, solution: Solution) -> Fit:
    """The record of a solution, with classical errors if it is not penalized."""
    terms, moments, tally = solution.terms, sums.moments, sums.tally
    mse, constant = solution.residual_squares / moments.weight, spans_constant(terms, moments)
    total = float(moments.variance[-1] + (0.0 if constant else moments.mean[-1] ** 2))
    kept, space, beta, raw = solution.kept, solution.space, solution.beta, solution.raw
    level_weights, metrics = sums.gram.level_weights(), squared_figures(mse, total)
    loss = family_for(terms.settings)
    fit = assemble(terms, kept, space, beta, loss, tally, moments, level_weights, metrics, raw)
    fit = fit.replace(state=sums.state())
    if solution.gap > TOLERANCE:
        why = "The terms are too alike for the lasso to choose among them; elasticnet can."
        fit = unconverged(fit, solution.gap, TOLERANCE, why)
    if terms.settings.penalized:
        return fit.replace(alpha=solution.alpha, path=solution.path)

    rows, df = tally.rows, tally.rows - len(fit.kept)
    if df <= 0:
        return fit.noting(NO_DEGREES_OF_FREEDOM)
    likelihood = None
    if not solution.exact:
        likelihood = loss.log_likelihood(solution.residual_squares / 2, rows, tally.log_weight)
    statistics = {
        "adjusted_r2": 1 - mse / total * (rows - constant) / df if total > 0 else None,
        "residual_sd": math.sqrt(solution.residual_squares / df),
    }
    fit = fit.replace(statistics=statistics | likelihood_figures(likelihood, rows, len(fit.kept)))
    overall, slopes = None, len(fit.kept) - constant
    if slopes and not solution.exact:  # R² gives the F test at no cost.
        overall = JointTest(max(0.0, total / mse - 1) * df / slopes, slopes)
    if solution.exact:
        fit = as_exact(fit, df)
    fit = with_errors(fit, _classical(fit, solution), "classical", df, test_overall=False)
    return replace_inference(fit, overall=overall).replace(state=sums.state())


def covariance_of(fit: Fit) -> Covariance | None:
    """The coefficients' covariance. A classical one is not stored, as the sums give it again."""
    if fit.inference is None:
        return None
    if stored := fit.private_state.get("covariance"):
        return Covariance(**stored)
    return _classical(fit, solve(Sums.of_fit(fit), fit.settings))


def _classical(fit: Fit, solution: Solution) -> Covariance:
    assert solution.root is not None
    root = solution.root * (fit.statistics["residual_sd"] or 0.0)
    return Covariance(root, np.ones(root.shape[1]))
