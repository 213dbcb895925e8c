"""Between columns and the spool's records.

A record is a row in words of eight bytes: its numbers, any weight and offset, its codes in pairs,
and its key.
"""

import numpy as np

from streamreg.kernels.columns import View, read
from streamreg.kernels.compiler import Array, kernel
from streamreg.kernels.intrinsics import prefetch

_BAND = 128  # Rows that stay in cache while each column visits them.
_AHEAD = 8  # Rows. A record's place is fetched this early, as it is seldom in the cache.


@kernel
def order_by_top_bits(hashes: Array, bits: int) -> tuple[Array, Array]:
    """A counting sort: the rows in order, and where each value of those bits starts."""
    drop = np.uint64(64 - bits)
    starts = np.zeros((1 << bits) + 1, np.uint32)
    for value in hashes:
        starts[(value >> drop) + np.uint64(1)] += 1
    for bucket in range(1 << bits):
        starts[bucket + 1] += starts[bucket]
    order, cursor = np.empty(len(hashes), np.uint32), starts.copy()
    for i in range(len(hashes)):
        order[cursor[hashes[i] >> drop]] = i
        cursor[hashes[i] >> drop] += 1
    return order, starts


@kernel
def finish_sorting(hashes: Array, order: Array) -> None:
    """An insertion sort, which is linear when `order` is nearly right."""
    for i in range(1, len(order)):
        row, j = order[i], i
        while j > 0 and hashes[order[j - 1]] > hashes[row]:
            order[j] = order[j - 1]
            j -= 1
        order[j] = row


@kernel
def pack(numbers: View, extras: Array, codes: Array, keys: Array, order: Array, out: Array) -> None:
    """Record i of the float64 matrix `out` is row order[i]. `extras` are further numbers."""
    place = np.empty_like(order)
    for i in range(len(order)):
        place[order[i]] = i
    width, words = len(numbers[0]), out.shape[1]
    whole, halves, tile = out.view(np.uint64), out.view(np.int32), np.empty((width, _BAND))
    for start in range(0, len(order), _BAND):
        band = place[start : start + _BAND]
        for j in range(width):
            read(numbers, j, start, 0.0, tile[j, : len(band)])
        for i in range(len(band)):
            later = place[min(start + i + _AHEAD, len(order) - 1)]
            for word in range(0, words + 7, 8):
                prefetch(out, later * words + word)
            at = band[i]
            whole[at, words - 2] = 0  # An odd number of codes would leave half a word unset.
            for j in range(width):
                out[at, j] = tile[j, i]
            for j in range(len(extras)):
                out[at, width + j] = extras[j, start + i]
            for j in range(len(codes)):
                halves[at, 2 * (width + len(extras)) + j] = codes[j, start + i]
            whole[at, words - 1] = keys[start + i]


@kernel
def unpack_codes(halves: Array, first: int, codes: Array) -> None:
    """Column i of `codes` is from record i, which is int32 from its position `first` on."""
    for start in range(0, len(halves), _BAND):
        band = halves[start : start + _BAND]
        for j in range(len(codes)):
            column = codes[j, start:]
            for i in range(len(band)):
                column[i] = band[i, first + j]
