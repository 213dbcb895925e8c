"""Preconditioned L-BFGS (Liu and Nocedal, 1989); with a lasso, its orthant-wise form
(Andrew and Gao, 2007). It needs one gradient a step, and memory for a few vectors."""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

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

    def minimum(self, point: Point, penalty: Penalty) -> Array:
        """The core's coefficients that would be best, were this the true Hessian."""
        theta, local = point.theta[self.core], Penalty(*(part[self.core] for part in penalty))
        pull = self.matrix @ theta - point.gradient[self.core]
        return minimize_quadratic(self.matrix, pull, local, theta)[0]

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
    (l1, l2), core, rescale = penalty, curvature.core, not curvature.quadratic
    pairs: deque[tuple[Array, Array]] = deque(maxlen=_MEMORY)
    free, share, gain = np.ones(len(l1), bool), 1.0, np.inf
    inverse = curvature.inverse(l2, free)
    while True:
        theta, cost = point.theta, point.cost + penalty.value(point.theta)
        smooth = point.gradient + l2 * theta
        orthant = np.where(theta == 0, -np.sign(smooth) * (np.abs(smooth) > l1), np.sign(theta))
        goal = theta[core]
        if l1.any():  # Among correlated terms, only the model's own minimum has the right signs.
            goal = curvature.minimum(point, penalty)
            orthant[core] = np.sign(goal)
            if (free != (now_free := (orthant != 0) | (l1 == 0))).any():
                free, inverse = now_free, curvature.inverse(l2, now_free)
        gradient = free * (smooth + l1 * orthant)
        turning = ((orthant != np.sign(theta)) & (l1 > 0))[core].any()
        if share == 1.0:
            step = -_two_loops(gradient, () if turning else pairs, free, inverse, rescale)
            if turning:
                step[core] = goal - theta[core]
        slope = smooth @ step + l1 @ (np.abs(theta + step) - np.abs(theta))
        remaining = -slope if turning else 0.5 * max(-gradient @ step, gradient @ inverse(gradient))
        # The estimate is a sample's, so it gets a margin. A diagonal cannot see a long narrow
        # valley at all, so then the steps must have dried up too.
        doubt = 3 * remaining if curvature.complete or not remaining else 10 * max(remaining, gain)
        converged = bool(doubt <= tolerance * max(cost, floor))
        if converged or steps <= 0 or share < 1e-20:
            return Outcome(point, converged, step)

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


def _two_loops(
    gradient: Array,
    history: Iterable[tuple[Array, Array]],
    free: Array,
    inverse: Callable[[Array], Array],
    rescale: bool,
) -> Array:
    masked = (
        ((move * free, change * free) for move, change in history) if not free.all() else history
    )
    pairs = [(move, change, bend) for move, change in masked if (bend := move @ change) > 0]
    vector, amounts = gradient.copy(), []
    for move, change, bend in reversed(pairs):
        amounts.append(move @ vector / bend)
        vector -= amounts[-1] * change
    vector = inverse(vector)
    if rescale and pairs:
        _, change, bend = pairs[-1]
        vector *= bend / (change @ inverse(change))
    for move, change, bend in pairs:
        vector += (amounts.pop() - change @ vector / bend) * move
    return vector
