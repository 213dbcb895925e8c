"""Least squares for many small groups: their running means and co-moments, and their factors.

A group has one row of a table: its count of rows, their weight, the sum of the weights' logarithms,
the mean of each term but the constant, and the lower triangle of the co-moments, row by row.
"""

import numpy as np

from streamreg.kernels.columns import View
from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.intrinsics import prefetch
from streamreg.kernels.rank_one import Length, add_outer_product
from streamreg.kernels.terms import TILE, Basis, expand

ROWS, WEIGHT, LOG_WEIGHT, MEANS = range(4)
_AHEAD = 24  # A group's row is fetched this many rows early.


@kernel
def add_rows(
    numbers: View,
    codes: Array,
    basis: Basis,
    blocks: Array,
    weights: Array,
    groups: Array,
    terms: int,
    table: Array,
    length: Length,
) -> None:
    """Welford's update. `terms` leaves out the constant, and `length` is that long or else empty.

    `kernels.terms` explains the other arguments.
    """
    terms = len(length) or terms
    width, flat = MEANS + terms * (terms + 3) // 2, table.reshape(-1)
    # The tile's rows are not a power of two long, or they would compete for the same cache lines.
    tile, point = np.zeros((terms + 1, TILE + 8)), np.empty(terms)
    for start in range(0, numbers[2], TILE + 8):
        count = expand(numbers, weights[:0], basis, start, tile)
        for m in range(len(basis[1]), terms + 1):
            tile[m] = 0.0
        for k in range(len(blocks)):
            for i in range(count):
                tile[blocks[k, 2] + codes[blocks[k, 0], start + i], i] = tile[blocks[k, 1], i]
        for i in range(count):
            row = np.uint64(start + i)
            coming = groups[np.uint64(min(start + i + _AHEAD, len(groups) - 1))] * width
            for at in range(0, min(width, 64) + 7, 8):
                prefetch(flat, coming + at)
            for m in range(terms):
                point[m] = tile[m + 1, i]
            first, weight = groups[row] * width, weights[row] if len(weights) else 1.0
            flat[np.uint64(first + ROWS)] += 1.0
            if len(weights):
                flat[first + LOG_WEIGHT] += np.log(weight)
            _pool(flat, first, point, weight, length)


@helper
def _pool(flat: Array, first: int, point: Array, weight: float, length: Length) -> None:
    """Add a point to the group whose row starts at `first`. The point is overwritten."""
    terms, before = len(length) or len(point), flat[np.uint64(first + WEIGHT)]
    share = weight / (before + weight)
    flat[np.uint64(first + WEIGHT)] = before + weight
    for a in range(terms):
        mean = flat[np.uint64(first + MEANS + a)]
        point[a] = deviation = point[a] - mean
        flat[np.uint64(first + MEANS + a)] = mean + share * deviation
    add_outer_product(flat, first + MEANS + terms, before * share, point, length)


@kernel
def add_groups(other: Array, terms: int, table: Array) -> None:
    """Pool each row of another table into the same row of this one."""
    flat, point = table.reshape(-1), np.empty(terms)
    for group in range(len(other)):
        theirs, ours = other[group], table[group]
        if theirs[ROWS]:
            for m in range(terms):
                point[m] = theirs[MEANS + m]
            _pool(flat, group * table.shape[1], point, theirs[WEIGHT], ())
            ours[ROWS] += theirs[ROWS]
            ours[LOG_WEIGHT] += theirs[LOG_WEIGHT]
            for at in range(MEANS + terms, len(ours)):
                ours[at] += theirs[at]


@kernel
def inverse_roots(matrices: Array, floors: Array) -> Array:
    """For each matrix G, an upper triangular R such that R·Rᵀ is G⁻¹ on its independent terms.

    Term j depends on those before it if they leave it a sum of squares of at most floors[j].
    Its row and its column of R are then zero. The last axis runs over the matrices.
    """
    size, count = floors.shape
    roots, lower, left = np.zeros(matrices.shape), np.empty((size, count)), np.empty(count)
    for j in range(size):
        for g in range(count):
            left[g] = matrices[j, j, g]
        lower[:j] = 0.0  # Row j of the Cholesky factor.
        for i in range(j):
            for k in range(i, j):
                for g in range(count):
                    lower[k, g] += matrices[j, i, g] * roots[i, k, g]
        for k in range(j):
            for g in range(count):
                left[g] -= lower[k, g] ** 2
        for g in range(count):
            roots[j, j, g] = 1.0 / np.sqrt(left[g]) if left[g] > floors[j, g] else 0.0
        for i in range(j):
            for k in range(i, j):
                for g in range(count):
                    roots[i, j, g] -= roots[i, k, g] * lower[k, g] * roots[j, j, g]
    return roots
