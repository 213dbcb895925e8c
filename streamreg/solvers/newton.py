"""Newton's method, damped; with a lasso, its proximal form (Lee, Sun and Saunders, 2014)."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.solvers.quadratic import Penalty, minimize_quadratic, solver_for
from streamreg.solvers.search import Evaluate, Outcome, Point, Search, shorter

_MAX_EVALUATIONS = 200
_ROUNDING = 1e-9  # Cancellation among large terms can put up to this share of noise in a cost.
_STRETCH = 3.0  # A step that repeats the last one is lengthened by this factor.


def newton(
    evaluate: Evaluate,
    start: Array,
    penalty: Penalty,
    tolerance: float,
    hessian: Array | None = None,
    refine: Callable[[Point], Search[Array | None]] | None = None,
    evaluations: int | None = None,
    fallback: Point | None = None,
) -> Search[Outcome]:
    """Stops when a step promises less than `tolerance` times the cost, or the cost has vanished.

    If `evaluate` gives no Hessian, the estimate `hessian` stands in, and each step corrects it.
    `refine` may offer a better step from a point than the quadratic model's.
    If the start costs more than `fallback.cost`, `fallback.theta` is tried as a start too.
    """
    point = yield from evaluate(start)
    if fallback and not point.cost <= fallback.cost:
        other = yield from evaluate(fallback.theta)
        point = point if point.cost <= other.cost else other
    point = point if point.hessian is not None else replace(point, hessian=hessian)
    first, left = point.cost, evaluations or _MAX_EVALUATIONS
    last_step, last_gradient, share = np.zeros_like(start), np.zeros_like(start), 1.0
    while True:
        theta, cost = point.theta, point.cost + penalty.value(point.theta)
        step = _step(point, penalty)
        slope = _promise(point, penalty, step)
        vanished = not cost > 1e-12 * first > 0 or _is_rounding(point, slope)
        gap = 0.0 if vanished else -0.5 * slope / cost
        if 2 * gap <= tolerance or left <= 0:
            return Outcome(point, step, 2 * gap <= tolerance, gap, tolerance)
        if refine and (better := (yield from refine(point))) is not None:
            step, slope = better, _promise(point, penalty, better)

        # Down an exponential's tail, every step is the same as the last, so they are lengthened.
        repeated = share >= 1 and step @ last_gradient < 0.9 * (last_step @ last_gradient) < 0
        share = _STRETCH * share if repeated else 1.0
        while True:
            trial = yield from evaluate(theta + share * step)
            left -= 1
            rise = trial.cost + penalty.value(trial.theta) - cost
            end_slope = -_promise(trial, penalty, -1e-6 * share * step) / 1e-6
            # A shortened step that still ends far up the other side would only lead to a zigzag.
            across = share < 1 and end_slope > -0.5 * share * slope
            if rise <= 1e-13 * cost and not across:  # The last steps gain less than the rounding.
                break
            if share == 1.0 and rise <= _ROUNDING * cost and gap <= _ROUNDING:
                return Outcome(point, step, True, gap, _ROUNDING)
            if left <= 0:
                return Outcome(point, step, False, gap, tolerance)
            share = 1.0 if share > 1 else share * _backtracked(rise, share * slope, end_slope)
        last_step, last_gradient = step, point.gradient + penalty.l2 * theta
        point = trial if trial.hessian is not None else _with_updated_hessian(point, trial)


def end_of(outcome: Outcome) -> Array:
    """The last step of a search that has converged needs no evaluation to check it."""
    theta: Array = outcome.point.theta + outcome.step * outcome.converged
    return theta


def _step(point: Point, penalty: Penalty) -> Array:
    """To the minimum of the quadratic model."""
    theta, hessian = point.theta, point.hessian
    assert hessian is not None
    if not penalty.l1.any():
        return -solver_for(hessian + np.diag(penalty.l2))(point.gradient + penalty.l2 * theta)
    step: Array = minimize_quadratic(hessian, hessian @ theta - point.gradient, penalty, theta)[0]
    return step - theta


def _promise(point: Point, penalty: Penalty, step: Array) -> float:
    """The change in cost over a step, if the smooth part of the cost were a plane."""
    theta = point.theta
    lasso = penalty.l1 @ (np.abs(theta + step) - np.abs(theta))
    with np.errstate(invalid="ignore", over="ignore"):  # A trial's gradient may have overflowed.
        return float((point.gradient + penalty.l2 * theta) @ step + lasso)


def _is_rounding(point: Point, slope: float) -> bool:
    """Whether a step of this slope would change only the last digit or two of the scores."""
    assert point.hessian is not None
    return bool(-slope <= 1e-29 * point.hessian.diagonal() @ point.theta**2)


def _backtracked(rise: float, slope: float, end_slope: float) -> float:
    """The share of a failed step to try next.

    A parabola suits a smooth cost. In a valley with straight sides, such as Huber's, the minimum
    is where the tangents at the two ends meet, however near the start that is.
    """
    share = max(0.02, shorter(rise, slope))
    if not (slope < min(rise, 0) and max(rise, 0) < end_slope < np.inf):
        return share
    meeting = (end_slope - rise) / (end_slope - slope)
    return meeting if rise <= 0 else min(share, meeting)


def _with_updated_hessian(point: Point, trial: Point) -> Point:
    """The BFGS update, which makes the estimate right along the step between the two."""
    assert point.hessian is not None
    move, change = trial.theta - point.theta, trial.gradient - point.gradient
    expected, hessian = point.hessian @ move, point.hessian
    if move @ change > 0 and move @ expected > 0:
        hessian = hessian + np.outer(change, change / (move @ change))
        hessian -= np.outer(expected, expected / (move @ expected))
    return replace(trial, hessian=hessian)
