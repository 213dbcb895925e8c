"""For textbook descent: the scaling that `scale` asks for, and a safe learning rate."""

import math

import numpy as np

from streamreg.estimators.descent.preconditioner import (
    row_curvatures,
)
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.descent.stochastic import Scaling
from streamreg.estimators.objective import Objective
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.terms.classes import score_count
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


def scaled_space(profile: Profile, places: Array) -> tuple[Space, Scaling]:
    """The scaling that the settings ask for, and a space whose columns are centred if possible."""
    terms = profile.terms
    settings, width = terms.settings, terms.design.width
    centre, unit = np.zeros(width), np.ones(width)
    if settings.scale == "standard":
        centre, unit = profile.mean[:width], np.sqrt(profile.variance[:width])
    elif settings.scale == "minmax":
        centre, unit = profile.dense[2], profile.dense[3] - profile.dense[2]
    fitted = np.bincount(places, minlength=terms.size) > 0
    centre = np.where(fitted[:width] & (unit > 0) & settings.intercept, centre, 0.0)
    columns = len(terms.design.recipe.numbers)
    shift = np.append(profile.columns.centre[:-1], 0.0) * terms.movable(places, raw_products=True)
    centre[1 : 1 + columns] -= shift[:-1]
    factor = fitted / np.where(unit > 0, unit, 1.0)[terms.multipliers]
    return Space(terms.design, terms.sizes, shift), Scaling(centre, factor)


def scaled_squares(objective: Objective, scaling: Scaling, profile: Profile) -> Array:
    """The mean square of each scaled term of the basis."""
    offset = np.zeros(len(scaling.factor))
    offset[: len(scaling.centre)] = scaling.centre
    offset[1 : len(objective.space.shift)] += objective.space.shift[:-1]
    squares: Array = (profile.variance + (profile.mean - offset) ** 2) * scaling.factor**2
    return squares


def curved_length(
    objective: Objective, scaling: Scaling, sample: Rows, theta: Array, settings: Settings
) -> float:
    """The mean of a scaled row's squared length times its curvature, which a log link spreads.

    A small batch must also bear the rows in which that product is largest.
    """
    space, width = objective.space, len(scaling.centre)
    dense = (space.dense(sample).T - scaling.centre) * scaling.factor[:width]
    lengths = (dense**2).sum(axis=1) + space.sparse(sample).squared().times(scaling.factor**2)
    lengths *= row_curvatures(objective, sample, theta)
    size = {"batch": np.inf, "minibatch": settings.batch_size, "sgd": 1}[settings.solver]
    mean = np.average(lengths, weights=sample.full_weights)
    return float(mean + np.average(lengths, weights=lengths * sample.full_weights + 1e-300) / size)


def safe_rate(objective: Objective, scaling: Scaling, profile: Profile, length: float) -> float:
    """A rate that cannot diverge on typical rows: the inverse of a scaled row's squared length."""
    settings, size = profile.terms.settings, float(profile.columns.root_mean_square[-1]) or 1.0
    if objective.loss.log_link or objective.loss.per_class:  # Their scores have no unit.
        size = 0.5 / math.sqrt(max(1.0, scaled_squares(objective, scaling, profile).max()))
    if settings.optimizer == "adagrad":  # Its steps are in the coefficients' own units.
        return 0.5 * size
    factor = scaling.factor.repeat(scores := score_count(objective.loss, objective.space.design))
    length += objective.penalty.l2 @ factor[objective.places] ** 2 / scores
    rate = {"batch": 1.0, "minibatch": 0.5, "sgd": 0.05}[settings.solver] / (float(length) or 1.0)
    return rate * (0.1 * size if objective.loss.has_corner else 1.0)
