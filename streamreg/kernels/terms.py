"""Rows times coefficients, and its transpose, without a design matrix.

`numbers` holds the base columns as rows. Dense term 0 is `lead` (one, if that is empty), and
term m is term parent[m] times (column factor[m] − its shift). A block of levels is a row of
`blocks`: its row of `codes`, the dense term that multiplies it, and its first coefficient.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel, summing_kernel
from streamreg.kernels.double import multiply, square_root, two_sum
from streamreg.kernels.intrinsics import larger, smaller

TILE = 256  # Rows expanded at a time: they stay in cache, and short sums round little.
UNSEEN, MISSING = -2, -1  # The codes that are not levels.

Basis = tuple[Array, Array, Array]  # shift, parent, factor


@kernel
def expand(numbers: Array, lead: Array, basis: Basis, start: int, tile: Array) -> int:
    """Fill the tile's rows with the dense terms from row `start` on; return how many there were."""
    shift, parent, factor = basis
    count = min(tile.shape[1], numbers.shape[1] - start)
    first = tile[0]
    if len(lead):
        leading = lead[start:]
        for i in range(count):
            first[i] = leading[i]
    else:
        first[:] = 1.0
    for m in range(1, len(parent)):
        term, lower = tile[m], tile[parent[m]]
        column, centre = numbers[factor[m], start:], shift[factor[m]]
        for i in range(count):
            term[i] = lower[i] * (column[i] - centre)
    return int(count)


@kernel
def expand_precisely(numbers: Array, weights: Array, basis: Basis, start: int, tile: Array) -> int:
    """As `expand` with the root of the weights as lead, in double-double."""
    shift, parent, factor = basis
    count = min(tile.shape[2], numbers.shape[1] - start)
    for i in range(count):
        tile[0, 0, i], tile[1, 0, i] = square_root(weights[start + i] if len(weights) else 1.0)
    for m in range(1, len(parent)):
        high, low, lower, lower_low = tile[0, m], tile[1, m], tile[0, parent[m]], tile[1, parent[m]]
        column, centre = numbers[factor[m], start:], shift[factor[m]]
        for i in range(count):
            shifted, shifted_low = two_sum(column[i], -centre)
            high[i], low[i] = multiply(lower[i], lower_low[i], shifted, shifted_low)
    return int(count)


@kernel
def predict(
    numbers: Array, codes: Array, basis: Basis, blocks: Array, beta: Array, unseen: Array
) -> Array:
    """X·beta, leaving out the last dense term, the target. unseen[k] stands in for a new level."""
    width = len(basis[1])
    out = np.zeros(numbers.shape[1])
    tile = np.empty((width, TILE))
    for start in range(0, len(out), TILE):
        count = expand(numbers, out[:0], basis, start, tile)
        part = out[start:]
        for m in range(width - 2, -1, -1):  # The intercept, often the largest, is added last.
            term, coefficient = tile[m], beta[m]
            for i in range(count):
                part[i] += coefficient * term[i]
        for k in range(len(blocks)):
            levels, term, effects = (
                codes[blocks[k, 0], start:],
                tile[blocks[k, 1]],
                beta[blocks[k, 2] :],
            )
            for i in range(count):
                if levels[i] >= 0:
                    part[i] += effects[levels[i]] * term[i]
                else:
                    part[i] += unseen[k] * term[i] if levels[i] == UNSEEN else np.nan
    return out


@helper
def _add_by_level(total: Array, levels: Array, values: Array, count: int) -> None:
    for i in range(count):
        total[levels[i]] += values[i]


@summing_kernel
def add_transposed(
    numbers: Array, codes: Array, basis: Basis, blocks: Array, vector: Array, total: Array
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


@kernel
def add_by_cluster(
    numbers: Array,
    codes: Array,
    basis: Basis,
    blocks: Array,
    vector: Array,
    keys: Array,
    clusters: Array,
    total: Array,
) -> None:
    """As `add_transposed`, into the row of `total` where the sorted `clusters` has a row's key."""
    # Keys are uniform hashes, so their top bits say nearly where they are.
    drop = np.uint64(61 - int(np.log2(len(clusters) + 1)))
    guide = np.zeros((np.uint64(2**64 - 1) >> drop) + np.uint64(1), np.int32)
    for at in range(len(clusters) - 1, -1, -1):
        guide[clusters[at] >> drop] = at
    tile, places = np.empty((len(basis[1]), TILE + 8)), np.empty(TILE + 8, np.uint32)
    for start in range(0, len(vector), TILE + 8):
        count, own = expand(numbers, vector, basis, start, tile), keys[start:]
        for i in range(count):
            at = guide[own[i] >> drop]
            while at < len(clusters) - 1 and clusters[at] != own[i]:
                at += 1
            places[i] = at
        # Short loops with no branches let the processor wait for many rows of `total` at once.
        for m in range(len(tile) - 1):
            for i in range(count):
                total[places[i], m] += tile[m, i]
        for k in range(len(blocks)):
            levels, term, offset = codes[blocks[k, 0], start:], tile[blocks[k, 1]], blocks[k, 2]
            for i in range(count):
                total[places[i], np.uint64(offset + levels[i])] += term[i]


@summing_kernel
def describe(values: Array, weights: Array, weight: float) -> Array:
    """For each row of `values`: weighted mean, sum of squared deviations, min, max, fractional."""
    out = np.zeros((5, len(values)))
    for j in range(len(values)):
        column = values[j]
        low = high = origin = column[0]
        total = squares = 0.0
        for i in range(len(column)):
            low, high = smaller(low, column[i]), larger(high, column[i])
            total += (weights[i] if len(weights) else 1.0) * _minus(column[i], origin)
        mean = origin + total / weight
        for i in range(len(column)):
            gap = _minus(column[i], mean)
            squares += (weights[i] if len(weights) else 1.0) * gap * gap
        fraction = origin - np.floor(origin)
        if fraction == 0:
            for i in range(len(column)):
                fraction += _minus(column[i], np.floor(column[i]))
        out[0, j], out[1, j], out[2, j], out[3, j] = mean, squares, low, high
        out[4, j] = fraction > 0
    return out


@helper
def _minus(a: float, b: float) -> float:
    """A subtraction that reordering may not move out of its loop."""
    return a - b
