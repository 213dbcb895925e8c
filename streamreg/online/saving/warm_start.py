"""A live model that starts from a batch fit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.gains import WARM_UP
from streamreg.model.record import Fit
from streamreg.online import options
from streamreg.online.intake.intake import Intake
from streamreg.online.intake.ledger import Unlearned
from streamreg.online.learner.effects import assume_effects
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.state import State
from streamreg.online.live import LiveModel
from streamreg.passes.accumulators.statistics import Moments
from streamreg.settings import Settings
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled
from streamreg.terms.classes import ClassTerms


def warm_start(fit: Fit, given: Mapping[str, Any]) -> LiveModel:
    options.refuse_panels(fit.settings, "The saved model")
    recipe, automatic = fit.predictor.recipe, given.get("solver") is None
    exact = "gram" in fit.state and not (fit.settings.penalized or recipe.bags)
    exact &= given.get("solver") != "sgd"
    saved = options.inherited(fit.settings, "exact" if exact else "sgd")
    settings = options.resumed(saved, recipe.features, given)
    intake = Intake(settings, fit.rows)
    intake.ledger.unlearned = Unlearned(skipped=fit.rows_skipped, missing=fit.missing)
    return LiveModel(settings, automatic, intake, _learner(fit, settings, automatic))


def _learner(fit: Fit, settings: Settings, automatic: bool) -> Learner:
    predictor, space = fit.predictor, fit.predictor.space
    learner = Learner(predictor.recipe, settings, automatic, levels=predictor.levels)
    state, moments = learner.state, Moments(len(space.shift))
    moments.restore(fit.state["moments"])
    movable = state.array[at.MOVABLE, state.columns]
    shift = (space.shift if state.exact else moments.centre) * movable
    beta = doubled(predictor.beta.reshape(-1, len(state.members)))
    change = ChangeOfBasis.between(space.design.steps(space.sizes), space.shift, shift)
    change.convert_coefficients(beta)
    # A row tells each of many classes less than it tells one of two.
    weight = moments.weight * min(1.0, 2 / len(state.members))
    weights = np.append(np.zeros(space.design.width), predictor.shares * weight)
    terms = fit.terms.each if isinstance(fit.terms, ClassTerms) else fit.terms
    for own, column in zip(state.members, beta[0].T, strict=True):
        _assume_moments(own, moments, fit.rows, shift)
        own.array[at.FAST, state.dense] = own.array[at.MAIN, state.dense] = column[state.dense]
        for k, block in enumerate(state.blocks):
            assume_effects(own, k, column[terms.span(block)], weights[terms.span(block)])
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


def _assume_moments(state: State, moments: Moments, rows: int, shift: Array) -> None:
    """Begin with a batch fit's statistics. A product's are guessed from its columns'."""
    state.array[at.SHIFT, state.columns] = shift
    state.scalars[[at.ROWS, at.STEPS, at.AVERAGED]] = rows
    state.scalars[at.TOTAL] = moments.weight
    state.array[[at.MEAN, at.LOW, at.HIGH], 0] = 1.0
    mean, low, high = moments.centre - shift, moments.low - shift, moments.high - shift
    for m, monomial in enumerate(state.design.monomials[1:], start=1):
        if len(monomial) == 1:
            (j,) = monomial
            guess = mean[j], moments.variance[j], low[j], high[j]
        else:
            square = (moments.variance + mean**2).take(monomial).prod()
            guess = mean.take(monomial).prod(), square, -(square**0.5), square**0.5
        state.array[at.MEAN : at.HIGH + 1, m] = guess
    if state.family.log_link:  # The noise is taken to be all of the target's variance.
        (typical,) = state.family.expected_curvature(np.log(moments.mean[-1:]), np.empty(0))
        noise = (typical / moments.mean[-1]) ** 2 * moments.variance[-1]
        state.scalars[[at.POSITIVES, at.CURVATURE, at.NOISE]] = WARM_UP, typical, noise
