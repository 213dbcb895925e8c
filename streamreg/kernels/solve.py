"""The inner loops of the solvers that work from XᵀX."""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.double import add, add_multiple, divide, dot


@kernel
def noise_floor(combination: Array, norm: Array, rounding: Array, error: Array) -> float:
    """The sum of squares that rounding alone can leave in a combination of the terms.

    `rounding` is the norm of each term's own rounding, and `error` that of its sums in XᵀX.
    """
    size = stored = summed = 0.0
    for i in range(len(combination)):
        weight = abs(combination[i])
        size += weight * norm[i]
        stored += weight * rounding[i]
        summed += weight * error[i]
    return stored * stored + size * summed


def orthogonalize(
    gram: Array, norm: Array, rounding: Array, error: Array, combinations: Array, remainder: Array
) -> Array:
    """An L·D·Lᵀ factorization in double-double that skips dependent terms; returns those kept.

    Row j of `combinations` (which is L⁻¹) is term j less its fit on the kept terms before it,
    and remainder[j] is that row's sum of squares.
    """
    count = gram.shape[1]
    work = np.zeros((2, count, count)), np.zeros((2, count)), np.zeros((2, count))
    kept = np.zeros(count, np.bool_)
    _orthogonalize(gram, norm, rounding, error, combinations, remainder, work, kept)
    return kept


@borrowing_kernel
def _orthogonalize(
    gram: Array,
    norm: Array,
    rounding: Array,
    error: Array,
    combinations: Array,
    remainder: Array,
    work: tuple[Array, Array, Array],
    kept: Array,
) -> None:
    lower, scaled, pivot = work
    for j in range(len(kept)):
        high, low = combinations[0, j], combinations[1, j]
        high[j] = 1.0
        for k in range(j + 1):
            if k < j and not kept[k]:
                continue
            part, part_low = dot(
                scaled[0], scaled[1], lower[0, k], lower[1, k], k, norm[j] * norm[k]
            )
            rest, rest_low = add(gram[0, j, k], gram[1, j, k], -part, -part_low)
            if k == j:
                pivot[0, j], pivot[1, j] = rest, rest_low
            else:
                scaled[0, k], scaled[1, k] = rest, rest_low
                by, by_low = divide(rest, rest_low, pivot[0, k], pivot[1, k])
                lower[0, j, k], lower[1, j, k] = by, by_low
                add_multiple(high, low, combinations[0, k], combinations[1, k], k + 1, -by, -by_low)
        remainder[j] = pivot[0, j]
        kept[j] = remainder[j] > noise_floor(high, norm, rounding, error)


@helper
def soft_threshold(value: float, by: float) -> float:
    return value - by if value > by else value + by if value < -by else 0.0


@kernel
def descend_coordinates(
    a: Array, b: Array, l1: Array, l2: Array, theta: Array, tolerance: float, sweeps: int
) -> bool:
    """Minimize ½θᵀAθ − bᵀθ + l1ᵀ|θ| + ½l2ᵀθ² in place; say whether it settled."""
    slack = b.copy()
    for j in range(len(theta)):
        _subtract_multiple(slack, a[j], theta[j])
    for _ in range(sweeps):
        largest = 0.0
        for j in range(len(theta)):
            own = a[j, j]
            if own + l2[j] > 0:
                best = soft_threshold(slack[j] + own * theta[j], l1[j]) / (own + l2[j])
                _subtract_multiple(slack, a[j], best - theta[j])
                largest = max(largest, abs(best - theta[j]) * np.sqrt(own))
                theta[j] = best
        if largest <= tolerance:
            return True
    return False


@helper
def _subtract_multiple(total: Array, row: Array, by: float) -> None:
    if by != 0:
        for i in range(len(total)):
            total[i] -= by * row[i]
