"""What the effects explain of each column, by conjugate gradient on the graph of levels.

With D the dummies of the slots, W the weights and M what centres a column within the groups, the
effects θ on a column z solve S·θ = DᵀW·M·z, where S = DᵀW·M·D. S is never formed. It is singular,
as a constant can move from one factor to another, and any solution will do. `panel` explains the
groups and the slots.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.estimators.absorbed.matrix import Matrix
from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.estimators.absorbed.preconditioner import Preconditioner
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.kernels.simd import LANES
from streamreg.terms.numbers import allocate

MOST_ITERATIONS = 2000
FLOOR = 1e-11  # A column that the effects explain is solved to this share of its norm.
# The diagonal preconditioner is kept as long as each iteration, after the first few, divides the
# squared error by this much.
_TRIAL_ITERATIONS, _LEAST_GAIN = 2, 10.0

Values = Callable[[Block, slice], Array]  # Some of the columns, with a row for each.


class Projection(NamedTuple):
    effects: Array  # A row for each column, with an entry for each slot.
    norm: Array  # Of each column as it was given.
    converged: bool
    badly_connected: bool


def project(
    panel: Panel, values: Values, count: int, tolerance: float, earlier: Projection | None = None
) -> Projection:
    """The error in each of `count` columns is about `tolerance` of what the effects leave of it.

    It starts from an `earlier` solution, if there is one.
    """
    matrix, preconditioner = Matrix(panel), Preconditioner(panel)
    if earlier and earlier.badly_connected:
        _prepare_for_many_iterations(matrix, preconditioner)
    effects = earlier.effects.copy() if earlier else np.zeros((count, panel.slots))
    norm, converged = np.empty(count), True
    for first in range(0, count, LANES):
        some = slice(first, first + LANES)
        add = partial(_add_sums, values, some, effects[some] if earlier else None)
        sums, width = panel.total(add, panel.slots + 2, LANES), len(effects[some])
        gradient, (squares, left) = sums[:-2], sums[-2:]
        move, done = _minimize(
            matrix, preconditioner, gradient, left, tolerance, FLOOR**2 * squares
        )
        effects[some] += move.T[:width]
        norm[some], converged = np.sqrt(squares[:width]), converged and done
    return Projection(effects, norm, converged, preconditioner.factored)


def _add_sums(
    values: Values, some: slice, effects: Array | None, block: Block, sums: Array
) -> None:
    """The right-hand sides; then the squares of the columns, and of what `effects` leave."""
    columns, weights = values(block, some), block.weights
    sums[-2, : len(columns)] += _squares(columns, weights)
    block.subtract(columns, effects)
    sums[-1, : len(columns)] += _squares(columns, weights)
    for factor in block.factors:
        panels.add_by_level(columns, weights, factor, sums)


def _squares(columns: Array, weights: Array) -> Array:
    squares: Array = np.vecdot(columns, columns * weights if len(weights) else columns)
    return squares


def _minimize(
    matrix: Matrix,
    preconditioner: Preconditioner,
    residual: Array,
    left: Array,
    tolerance: float,
    floor: Array,
) -> tuple[Array, bool]:
    """Conjugate gradient for four columns at once: the solution, and whether it converged.

    `left` follows each column's residual sum of squares as it falls.
    """
    solution, direction = np.zeros_like(residual), allocate(*residual.shape)
    direction[:] = preconditioner(residual)
    error = _dots(residual, direction)  # It estimates how much further `left` can fall.
    for iteration in range(MOST_ITERATIONS):
        active = error > tolerance**2 * left + floor
        if not active.any():
            return solution, True
        product = matrix.times(direction)
        step = _ratio(error, _dots(direction, product), active)
        panels.add_scaled(solution, step[None], direction, solution)
        panels.add_scaled(residual, -step[None], product, residual)
        left = (left - step * error).clip(0.0)
        descent, previous = preconditioner(residual), error
        error = _dots(residual, descent)
        slow = iteration >= _TRIAL_ITERATIONS and (_LEAST_GAIN * error > previous)[active].any()
        if slow and not preconditioner.factored:
            _prepare_for_many_iterations(matrix, preconditioner)
            direction[:] = preconditioner(residual)
            error = _dots(residual, direction)
        else:
            panels.add_scaled(descent, _ratio(error, previous, active)[None], direction, direction)
    return solution, False


def _prepare_for_many_iterations(matrix: Matrix, preconditioner: Preconditioner) -> None:
    matrix.condense()
    preconditioner.factor(matrix.panel)


def _dots(a: Array, b: Array) -> Array:
    return np.array(panels.dots(a, b))


def _ratio(a: Array, b: Array, active: Array) -> Array:
    ratio: Array = np.divide(a, b, out=np.zeros(LANES), where=active & (b > 0))
    return ratio
