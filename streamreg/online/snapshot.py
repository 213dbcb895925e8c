"""A learner as an ordinary fit, which also holds what it needs to go on."""

import dataclasses
from typing import Any

import msgspec
import numpy as np

from streamreg.features.design import Block
from streamreg.features.levels import JOIN
from streamreg.features.recipe import Recipe
from streamreg.features.space import Space
from streamreg.features.terms import Terms
from streamreg.fitted.record import Fit, Predictor
from streamreg.fitted.summary import count_of, figures_line
from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array
from streamreg.losses import Loss
from streamreg.online import classes
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.state import figures
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.training.exact import least_squares_fit
from streamreg.training.inference import needs_sandwich
from streamreg.training.least_squares import solve
from streamreg.training.task import assemble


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
        sums = learner.history.sums(tally)
        fit = least_squares_fit(sums, solve(sums, settings))
        if state.scalars[at.OVERALL]:
            fit = fit.noting(
                f"Predicting before learning: {figures_line(state.figures(at.OVERALL))}."
            )
        if settings.half_life:
            fit = fit.replace(std_error=None, inference=None, statistics={})
            fit = fit.noting("Old rows are forgotten, so there are no standard errors.")
        elif needs_sandwich(settings):
            fit = fit.replace(std_error=None, inference=None).noting(
                "Robust and clustered errors need all the rows, so there are no standard errors."
            )
    else:
        fit = _descent_fit(learner, Terms(learner.design, labels, settings), unlearned)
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


def _descent_fit(learner: Learner, terms: Terms, unlearned: Unlearned) -> Fit:
    state, design = learner.state, learner.design
    space, beta, weights = Space(design, terms.sizes, state.shift), *np.zeros((2, terms.size))
    beta[state.dense] = state.coefficients[state.dense]
    for _, places, basis in learner.levels.locate(terms.levels):
        beta[basis], weights[basis] = (
            state.coefficients[places],
            state.array[at.LEVEL_WEIGHT, places],
        )
    raw = _against_references(terms, space.raw(beta))
    constant = np.flatnonzero(state.array[at.VARIANCE, 1 : design.target] == 0) + 1
    kept = ~np.isin(terms.places, constant) | (raw[terms.places] != 0)
    moments = state.moments()
    fit = assemble(
        *(terms, kept, space, beta, state.loss, unlearned.tally(state.rows), moments),
        *(weights[design.width :], state.figures(at.OVERALL), raw),
    )
    return fit.noting("The figures are progressive: each row was predicted before it was learned.")


def _against_references(terms: Terms, raw: Array) -> Array:
    """The same model, with each reference level's effect moved into the term that lacks it.

    Descent learns an effect for every level, as the reference can change when a new one arrives.
    """
    design, recipe = terms.design, terms.design.recipe
    starts = dict(zip(design.blocks, terms.blocks[:, 2].tolist(), strict=True))
    first = next((name for name in recipe.features if name in recipe.categories), None)
    for block in sorted(design.wanted_blocks, reverse=True):  # So crossed ones come first.
        parts, names = design.factors[block.factor], design.categories(block.factor)
        effects = raw[starts[block] :][: terms.sizes[block.factor]]
        if len(parts) == 2:
            cells = np.array([label.split(JOIN, 1) for label in terms.levels[block.factor]], object)
            for own, other in ((0, 1), (1, 0)):
                if names[other] in recipe.features:
                    for cell in np.flatnonzero(cells[:, own] == terms.references[names[own]]):
                        level, effect = cells[cell, other], effects[cell]
                        effects[cells[:, other] == level] -= effect
                        code = terms.levels[parts[other]].index(level)
                        raw[starts[Block(parts[other], 0)] + code] += effect
            continue
        code = terms.levels[block.factor].index(terms.references[names[0]])
        if starts[block] + code not in terms.places:
            effect = effects[code]
            effects -= effect
            if block.multiplier or terms.settings.intercept:
                raw[block.multiplier] += effect
            else:  # The first category keeps every level, and so stands in for the intercept.
                factor = recipe.categories.index(first or "")
                raw[starts[Block(factor, 0)] :][: terms.sizes[factor]] += effect
    return raw
