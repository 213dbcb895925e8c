"""Minimizing ½θᵀAθ − bᵀθ + Σ l1ⱼ|θⱼ| + ½Σ l2ⱼθⱼ²: ridge, lasso, and each Newton step.

Coordinate descent (Friedman, Hastie and Tibshirani, 2010) finds which coefficients are not zero;
a linear solve on those then gives them to full precision, however correlated the terms.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from streamreg.kernels.compiler import Array
from streamreg.kernels.solve import descend_coordinates


class Penalty(NamedTuple):
    l1: Array
    l2: Array

    def value(self, theta: Array) -> float:
        return float(self.l1 @ np.abs(theta) + 0.5 * self.l2 @ theta**2)


def solver_for(matrix: Array) -> Callable[[Array], Array]:
    """b → matrix⁻¹·b. A singular matrix gets the least ridge that lets it be factored."""
    diagonal = matrix.diagonal()
    scale = np.sqrt(np.where(diagonal > 0, diagonal, 1.0))
    unit = (matrix / scale).T  # It is symmetric, and LAPACK wants columns.
    unit /= scale
    unit[~np.isfinite(unit)] = 0.0
    for ridge in [0.0, *10.0 ** np.arange(-15, 9)]:
        np.fill_diagonal(unit, 1.0 + ridge)
        lower, failed = scipy.linalg.lapack.dpotrf(unit, lower=True)
        if not failed:
            break
    return lambda b: (
        scipy.linalg.cho_solve((lower, True), b / scale, check_finite=False) / scale
        if len(b)
        else b
    )


def minimize_quadratic(a: Array, b: Array, penalty: Penalty, start: Array) -> tuple[Array, bool]:
    """The minimizer, and whether it was reached."""
    l1, l2 = penalty
    if not l1.any():
        return solver_for(a + np.diag(l2))(b), True
    a, theta = np.ascontiguousarray(a), start.copy()
    norm = np.sqrt(np.maximum(a.diagonal(), 1e-300))
    size = float(np.abs(b / norm).max())
    # A warm start often has the right signs, which coordinate descent would disturb.
    for sweeps, solves in [(0, 2), (1, 3), *[(20, 50)] * 500]:
        settled = descend_coordinates(a, b, l1, l2, theta, 1e-14 * size, sweeps)
        theta = _solve_on_support(a, b, penalty, theta, solves)
        breach = np.abs(_subgradient(a, b, penalty, theta))
        if settled or (breach / norm).max() <= 1e-13 * max(size, np.abs(theta * norm).sum()):
            return theta, True
    return theta, False


def is_surely_minimal(a: Array, b: Array, penalty: Penalty, theta: Array) -> bool:
    """Whether the gradient is negligible beside the lasso's, which bounds the duality gap.

    Under a weak lasso, even a tiny gradient can leave much to gain along terms that are alike.
    """
    return bool((np.abs(_subgradient(a, b, penalty, theta)) <= 1e-8 * penalty.l1).all())


def excess_bound(a: Array, b: Array, penalty: Penalty, theta: Array) -> float:
    """The most by which the cost at theta can be above its minimum."""
    gradient = _subgradient(a, b, penalty, theta)
    return 0.5 * float(gradient @ solver_for(a + np.diag(penalty.l2))(gradient))


def _subgradient(a: Array, b: Array, penalty: Penalty, theta: Array) -> Array:
    """The shortest one, which is zero at the minimum."""
    smooth = a @ theta + penalty.l2 * theta - b
    lasso = np.where(
        theta == 0, np.clip(-smooth, -penalty.l1, penalty.l1), penalty.l1 * np.sign(theta)
    )
    gradient: Array = smooth + lasso
    return gradient


def _solve_on_support(
    a: Array, b: Array, penalty: Penalty, theta: Array, solves: int = 50
) -> Array:
    """Go towards the minimum for the present signs, leaving behind any that stop at zero."""
    theta = theta.copy()
    for _ in range(solves):
        on = np.flatnonzero((theta != 0) | (penalty.l1 == 0))
        l1, now, local = penalty.l1[on], theta[on], a.take(on, axis=0).take(on, axis=1)
        diagonal = local.diagonal() + penalty.l2[on]
        slack = b[on] - local @ now - penalty.l2[on] * now - l1 * np.sign(now)
        np.fill_diagonal(local, (1 + 1e-13) * diagonal)
        step = solver_for(local)(slack)
        crossing = np.flatnonzero((l1 > 0) & (step * now < 0) & (np.abs(step) > np.abs(now)))
        if not len(crossing):
            theta[on] += step
            break
        # Along the step the cost's slope rises evenly to zero, and jumps where a sign changes.
        shares = -now[crossing] / step[crossing]
        crossing, shares = crossing[shares.argsort()], np.sort(shares)
        jumps = 2 * l1[crossing] * np.abs(step[crossing])
        arriving = (shares - 1) * (slack @ step) + np.cumsum(jumps) - jumps
        stop = max(0, int(np.count_nonzero(arriving <= 0)) - 1)  # The last zero that is downhill.
        theta[on] += shares[stop] * step
        theta[on[crossing[stop]]] = 0.0
    return theta


def penalty_path(a: Array, b: Array, alphas: Array, lasso_share: float) -> Array:
    """The minimizers for standardized terms, a row for each alpha, precise enough to compare."""
    if lasso_share == 0:
        values, vectors = np.linalg.eigh(a)
        path: Array = (b @ vectors / (np.maximum(values, 0.0) + alphas[:, None])) @ vectors.T
        return path
    path, theta, ones = np.empty((len(alphas), len(b))), np.zeros_like(b), np.ones_like(b)
    tolerance = 1e-7 * float(np.abs(b).max(initial=0.0))
    for at, alpha in enumerate(alphas):
        penalty = Penalty(alpha * lasso_share * ones, alpha * (1 - lasso_share) * ones)
        for _ in range(5):
            if descend_coordinates(a, b, *penalty, theta, tolerance, 50):
                break
            theta = _solve_on_support(a, b, penalty, theta)
        path[at] = theta
    return path
