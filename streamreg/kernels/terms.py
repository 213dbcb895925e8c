"""Rows times coefficients, and its transpose, without a design matrix.

`numbers` is the base columns. Dense term 0 is one, and term m is term parent[m] times (column
factor[m] − its shift); column j by itself is term 1 + j, unless it is the target. A block of
levels is a row of `blocks`: its row of `codes`, the dense term that multiplies it, and its first
coefficient.
"""

import numpy as np

from streamreg.kernels.columns import View, read
from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel, summing_kernel
from streamreg.kernels.double import multiply, square_root, two_sum
from streamreg.kernels.levels import UNSEEN

# Rows expanded at a time: they stay in cache, and short sums round little. Loops that go across a
# row's terms add 8, as with a power of two those would compete for one place in the cache.
TILE = 256

Basis = tuple[Array, Array, Array]  # shift, parent, factor


@borrowing_kernel
def expand(numbers: View, lead: Array, basis: Basis, start: int, tile: Array) -> int:
    """Fill the tile's rows with the dense terms from row `start` on; return how many there were.

    Each is multiplied by its row's `lead`, unless that is empty.
    """
    shift, parent, factor = basis
    count = min(tile.shape[1], numbers[2] - start)
    for m in range(1, len(parent)):
        if parent[m] == 0:
            read(numbers, factor[m], start, shift[factor[m]], tile[m, :count])
    multiply_out(lead, basis, start, count, tile)
    return int(count)


@borrowing_kernel
def multiply_out(lead: Array, basis: Basis, start: int, count: int, tile: Array) -> None:
    """Finish a tile that holds the shifted columns: the constant, the products, and the `lead`."""
    _, parent, factor = basis
    tile[0] = 1.0
    for m in range(1, len(parent)):
        if parent[m]:
            term, lower, column = tile[m], tile[parent[m]], tile[1 + factor[m]]
            for i in range(count):
                term[i] = lower[i] * column[i]
    for m in range(len(parent) if len(lead) else 0):
        term, leading = tile[m], lead[start:]
        for i in range(count):
            term[i] *= leading[i]


@kernel
def expand_precisely(numbers: View, weights: Array, basis: Basis, start: int, tile: Array) -> int:
    """As `expand` with the root of the weights as lead, in double-double."""
    shift, parent, factor = basis
    count = min(tile.shape[2], numbers[2] - start)
    column = np.empty(count)
    for i in range(count):
        tile[0, 0, i], tile[1, 0, i] = square_root(weights[start + i] if len(weights) else 1.0)
    for m in range(1, len(parent)):
        high, low, lower, lower_low = tile[0, m], tile[1, m], tile[0, parent[m]], tile[1, parent[m]]
        read(numbers, factor[m], start, 0.0, column)
        centre = shift[factor[m]]
        for i in range(count):
            shifted, shifted_low = two_sum(column[i], -centre)
            high[i], low[i] = multiply(lower[i], lower_low[i], shifted, shifted_low)
    return int(count)


@kernel
def predict(
    numbers: View, codes: Array, basis: Basis, blocks: Array, beta: Array, unseen: Array
) -> Array:
    """X·beta, leaving out the last dense term, the target. unseen[k] stands in for a new level."""
    width = len(basis[1])
    out = np.zeros(numbers[2])
    tile = np.empty((width, TILE))
    for start in range(0, len(out), TILE):
        count = expand(numbers, out[:0], basis, start, tile)
        part = out[start:]
        for m in range(width - 2, -1, -1):  # The intercept, often the largest, is added last.
            term, coefficient = tile[m], beta[m]
            for i in range(count):
                part[i] += coefficient * term[i]
        for k in range(len(blocks)):
            levels, term = codes[blocks[k, 0], start:], tile[blocks[k, 1]]
            effects = beta[blocks[k, 2] :]
            for i in range(count):
                if levels[i] >= 0:
                    part[i] += effects[levels[i]] * term[i]
                else:
                    part[i] += unseen[k] * term[i] if levels[i] == UNSEEN else np.nan
    return out


@kernel
def list_levels(
    numbers: View, codes: Array, basis: Basis, blocks: Array, out: tuple[Array, Array, Array]
) -> None:
    """Begin each of the sparse rows `out` with its level of each block: the place and the value."""
    (starts, places, values), tile = out, np.empty((len(basis[1]), TILE + 8))
    for start in range(0, numbers[2], TILE + 8):
        count, firsts = expand(numbers, values[:0], basis, start, tile), starts[start:]
        for k in range(len(blocks)):
            levels, term, offset = codes[blocks[k, 0], start:], tile[blocks[k, 1]], blocks[k, 2]
            for i in range(count):
                at = np.uint64(firsts[i] + k)
                places[at], values[at] = offset + levels[i], term[i]


@kernel
def list_entries(
    bag: tuple[Array, Array, Array], offset: int, firsts: Array, out: tuple[Array, Array, Array]
) -> None:
    """Copy row i of a bag into `out` from firsts[i] on, with `offset` added to its codes."""
    starts, codes, values = bag
    for i in range(len(firsts)):
        for k in range(starts[i], starts[i + 1]):
            at = np.uint64(firsts[i] + k - starts[i])
            out[1][at], out[2][at] = offset + codes[np.uint64(k)], values[np.uint64(k)]


@helper
def _add_by_level(total: Array, levels: Array, values: Array, count: int) -> None:
    for i in range(count):
        total[levels[i]] += values[i]


@summing_kernel
def add_transposed(
    numbers: View, codes: Array, basis: Basis, blocks: Array, vector: Array, total: Array
) -> None:
    """total += Xᵀ·vector."""
    tile = np.empty((len(basis[1]), TILE))
    for start in range(0, len(vector), TILE):
        count = expand(numbers, vector, basis, start, tile)
        for m in range(len(tile)):
            term, part = tile[m], 0.0
            for i in range(count):
                part += term[i]
            total[m] += part
        for k in range(len(blocks)):
            levels = codes[blocks[k, 0], start:]
            _add_by_level(total[blocks[k, 2] :], levels, tile[blocks[k, 1]], count)
