"""What descent finds out on a sample before it reads all the rows: the curvature, and a start."""

import numpy as np

from streamreg.estimators.objective import Objective
from streamreg.kernels.compiler import Array
from streamreg.passes.plan import Plan
from streamreg.solvers.lbfgs import Curvature, lbfgs
from streamreg.solvers.quadratic import Penalty
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_CORE_TERMS = 800  # The most terms whose correlations are corrected; others get only a scale.


def warm_start(
    objective: Objective, sample: Rows, moments: Curvature, start: Array
) -> Plan[tuple[Objective, Array]]:
    """A rough fit on the sample. A row's worth of ridge keeps rare levels from running off."""
    sparse = objective.places >= objective.space.design.width

    def minimize(objective: Objective, theta: Array) -> Plan[Array]:
        bend, evaluate = mean_curvature(objective, sample, theta), objective.on(sample)
        penalty = Penalty(objective.penalty.l1, objective.penalty.l2 + sparse * bend / len(sample))
        point = yield from evaluate(theta)
        outcome = yield from lbfgs(evaluate, point, penalty, moments.scaled(bend), 1e-5, 0.0, 40)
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


def second_moments(objective: Objective, sample: Rows, mass: Array) -> Curvature:
    """The sample's mean products among the dense terms and the smaller categories."""
    space, places = objective.space, objective.places
    core = np.flatnonzero(_core_terms(space)[places])
    matrix = _mean_products(space, places[core], sample) if len(core) else np.zeros((0, 0))
    # Fill in only what the sample has barely seen. An estimate that is too low costs a step or
    # two, but one that is too high would make an unfinished fit look converged.
    seen, true = matrix.diagonal(), mass[places[core]]
    level = places[core] >= space.design.width
    lacking = seen < np.where(level, 0.25, 1e-6) * true
    matrix += np.diag(np.where(lacking, true - seen, 1e-13 * seen))
    return Curvature(core, matrix, mass[places], objective.loss.quadratic)


def _core_terms(space: Space) -> Array:
    """Which terms of the basis are in the core: the dense ones, then whole blocks by size."""
    chosen = np.zeros(space.size, bool)
    dense, *blocks = np.split(chosen, space.blocks[:, 2])
    for part in [dense, *sorted(blocks, key=len)]:
        if chosen.sum() + len(part) > _CORE_TERMS:
            break
        part[:] = True
    return chosen


def _mean_products(space: Space, places: Array, sample: Rows) -> Array:
    row = np.full(space.size, len(places))  # The other terms all go to one spare row of x.
    row[places] = np.arange(len(places))
    matrix = np.zeros((len(places) + 1, len(places) + 1))
    step = max(256, (1 << 20) // len(matrix))
    for first in range(0, len(sample), step):
        rows = sample.take(np.arange(first, min(first + step, len(sample))))
        dense = space.dense(rows) * np.sqrt(rows.full_weights / sample.weight)
        x = np.zeros((len(matrix), len(rows)))
        x[row[: len(dense)]] = dense
        x[row[space.slots(rows)], np.arange(len(rows))] = dense[space.blocks[:, 1]]
        matrix += x @ x.T
    return matrix[:-1, :-1]
