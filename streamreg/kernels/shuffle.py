"""Between columns and the spool's records: a row's numbers, codes, weight and key, as words."""

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel

_BAND = 64  # Records that stay in cache while each column visits them.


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
def pack(
    numbers: Array, codes: Array, weights: Array, keys: Array, order: Array, out: Array
) -> None:
    """Record i of `out` is row order[i]."""
    place = np.empty_like(order)
    for i in range(len(order)):
        place[order[i]] = i
    for start in range(0, len(order), _BAND):
        band = place[start : start + _BAND]
        for j in range(len(numbers)):
            _scatter(numbers[j, start:], band, out, j)
        for j in range(len(codes)):
            _scatter(codes[j, start:], band, out, len(numbers) + j)
        if len(weights):
            _scatter(weights[start:], band, out, out.shape[1] - 2)
        _scatter(keys[start:], band, out, out.shape[1] - 1)


@kernel
def unpack(
    records: Array, order: Array, numbers: Array, codes: Array, weights: Array, keys: Array
) -> None:
    """Row i of the columns is record order[i]."""
    for start in range(0, len(order), _BAND):
        band = order[start : start + _BAND]
        for j in range(len(numbers)):
            _collect(numbers[j, start:], band, records, j)
        for j in range(len(codes)):
            _collect(codes[j, start:], band, records, len(numbers) + j)
        if len(weights):
            _collect(weights[start:], band, records, records.shape[1] - 2)
        _collect(keys[start:], band, records, records.shape[1] - 1)


@helper
def _scatter(column: Array, band: Array, records: Array, word: int) -> None:
    for i in range(len(band)):
        records[band[i], word] = column[i]


@helper
def _collect(column: Array, band: Array, records: Array, word: int) -> None:
    for i in range(len(band)):
        column[i] = records[band[i], word]
