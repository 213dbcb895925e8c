"""Loops over sparse rows. Row i has the entries from starts[i] up to starts[i + 1]."""

import numpy as np

from streamreg.kernels.columns import View
from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.double import add_at, multiply
from streamreg.kernels.intrinsics import prefetch
from streamreg.kernels.terms import TILE, Basis, expand_precisely

LARGEST = 1e45  # Of a value, so that sums of products of four stay within float64.

Sparse = tuple[Array, Array, Array]  # starts, codes, values


@kernel
def merge_repeats(entries: Sparse) -> int:
    """In place, add up a row's entries that share a code, and remove those of a negative code.

    Returns how many are left.
    """
    starts, codes, values = entries
    size = 1024 if len(starts) > 2 else 16  # Ample, unless clearing it would be most of the work.
    for row in range(len(starts) - 1):
        while size < 4 * (starts[row + 1] - starts[row]):
            size *= 2
    # A small hash table of positions. Those before the row's first are as good as empty.
    seen, start, count = np.full(size, -1), starts[0], 0
    for row in range(len(starts) - 1):
        first = starts[row] = count
        for entry in range(start, starts[row + 1]):
            code = codes[np.uint64(entry)]
            if code < 0:
                continue
            at = np.uint64(((code * 0x9E3779B1) >> 8) & (size - 1))
            while seen[at] >= first and codes[seen[at]] != code:
                at = np.uint64((np.int64(at) + 1) & (size - 1))
            if seen[at] >= first:
                values[seen[at]] += values[entry]
            else:
                codes[np.uint64(count)], values[np.uint64(count)] = code, values[np.uint64(entry)]
                seen[at], count = count, count + 1
        start = starts[row + 1]
    starts[-1] = count
    return count


@kernel
def gather(entries: Sparse, chosen: Array, out: Sparse) -> None:
    """Copy the chosen rows' entries. `out` has its starts already."""
    starts, codes, values = entries
    for i in range(len(chosen)):
        source, target = starts[chosen[i]], out[0][i]
        for k in range(out[0][i + 1] - target):
            out[1][np.uint64(target + k)] = codes[np.uint64(source + k)]
            out[2][np.uint64(target + k)] = values[np.uint64(source + k)]


@helper
def _fetch_ahead(by_code: Array, codes: Array, entry: int) -> None:
    """A million levels do not fit in the cache, and waiting for each would double the time."""
    prefetch(by_code, codes[min(np.uint64(entry) + np.uint64(64), np.uint64(len(codes) - 1))])


@kernel
def add_times(entries: Sparse, beta: Array, total: Array) -> None:
    """total += X·beta."""
    starts, codes, values = entries
    for i in range(len(total)):
        part = 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            _fetch_ahead(beta, codes, k)
            part += beta[np.uint32(codes[k])] * values[k]
        total[i] += part


@kernel
def add_transposed(entries: Sparse, vector: Array, total: Array) -> None:
    """total += Xᵀ·vector."""
    starts, codes, values = entries
    for i in range(len(vector)):
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            _fetch_ahead(total, codes, k)
            total[np.uint32(codes[k])] += vector[i] * values[k]


@kernel
def add_dense_products(
    entries: Sparse, numbers: View, weights: Array, basis: Basis, total: Array
) -> None:
    """total[code, m] += the weight times the entry times dense term m, in double-double."""
    starts, codes, values = entries
    tile = np.empty((2, len(basis[1]), TILE + 8))
    for start in range(0, numbers[2], TILE + 8):
        for i in range(expand_precisely(numbers, weights, basis, start, tile)):
            for k in range(starts[start + i], starts[start + i + 1]):
                by, by_low = multiply(tile[0, 0, i], tile[1, 0, i], values[k], 0.0)
                for m in range(tile.shape[1]):
                    add_at(total, codes[k], m, *multiply(by, by_low, tile[0, m, i], tile[1, m, i]))


@kernel
def add_sparse_products(a: Sparse, b: Sparse, weights: Array, total: Array) -> None:
    """total[a's code, b's code] += the weight times the two entries, in double-double."""
    for i in range(len(weights)):
        for j in range(a[0][i], a[0][i + 1]):
            by, by_low = multiply(weights[i], 0.0, a[2][j], 0.0)
            for k in range(b[0][i], b[0][i + 1]):
                add_at(total, a[1][j], b[1][k], *multiply(by, by_low, b[2][k], 0.0))
