"""Preconditioned L-BFGS (Liu and Nocedal, 1989); with a lasso, its orthant-wise form
(Andrew and Gao, 2007). It needs one gradient a step, and memory for a few vectors."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.solvers.quadratic import Penalty, minimize_quadratic, solver_for
from streamreg.solvers.search import Evaluate, Outcome, Point, Search, shorter

_MEMORY = 20


@dataclass(frozen=True)
class Curvature:
    """An estimate of the Hessian: `matrix` among the `core` terms, `diagonal` for the others."""

    core: Array
    matrix: Array
    diagonal: Array
    quadratic: bool  # Whether the true Hessian is the same everywhere.

    @property
    def complete(self) -> bool:
        return len(self.core) == len(self.diagonal)

    def scaled(self, factor: float) -> Self:
        return replace(self, matrix=self.matrix * factor, diagonal=self.diagonal * factor)

    def minimum(self, point: Point, penalty: Penalty) -> Array:
        """The core's coefficients that would be best, were this the true Hessian."""
        theta, local = point.theta[self.core], Penalty(*(part[self.core] for part in penalty))
        linear = self.matrix @ theta - point.gradient[self.core]
        return minimize_quadratic(self.matrix, linear, local, theta)[0]

    def inverse(self, l2: Array, free: Array) -> Callable[[Array], Array]:
        inside = free[self.core]
        core = self.core[inside]
        solve = solver_for(self.matrix[np.ix_(inside, inside)] + np.diag(l2[core]))

        def apply(vector: Array) -> Array:
            result: Array = free * vector / (self.diagonal + l2)
            result[core] = solve(vector[core])
            return result

        return apply


def lbfgs(
    evaluate: Evaluate,
    point: Point,
    penalty: Penalty,
    curvature: Curvature,
    tolerance: float,
    floor: float,
    steps: int,
    record: Callable[[float], None] = lambda cost: None,
) -> Search[Outcome]:
    """From an evaluated point, until the cost is estimated to be within `tolerance` of its minimum.

    The tolerance is a share of the cost, or of `floor` if that is more. Each of the at most
    `steps` evaluations is followed by a call of `record` with the best cost so far.
    """
    (l1, l2), core = penalty, curvature.core
    pairs: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)  # Moves, and the gradient's changes.
    free = np.ones(len(l1), bool)  # The terms that the lasso does not hold at zero.
    inverse = curvature.inverse(l2, free)
    share, gain = 1.0, np.inf  # How much of the step to try, and what the last good one gained.
    while True:
        theta, cost = point.theta, point.cost + penalty.value(point.theta)
        smooth = point.gradient + l2 * theta
        orthant, goal = _orthant(point, smooth, penalty, curvature)
        if (free != (now_free := (orthant != 0) | (l1 == 0))).any():
            free, inverse = now_free, curvature.inverse(l2, now_free)
        gradient = free * (smooth + l1 * orthant)
        # While signs change in the core, it goes straight to its goal, and old steps are no guide.
        turning = ((orthant != np.sign(theta)) & (l1 > 0))[core].any()
        if share == 1.0:
            history = () if turning else pairs
            step = -_two_loops(gradient, history, free, inverse, rescale=not curvature.quadratic)
            if turning:
                step[core] = goal - theta[core]
        slope = smooth @ step + l1 @ (np.abs(theta + step) - np.abs(theta))
        remaining = -slope if turning else 0.5 * max(-gradient @ step, gradient @ inverse(gradient))
        # The estimate is a sample's, so it gets a margin. A diagonal cannot see a long narrow
        # valley at all, so then the steps must have dried up too.
        doubt = 3 * remaining if curvature.complete or not remaining else 10 * max(remaining, gain)
        converged = bool(doubt <= tolerance * max(cost, floor))
        if converged or steps <= 0 or share < 1e-20:
            gap = float(remaining / max(cost, floor)) if remaining else 0.0
            return Outcome(point, step, converged, gap, tolerance)

        moved = theta + share * step
        crossed = (l1 > 0) & (moved * orthant <= 0)
        crossed[core] &= not turning
        moved[crossed] = 0.0
        trial = yield from evaluate(moved)
        steps -= 1
        rise = trial.cost + penalty.value(moved) - cost
        move, change = moved - theta, trial.gradient + l2 * moved - smooth
        if np.isfinite(rise) and move @ change > 0 and (rise <= 0 or curvature.quadratic):
            pairs.append((move, change))
        if rise <= 0:
            point, share, gain = trial, 1.0, -rise
        else:
            share *= shorter(rise, float(share * slope if turning else gradient @ move))
        record(cost + min(rise, 0.0) if np.isfinite(rise) else cost)


def _orthant(
    point: Point, smooth: Array, penalty: Penalty, curvature: Curvature
) -> tuple[Array, Array]:
    """The signs that the next step may reach, and the core's coefficients that have those signs."""
    theta, core = point.theta, curvature.core
    entering = -np.sign(smooth) * (np.abs(smooth) > penalty.l1)
    orthant = np.where(theta == 0, entering, np.sign(theta))
    if not penalty.l1.any():
        return orthant, theta[core]
    # Among correlated terms, only the model's own minimum has the right signs.
    goal = curvature.minimum(point, penalty)
    orthant[core] = np.sign(goal)
    return orthant, goal


def _two_loops(
    gradient: Array,
    history: Iterable[tuple[Array, Array]],
    free: Array,
    inverse: Callable[[Array], Array],
    rescale: bool,
) -> Array:
    """The inverse Hessian that the history implies among the free terms, times the gradient."""
    if not free.all():
        history = [(move * free, change * free) for move, change in history]
    pairs = [
        (move, change, curvature) for move, change in history if (curvature := move @ change) > 0
    ]
    vector, amounts = gradient.copy(), []
    for move, change, curvature in reversed(pairs):
        amounts.append(move @ vector / curvature)
        vector -= amounts[-1] * change
    vector = inverse(vector)
    if rescale and pairs:
        _, change, curvature = pairs[-1]
        vector *= curvature / (change @ inverse(change))
    for move, change, curvature in pairs:
        vector += (amounts.pop() - change @ vector / curvature) * move
    return vector
