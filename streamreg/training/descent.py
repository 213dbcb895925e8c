"""A fit by gradient descent: a first pass for the running statistics, then the epochs."""

from streamreg.features.space import Space
from streamreg.features.terms import Terms
from streamreg.fitted.record import Fit
from streamreg.passes.plan import Plan
from streamreg.training.objective import Objective
from streamreg.training.profile import Profile, profilers
from streamreg.training.self_tuning import (
    descend_by_itself,
    rows_needed,
    with_huber_threshold,
    with_reference_levels,
    without_reference_levels,
)
from streamreg.training.task import Task, assemble
from streamreg.training.textbook import descend_as_told, textbook_space


def fit_by_descent(task: Task) -> Plan[Fit]:
    settings, design = task.settings, task.design
    auto, open_threshold = (
        settings.optimizer == "auto",
        settings.loss == "huber" and not settings.huber_delta,
    )
    wanted = rows_needed(design, settings)
    starts = {**profilers(design), **task.for_iterating(auto or open_threshold, wanted)}
    survey = yield from task.survey(starts, [settings.stochastic and settings.shuffle, wanted])
    tally, moments = survey.totals["tally"], survey.totals["moments"]
    task.check(tally, moments, survey.levels)
    terms = Terms(design, survey.levels, settings)
    profile = Profile.of(terms, survey)
    kept = profile.varying()
    places = terms.places[kept]

    if auto:
        shift = moments.centre * terms.movable(places, raw_products=settings.penalized)
        space = Space(design, terms.sizes, shift)
        objective = Objective.of(
            space, with_reference_levels(profile, places), profile.variance, settings
        )
        objective, point, history, converged = yield from descend_by_itself(
            objective, profile, survey
        )
    else:
        space, scaling = textbook_space(profile, places)
        objective = Objective.of(space, places, profile.variance, settings)
        if open_threshold:
            objective = yield from with_huber_threshold(objective, profile, survey)
        point, history, converged = yield from descend_as_told(objective, scaling, profile, survey)

    beta = without_reference_levels(profile, objective, point.theta)
    level_weights = profile.share[design.width :] * moments.weight
    metrics = point.details.figures(settings.intercept)
    fit = assemble(terms, kept, space, beta, objective.loss, tally, moments, level_weights, metrics)
    return fit.replace(descent=history, converged=converged)
