"""Rows times coefficients, and its transpose, without a design matrix.

`numbers` is the base columns. Dense term 0 is one, and term m is term parent[m] times (column
factor[m] − its shift); column j by itself is term 1 + j, unless it is the target. A block of
levels is a row of `blocks`: its row of `codes`, the dense term that multiplies it, and its first
coefficient.
"""

import numpy as np

from streamreg.kernels.columns import ADDRESS, View, is_in_place, read
from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel, summing_kernel
from streamreg.kernels.double import multiply, square_root, two_sum
from streamreg.kernels.intrinsics import floats_at
from streamreg.kernels.levels import UNSEEN

# Rows expanded at a time: they stay in cache, and short sums round little. Loops that go across a
# row's terms add 8, as with a power of two those would compete for one place in the cache.
TILE = 256

Basis = tuple[Array, Array, Array]  # shift, parent, factor
Band = tuple[Array, Array, Array]  # A tile; and each dense term's address, and what to subtract.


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


@helper
def _fill_constant(tile: Array) -> None:
    for i in range(tile.shape[1]):  # Assigning to a slice takes far longer to compile.
        tile[0, i] = 1.0


@helper
def multiply_out(lead: Array, basis: Basis, start: int, count: int, tile: Array) -> None:
    """Finish a tile that holds the shifted columns: the constant, the products, and the `lead`."""
    _, parent, factor = basis
    _fill_constant(tile)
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


@helper
def new_band(numbers: View, basis: Basis) -> Band:
    """Terms that can be read in place are, in long stretches, as memory serves those faster."""
    width = len(basis[1])
    in_place = width == len(numbers[0]) + 1
    for column in range(len(numbers[0])):
        in_place = in_place and is_in_place(numbers, column)
    tile = np.empty((1, 8 * TILE) if in_place else (width, TILE + 8))
    return tile, np.empty(width, np.int64), np.zeros(width)


@helper
def move_band(numbers: View, basis: Basis, start: int, band: Band) -> int:
    """Point the band at the terms from row `start` on; return how many rows it has."""
    tile, addresses, centres = band
    for m in range(len(tile)):
        addresses[m] = np.int64(tile.ctypes.data) + tile.strides[0] * m
    if len(tile) > 1:
        return expand(numbers, centres[:0], basis, start, tile)
    _fill_constant(tile)
    for j in range(len(numbers[0])):
        addresses[1 + j], centres[1 + j] = numbers[0][j, ADDRESS] + 8 * start, basis[0][j]
    return int(min(tile.shape[1], numbers[2] - start))


@helper
def term_of(band: Band, m: int, count: int) -> tuple[Array, float]:
    """Dense term m is these values less this number."""
    return floats_at(band[1][m], count), band[2][m]


@kernel
def predict(
    numbers: View, codes: Array, basis: Basis, blocks: Array, beta: Array, unseen: Array
) -> Array:
    """X·beta, leaving out the last dense term, the target. unseen[k] stands in for a new level."""
    out, band, last = np.zeros(numbers[2]), new_band(numbers, basis), len(basis[1]) - 2
    for start in range(0, len(out), band[0].shape[1]):
        count, part = move_band(numbers, basis, start, band), out[start:]
        # The intercept, often the largest, is added last. Memory serves four streams at once.
        for m in range(last, 2, -4):
            (a, sa), (b, sb) = term_of(band, m, count), term_of(band, m - 1, count)
            (c, sc), (d, sd) = term_of(band, m - 2, count), term_of(band, m - 3, count)
            ka, kb, kc, kd = beta[m], beta[m - 1], beta[m - 2], beta[m - 3]
            for i in range(count):
                some = part[i] + ka * (a[i] - sa) + kb * (b[i] - sb)
                part[i] = some + kc * (c[i] - sc) + kd * (d[i] - sd)
        for m in range((last + 1) % 4 - 1, -1, -1):
            (term, centre), coefficient = term_of(band, m, count), beta[m]
            for i in range(count):
                part[i] += coefficient * (term[i] - centre)
        for k in range(len(blocks)):
            levels, effects = codes[blocks[k, 0], start:], beta[blocks[k, 2] :]
            term, centre = term_of(band, blocks[k, 1], count)
            for i in range(count):
                if levels[i] >= 0:
                    part[i] += effects[levels[i]] * (term[i] - centre)
                else:
                    part[i] += unseen[k] * (term[i] - centre) if levels[i] == UNSEEN else np.nan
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
