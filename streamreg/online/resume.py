"""A learner from a model file: one that a learner saved, or a batch fit."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.online import layout as at
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.online import format1, options
from streamreg.online.learner import Learner, Unlearned
from streamreg.online.snapshot import Online, Progress
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.storage import AnyPath, redact
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled


class Resumed(NamedTuple):
    settings: Settings
    automatic: bool
    learner: Learner | None
    unlearned: Unlearned


def load(path: AnyPath, given: Mapping[str, Any]) -> Resumed:
    fit = file.load(path)
    features, automatic = fit.predictor.recipe.features, given.get("solver") is None
    if "online" not in fit.private_state:
        exact = "gram" in fit.state and not (fit.settings.penalized or fit.predictor.recipe.bags)
        exact &= given.get("solver") != "sgd"
        saved = options.inherited(fit.settings, "exact" if exact else "sgd")
        settings = options.resumed(saved, features, given)
        unlearned = Unlearned(skipped=fit.rows_skipped, missing=fit.missing)
        return Resumed(settings, automatic, _after_batch(fit, settings, automatic), unlearned)

    saved = options.inherited(fit.settings, fit.settings.solver)
    with _damage_reported(path):
        plain = fit.state["online"]
        online = msgspec.convert(plain if "automatic" in plain else format1.online(fit), Online)
    automatic &= online.automatic
    if online.learner is None:  # Nothing has been learned, so no setting is settled.
        settings = options.parse(saved.record() | options.converted(given))
        return Resumed(settings, automatic, None, online.unlearned)
    settings = options.resumed(saved.replace(reference=online.learner.reference), features, given)
    with _damage_reported(path):
        learner = _continued(fit, settings, automatic, online.learner)
    return Resumed(settings, automatic, learner, online.unlearned)


@contextmanager
def _damage_reported(path: AnyPath) -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise DataError(
            f"The model file {redact(path)} is damaged: its learner does not match its terms."
        ) from None


def _continued(fit: Fit, settings: Settings, automatic: bool, progress: Progress) -> Learner:
    recipe = fit.predictor.recipe.replace(classes=tuple(progress.classes))
    learner = Learner(recipe, settings, automatic, progress.guessed, fit.predictor.levels)
    learner.switched_at, state = progress.switched_at, learner.state
    used = int(progress.learned[at.SCALARS, at.USED])
    _check(learner, progress, used)
    state.widen(used + len(state.blocks))
    state.array[: at.LEARNED_ROWS, : progress.learned.shape[1]] = progress.learned
    for table, saved in zip(state.tables, progress.tables, strict=True):
        table[: len(saved)] = saved
    unchanged = settings.half_life == fit.settings.half_life
    if learner.least_squares:
        state.array[at.INVERSE : at.INVERSE + used, :used] = progress.inverse.reshape(used, used)
        learner.least_squares.restore(Sums.of_fit(fit), progress.age if unchanged else 0)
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
    places = np.concatenate([[], *(table[:, at.PLACE] for table in progress.tables)])
    if (
        [table.shape for table in progress.tables] != [(size, at.FIELDS) for size in sizes]
        or progress.learned.shape != (at.LEARNED_ROWS, max(used, state.least_width))
        or used != state.padded + sum(sizes) * state.exact
        or (state.exact and not np.array_equal(np.sort(places), np.arange(state.padded, used)))
        or not progress.learned[at.SCALARS, at.ROWS] >= 1
        or not all(
            np.isfinite(a).all() for a in (progress.learned, progress.inverse, *progress.tables)
        )
    ):
        raise ValueError


def _after_batch(fit: Fit, settings: Settings, automatic: bool) -> Learner:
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
        learner.least_squares.restore(Sums.of_fit(fit), 0)
        learner.least_squares.rebuild()
    return learner
