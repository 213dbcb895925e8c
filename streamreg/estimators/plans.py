"""From settings to the plan of a whole fit."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.errors import DataError, FitError
from streamreg.estimators.descent.fit import fit_by_descent
from streamreg.estimators.least_squares.fit import Widen, fit_exactly
from streamreg.estimators.least_squares.sharing import wideners
from streamreg.estimators.newton import fit_by_newton
from streamreg.estimators.task import Task
from streamreg.model import scoring
from streamreg.model.record import Fit
from streamreg.model.summary import count_of, listed
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import Means
from streamreg.passes.plan import Feed, Plan, Request, counted, fold
from streamreg.passes.spool_file import SpoolFile
from streamreg.settings import Settings
from streamreg.sources.base import Reading, Source
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.levels import sorted_labels
from streamreg.terms.recipe import Recipe


def plans_for(
    source: Source, all_settings: Sequence[Settings], spool_file: Callable[[], SpoolFile]
) -> list[Plan[Fit]]:
    """Plans that share their accumulators where they can, when the driver runs them together.

    They leave out the held-out rows, but do not score them: `with_holdout` does.
    """
    requests: dict[bytes, Request] = {}

    def plan(settings: Settings, widen: Widen | None) -> Plan[Fit]:
        design = Design.plan(Recipe.plan(source, settings), settings)
        fit, passes = yield from counted(
            _train(Task(source, settings, design, spool_file, requests), widen)
        )
        _check_separation(fit)
        return fit.replace(passes=passes)

    return list(map(plan, all_settings, wideners(source, all_settings)))


def with_holdout(plan: Plan[Fit], source: Source, settings: Settings) -> Plan[Fit]:
    fit = yield from plan
    if not settings.holds_out:
        return fit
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
    settings, recipe = task.settings, task.design.recipe
    if task.loss.classifies:
        recipe = recipe.replace(classes=_classes(task))
    if settings.missing == "mean":
        recipe = recipe.replace(fill=(yield from _means(task, recipe)))
    if recipe is not task.design.recipe:
        task = replace(task, design=Design(recipe))
    if settings.solver != "exact":
        return (yield from fit_by_descent(task))
    if not settings.closed_form:
        return (yield from fit_by_newton(task))
    return (yield from fit_exactly(task, widen))


def _check_separation(fit: Fit) -> None:
    if not fit.settings.penalized and (fit.metrics.get("accuracy") or 0.0) > 1 - 1e-13:
        raise FitError(
            f"Perfect separation: the features tell the two classes of {fit.target!r} apart "
            "without error, so the best coefficients are infinite. Look for a feature that gives "
            "the answer away, or add a penalty (penalty: ridge, alpha: 1e-4)."
        )


def _classes(task: Task) -> tuple[str, ...]:
    """Read just far enough to meet both classes of the target."""
    target, source = task.design.recipe.target, task.source
    recipe = task.design.recipe.replace(features=(), numbers=(), pairs=(), categories=(target,))
    settings = task.settings.replace(solver="batch", features=())  # No limit on the levels.
    encoder = Encoder(source, Design(recipe), settings, "unlabelled")
    pieces = source.pieces(Reading(encoder.needs, settings.chunk_rows))
    for chunk in (chunk for piece in pieces for chunk in piece.chunks()):
        encoder.encode(chunk)
        if len(encoder.vocabularies[0]) >= 2:
            break
    labels = sorted_labels(encoder.levels[0])
    if len(labels) != 2:
        found = listed([repr(label) for label in labels], 5) or "none"
        raise DataError(f"A {settings.loss} target has two values, but {target!r} has {found}.")
    return tuple(labels)


def _means(task: Task, recipe: Recipe) -> Plan[dict[str, float]]:
    gaps_kept = dict.fromkeys(recipe.numbers, np.nan)
    design = Design(recipe.replace(features=(), categories=(), pairs=(), fill=gaps_kept))
    feed = Feed(task.source, Encoder(task.source, design, task.settings, "training"))
    means = yield from fold(feed, partial(Means, len(recipe.numbers) + 1), "Finding means")
    return dict(zip(recipe.numbers, means.means.tolist(), strict=False))
