"""What descent finds out on a sample before it reads all the rows: the curvature, and a start."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.descent.classes import (
    across_classes,
    class_curvatures,
    of_one_class,
    with_sample_hessian,
)
from streamreg.estimators.descent.profile import Profile
from streamreg.estimators.objective import Objective
from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Mapped
from streamreg.passes.accumulators.gradient import scores_of
from streamreg.passes.accumulators.statistics import LevelMoments, Moments
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.settings import Settings
from streamreg.solvers.lbfgs import Curvature, compact, lbfgs
from streamreg.solvers.quadratic import Penalty
from streamreg.terms.classes import score_count
from streamreg.terms.rows import UNWEIGHTED, Rows
from streamreg.terms.space import Space

_CORE_TERMS = 800  # The most terms whose correlations are corrected; others get only a scale.
_OUTLYING = (
    10.0  # A value is an outlier at this many times the distance that holds 99% of its column.
)
_LARGEST_SCORE = 330.0  # The log of the largest target that a fit accepts, and a margin.


def null_fit(objective: Objective, sample: Rows, profile: Profile, moments: Curvature) -> Array:
    """The model that predicts the mean.

    Under a log link zero predicts one, which may be any number of times the target. So if there is
    no intercept, the other terms come as near to a constant as they can.
    """
    if not objective.loss.log_link or 0 in objective.places[:1]:
        return objective.start(profile.columns, sample)
    (constant,) = replace(objective, places=np.zeros(1, np.int64)).start(profile.columns, sample)
    space, weights = objective.space, sample.full_weights
    inverse = moments.inverse(objective.penalized_by(0.0).penalty, objective.places >= 0)
    theta = inverse(objective.project(space.transposed_times(sample, weights)))
    score = space.times(sample, objective.beta(theta))
    null: Array = theta * (constant * (weights @ score) / (weights @ score**2 or 1.0))
    return null


def rough_fit(
    objective: Objective,
    sample: Rows,
    moments: Curvature,
    start: Array,
    settings: Settings,
    core_only: bool = False,
) -> Plan[tuple[Objective, Array]]:
    """A fit on the sample, and the objective with its loss's parameter if that was left open.

    A row's worth of ridge keeps rare levels from running off. With `core_only`, the levels outside
    the core stay at zero. A penalty whose alpha is still to be chosen is left out.
    """
    design = objective.space.design
    first_level = design.width * score_count(objective.loss, design)
    free = (objective.places < first_level) | (not core_only)
    free[moments.core] = True
    own = objective.among(free).penalized_by(not settings.cross_validated).without_details()
    sparse = own.places >= first_level
    if core_only:
        moments = replace(moments, diagonal=moments.diagonal[free], means=None)
        moments = replace(moments, core=np.searchsorted(np.flatnonzero(free), moments.core))

    def minimize(objective: Objective, theta: Array) -> Plan[Array]:
        curvature, evaluate = mean_curvature(objective, sample, theta), objective.on(sample)
        penalty = Penalty(
            objective.penalty.l1, objective.penalty.l2 + sparse * curvature / len(sample)
        )
        point = yield from evaluate(theta)
        outcome = yield from lbfgs(
            evaluate, point, penalty, moments.scaled(curvature), 1e-5, 0.0, 40
        )
        return outcome.point.theta

    theta = start.copy()
    own, theta[free] = yield from own.warmed_up(sample, start[free], minimize)
    return replace(objective, loss=own.loss), theta


def mean_curvature(objective: Objective, sample: Rows, theta: Array) -> float:
    """The loss's mean second derivative at theta."""
    loss = objective.loss
    if loss.has_corner:  # All of it is at the corner: the jump in slope times the density there.
        sizes = np.abs(objective.residuals(sample, theta))
        near = float(np.quantile(sizes, 0.1)) or float(sizes.mean()) or 1.0
        return sum(loss.corner_slopes) * 0.05 / near
    return _mean_of(row_curvatures(objective, sample, theta), sample, loss)


def row_curvatures(objective: Objective, sample: Rows, theta: Array) -> Array:
    """Without the rows' weights. With several scores, each is the sum over them."""
    if isinstance(objective, ClassObjective):
        return class_curvatures(objective, sample, theta)[0]
    loss, score = objective.loss, objective.scores(sample, theta)
    if loss.log_link:  # The observed curvature grows with the target, whose tail a sample may miss.
        return loss.expected_curvature(score.clip(-_LARGEST_SCORE, _LARGEST_SCORE), UNWEIGHTED)
    return loss.evaluate(score, sample.y, UNWEIGHTED)[2]


def _mean_of(curvatures: Array, sample: Rows, loss: Family) -> float:
    """A loss that flattens out gets a floor. Under a log link the size is the target's unit."""
    mean = float(curvatures @ sample.full_weights) / sample.weight
    return mean if loss.log_link else max(mean, 1e-4)


def raked(sample: Rows, space: Space, share: Array) -> Rows:
    """The sample, reweighted so that each level in it has the share that it has in the data."""
    weights = sample.full_weights
    for slots in 3 * [*space.slots(sample)[space.blocks[:, 1] == 0]]:
        weights = weights * share[slots] / np.bincount(slots, weights)[slots]
    return sample.weighted(weights)


def second_moments(
    objective: Objective, sample: Rows, profile: Profile, curvature: Array | None = None
) -> Curvature:
    """The sample's mean products among the dense terms and the smaller categories.

    An estimate that is too low costs a step or two, but one that is too high would make an
    unfinished fit look converged. `curvature` gives each row's, as a multiple of the mean.
    """
    space, places, quadratic = objective.space, objective.places, objective.loss.quadratic
    core, mass = core_of(objective), profile.mass(space)
    factors = np.ones(len(sample)) if curvature is None else curvature
    if not quadratic:
        factors = factors * _outlier_weights(sample)
    matrix, seen = _mean_products(space, places[core], sample, factors)
    # Fill in only what the sample has barely seen. It may have missed a number's outliers,
    # which are sure to add curvature only if the loss is quadratic.
    true, level = mass[places[core]], places[core] >= space.design.width
    lacking = seen <= np.where(level, 0.25, 1e-6 * quadratic) * true
    # The levels in the sample add up to the constant term, which would make the matrix singular.
    # In the data they leave room for the missing levels, so that much is added to the diagonal.
    plain = profile.terms.indicators[places[core]]
    ridge = 1e-13 + plain * (true - seen)[lacking & plain].sum()
    matrix += np.diag(np.where(lacking, true - seen, ridge * matrix.diagonal()))
    means = _means_outside(core, places, profile)
    return Curvature(core, matrix, compact(mass[places]), quadratic, means)


def hessian_at(
    objective: Objective,
    sample: Rows,
    profile: Profile,
    theta: Array,
    moments: Curvature | None = None,
) -> Curvature:
    """The sample's estimate of the Hessian. `moments` saves finding the second moments again."""
    loss, each, shares = objective.loss, of_one_class(objective), None
    if loss.quadratic or loss.has_corner:
        moments = moments or second_moments(objective, sample, profile)
        return moments.scaled(mean_curvature(objective, sample, theta))
    if isinstance(objective, ClassObjective):
        curvatures, shares = class_curvatures(objective, sample, theta)
    else:
        curvatures = row_curvatures(objective, sample, theta)
    mean = _mean_of(curvatures, sample, loss)
    relative = np.maximum(curvatures / mean, 1e-12 if loss.log_link else 1e-4)
    moments = second_moments(each, sample, profile, relative)
    hessian = across_classes(objective, moments, shares).scaled(mean)
    if isinstance(objective, ClassObjective) and hessian.complete:
        return with_sample_hessian(objective, hessian, sample, theta)
    return hessian


def log_link_hessian(
    objective: Objective, sample: Rows, profile: Profile, feed: Feed, theta: Array
) -> Plan[Curvature]:
    """As `hessian_at`, with a pass for the levels outside the core, whose rates differ widely."""
    if (hessian := hessian_at(objective, sample, profile, theta)).complete:
        return hessian
    space, places = objective.space, objective.places
    weigh = partial(_weighted_by_curvature, space, objective.loss, objective.beta(theta))
    moments = partial(Moments, len(space.shift))
    start = partial(Mapped, weigh, {"levels": partial(LevelMoments, space.design), "all": moments})
    totals = yield from fold(feed, start, "Weighing levels")
    curved = replace(profile, columns=totals["all"], sums=totals["levels"].sums)
    mean = curved.columns.weight / profile.columns.weight
    diagonal = compact(mean * curved.mass(space)[places])
    means = _means_outside(hessian.core, places, curved)
    return replace(hessian, diagonal=diagonal, means=means)


def _weighted_by_curvature(space: Space, loss: Family, beta: Array, rows: Rows) -> Rows:
    """Each row's weight becomes the mean of its curvature here and its curvature at its target.

    That limits a level's Newton step to two. At the minimum a level's slopes cancel, so its rows
    then add up to its expected curvature.
    """
    score = scores_of(space, beta, rows)
    slope = loss.evaluate(score, rows.y, rows.weights)[1]
    return rows.weighted(loss.expected_curvature(score, rows.weights) - 0.5 * slope)


def _means_outside(core: Array, places: Array, profile: Profile) -> Array | None:
    """For `Curvature.means`, if the core starts with the constant and leaves some terms out."""
    if not (0 < len(core) < len(places) and places[core[0]] == core[0] == 0):
        return None
    means = np.where(profile.terms.multipliers == 0, profile.mean, 0.0)[places]
    means[core] = 0.0
    return compact(means)


def negligible_cost(objective: Objective, sample: Rows, columns: Moments, theta: Array) -> float:
    """The cost below which a fit is perfect. Under a link, scores have no unit."""
    variance = 1.0 if objective.loss.score_name else float(columns.variance[-1])
    return 1e-10 * variance * mean_curvature(objective, sample, theta)


def _outlier_weights(sample: Rows) -> Array:
    """A weight for each row, which takes an outlier's square down to that of the limit.

    Such a row's curvature vanishes once the score moves a little, so it is no guide to a step.
    """
    farthest, step = np.ones(len(sample)), 1 + len(sample) // 2000
    for column in sample.numbers.matrix[:-1]:
        distance = np.abs(column - np.median(column[::step]))
        if len(usual := distance[::step][distance[::step] > 0]):
            limit = _OUTLYING * np.quantile(usual, 0.99, method="lower")
            farthest = np.maximum(farthest, distance / limit)
    return farthest**-2.0


def core_of(objective: Objective) -> Array:
    """The positions in θ of the core's terms: the dense ones, then whole blocks by size."""
    space = objective.space
    chosen = np.zeros(space.size, bool)
    dense, *blocks = np.split(chosen, space.starts)
    for part in [dense, *sorted(blocks, key=len)]:
        if np.count_nonzero(chosen) + len(part) > _CORE_TERMS:
            break
        part[:] = True
    return np.flatnonzero(chosen[objective.places])


def _mean_products(
    space: Space, places: Array, sample: Rows, factors: Array
) -> tuple[Array, Array]:
    """The terms' mean products with each row times its factor, and their plain mean squares."""
    width = space.design.width
    dense, levels = places < width, places >= width
    matrix, squares = np.zeros((len(places), len(places))), np.zeros(len(places))
    step = max(256, (1 << 20) // (width + len(space.blocks)))
    for first in range(0, len(sample) if len(places) else 0, step):
        rows = sample.take(np.arange(first, min(first + step, len(sample))))
        roots = np.sqrt(rows.full_weights / sample.weight)
        x, own = space.dense(rows)[places[dense]] * roots, np.sqrt(factors[first : first + step])
        squares[dense] += np.einsum("ij,ij->i", x, x)
        x *= own
        matrix[np.ix_(dense, dense)] += x @ x.T
        if levels.any():
            z = _sparse_terms(space, rows)[:, places[levels]].T.multiply(roots).tocsr()
            squares[levels] += z.power(2).sum(axis=1)
            z = z.multiply(own).tocsr()
            matrix[np.ix_(levels, dense)] += z @ x.T
            matrix[np.ix_(levels, levels)] += (z @ z.T).toarray()
    matrix[np.ix_(dense, levels)] = matrix[np.ix_(levels, dense)].T
    return matrix, squares


def _sparse_terms(space: Space, rows: Rows) -> Any:
    from scipy.sparse import csr_array  # It takes a tenth of a second to import.

    starts, places, values = space.sparse(rows)
    return csr_array((values, places, starts), (len(rows), space.size))
