"""A fit by gradient descent: a first pass for the running statistics, then the epochs."""

import numpy as np

from streamreg.estimators.assembly import assemble, training_figures
from streamreg.estimators.checks import check_data
from streamreg.estimators.cross_validation import with_choice
from streamreg.estimators.descent.classes import of_one_class
from streamreg.estimators.descent.first_epoch import rows_needed
from streamreg.estimators.descent.profile import Profile, profilers
from streamreg.estimators.descent.references import against_references
from streamreg.estimators.descent.self_tuning import descend_by_itself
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
    purpose = [settings.stochastic and settings.shuffle, wanted, task.sample_size]
    survey = yield from task.survey(starts, purpose)
    tally, moments = survey.totals["tally"], survey.totals["moments"]
    check_data(task, tally, moments, survey.levels)
    terms = Terms(design, survey.levels, settings)
    profile = Profile.of(terms, survey)
    kept = profile.varying()

    descend = descend_by_itself if settings.optimizer == "auto" else descend_as_told
    found = yield from descend(profile, kept, survey)

    objective, point = found.objective, found.outcome.point
    space, beta = objective.space, objective.beta(point.theta)
    for own in beta.reshape(terms.size, -1).T:  # Those of each score.
        own[:] = against_references(terms, own)
    level_weights = profile.share[design.width :] * moments.weight
    metrics = training_figures(point.details.metrics, terms, moments)
    fit = assemble(terms, kept, space, beta, objective.loss, tally, moments, level_weights, metrics)
    fit = with_choice(fit.replace(descent=found.history), found.choice)
    if found.shrunk:
        fit = _as_shrunk(fit, int(np.count_nonzero(of_one_class(objective).places >= design.width)))
    elif objective.loss.limits and not settings.penalized:
        fit = yield from check_by_term(fit, survey.sample(), survey.again)
    return with_outcome(fit, found.outcome, found.advice)


def _as_shrunk(fit: Fit, levels: int) -> Fit:
    """Most later rows will have some new id, so by default such a row still gets a prediction."""
    unseen = fit.settings.unseen or "average"
    fit = fit.replace(settings=fit.settings.replace(unseen=unseen))
    new = ", and a new one gets the average effect" * (unseen == "average")
    return fit.replace(statistics={"shrunk_levels": levels}).noting(
        f"Many of the {levels:,} levels are rare, so each is shrunk by how little it has shown"
        f"{new}. For the plain minimum, use solver: batch."
    )
