"""From columns as they lie in memory to one float64 matrix, with a row for each column."""

from collections.abc import Callable

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel, summing_kernel
from streamreg.kernels.intrinsics import loader

TYPES = ("float64", "float32", "int64", "int32")
# A column is a row of five integers. The stride counts values, BITMAP is the address of Arrow's
# validity bits (zero for none), and BIT is the first row's.
ADDRESS, STRIDE, TYPE, BITMAP, BIT = range(5)


def _copier(dtype: str) -> Callable[[int, int, int, Array, Array], None]:
    load = loader(dtype)

    @helper
    def copy(address: int, stride: int, start: int, picks: Array, out: Array) -> None:
        if len(picks):
            for i in range(len(out)):
                out[i] = load(address, picks[i] * stride)
        elif stride == 1:
            for i in range(len(out)):
                out[i] = load(address, start + i)
        else:
            for i in range(len(out)):
                out[i] = load(address, (start + i) * stride)

    return copy


_copy_float64, _copy_float32, _copy_int64, _copy_int32 = map(_copier, TYPES)
_load_byte = loader("uint8")


@summing_kernel
def gather(columns: Array, chosen: Array, band: int, out: Array, check: Array) -> None:
    """Copy the `chosen` entries of each column, or all if that is empty, `band` rows at a time.

    A null becomes NaN. So does check[j], if column j holds a value that is not finite.
    """
    for start in range(0, out.shape[1], band):
        picks = chosen[start : start + band]
        for j in range(len(out)):
            address, stride, part = (
                columns[j, ADDRESS],
                columns[j, STRIDE],
                out[j, start : start + band],
            )
            if columns[j, TYPE] == 0:
                _copy_float64(address, stride, start, picks, part)
            elif columns[j, TYPE] == 1:
                _copy_float32(address, stride, start, picks, part)
            elif columns[j, TYPE] == 2:
                _copy_int64(address, stride, start, picks, part)
            else:
                _copy_int32(address, stride, start, picks, part)
            bitmap, first = columns[j, BITMAP], columns[j, BIT]
            for i in range(len(part) if bitmap else 0):
                bit = first + (picks[i] if len(picks) else start + i)
                if not int(_load_byte(bitmap, bit >> 3)) >> (bit & 7) & 1:
                    part[i] = np.nan
            probe = 0.0
            for i in range(len(part)):
                probe += part[i] * 0.0
            check[j] += probe


@kernel
def mark_gaps(values: Array, incomplete: Array) -> tuple[int, int]:
    """Set `incomplete` where a value is NaN. Returns how many are, and how many are infinite."""
    gaps = infinite = 0
    for i in range(len(values)):
        gap = np.isnan(values[i])
        incomplete[i] |= gap
        gaps += gap
        infinite += abs(values[i]) == np.inf
    return gaps, infinite


@kernel
def pick(matrix: Array, chosen: Array, out: Array) -> None:
    """out = matrix[:, chosen]. For rising positions, `out` may start where `matrix` does."""
    for j in range(len(matrix)):
        row, picked = matrix[j], out[j]
        for i in range(len(chosen)):
            picked[i] = row[np.uint64(chosen[i])]


@kernel
def deal(matrix: Array, order: Array, starts: Array, out: Array) -> None:
    """`pick` for each run of `order`, one after another in the flat `out`, in one read."""
    for j in range(len(matrix)):
        row = matrix[j]
        for k in range(len(starts) - 1):
            chosen = order[starts[k] : starts[k + 1]]
            picked = out[len(matrix) * starts[k] + j * len(chosen) :]
            for i in range(len(chosen)):
                picked[i] = row[np.uint64(chosen[i])]
