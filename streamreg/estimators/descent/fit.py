"""A fit by gradient descent: a first pass for the running statistics, then the epochs."""

from streamreg.estimators.assembly import assemble, training_figures
from streamreg.estimators.checks import check_data
from streamreg.estimators.descent.profile import Profile, profilers
from streamreg.estimators.descent.references import against_references
from streamreg.estimators.descent.self_tuning import descend_by_itself, rows_needed
from streamreg.estimators.descent.textbook import descend_as_told
from streamreg.estimators.notes import with_outcome
from streamreg.estimators.separation import check_by_term
from streamreg.estimators.task import Task
from streamreg.model.record import Fit
from streamreg.passes.plan import Plan
from streamreg.terms.names import Terms


def fit_by_descent(task: Task) -> Plan[Fit]:
    settings, design = task.settings, task.design
    wanted = rows_needed(design, settings)
    starts = {**profilers(design), **task.for_iterating(True, wanted)}
    survey = yield from task.survey(starts, [settings.stochastic and settings.shuffle, wanted])
    tally, moments = survey.totals["tally"], survey.totals["moments"]
    check_data(task, tally, moments, survey.levels)
    terms = Terms(design, survey.levels, settings)
    profile = Profile.of(terms, survey)
    kept = profile.varying()

    descend = descend_by_itself if settings.optimizer == "auto" else descend_as_told
    objective, outcome, history, advice = yield from descend(profile, terms.places[kept], survey)

    point = outcome.point
    space, beta = objective.space, against_references(terms, objective.beta(point.theta))
    level_weights = profile.share[design.width :] * moments.weight
    metrics = training_figures(point.details.metrics, terms, moments)
    fit = assemble(terms, kept, space, beta, objective.loss, tally, moments, level_weights, metrics)
    fit = fit.replace(descent=history)
    if objective.loss.limits and not settings.penalized:
        fit = yield from check_by_term(fit, survey.sample(), survey.again)
    return with_outcome(fit, outcome, advice)
