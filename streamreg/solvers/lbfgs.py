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
_LEAST_MEMORY, _MEMORY_BYTES = 3, 24 << 20  # Millions of terms get fewer pairs.
_MANY_TERMS = 75_000  # From here on, `compact` saves memory that matters.


def compact(vector: Array) -> Array:
    """A long vector that only guides the steps is kept in float32, if it is within that range."""
    if len(vector) < _MANY_TERMS or not 1e-15 < max(vector.max(), -vector.min()) < 1e15:
        return vector
    return vector.astype(np.float32, copy=False)


@dataclass(frozen=True)
class Curvature:
    """An estimate of the Hessian: `matrix` among the `core` terms, `diagonal` for the others.

    Those others may have `means`, if the first term is the constant: the diagonal is then that
    of the centred terms, which spares the steps the one steep direction that all of them share.
    """

    core: Array
    matrix: Array
    diagonal: Array
    quadratic: bool  # Whether the true Hessian is the same everywhere.
    means: Array | None = None

    @property
    def complete(self) -> bool:
        return len(self.core) == len(self.diagonal)

    def scaled(self, factor: float) -> Self:
        diagonal = compact(self.diagonal * np.float64(factor))
        return replace(self, matrix=self.matrix * factor, diagonal=diagonal)

    def minimum(self, point: Point, penalty: Penalty) -> Array:
        """The core's coefficients that would be best, were this the true Hessian."""
        theta, local = point.theta[self.core], Penalty(*(part[self.core] for part in penalty))
        linear = self.matrix @ theta - point.gradient[self.core]
        return minimize_quadratic(self.matrix, linear, local, theta)[0]

    def inverse(self, penalty: Penalty, free: Array) -> Callable[[Array], Array]:
        inside = free[self.core]
        core = self.core[inside]
        solve = solver_for(self.matrix[np.ix_(inside, inside)] + np.diag(penalty.l2[core]))
        scale = compact(free / (self.diagonal + penalty.l2))
        # A lasso in the core moves it to its own goal, which could not make up for the centring.
        means = None if penalty.l1[self.core].any() else self.means

        def apply(vector: Array) -> Array:
            result: Array = vector.copy() if means is None else vector - vector[0] * means
            result *= scale
            result[core] = solve(vector[core])
            if means is not None:
                result[0] -= means @ result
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
    patience: int | None = None,
) -> Search[Outcome]:
    """From an evaluated point, until the cost is estimated to be within `tolerance` of its minimum.

    The tolerance is a share of the cost, or of `floor` if that is more. Each of the at most
    `steps` evaluations is followed by a call of `record` with the best cost so far. With
    `patience`, it has also converged once that many evaluations together gain a third of that.
    """
    (l1, l2), core = penalty, curvature.core
    memory = int(np.clip(_MEMORY_BYTES // (8 * len(l1) + 1), _LEAST_MEMORY, _MEMORY))
    pairs: deque[tuple[Array, Array]] = deque(maxlen=memory)  # Moves, and the gradient's changes.
    lasso = bool(l1.any())  # Without one, its work on every term is skipped.
    free = np.ones(len(l1), bool)  # The terms that the lasso does not hold at zero.
    inverse = curvature.inverse(penalty, free)
    share, gain = 1.0, np.inf  # How much of the step to try, and what the last good one gained.
    cost, turning = point.cost + penalty.value(point.theta), False
    recent = deque([np.inf, cost], maxlen=1 + (patience or 0))
    while True:
        theta = point.theta
        gradient = smooth = point.gradient + l2 * theta
        if lasso:
            orthant, goal = _orthant(point, smooth, penalty, curvature)
            if (free != (now_free := (orthant != 0) | (l1 == 0))).any():
                free, inverse = now_free, curvature.inverse(penalty, now_free)
            gradient = free * (smooth + l1 * orthant)
            # While signs change in the core, it goes straight to its goal: old steps are no guide.
            turning = bool(((orthant != np.sign(theta)) & (l1 > 0))[core].any())
        if share == 1.0:
            step = np.empty(0)  # The last one's memory can serve for this one.
            history = () if turning else pairs
            without_history = gradient @ inverse(gradient)
            step = _two_loops(gradient, history, free, inverse, rescale=not curvature.quadratic)
            step *= -1.0
            if turning:
                step[core] = goal - theta[core]
        if turning:
            remaining = -(smooth @ step + l1 @ (np.abs(theta + step) - np.abs(theta)))
        else:
            remaining = 0.5 * max(-(gradient @ step), without_history)
        # The estimate is a sample's, so it gets a margin. A diagonal cannot see a long narrow
        # valley at all, so then the steps must have dried up too.
        doubt = 3 * remaining if curvature.complete or not remaining else 10 * max(remaining, gain)
        doubt = min(doubt, 3 * (recent[0] - cost)) if patience else doubt
        converged = bool(doubt <= tolerance * max(cost, floor))
        if converged or steps <= 0 or share < 1e-20:
            gap = float(remaining / max(cost, floor)) if remaining else 0.0
            return Outcome(point, step, converged, gap, tolerance)

        moved = theta + share * step
        if lasso:
            crossed = (l1 > 0) & (moved * orthant <= 0)
            crossed[core] &= not turning
            moved[crossed] = 0.0
        promised = float(-share * remaining if turning else gradient @ (moved - theta))
        del gradient, smooth  # With millions of terms, a pass needs their memory.
        trial = yield from evaluate(moved)
        steps -= 1
        rise = (trial_cost := trial.cost + penalty.value(moved)) - cost
        if np.isfinite(rise) and (rise <= 0 or curvature.quadratic):
            _remember(pairs, point, trial, l2)
        if rise <= 0:
            point, cost, share, gain = trial, trial_cost, 1.0, -rise
        else:  # A cost that rises exponentially is no parabola, which would leave no step at all.
            share *= max(shorter(rise, promised), 0.0 if curvature.quadratic else 0.1 * share)
        del trial
        record(cost)
        recent.append(cost)


def _remember(pairs: deque[tuple[Array, Array]], point: Point, trial: Point, l2: Array) -> None:
    move = trial.theta - point.theta
    change = trial.gradient - point.gradient
    change += l2 * move
    if move @ change > 0:
        pairs.append((compact(move), compact(change)))


def _orthant(
    point: Point, smooth: Array, penalty: Penalty, curvature: Curvature
) -> tuple[Array, Array]:
    """The signs that the next step may reach, and the core's coefficients that have those signs."""
    theta, core = point.theta, curvature.core
    entering = -np.sign(smooth) * (np.abs(smooth) > penalty.l1)
    orthant = np.where(theta == 0, entering, np.sign(theta))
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
    size = 1.0
    if rescale and pairs:
        _, change, curvature = pairs[-1]
        size = curvature / (inverse(change.astype(np.float64, copy=False)) @ change)
    vector, amounts = gradient.copy(), []
    for move, change, curvature in reversed(pairs):
        amounts.append(move @ vector / curvature)
        vector -= amounts[-1] * change
    vector = inverse(vector)
    vector *= size
    for move, change, curvature in pairs:
        vector += (amounts.pop() - change @ vector / curvature) * move
    return vector
