"""A learner as an ordinary fit, which also holds what it needs to go on."""

import dataclasses
from typing import Any

import msgspec
import numpy as np

from streamreg.estimators.assembly import assemble
from streamreg.estimators.covariance import needs_sandwich
from streamreg.estimators.descent.references import against_references
from streamreg.estimators.least_squares.fit import least_squares_fit
from streamreg.estimators.least_squares.solution import solve
from streamreg.kernels import online_layout as at
from streamreg.losses import Loss
from streamreg.model.record import Fit, Predictor
from streamreg.model.summary import count_of, figures_line
from streamreg.online import classes
from streamreg.online.history import History
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.state import State, figures
from streamreg.passes.accumulators.statistics import Tally
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.terms.names import Terms
from streamreg.terms.recipe import Recipe
from streamreg.terms.space import Space


def fit_of(learner: Learner, unlearned: Unlearned) -> Fit:
    state, settings, labels = learner.state, learner.settings, learner.levels.sorted()
    recipe, tally = learner.design.recipe, unlearned.tally(state.rows)
    levels = dict(zip(recipe.categories, labels, strict=False))
    arrived = {  # A reference takes effect once its level has been seen.
        name: level
        for name, level in settings.reference.items()
        if level.strip() in levels[find_column(name, levels) or name]
    }
    settings = settings.replace(reference=arrived)
    if learner.history:
        fit = _exact_fit(state, learner.history, settings, tally)
    else:
        fit = _descent_fit(learner, Terms(learner.design, labels, settings), tally)
    fill = dict(zip(recipe.numbers, state.array[at.FILL].tolist(), strict=False))
    recipe = recipe.replace(
        classes=classes.pair(learner.classes), fill=fill if settings.missing == "mean" else None
    )
    fit = fit.replace(predictor=msgspec.structs.replace(fit.predictor, recipe=recipe))
    return _with_progress(fit, unlearned, learner=_progress(learner))


def empty_fit(settings: Settings, unlearned: Unlearned) -> Fit:
    """The file of a learner that has no columns yet. It has no terms, and predicts zero."""
    target, loss = settings.target or "y", Loss.from_settings(settings)
    recipe = Recipe(
        target=target, features=(), numbers=(), categories=(), kinds={target: Kind.NUMBER}
    )
    fit = Fit(
        target=target,
        rows=unlearned.weightless,
        rows_skipped=unlearned.skipped,
        coef={},
        dropped=[],
        metrics=figures(loss, np.zeros(at.FIGURES)),
        settings=settings,
        predictor=Predictor(recipe, loss, [], np.zeros(1), np.zeros(2), np.zeros(0)),
        state={},
    )
    return _with_progress(fit, unlearned, learner=None)


def _with_progress(fit: Fit, unlearned: Unlearned, learner: dict[str, Any] | None) -> Fit:
    records = fit.rows + unlearned.skipped + unlearned.unlabelled
    online = {"records": records, "unlearned": dataclasses.asdict(unlearned), "learner": learner}
    note = f"Learned online. It has seen {count_of(records, 'record')}"
    note += f", {unlearned.unlabelled:,} of them without a target." if unlearned.unlabelled else "."
    return fit.replace(state=fit.state | {"online": online}, notes=[note, *fit.notes])


def _progress(learner: Learner) -> dict[str, Any]:
    array, levels = learner.state.array, learner.levels
    arrivals = sorted(
        (place, factor, label)
        for factor, places in enumerate(levels.places)
        for label, place in places.items()
    )
    return {
        "reference": learner.settings.reference,
        "classes": list(learner.classes),
        "levels": [arrival[1:] for arrival in arrivals],
        "learned": array[: at.LEARNED_ROWS, : max(levels.end, at.SCALAR_COUNT)].copy(),
        "inverse": array[at.INVERSE : at.INVERSE + levels.end, : levels.end].copy(),
        "age": learner.history.age if learner.history else 0,
    }


def _exact_fit(state: State, history: History, settings: Settings, tally: Tally) -> Fit:
    sums = history.sums(tally)
    fit = least_squares_fit(sums, solve(sums, settings))
    if state.scalars[at.OVERALL + at.TOTAL_WEIGHT]:
        fit = fit.noting(f"Predicting before learning: {figures_line(state.figures(at.OVERALL))}.")
    if settings.half_life:
        fit, reason = fit.replace(statistics={}), "Old rows are forgotten"
    elif needs_sandwich(settings):
        reason = "Robust and clustered errors need all the rows"
    else:
        return fit
    fit = fit.replace(std_error=None, inference=None)
    return fit.noting(f"{reason}, so there are no standard errors.")


def _descent_fit(learner: Learner, terms: Terms, tally: Tally) -> Fit:
    state, design = learner.state, learner.design
    space = Space(design, terms.sizes, state.shift)
    beta, weights = np.zeros((2, terms.size))
    beta[state.dense] = state.coefficients[state.dense]
    for _, places, basis in learner.levels.locate(terms.levels):
        beta[basis] = state.coefficients[places]
        weights[basis] = state.array[at.LEVEL_WEIGHT, places]
    # The learner has an effect for every level, as a new one can become the reference.
    raw = against_references(terms, space.raw(beta))
    constant = np.flatnonzero(state.array[at.VARIANCE, 1 : design.target] == 0) + 1
    kept = ~np.isin(terms.places, constant) | (raw[terms.places] != 0)
    loss, moments, metrics = state.loss, state.moments(), state.figures(at.OVERALL)
    level_weights = weights[design.width :]
    fit = assemble(terms, kept, space, beta, loss, tally, moments, level_weights, metrics, raw)
    return fit.noting("The figures are progressive: each row was predicted before it was learned.")
