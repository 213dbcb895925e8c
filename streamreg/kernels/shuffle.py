"""Between columns and the spool's records.

A record is a row in words of eight bytes: its numbers, any weight and offset, its codes in pairs,
and its key.
"""

import numpy as np

from streamreg.kernels.columns import View, read
from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.intrinsics import prefetch_address

_BAND = 136  # Rows that stay in cache while each column visits them.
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
    place = np.empty(len(order) + _AHEAD, np.uint32)
    for i in range(len(order)):
        place[order[i]] = i
    place[len(order) :] = 0
    width, floats = len(numbers[0]), len(numbers[0]) + len(extras)
    tile, address, size = np.empty((floats, _BAND)), np.int64(out.ctypes.data), out.strides[0]
    whole, halves, last = out.view(np.uint64), out.view(np.int32), np.uint64(out.shape[1] - 1)
    for start in range(0, len(order), _BAND):
        count, places = min(_BAND, len(order) - start), place[start:]
        for j in range(width):
            read(numbers, j, start, 0.0, tile[j, :count])
        for j in range(len(extras)):
            for i in range(count):
                tile[width + j, i] = extras[j, start + i]
        for i in range(count):
            prefetch_span(address + size * places[i + _AHEAD], size)
            copy_column(tile, i, out, places[i])
            whole[places[i], last] = keys[np.uint64(start + i)]
        for i in range(count * (len(codes) % 2)):  # Half of their last word would be left unset.
            halves[places[i], 2 * floats + len(codes)] = 0
        for j in range(len(codes)):
            column, at = codes[j, start:], np.uint64(2 * floats + j)
            for i in range(count):
                halves[places[i], at] = column[i]


@helper
def prefetch_span(address: int, size: int) -> None:
    line = address
    while line < address + size + 56:
        prefetch_address(line)
        line += 64


@helper
def copy_column(tile: Array, column: int, out: Array, row: int) -> None:
    """out[row] = tile[:, column]. The compiler's own vectorizing is slow on so short a loop."""
    j, i, at = np.uint64(0), np.uint64(column), np.uint64(row)
    while j + np.uint64(4) <= len(tile):
        one, two, three = j + np.uint64(1), j + np.uint64(2), j + np.uint64(3)
        a, b, c, d = tile[j, i], tile[one, i], tile[two, i], tile[three, i]
        out[at, j], out[at, one], out[at, two], out[at, three] = a, b, c, d
        j += np.uint64(4)
    while j < len(tile):
        out[at, j] = tile[j, i]
        j += np.uint64(1)


@kernel
def unpack_codes(halves: Array, first: int, codes: Array) -> None:
    """Column i of `codes` is from record i, which is int32 from its position `first` on."""
    for start in range(0, len(halves), _BAND):
        band = halves[start : start + _BAND]
        for j in range(len(codes)):
            column = codes[j, start:]
            for i in range(len(band)):
                column[i] = band[i, first + j]
