"""Absolute and quantile losses, to the optimum in a few passes.

As in Portnoy and Koenker (1997), only rows near the present plane can change sides, so the others
enter through their summed gradient. Here "near" is a priority sample by closeness, which bounds
the memory however poor the start.
"""

from functools import partial

import numpy as np

from streamreg.estimators.leverage import rough_leverage
from streamreg.estimators.objective import Objective
from streamreg.estimators.screening import Screening
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Bundle, Starts
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.plan import Plan, fold
from streamreg.solvers.interior import Operator, minimize_pinball
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Outcome, Point
from streamreg.terms.rows import Rows

_TOLERANCE = 1e-7
_MAX_PASSES = 40
_ROWS_PER_TERM = 10  # The near rows are at least this many, or else half of the sample's number.
# The ridge about the best plane, as a share of the cost's curvature: at first, and after a failure.
_LEAST_DAMPING, _DAMPING_ON_FAILURE = 1e-4, 0.3


def fit_quantile(objective: Objective, screening: Screening, start: Array) -> Plan[Outcome]:
    feed, sample, seed = screening.feed, screening.sample, screening.terms.settings.seed
    penalty, zero = objective.penalty, np.zeros_like(start)
    theta, gap = _solve(objective, sample, sample.weight, zero, penalty, start)
    if isinstance(feed, Rows):
        return Outcome(
            (yield from objective.on(feed)(theta)), zero, gap <= _TOLERANCE, gap, _TOLERANCE
        )

    size = float(np.abs(objective.residuals(sample, theta)).mean()) or 1.0
    count = max(len(sample) // 2, _ROWS_PER_TERM * len(theta))
    # A ridge about the best plane keeps a term that few near rows hold from running off. As in
    # Levenberg and Marquardt's method, it is tightened after a step that fails, and else loosened.
    curvature, damping = screening.scale / size, _LEAST_DAMPING
    best: tuple[float, Point, Rows] | None = None
    for number in range(_MAX_PASSES):
        closeness = partial(_closeness, objective, theta, screening.mass, 1e-9 * size)
        starts: Starts = {
            "gradient": objective.sums_at(theta),
            "near": partial(Sample, Lottery(count, seed + 1 + number, closeness)),
        }
        totals = yield from fold(feed, partial(Bundle, starts), "Descending")
        point, near = objective.point(theta, totals["gradient"]), totals.parts.pop("near")
        assert isinstance(near, Sample)
        weight, cost = point.details.metrics.target.weight, point.cost + penalty.value(theta)
        if best and cost > best[0]:
            if cost <= (1 + _TOLERANCE) * best[0]:
                return Outcome(best[1], zero, True, _TOLERANCE, _TOLERANCE)
            damping = max(4 * damping, _DAMPING_ON_FAILURE)
        else:
            best, damping = (cost, point, near.rows()), max(damping / 2, _LEAST_DAMPING)
        del near  # Only the best point's rows need stay through the next pass.
        cost, point, rows = best
        theta, gain = yield from _improve(objective, point, rows, weight, damping * curvature)
        gap = gain * max(1.0, damping) / max(cost, 1e-6 * size)
        if gap <= _TOLERANCE:
            return Outcome(point, zero, True, gap, _TOLERANCE)
    assert best
    return Outcome(best[1], zero, False, gap, _TOLERANCE)


def _improve(
    objective: Objective, point: Point, near: Rows, weight: float, ridge: Array
) -> Plan[tuple[Array, float]]:
    """The best coefficients if only the near rows change sides, and what they would gain."""
    theta, penalty, share = point.theta, objective.penalty, near.weight / weight
    here = yield from objective.on(near)(theta)
    far = point.gradient - here.gradient * share
    damped = Penalty(penalty.l1, penalty.l2 + ridge)
    moved, _ = _solve(objective, near, weight, far - ridge * theta, damped, theta)
    there = yield from objective.on(near)(moved)
    gain = (here.cost - there.cost) * share + float(far @ (theta - moved))
    return moved, gain + penalty.value(theta) - penalty.value(moved)


def _closeness(objective: Objective, theta: Array, mass: Array, tiny: float, rows: Rows) -> Array:
    """How likely a row is to change sides: its rough leverage over its distance from the plane."""
    leverage = rough_leverage(objective.space, mass, rows)
    distance = np.abs(objective.residuals(rows, theta)) + tiny
    closeness: Array = rows.full_weights * np.sqrt(leverage + 1e-12) / distance
    return closeness


def _solve(
    objective: Objective, rows: Rows, weight: float, linear: Array, penalty: Penalty, start: Array
) -> tuple[Array, float]:
    """Minimize these rows' cost over a total `weight`, plus linearᵀθ and the penalty."""
    space = objective.space

    def gram(weights: Array) -> Array:
        total = Gram(space.design, objective.axes is not None, space.shift)
        total.reserve(space.sizes)
        total.update(rows.weighted(weights))
        return objective.project_matrix(total.matrix())

    operator = Operator(
        lambda theta: space.times(rows, objective.beta(theta)),
        lambda vector: objective.project(space.transposed_times(rows, vector)),
        gram,
    )
    above, below = objective.loss.corner_slopes
    shares = rows.full_weights / weight
    return minimize_pinball(
        operator, rows.y, above * shares, below * shares, linear, penalty, start
    )
