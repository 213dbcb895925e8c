"""Encoded rows as the records that the online kernel takes."""

import numpy as np

from streamreg.kernels.columns import View, read
from streamreg.kernels.compiler import Array, borrowing_kernel, kernel
from streamreg.kernels.entries import Sparse
from streamreg.kernels.online import layout as at

_BAND = 64  # Records that stay in the cache while their columns are written.


@kernel
def fill_records(numbers: View, blank: Array, records: Array) -> None:
    """Make each record a copy of `blank`, with its numbers and its target."""
    values = np.empty(_BAND)
    for start in range(0, len(records), _BAND):
        band = records[start : start + _BAND]
        for i in range(len(band)):
            band[i, 0] = blank[0]
            for j in range(np.uint64(1 + len(numbers[0])), np.uint64(len(blank))):
                band[i, j] = blank[j]
        for j in range(len(numbers[0])):
            read(numbers, j, start, 0.0, values[: len(band)])
            for i in range(len(band)):
                band[i, np.uint64(1 + j)] = values[i]


@borrowing_kernel
def put_codes(codes: Array, records: Array, first: int) -> None:
    """Write each row of `codes` as a column of the records, from column `first` on."""
    for i in range(len(records)):
        for j in range(len(codes)):
            records[i, np.uint64(first + j)] = codes[j, i]


@borrowing_kernel
def take_numbers(records: Array, columns: Array) -> None:
    """Write the records' numbers and target as `columns`, which has a row for each."""
    for start in range(0, len(records), _BAND):
        for j in range(len(columns)):
            for i in range(np.uint64(start), np.uint64(min(start + _BAND, len(records)))):
                columns[j, i] = records[i, np.uint64(1 + j)]


@kernel
def point_to(entries: Sparse, bag: Array) -> None:
    """Write where each record's entries are. `bag` is the records' fields for one bag."""
    starts, codes, values = entries
    for i in range(len(bag)):
        bag[i, at.BAG_CODES] = np.int64(codes.ctypes.data) + 4 * starts[i]
        bag[i, at.BAG_VALUES] = np.int64(values.ctypes.data) + 8 * starts[i]
        bag[i, at.BAG_COUNT] = starts[i + 1] - starts[i]
