"""A learner from a model file: one that a learner saved, or a batch fit."""

from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from streamreg.errors import DataError
from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels import online_layout as at
from streamreg.kernels.online import HUBER_THRESHOLD
from streamreg.model import file
from streamreg.model.record import Fit
from streamreg.online import options
from streamreg.online.learner import Learner, Unlearned
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.storage import AnyPath, redact
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled


class _Progress(msgspec.Struct):
    reference: dict[str, str]
    classes: list[str]
    levels: list[tuple[int, str]]
    learned: Any
    inverse: Any
    age: int


class _Online(msgspec.Struct):
    unlearned: Unlearned
    learner: _Progress | None


def load(path: AnyPath, given: Mapping[str, Any]) -> tuple[Settings, Learner | None, Unlearned]:
    fit = file.load(path)
    features = fit.predictor.recipe.features
    if "online" not in fit.state:
        exact = "gram" in fit.state and not fit.settings.penalized and given.get("solver") != "sgd"
        saved = options.inherited(fit.settings, "exact" if exact else "sgd")
        settings = options.resumed(saved, features, given)
        weightless = fit.state.get("tally", {}).get("weightless", 0)
        unlearned = Unlearned(skipped=fit.rows_skipped, weightless=weightless, missing=fit.missing)
        return settings, _after_batch(fit, settings, fit.rows - weightless), unlearned

    damaged = f"The model file {redact(path)} is damaged: "
    try:
        online = msgspec.convert(fit.state["online"], _Online)
    except msgspec.ValidationError as error:
        raise DataError(damaged + str(error)) from None
    saved = options.inherited(fit.settings, fit.settings.solver)
    if online.learner is None:  # Nothing has been learned, so no setting is settled.
        return options.parse(saved.record() | options.converted(given)), None, online.unlearned
    settings = options.resumed(saved.replace(reference=online.learner.reference), features, given)
    try:
        return settings, _continued(fit, settings, online.learner), online.unlearned
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError):
        raise DataError(damaged + "its learner does not match its terms.") from None


def _continued(fit: Fit, settings: Settings, progress: _Progress) -> Learner:
    learner = Learner(fit.predictor.recipe, settings)
    learner.classes = progress.classes
    state, levels = learner.state, learner.levels
    for factor, label in progress.levels:
        levels.add(factor, label)
    size = levels.end
    # The kernel trusts the state's size, and the count of places in it.
    if (
        levels.sorted() != fit.predictor.levels
        or progress.learned.shape != (at.LEARNED_ROWS, max(size, at.SCALAR_COUNT))
        or not levels.first <= progress.learned[at.SCALARS, at.USED] <= size
        or not progress.learned[at.SCALARS, at.ROWS] >= 1
        or not np.isfinite(progress.learned).all()
        or not np.isfinite(progress.inverse).all()
    ):
        raise ValueError
    state.reserve(size)
    state.array[: at.LEARNED_ROWS, : progress.learned.shape[1]] = progress.learned
    unchanged = settings.half_life == fit.settings.half_life
    if learner.history:
        state.array[at.INVERSE : at.INVERSE + size, :size] = progress.inverse.reshape(size, size)
        learner.history.restore(Sums.of_fit(fit), progress.age if unchanged else 0)
        if not unchanged:
            state.scalars[at.TRACKING] = False
            learner.rebuild()
    elif not unchanged:
        state.scalars[at.DUE] = 0  # The next review may have been far off.
    return learner


def _after_batch(fit: Fit, settings: Settings, rows: int) -> Learner:
    predictor = fit.predictor
    learner = Learner(predictor.recipe, settings)
    state, levels, space = learner.state, learner.levels, predictor.space
    for factor, labels in enumerate(predictor.levels):
        for label in labels:
            levels.add(factor, label)
    state.reserve(levels.end)
    array, count = state.array, len(space.shift)

    moments = Moments(count)
    moments.restore(fit.state["moments"])
    shift = (space.shift if learner.history else moments.centre) * array[at.MOVABLE, :count]
    state.assume(moments, rows, shift)
    beta = doubled(predictor.beta[:, None])
    change = ChangeOfBasis.between(space.design.steps(space.sizes), space.shift, shift)
    change.convert_coefficients(beta)
    array[at.MAIN, state.dense] = beta[0, state.dense, 0]
    for _, places, basis in levels.locate(predictor.levels):
        shares = predictor.shares[basis - space.design.width]
        array[at.MAIN, places] = beta[0, basis, 0]
        array[at.LEVEL_SEEN, places], array[at.LEVEL_WEIGHT, places] = rows, shares * moments.weight
    array[at.FAST] = array[at.MAIN]
    if fill := predictor.recipe.fill:
        array[at.FILL, : count - 1] = [fill[name] for name in predictor.recipe.numbers]
        array[at.PRESENT, : count - 1] = rows

    threshold = predictor.loss.parameter if predictor.loss.name == "huber" else 0.0
    state.scalars[at.TYPICAL] = threshold / HUBER_THRESHOLD or fit.metrics.get("mae") or 0.0
    state.scalars[at.USED] = levels.end
    if learner.history:
        state.scalars[[at.FAST_COST, at.MAIN_COST]] = (fit.metrics["mse"] or 0.0) / 2
        learner.history.restore(Sums.of_fit(fit), 0)
        learner.rebuild()
    return learner
