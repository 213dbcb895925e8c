"""From settings to the plan of a whole fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.estimators.absorbed.fit import fit_absorbed
from streamreg.estimators.classes import find_classes
from streamreg.estimators.descent.fit import fit_by_descent
from streamreg.estimators.knots import with_knots
from streamreg.estimators.least_squares.by_group import fit_by_group
from streamreg.estimators.least_squares.fit import Widen, fit_exactly
from streamreg.estimators.least_squares.instrumented import fit_instrumented
from streamreg.estimators.least_squares.sharing import wideners
from streamreg.estimators.newton import fit_by_newton
from streamreg.estimators.raw_products import check_resolution
from streamreg.estimators.separation import refuse_perfect_separation
from streamreg.estimators.task import Task
from streamreg.model import scoring
from streamreg.model.formatting import by_column, count_of
from streamreg.model.record import Fit
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import Means
from streamreg.passes.plan import Plan, Request, counted, fold
from streamreg.passes.spool_file import SpoolFile
from streamreg.settings import Settings
from streamreg.sources.base import Source
from streamreg.terms.design import Design
from streamreg.terms.recipe import Recipe


def plans_for(
    source: Source, all_settings: Sequence[Settings], spool_file: Callable[[], SpoolFile]
) -> list[Plan[Fit]]:
    """Plans that share their accumulators where they can, when the driver runs them together.

    They leave out the held-out rows, but do not score them: `with_holdout` does.
    """
    requests: dict[bytes, Request] = {}

    def plan(settings: Settings, widen: Widen | None) -> Plan[Fit]:
        design = Design(Recipe.plan(source, settings).with_instruments())
        fit, passes = yield from counted(
            _train(Task(source, settings, design, spool_file, requests), widen)
        )
        refuse_perfect_separation(fit)
        return fit.replace(passes=passes)

    return list(map(plan, all_settings, wideners(source, all_settings)))


def with_holdout(plan: Plan[Fit], source: Source, settings: Settings) -> Plan[Fit]:
    fit = yield from plan
    if not settings.holds_out:
        return fit
    settings = settings.replace(unseen=fit.settings.unseen)  # A fit of many ids sets its own.
    return with_metrics(fit, (yield from scoring.measure(fit, source, settings, "holdout")))


def with_metrics(fit: Fit, metrics: Metrics) -> Fit:
    """The fit with the result of its pass over the held-out rows."""
    fit, tally = fit.replace(passes=fit.passes + 1), metrics.tally
    if tally.skipped:
        causes = scoring.why_unscored(tally.missing, tally.unseen)
        fit = fit.noting(f"The holdout leaves out {count_of(tally.skipped, 'row')}: {causes}.")
    if not metrics.target.weight:
        return fit.noting("No held-out row could be scored, so there are no holdout metrics.")
    return fit.replace(holdout_metrics=metrics.figures(), holdout_rows=metrics.rows)


def _train(task: Task, widen: Widen | None) -> Plan[Fit]:
    task, notes = yield from with_knots(task)
    settings, recipe = task.settings, task.design.recipe
    if task.loss.classifies:
        recipe = recipe.replace(classes=(yield from find_classes(task)))
    filled: dict[str, int] = {}
    if settings.missing == "mean":
        means, filled = yield from _means(task, recipe)
        recipe = recipe.replace(fill=means)
    if recipe is not task.design.recipe:
        task = replace(task, design=Design(recipe))
    if settings.by:
        fit = yield from fit_by_group(task)
    elif settings.absorb:
        fit = yield from fit_absorbed(task)
    elif settings.endogenous:
        fit = yield from fit_instrumented(task)
    elif settings.closed_form:
        fit = yield from fit_exactly(task, widen)
    else:
        fit = yield from (fit_by_newton if settings.solver == "exact" else fit_by_descent)(task)
    if filled:
        values = count_of(sum(filled.values()), "missing value")
        notes.append(f"Filled {values} with the column's mean: {by_column(filled)}.")
    return check_resolution(fit).noting(*notes)


def _means(task: Task, recipe: Recipe) -> Plan[tuple[dict[str, float], dict[str, int]]]:
    """Each number's mean, and how many gaps it has if it has any."""
    gaps_kept = dict.fromkeys(recipe.numbers, np.nan)
    numbers = tuple((factor,) for factor in recipe.factors if factor.gives == "numbers")
    feed = task.training_feed(Design(recipe.replace(terms=numbers, hash_bits=None, fill=gaps_kept)))
    means = yield from fold(feed, partial(Means, len(recipe.numbers) + 1), "Finding means")
    *present, rows = means.sums[1].astype(int).tolist()  # The last column is the target.
    gaps = {
        recipe.column_of[name]: rows - n
        for name, n in zip(recipe.numbers, present, strict=True)
        if n < rows
    }
    return dict(zip(recipe.numbers, means.means.tolist(), strict=False)), gaps
