"""A learner's coefficients and figures as an ordinary fit, with its levels in sorted order."""

import msgspec
import numpy as np

from streamreg.estimators.assembly import assemble
from streamreg.estimators.covariance import needs_sandwich
from streamreg.estimators.descent.references import against_references
from streamreg.estimators.least_squares.fit import least_squares_fit
from streamreg.estimators.least_squares.solution import solve
from streamreg.estimators.least_squares.sums import Sums
from streamreg.families import family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.model.formatting import figures_line
from streamreg.model.record import Fit, Predictor
from streamreg.online.intake.ledger import Unlearned
from streamreg.online.learner import figures
from streamreg.online.learner.effects import effects_of
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.state import State
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.terms.classes import space_for
from streamreg.terms.design import Design
from streamreg.terms.levels import Levels
from streamreg.terms.names import Terms
from streamreg.terms.recipe import Recipe
from streamreg.terms.space import Space


def as_fit(learner: Learner, unlearned: Unlearned) -> tuple[Fit, list[Array]]:
    """The fit; and for each factor, the learner's code for each of the fit's levels."""
    state, recipe = learner.state, learner.design.recipe
    levels = [own.sorted() for own in learner.levels]
    orders = list(map(Levels.find, learner.levels, levels))
    by_name = dict(zip(recipe.categories, levels, strict=False))
    arrived = {  # A reference takes effect once its level has been seen.
        name: level
        for name, level in learner.settings.reference.items()
        if by_name[find_column(name, by_name) or name].find([level.strip()])[0] >= 0
    }
    settings, tally = learner.settings.replace(reference=arrived), unlearned.tally(state.rows)
    if learner.least_squares:
        sums = learner.least_squares.sums(tally, levels, list(map(np.argsort, orders)))
        fit = _exact_fit(state, sums, settings)
    else:
        design = Design(recipe.replace(classes=learner.class_names))
        fit = _descent_fit(learner, Terms(design, levels, settings), orders, tally)
    if learner.switched_at:
        fit = fit.noting(learner.about_switch)
    fill = dict(zip(recipe.numbers, state.array[at.FILL, 1:].tolist(), strict=False))
    recipe = recipe.replace(classes=learner.class_names, fill=None if recipe.fill is None else fill)
    return fit.replace(predictor=msgspec.structs.replace(fit.predictor, recipe=recipe)), orders


def empty_fit(settings: Settings, unlearned: Unlearned) -> Fit:
    """The file of a learner that has no columns yet. It has no terms, and predicts zero."""
    target, loss = settings.target or "y", family_for(settings)
    recipe = Recipe(target=target, terms=(), kinds={target: Kind.NUMBER})
    return Fit(
        target=target,
        rows=0,
        rows_skipped=unlearned.skipped,
        values=np.full(int(settings.intercept), np.nan),
        sd=np.zeros(1),
        progressive=True,
        metrics=figures.unknown(loss),
        settings=settings,
        predictor=Predictor(recipe, loss, [], np.zeros(1), np.zeros(2), np.zeros(0)),
    )


def _exact_fit(state: State, sums: Sums, settings: Settings) -> Fit:
    fit = least_squares_fit(sums, solve(sums, settings))
    if state.array[at.FIGURES, at.OVERALL + at.FIGURES_WEIGHT]:
        fit = fit.noting(f"Predicting before learning: {figures_line(figures.overall(state))}.")
    if settings.half_life:
        fit, reason = fit.replace(statistics={}), "Old rows are forgotten"
    elif needs_sandwich(settings):
        reason = "Robust and clustered errors need all the rows"
    else:
        return fit
    fit = fit.replace(std_error=None, inference=None)
    return fit.noting(f"{reason}, so there are no standard errors.")


def _descent_fit(learner: Learner, terms: Terms, orders: list[Array], tally: Tally) -> Fit:
    state, design, members = learner.state, terms.design, learner.members
    loss, moments = state.family, _moments(state)
    if learner.classes and loss.per_class:
        members = [members[k] for k in learner.classes.order]
    beta = np.zeros((terms.size, len(members)))
    for column, own in zip(beta.T, members, strict=True):
        column[state.dense] = own.array[state.answering, state.dense]
        for k, block in enumerate(state.blocks):
            column[terms.span(block)] = effects_of(own, k)[orders[block.factor] if orders else ...]
    space = space_for(loss, design, terms.sizes, state.shift)
    raw = _raw(terms, space, beta)
    # A slot that nothing fell into is no term, and nor is a number that never varied.
    constant = np.flatnonzero(state.array[at.VARIANCE, 1 : design.target] == 0) + 1
    kept = np.ones(terms.size, bool)
    kept[constant], kept[terms.bags] = False, not design.recipe.hash_bits
    kept = (kept | raw.any(axis=1)).take(terms.places)
    level_weights, metrics = _level_weights(members, terms, orders), figures.overall(state)
    fit = assemble(
        terms, kept, space, beta.ravel(), loss, tally, moments, level_weights, metrics, raw.ravel()
    )
    note = "The figures are progressive: each row was predicted before it was learned."
    return fit.replace(progressive=True).noting(note)


def _raw(terms: Terms, space: Space, beta: Array) -> Array:
    """Each column's coefficients on the raw terms, and against the reference levels."""
    design, raw = terms.design, beta.copy()
    # A bag's terms need neither change, and may be millions.
    sizes = [*terms.sizes[: design.first_bag], *[0] * len(design.bag_blocks)]
    raw[: terms.bags.start] = Space(design, sizes, space.shift).raw(beta[: terms.bags.start])
    for column in raw.T if design.first_bag else ():
        column[:] = against_references(terms, column)
    return raw


def _level_weights(members: list[State], terms: Terms, orders: list[Array]) -> Array:
    """Precisions stand in for the weights by which `unseen` averages a category's levels."""
    first, weights = members[0], np.zeros(terms.size)
    for k, block in enumerate(first.blocks):
        if block.factor < terms.design.first_bag:
            total = np.sum(
                [own.tables[k][orders[block.factor], at.PRECISION] for own in members], 0
            )
            weights[terms.span(block)] = total * (first.scalars[at.TOTAL] / (total.sum() or 1.0))
    return weights[terms.design.width :]


def _moments(state: State) -> Moments:
    """The running statistics of the columns, as a batch fit keeps them."""
    columns = [*range(1, len(state.shift)), state.design.target]
    mean, variance, low, high = state.array[at.MEAN : at.HIGH + 1, columns]
    moments = Moments(len(columns))
    moments.weight = float(state.scalars[at.TOTAL])
    moments.mean, moments.low, moments.high = (part + state.shift for part in (mean, low, high))
    moments.squares, moments.fractional = variance * moments.weight, np.ones(len(columns))
    return moments
