"""A learner's state from a saved fit: one that a learner made, or a batch fit."""

import numpy as np

from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.online import layout as at
from streamreg.model.record import Fit
from streamreg.online.learner import Learner
from streamreg.online.snapshot import Progress
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled


def continued(fit: Fit, settings: Settings, automatic: bool, progress: Progress) -> Learner:
    recipe = fit.predictor.recipe.replace(classes=tuple(progress.classes))
    learner = Learner(recipe, settings, automatic, progress.guessed, fit.predictor.levels)
    learner.switched_at, state = progress.switched_at, learner.state
    used = int(progress.learned[at.SCALARS, at.USED])
    _check(learner, progress, used)
    state.widen(used + len(state.blocks))
    state.array[: at.LEARNED_ROWS, : progress.learned.shape[1]] = progress.learned
    saved_arrays = *progress.tables, *progress.places, progress.counts
    for own, saved in zip((*state.tables, *state.places, state.counts), saved_arrays, strict=True):
        own[: len(saved)] = saved
    if not (unchanged := settings.half_life == fit.settings.half_life):
        state.scalars[[at.REMEMBERED, at.FORGOTTEN, at.NOW]] = 0.0, 0.0, at.HUGE
    if learner.least_squares:
        state.array[at.INVERSE : at.INVERSE + used, :used] = progress.inverse.reshape(used, used)
        learner.least_squares.restore(Sums.of_fit(fit))
        if not unchanged:
            state.scalars[at.TRACKING] = False
            learner.least_squares.rebuild()
    elif not unchanged:
        state.scalars[at.DUE] = 0  # The next review may have been far off.
    return learner


def _check(learner: Learner, progress: Progress, used: int) -> None:
    """The kernel trusts its arrays' sizes, and that each place belongs to one level."""
    state = learner.state
    sizes = [learner.sizes[block.factor] for block in state.blocks]
    places = np.concatenate([[], *progress.places])
    if (
        [table.shape for table in progress.tables] != [(size, at.FIELDS) for size in sizes]
        or [len(own) for own in progress.places] != sizes * state.exact
        or progress.counts.shape != state.counts.shape
        or progress.learned.shape != (at.LEARNED_ROWS, max(used, state.least_width))
        or used != state.padded + sum(sizes) * state.exact
        or (state.exact and not np.array_equal(np.sort(places), np.arange(state.padded, used)))
        or not progress.learned[at.SCALARS, at.ROWS] >= 1
        or not all(
            np.isfinite(a).all()
            for a in (progress.learned, progress.inverse, progress.counts, *progress.tables)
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
    state.assume(moments, fit.rows, shift)
    beta = doubled(predictor.beta[:, None])
    change = ChangeOfBasis.between(space.design.steps(space.sizes), space.shift, shift)
    change.convert_coefficients(beta)
    state.array[at.FAST, state.dense] = state.array[at.MAIN, state.dense] = beta[0, state.dense, 0]
    weights = np.append(np.zeros(space.design.width), predictor.shares * moments.weight)
    for k, block in enumerate(state.blocks):
        span = fit.terms.span(block)
        state.assume_effects(k, beta[0, span, 0], weights[span])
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
