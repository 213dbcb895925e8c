"""The first epoch of self-tuning stochastic descent: whitened, implicit steps of size 1.5/t.

That leaves each coefficient a weighted average of all its batches' Newton steps. Many ids have an
epoch of their own, in `ids`.
"""

import numpy as np

from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.descent.classes import (
    centred,
    class_curvatures,
    of_one_class,
)
from streamreg.estimators.descent.ids import first_priors, learn_ids
from streamreg.estimators.descent.preconditioner import (
    mean_curvature,
)
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.stochastic import Descender, Scaling, Trace, rule_for
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.families import family_for
from streamreg.kernels.compiler import Array
from streamreg.passes.plan import Plan
from streamreg.settings import Settings
from streamreg.solvers.lbfgs import Curvature
from streamreg.terms.classes import score_count
from streamreg.terms.design import Design
from streamreg.terms.rows import Rows

_RATE = 1.5
_FEWEST_ROWS = 1_000_000


def tolerance(settings: Settings) -> float:
    """The share of the cost that may be left to gain when self-tuning descent stops."""
    if settings.tol is not None:
        return settings.tol
    if settings.stochastic:
        return 1e-4
    return 1e-5 if family_for(settings).has_corner else 1e-10


def rows_needed(design: Design, settings: Settings) -> int | None:
    """After how many shuffled rows the first epoch has converged; None if it must see them all.

    t rows leave an excess cost of about terms/t. Stopping at a fifth of the tolerance spares
    large data most of its shuffle, and the full gradient that follows checks the result.
    """
    stops_itself = settings.optimizer == "auto" and not settings.epochs and tolerance(settings)
    if design.bag_blocks or not (settings.stochastic and settings.shuffle and stops_itself):
        return None
    terms = design.width + 100 * len(design.blocks)  # The levels are not yet known.
    terms *= score_count(family_for(settings), design)
    return max(_FEWEST_ROWS, round(5 * terms / tolerance(settings)))


def first_epoch(
    objective: Objective,
    profile: Profile,
    survey: Survey,
    sample: Rows,
    moments: Curvature,
    start: Array,
    many: bool,
) -> Plan[tuple[Objective, Array, Trace]]:
    """The objective, which `many` ids may give a ridge; the coefficients; and the costs."""
    settings, mass = profile.terms.settings, profile.mass(objective.space)
    curvature = mean_curvature(objective, sample, start)
    whitens, class_rates = many or not settings.penalized, None
    scaling, eigenvalue = _scaling(of_one_class(objective), sample, moments, mass, whitens)
    if isinstance(objective, ClassObjective):
        class_rates = 1 / class_curvatures(objective, sample, start)[1]
    rule = rule_for(settings, objective, survey, _RATE / curvature)
    head_start = _RATE * (rule.batch_size * eigenvalue + len(scaling.centre))
    if not (objective.loss.quadratic or many):  # The start is worth the rows it was fitted on.
        head_start += len(sample)
    rule = rule._replace(head_start=head_start)
    if wanted := rows_needed(objective.space.design, settings):
        rule = rule._replace(epoch_rows=max(1, survey.totals["spool"].count(wanted)))
    if many:
        blocks = first_priors(objective, profile, sample, survey.totals["tally"].rows, curvature)
        epoch = learn_ids(
            objective, scaling, survey, settings, rule, blocks, start, curvature, wanted
        )
        return (yield from epoch)
    levels = _level_curvatures(objective, moments, mass) if objective.loss.log_link else 1.0
    descender = Descender(objective, scaling, rule, mass, start, class_rates, levels)
    yield from descender.sweep(survey, settings, wanted)
    theta = descender.theta
    if class_rates is not None and not objective.penalty.l1.any():
        theta = centred(theta.reshape(-1, len(class_rates)))
    return objective, theta, descender.trace


def has_strayed(objective: Objective, sample: Rows, theta: Array, rough: Array) -> Plan[bool]:
    """Whether an epoch is of no use. Under a log link, one huge target can throw it far off."""
    if not np.isfinite(theta).all():
        return True
    if not objective.loss.log_link:
        return False
    evaluate = objective.on(sample)
    return not (yield from evaluate(theta)).cost <= 2 * (yield from evaluate(rough)).cost


def _level_curvatures(objective: Objective, moments: Curvature, mass: Array) -> Array:
    """For each basis term: one, or a core level's curvature as a multiple of the mean."""
    curvatures, core = np.ones(len(mass)), objective.places[moments.core]
    curvatures[core] = moments.matrix.diagonal() / mass[core]
    curvatures[: objective.space.design.width] = 1.0
    return curvatures


def _scaling(
    objective: Objective, sample: Rows, moments: Curvature, mass: Array, whitens: bool
) -> tuple[Scaling, float]:
    """Scaled terms, and about the largest eigenvalue of their mean products.

    With `whitens`, the dense terms are whitened if they are few. A penalty needs their own axes.
    """
    space, places = objective.space, objective.places
    width = space.design.width
    blocks = len(space.blocks) + sum(len(bag.codes) for bag in sample.bags) / len(sample)
    factor = objective.beta(np.where(places < width, mass[places] ** -0.5, 1.0))
    dense = np.flatnonzero(places[moments.core] < width)
    if len(dense) and whitens:
        at = places[moments.core[dense]]
        products, unit = moments.matrix[np.ix_(dense, dense)], np.eye(width)
        unit[np.ix_(at, at)] = products * np.outer(factor[at], factor[at])
        root = np.linalg.cholesky(unit + np.diag(1e-12 * unit.diagonal()))
        return Scaling(np.zeros(width), factor, root), 1.0 + blocks
    few = sample.take(np.arange(0, len(sample), 1 + len(sample) // 1000))
    z = space.dense(few) * factor[:width, None]
    eigenvalue = float(np.linalg.norm(z, 2)) ** 2 / z.shape[1]
    return Scaling(np.zeros(width), factor), max(1.0, eigenvalue) + blocks
