"""Sums of products of terms, into double-double totals. `terms` explains the arguments.

The usual case, the dense terms in float64, is in `products`.
"""

import numpy as np

from streamreg.kernels.columns import View, read
from streamreg.kernels.compiler import Array, kernel
from streamreg.kernels.double import add, add_at, dot, multiply, two_sum
from streamreg.kernels.simd import LANES, get, put
from streamreg.kernels.terms import TILE, Basis, expand, expand_precisely


@kernel
def add_sums(total: Array, sums: Array) -> None:
    """Add a float64 matrix."""
    for a in range(total.shape[1]):
        high, low, row = total[0, a], total[1, a], sums[a]
        for b in range(len(high)):
            high[b], low[b] = add(high[b], low[b], row[b], 0.0)


@kernel
def add_products_precisely(numbers: View, weights: Array, basis: Basis, total: Array) -> None:
    """Add the dense terms' weighted products, with every step in double-double."""
    width = len(basis[1])
    tile, norms = np.empty((2, width, TILE)), np.empty(width)
    for start in range(0, numbers[2], TILE):
        count = expand_precisely(numbers, weights, basis, start, tile)
        for a in range(width):
            high, low = tile[0, a], tile[1, a]
            norms[a] = np.sqrt(dot(high, low, high, low, count, 0.0)[0])
            for b in range(a + 1):
                part, part_low = dot(high, low, tile[0, b], tile[1, b], count, norms[a] * norms[b])
                total[0, a, b], total[1, a, b] = add(total[0, a, b], total[1, a, b], part, part_low)
                total[0, b, a], total[1, b, a] = total[0, a, b], total[1, a, b]


@kernel
def sum_by_level(
    numbers: View, lead: Array, basis: Basis, codes: Array, blocks: Array, out: Array
) -> None:
    """out[level, m] = Σ term[its block's multiplier] · term[m], over the rows of each level.

    The levels of all blocks follow each other. A row's terms are added four at a time.
    """
    width = len(basis[1])
    padded = (width + LANES - 1) // LANES * LANES
    tile, by_row = np.empty((width, TILE + 8)), np.zeros((TILE + 8, padded))
    high, low = np.zeros((out.shape[1], padded)), np.zeros((out.shape[1], padded))
    for start in range(0, numbers[2], TILE + 8):
        count = expand(numbers, lead, basis, start, tile)
        for m in range(width):
            for i in range(count):
                by_row[i, m] = tile[m, i]
        for k in range(len(blocks)):
            levels, by = codes[blocks[k, 0], start:], tile[blocks[k, 1]]
            first = blocks[k, 2] - width
            for m in range(0, padded, LANES):
                for i in range(count):
                    at = first + levels[i]
                    total, error = two_sum(get(high, at, m), by[i] * get(by_row, i, m))
                    put(high, at, m, total)
                    put(low, at, m, get(low, at, m) + error)
    for at in range(len(high)):
        for m in range(width):
            out[0, at, m], out[1, at, m] = high[at, m], low[at, m]


@kernel
def sum_by_level_precisely(
    numbers: View, weights: Array, basis: Basis, codes: Array, blocks: Array, out: Array
) -> None:
    """As `sum_by_level`, with every step in double-double."""
    width = len(basis[1])
    tile = np.empty((2, width, TILE + 8))
    for start in range(0, numbers[2], TILE + 8):
        for i in range(expand_precisely(numbers, weights, basis, start, tile)):
            for k in range(len(blocks)):
                at = np.uint32(blocks[k, 2] - width + codes[blocks[k, 0], start + i])
                by, by_low = tile[0, blocks[k, 1], i], tile[1, blocks[k, 1], i]
                for m in range(width):
                    part, part_low = multiply(by, by_low, tile[0, m, i], tile[1, m, i])
                    add_at(out, at, m, part, part_low)


@kernel
def add_cross_weights(weights: Array, a: Array, b: Array, total: Array) -> None:
    """total[a's level, b's level] += each row's weight, or else one, in plain float64."""
    for i in range(len(a)):
        total[np.uint32(a[i]), np.uint32(b[i])] += weights[i] if len(weights) else 1.0


@kernel
def add_cross_sums(
    numbers: View, weights: Array, shift: Array, columns: Array, a: Array, b: Array, total: Array
) -> None:
    """total[a's level, b's level] += the weight times the shifted `columns`, for each row."""
    values = np.empty((len(columns), len(a)))
    for k in range(len(columns)):
        read(numbers, columns[k], np.int64(0), 0.0, values[k])
    for i in range(len(a)):
        high, low = weights[i] if len(weights) else 1.0, 0.0
        for k in range(len(columns)):
            shifted, shifted_low = two_sum(values[k, i], -shift[columns[k]])
            high, low = multiply(high, low, shifted, shifted_low)
        add_at(total, a[i], b[i], high, low)


@kernel
def weighted_squares(
    numbers: View, codes: Array, basis: Basis, blocks: Array, factors: Array
) -> Array:
    """For each row, Σ factors[term] · term², leaving out the target."""
    out, tile = np.zeros(numbers[2]), np.empty((len(basis[1]), TILE))
    for start in range(0, len(out), TILE):
        count, part = expand(numbers, out[:0], basis, start, tile), out[start:]
        for m in range(len(tile) - 1):
            term, factor = tile[m], factors[m]
            for i in range(count):
                part[i] += factor * term[i] * term[i]
        for k in range(len(blocks)):
            levels, term = codes[blocks[k, 0], start:], tile[blocks[k, 1]]
            own = factors[blocks[k, 2] :]
            for i in range(count):
                part[i] += own[np.uint32(levels[i])] * term[i] * term[i]
    return out
