"""What descent finds out on a sample before it reads all the rows: the curvature, and a start."""

import numpy as np

from streamreg.estimators.objective import Objective
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.statistics import Moments
from streamreg.passes.plan import Plan
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.solvers.quadratic import Penalty
from streamreg.terms.rows import UNWEIGHTED, Rows
from streamreg.terms.space import Space

_CORE_TERMS = 800  # The most terms whose correlations are corrected; others get only a scale.
_WILD = 10.0  # A value is wild at this many times the distance that holds 99% of its column.


def warm_start(
    objective: Objective, sample: Rows, moments: Curvature, start: Array
) -> Plan[tuple[Objective, Array]]:
    """A rough fit on the sample. A row's worth of ridge keeps rare levels from running off."""
    sparse = objective.places >= objective.space.design.width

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

    return (yield from objective.warmed_up(sample, start, minimize))


def mean_curvature(objective: Objective, sample: Rows, theta: Array) -> float:
    """The loss's mean second derivative at theta."""
    loss, residuals = objective.loss, objective.residuals(sample, theta)
    if loss.has_corner:  # All of it is at the corner: the jump in slope times the density there.
        near = float(np.quantile(np.abs(residuals), 0.1)) or float(np.abs(residuals).mean()) or 1.0
        return sum(loss.corner_slopes) * 0.05 / near
    curvature = loss.evaluate(sample.y - residuals, sample.y, sample.weights)[2]
    return max(float(curvature.sum()) / sample.weight, 1e-4)


def raked(sample: Rows, space: Space, share: Array) -> Rows:
    """The sample, reweighted so that each level in it has the share that it has in the data."""
    weights = sample.full_weights
    for slots in 3 * [*space.slots(sample)[space.blocks[:, 1] == 0]]:
        weights = weights * share[slots] / np.bincount(slots, weights)[slots]
    return sample.weighted(weights)


def second_moments(
    objective: Objective, sample: Rows, mass: Array, curvature: Array | None = None
) -> Curvature:
    """The sample's mean products among the dense terms and the smaller categories.

    An estimate that is too low costs a step or two, but one that is too high would make an
    unfinished fit look converged. `curvature` gives each row's, as a multiple of the mean.
    """
    space, places, quadratic = objective.space, objective.places, objective.loss.quadratic
    core = np.flatnonzero(_core_terms(space)[places])
    factors = np.ones(len(sample)) if curvature is None else curvature
    if not quadratic:
        factors = factors * _tameness(sample)
    matrix, seen = _mean_products(space, places[core], sample, factors)
    # Fill in only what the sample has barely seen. It may have missed a number's wild values,
    # which are sure to add curvature only if the loss is quadratic.
    true, level = mass[places[core]], places[core] >= space.design.width
    lacking = seen <= np.where(level, 0.25, 1e-6 * quadratic) * true
    matrix += np.diag(np.where(lacking, true - seen, 1e-13 * matrix.diagonal()))
    return Curvature(core, matrix, mass[places], quadratic)


def hessian_at(
    objective: Objective, sample: Rows, mass: Array, theta: Array, moments: Curvature | None = None
) -> Curvature:
    """The sample's estimate of the Hessian. `moments` saves finding the second moments again."""
    loss, mean = objective.loss, mean_curvature(objective, sample, theta)
    if loss.quadratic or loss.has_corner:
        return (moments or second_moments(objective, sample, mass)).scaled(mean)
    score = objective.space.times(sample, objective.beta(theta))
    relative = np.maximum(loss.evaluate(score, sample.y, UNWEIGHTED)[2] / mean, 1e-4)
    return second_moments(objective, sample, mass, relative).scaled(mean)


def negligible_cost(objective: Objective, sample: Rows, columns: Moments, theta: Array) -> float:
    """The cost below which a fit is perfect."""
    return 1e-10 * float(columns.variance[-1]) * mean_curvature(objective, sample, theta)


def _tameness(sample: Rows) -> Array:
    """A weight for each row, which takes a wild value's square down to that of the limit.

    Such a row's curvature vanishes once the score moves a little, so it is no guide to a step.
    """
    farthest, step = np.ones(len(sample)), 1 + len(sample) // 2000
    for column in sample.numbers.matrix[:-1]:
        distance = np.abs(column - np.median(column[::step]))
        if len(usual := distance[::step][distance[::step] > 0]):
            limit = _WILD * np.quantile(usual, 0.99, method="lower")
            farthest = np.maximum(farthest, distance / limit)
    return farthest**-2.0


def _core_terms(space: Space) -> Array:
    """Which terms of the basis are in the core: the dense ones, then whole blocks by size."""
    chosen = np.zeros(space.size, bool)
    dense, *blocks = np.split(chosen, space.blocks[:, 2])
    for part in [dense, *sorted(blocks, key=len)]:
        if chosen.sum() + len(part) > _CORE_TERMS:
            break
        part[:] = True
    return chosen


def _mean_products(
    space: Space, places: Array, sample: Rows, factors: Array
) -> tuple[Array, Array]:
    """The terms' mean products with each row times its factor, and their plain mean squares."""
    row = np.full(space.size, len(places))  # The other terms all go to one spare row of x.
    row[places] = np.arange(len(places))
    matrix, squares = np.zeros((len(places) + 1, len(places) + 1)), np.zeros(len(places) + 1)
    step = max(256, (1 << 20) // len(matrix))
    for first in range(0, len(sample) if len(places) else 0, step):
        rows = sample.take(np.arange(first, min(first + step, len(sample))))
        dense = space.dense(rows) * np.sqrt(rows.full_weights / sample.weight)
        slots = row[space.slots(rows)]
        squares[row[: len(dense)]] += np.einsum("ij,ij->i", dense, dense)
        squares += np.bincount(slots.ravel(), dense[space.blocks[:, 1]].ravel() ** 2, len(squares))
        dense *= np.sqrt(factors[first : first + step])
        x = np.zeros((len(matrix), len(rows)))
        x[row[: len(dense)]] = dense
        x[slots, np.arange(len(rows))] = dense[space.blocks[:, 1]]
        matrix += x @ x.T
    return matrix[:-1, :-1], squares[:-1]
