"""Newton's method, damped; with a lasso, its proximal form (Lee, Sun and Saunders, 2014)."""

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.solvers.quadratic import Penalty, minimize_quadratic, solver_for
from streamreg.solvers.search import Evaluate, Outcome, Search, shorter

_MAX_EVALUATIONS = 200
_ROUNDING = 1e-9  # Cancellation among large terms can put up to this share of noise in a cost.


def newton(evaluate: Evaluate, start: Array, penalty: Penalty, tolerance: float) -> Search[Outcome]:
    """Stops when a step promises less than `tolerance` times the cost, or the cost has vanished."""
    point = yield from evaluate(start)
    first, share, step = point.cost, 1.0, np.zeros_like(start)
    for _ in range(_MAX_EVALUATIONS):
        theta, cost = point.theta, point.cost + penalty.value(point.theta)
        gradient = point.gradient + penalty.l2 * theta
        if share == 1.0:
            assert point.hessian is not None
            if penalty.l1.any():
                linear = point.hessian @ theta - point.gradient
                step = minimize_quadratic(point.hessian, linear, penalty, theta)[0] - theta
            else:
                step = -solver_for(point.hessian + np.diag(penalty.l2))(gradient)
        slope = float(gradient @ step + penalty.l1 @ (np.abs(theta + step) - np.abs(theta)))
        gap = -0.5 * slope / cost if cost > 1e-12 * first > 0 else 0.0
        if 2 * gap <= tolerance:
            return Outcome(point, step, True, gap, tolerance)
        trial = yield from evaluate(theta + share * step)
        rise = trial.cost + penalty.value(trial.theta) - cost
        if rise <= 1e-13 * cost:  # The last steps gain less than the cost's own rounding.
            point, share = trial, 1.0
        elif share == 1.0 and rise <= _ROUNDING * cost and gap <= _ROUNDING:
            return Outcome(point, step, True, gap, _ROUNDING)
        else:
            share *= max(0.02, shorter(rise, share * slope))
    return Outcome(point, step, False, gap, tolerance)
