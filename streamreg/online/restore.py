"""A learner's state from a saved fit: one that a learner made, or a batch fit."""

from itertools import chain

import numpy as np

from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.online import layout as at
from streamreg.model.record import Fit
from streamreg.online.learner import Learner
from streamreg.online.snapshot import Progress
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled
from streamreg.terms.classes import ClassTerms


def continued(fit: Fit, settings: Settings, automatic: bool, progress: Progress) -> Learner:
    recipe = fit.predictor.recipe.replace(classes=tuple(progress.classes))
    learner = Learner(recipe, settings, automatic, progress.guessed, fit.predictor.levels)
    learner.switched_at, state = progress.switched_at, learner.state
    used = int(progress.learned[0][at.SCALARS, at.USED])
    _check(learner, progress, used)
    state.widen(used + len(state.blocks))
    unchanged = settings.half_life == fit.settings.half_life
    for own, learned, tables in zip(state.members, progress.learned, progress.tables, strict=True):
        own.array[: at.LEARNED_ROWS, : learned.shape[1]] = learned
        for table, saved in zip(own.tables, tables, strict=True):
            table[: len(saved)] = saved
        if not unchanged:  # The next review may have been far off.
            own.scalars[[at.REMEMBERED, at.FORGOTTEN, at.DUE, at.NOW]] = 0.0, 0.0, 0.0, at.HUGE
    for places, saved in zip(state.places, progress.places, strict=True):
        places[: len(saved)] = saved
    state.counts[:] = progress.counts
    if learner.least_squares:
        state.array[at.INVERSE : at.INVERSE + used, :used] = progress.inverse.reshape(used, used)
        learner.least_squares.restore(Sums.of_fit(fit))
        if not unchanged:
            state.scalars[at.TRACKING] = False
            learner.least_squares.rebuild()
    return learner


def _check(learner: Learner, progress: Progress, used: int) -> None:
    """The kernel trusts its arrays' sizes, and that each place belongs to one level."""
    state = learner.state
    sizes = [learner.sizes[block.factor] for block in state.blocks]
    places = np.concatenate([[], *progress.places])
    shapes = [
        (at.LEARNED_ROWS, max(used, state.least_width)),
        *((size, at.FIELDS) for size in sizes),
    ]
    members = [
        [own, *tables] for own, tables in zip(progress.learned, progress.tables, strict=True)
    ]
    scalars = progress.learned[0][at.SCALARS]
    if (
        any([array.shape for array in arrays] != shapes for arrays in members)
        or [len(own) for own in progress.places] != sizes * state.exact
        or progress.counts.shape != state.counts.shape
        or used != state.padded + sum(sizes) * state.exact
        or (state.exact and not np.array_equal(np.sort(places), np.arange(state.padded, used)))
        or not scalars[at.ROWS] >= 1
        or scalars[at.CLASSES] != len(progress.classes) * state.family.per_class
        or not all(
            np.isfinite(a).all() for a in chain([progress.inverse, progress.counts], *members)
        )
    ):
        raise ValueError


def after_batch(fit: Fit, settings: Settings, automatic: bool) -> Learner:
    predictor, space = fit.predictor, fit.predictor.space
    learner = Learner(predictor.recipe, settings, automatic, levels=predictor.levels)
    state, moments = learner.state, Moments(len(space.shift))
    moments.restore(fit.state["moments"])
    shift = (space.shift if state.exact else moments.centre) * state.array[
        at.MOVABLE, state.columns
    ]
    beta = doubled(predictor.beta.reshape(-1, len(state.members)))
    change = ChangeOfBasis.between(space.design.steps(space.sizes), space.shift, shift)
    change.convert_coefficients(beta)
    # A row tells each of many classes less than it tells one of two.
    weight = moments.weight * min(1.0, 2 / len(state.members))
    weights = np.append(np.zeros(space.design.width), predictor.shares * weight)
    terms = fit.terms.each if isinstance(fit.terms, ClassTerms) else fit.terms
    for own, column in zip(state.members, beta[0].T, strict=True):
        own.assume(moments, fit.rows, shift)
        own.array[at.FAST, state.dense] = own.array[at.MAIN, state.dense] = column[state.dense]
        for k, block in enumerate(state.blocks):
            own.assume_effects(k, column[terms.span(block)], weights[terms.span(block)])
    state.scalars[at.CLASSES] = len(state.members) * predictor.loss.per_class
    if fill := predictor.recipe.fill:
        state.array[at.FILL, 1 : len(shift)] = [fill[name] for name in predictor.recipe.numbers]
        state.array[at.PRESENT, 1 : len(shift)] = fit.rows

    state.scalars[at.TYPICAL] = fit.metrics.get("mae") or 0.0
    if per_error := state.array[at.SETUP, at.PARAMETER_PER_ERROR]:
        state.scalars[at.TYPICAL] = predictor.loss.parameter / per_error
    if learner.least_squares:
        state.place_levels(learner.levels)
        state.scalars[[at.FAST_COST, at.MAIN_COST]] = (fit.metrics["mse"] or 0.0) / 2
        learner.least_squares.restore(Sums.of_fit(fit))
        learner.least_squares.rebuild()
    return learner
