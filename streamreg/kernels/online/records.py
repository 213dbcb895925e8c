"""Encoded rows as the records that the online kernel takes."""

import numpy as np

from streamreg.kernels.columns import View, read
from streamreg.kernels.compiler import Array, kernel
from streamreg.kernels.entries import Sparse
from streamreg.kernels.online import layout as at

_BAND = 256  # Records that stay in the cache while their columns are written.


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


@kernel
def point_to(entries: Sparse, bag: Array) -> None:
    """Write where each record's entries are. `bag` is those of the records' columns."""
    starts, codes, values = entries
    for i in range(len(bag)):
        bag[i, at.BAG_CODES] = np.int64(codes.ctypes.data) + 4 * starts[i]
        bag[i, at.BAG_VALUES] = np.int64(values.ctypes.data) + 8 * starts[i]
        bag[i, at.BAG_COUNT] = starts[i + 1] - starts[i]
