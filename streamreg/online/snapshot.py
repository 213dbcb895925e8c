"""A learner as an ordinary fit, which also holds what it needs to go on."""

import copy
import dataclasses
from typing import Any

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
from streamreg.model.record import Fit, Predictor
from streamreg.model.summary import figures_line
from streamreg.online import figures
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.state import State
from streamreg.passes.accumulators.statistics import Tally
from streamreg.settings import Settings
from streamreg.sources.base import Kind, find_column
from streamreg.terms.classes import space_for
from streamreg.terms.design import Design
from streamreg.terms.levels import Levels
from streamreg.terms.names import Terms
from streamreg.terms.recipe import Recipe
from streamreg.terms.space import Space


class Progress(msgspec.Struct):
    """What a learner needs beyond its model. Its levels are numbered as the model's are."""

    reference: dict[str, str]
    classes: list[str]
    guessed: bool
    switched_at: int | None
    learned: list[Any]  # For each score, the first rows of the kernel's state.
    tables: list[list[Any]]  # For each score, one for each block.
    places: list[Any]
    counts: Any
    inverse: Any


class Online(msgspec.Struct):
    """A learner's part of `Fit.state`."""

    unlearned: Unlearned
    automatic: bool
    learner: Progress | None


class Snapshot:
    """A learner as it is now. Taking one is quick, and `fit` may then run on another thread.

    No label is copied, as an index only adds to those that it has.
    """

    def __init__(self, learner: Learner, unlearned: Unlearned) -> None:
        self._learner, self._unlearned = learner.copy(), copy.copy(unlearned)
        self._sizes = learner.sizes

    def fit(self, resumable: bool = True) -> Fit:
        """Unless it is `resumable`, the fit holds no copy of the learner's state."""
        learner = copy.copy(self._learner)
        pairs = zip(learner.levels, self._sizes, strict=False)
        learner.levels = [Levels(own.labels_at(np.arange(size))) for own, size in pairs]
        return _fit(learner, self._unlearned, resumable)


def _fit(learner: Learner, unlearned: Unlearned, resumable: bool) -> Fit:
    state, recipe = learner.state, learner.design.recipe
    levels = [own.sorted() for own in learner.levels]
    orders = list(map(Levels.find, learner.levels, levels))  # From the model's codes to ours.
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
    fit = fit.replace(predictor=msgspec.structs.replace(fit.predictor, recipe=recipe))
    progress = progress_of(learner, orders) if resumable else None
    return _with_progress(fit, Online(unlearned, learner.automatic, progress))


def empty_fit(settings: Settings, unlearned: Unlearned, automatic: bool) -> Fit:
    """The file of a learner that has no columns yet. It has no terms, and predicts zero."""
    target, loss = settings.target or "y", family_for(settings)
    recipe = Recipe(target=target, terms=(), kinds={target: Kind.NUMBER})
    fit = Fit(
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
    return _with_progress(fit, Online(unlearned, automatic, None))


def _with_progress(fit: Fit, online: Online) -> Fit:
    unlearned = online.unlearned
    plain = {
        "unlearned": dataclasses.asdict(unlearned),
        "automatic": online.automatic,
        "learner": online.learner and msgspec.structs.asdict(online.learner),
    }
    return fit.replace(state=fit.state | {"online": plain})


def progress_of(learner: Learner, orders: list[Array]) -> Progress:
    state, used = learner.state, int(learner.state.scalars[at.USED])
    members, width = _members(learner), max(used, state.least_width)
    return Progress(
        reference=learner.settings.reference,
        classes=list(learner.classes or ()),
        guessed=learner.guessed,
        switched_at=learner.switched_at,
        learned=[own.array[: at.LEARNED_ROWS, :width].copy() for own in members],
        tables=[_reordered(own.tables, state, orders) for own in members],
        places=_reordered(state.places, state, orders),
        counts=state.counts,
        inverse=state.array[at.INVERSE : at.INVERSE + used, :used].copy(),
    )


def _members(learner: Learner) -> list[State]:
    """The state of each score, in the kernel's order."""
    return learner.state.members[: max(1, int(learner.state.scalars[at.CLASSES]))]


def _reordered(arrays: list[Array], state: State, orders: list[Array]) -> list[Array]:
    """An array for each block, by the model's codes. Those of hashed slots are ours already."""
    pairs = zip(state.blocks, arrays, strict=False)
    return [own.take(orders[block.factor], axis=0) for block, own in pairs] if orders else arrays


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
    state, design, members = learner.state, terms.design, _members(learner)
    loss, moments = state.family, state.moments()
    if learner.classes and loss.per_class:
        members = [members[k] for k in learner.classes.order]
    beta = np.zeros((terms.size, len(members)))
    for column, own in zip(beta.T, members, strict=True):
        column[state.dense] = own.array[state.answering, state.dense]
        for k, block in enumerate(state.blocks):
            column[terms.span(block)] = own.effects(k)[orders[block.factor] if orders else ...]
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
