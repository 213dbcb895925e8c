"""Least squares for many small groups: their running means and co-moments, and their factors.

A group has one row of a table: its count of rows, their weight, the sum of the weights' logarithms,
the mean of each term but the constant, and the lower triangle of the co-moments, row by row.
"""

import numpy as np

from streamreg.kernels.columns import View
from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.intrinsics import prefetch
from streamreg.kernels.terms import TILE, Basis, expand

ROWS, WEIGHT, LOG_WEIGHT, MEANS = range(4)
_AHEAD = 8  # A group's row is fetched this many rows early.


@kernel
def add_rows(
    numbers: View,
    codes: Array,
    basis: Basis,
    blocks: Array,
    weights: Array,
    groups: Array,
    size: int,
    table: Array,
) -> None:
    """Welford's update, for a basis of `size` terms. `kernels.terms` explains the arguments."""
    width, flat = len(basis[1]), table.reshape(-1)
    tile, gap = np.empty((width, TILE + 8)), np.empty(size - 1)
    for start in range(0, numbers[2], TILE + 8):
        for i in range(expand(numbers, weights[:0], basis, start, tile)):
            row = start + i
            coming = groups[min(row + _AHEAD, len(groups) - 1)] * table.shape[1]
            for at in range(0, min(table.shape[1], 64) + 7, 8):
                prefetch(flat, coming + at)
            for m in range(1, width):
                gap[m - 1] = tile[m, i]
            for m in range(width, size):
                gap[m - 1] = 0.0
            for k in range(len(blocks)):
                gap[blocks[k, 2] + codes[blocks[k, 0], row] - 1] = tile[blocks[k, 1], i]
            first, weight = groups[row] * table.shape[1], weights[row] if len(weights) else 1.0
            flat[first + ROWS] += 1.0
            if len(weights):
                flat[first + LOG_WEIGHT] += np.log(weight)
            _pool(flat, first, gap, weight)


@helper
def _pool(flat: Array, first: int, gap: Array, weight: float) -> None:
    """Add a point of this weight to the group whose row starts at `first`. `gap` is used up."""
    before = flat[np.uint64(first + WEIGHT)]
    share = weight / (before + weight)
    flat[np.uint64(first + WEIGHT)] = before + weight
    at = first + MEANS + len(gap)
    for a in range(len(gap)):
        gap[a] -= flat[np.uint64(first + MEANS + a)]
        flat[np.uint64(first + MEANS + a)] += share * gap[a]
        scaled = before * share * gap[a]
        for b in range(a + 1):
            flat[np.uint64(at + b)] += scaled * gap[b]
        at += a + 1


@kernel
def add_groups(other: Array, size: int, table: Array) -> None:
    """Pool each row of another table into the same row of this one."""
    flat, gap = table.reshape(-1), np.empty(size - 1)
    for group in range(len(other)):
        theirs, ours = other[group], table[group]
        if theirs[ROWS]:
            for m in range(size - 1):
                gap[m] = theirs[MEANS + m]
            _pool(flat, group * table.shape[1], gap, theirs[WEIGHT])
            ours[ROWS] += theirs[ROWS]
            ours[LOG_WEIGHT] += theirs[LOG_WEIGHT]
            for at in range(MEANS + size - 1, len(ours)):
                ours[at] += theirs[at]


@kernel
def inverse_roots(matrices: Array, floors: Array) -> Array:
    """For each matrix G, an upper triangular R such that R·Rᵀ is G⁻¹ on its independent terms.

    Term j depends on those before it if they leave it a sum of squares of at most floors[j].
    Its row and its column of R are then zero.
    """
    count = matrices.shape[1]
    roots, lower = np.zeros(matrices.shape), np.empty(count)
    for g in range(len(matrices)):
        matrix, root = matrices[g], roots[g]
        for j in range(count):
            left = matrix[j, j]
            for k in range(j):
                lower[k] = 0.0
                for i in range(k + 1):
                    lower[k] += matrix[j, i] * root[i, k]
                left -= lower[k] ** 2
            if left > floors[g, j]:
                root[j, j] = 1.0 / np.sqrt(left)
                for i in range(j):
                    for k in range(i, j):
                        root[i, j] -= root[i, k] * lower[k] * root[j, j]
    return roots
