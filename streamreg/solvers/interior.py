"""Quantile regression by a primal-dual interior point method.

It minimizes Σ aboveᵢ·rᵢ⁺ + belowᵢ·rᵢ⁻ + linearᵀθ + ½Σ l2ⱼθⱼ² + Σ l1ⱼ|θⱼ|, where r = y − Xθ, with
Mehrotra's predictor and corrector, as in Portnoy and Koenker (1997). A lasso term is one more row.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.solvers.quadratic import Penalty, solver_for


class Operator(NamedTuple):
    """X, by what it does."""

    times: Callable[[Array], Array]
    transposed_times: Callable[[Array], Array]
    gram: Callable[[Array], Array]  # Xᵀ·diag(weights)·X


def minimize_pinball(
    x: Operator, y: Array, above: Array, below: Array, linear: Array, penalty: Penalty, start: Array
) -> tuple[Array, float]:
    """The minimizer, and the duality gap that is left, as a share of the cost."""
    lasso = np.flatnonzero(penalty.l1)
    x = _with_unit_rows(x, len(y), lasso, len(start))
    y = np.append(y, np.zeros(len(lasso)))
    above, below = np.append(above, penalty.l1[lasso]), np.append(below, penalty.l1[lasso])

    # r = u − v. The dual a lies between −below and above, with slacks s = above − a, z = below + a.
    theta, residual = start.copy(), y - x.times(start)
    margin = np.abs(residual).mean() or 1.0
    u, v = np.maximum(residual, 0) + margin, np.maximum(-residual, 0) + margin
    s, z = above.copy(), below.copy()
    least, infeasible = 1e-17 * (u @ s + v @ z), 1.0
    for _ in range(150):
        gap, cost = u @ s + v @ z, above @ u + below @ v
        closed = gap <= max(1e-13 * cost, least) and infeasible < 1e-9
        if closed:
            break
        stiffness = 1.0 / (u / s + v / z)
        solve = solver_for(x.gram(stiffness) + np.diag(penalty.l2))
        primal = y - x.times(theta) - u + v
        dual = linear + penalty.l2 * theta - x.transposed_times(above - s)
        du, dv = -u, -v  # What complementarity asks of each, before the dual moves.
        for correcting in (False, True):
            wanted = stiffness * (primal - du + dv)
            step = solve(x.transposed_times(wanted) - dual)
            da = wanted - stiffness * x.times(step)
            du, dv = du + u * da / s, dv - v * da / z
            forward, back = _reach(-du / u, -dv / v), _reach(da / s, -da / z)
            if penalty.l2.any():  # The dual's equations then involve θ, so both move alike.
                forward = back = min(forward, back)
            if not correcting:
                after = (u + forward * du) @ (s - back * da) + (v + forward * dv) @ (z + back * da)
                centre = (after / gap) ** 3 * gap / (2 * len(y))
                du, dv = (centre + du * da) / s - u, (centre - dv * da) / z - v
        if not np.isfinite(step).all():
            break
        theta, u, v = theta + forward * step, u + forward * du, v + forward * dv
        s, z, infeasible = s - back * da, z + back * da, infeasible * (1.0 - back)
    # A lasso term whose dual is clear of both bounds has no residual: its coefficient is zero.
    rows = slice(len(y) - len(lasso), None)
    theta[lasso[np.minimum(s[rows], z[rows]) > 1e-5 * above[rows]]] = 0.0
    return theta, 0.0 if closed else float(gap / cost)


def _reach(*losses: Array) -> float:
    """How much of a step keeps every variable positive, given the share of each that it takes."""
    return 0.9995 / max(0.9995, *(float(loss.max()) for loss in losses))


def _with_unit_rows(x: Operator, count: int, terms: Array, size: int) -> Operator:
    def by_term(values: Array) -> Array:
        return np.bincount(terms, values[count:], size)

    return Operator(
        lambda theta: np.append(x.times(theta), theta[terms]),
        lambda vector: x.transposed_times(vector[:count]) + by_term(vector),
        lambda weights: x.gram(weights[:count]) + np.diag(by_term(weights)),
    )
