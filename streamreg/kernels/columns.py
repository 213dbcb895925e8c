"""Reading columns where they lie in memory, whatever their type, as float64."""

from functools import cache

import numpy as np
from numba import types

from streamreg.kernels.addresses import address_of, caller
from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel, summing_kernel
from streamreg.kernels.intrinsics import floats_at, larger, smaller, value_at

TYPES = ("float64", "float32", "int64", "int32")
# The stride counts values, the type is a place in TYPES, and the reader is from `reader_of`.
ADDRESS, STRIDE, TYPE, READER = range(4)

View = tuple[Array, Array, int]
"""Those four integers for each column; the rows' positions (empty for all); the rows' count."""

Span = tuple[int, int]  # An address, and the bytes from one row to the next.

MEAN, SQUARES, LOW, HIGH, FRACTIONAL = range(5)  # The rows of the table that `describe` returns.

_BAND = 1024  # Rows described at a time, in the first-level cache.


@borrowing_kernel
def _copy(column: Array, wanted: tuple[int, int, Array, float], out: Array) -> None:
    """`column` gives only the type and the address of the first value."""
    stride, start, rows, shift = wanted
    if len(rows) and stride == 1:
        for i in range(len(out)):
            out[i] = value_at(column, rows[np.uint64(start + i)]) - shift
    elif len(rows):
        for i in range(len(out)):
            out[i] = value_at(column, rows[np.uint64(start + i)] * stride) - shift
    elif stride == 1:
        for i in range(len(out)):
            out[i] = value_at(column, start + i) - shift
    else:
        for i in range(len(out)):
            out[i] = value_at(column, (start + i) * stride) - shift


_WANTED = types.Tuple((types.int64, types.int64, types.int64[::1], types.float64))
_call_copy = caller((types.float64[::1], _WANTED, types.float64[::1]), types.none)


@cache
def reader_of(kind: int) -> int:
    """The READER of a type: the address of its `_copy`, which is compiled only if it occurs."""
    column = getattr(types, TYPES[kind])[::1]
    return address_of(_copy, (column, _WANTED, types.float64[::1]), types.none)


@borrowing_kernel
def read(numbers: View, column: int, start: int | np.int64, shift: float, out: Array) -> None:
    """Fill `out` with a column's values from row `start` on, less `shift`."""
    table, rows, _ = numbers
    wanted = table[column, STRIDE], np.int64(start), rows, shift
    _call_copy(table[column, READER], floats_at(table[column, ADDRESS], 0), wanted, out)


@borrowing_kernel
def gather(numbers: View, out: Array) -> None:
    """Copy each column into a row of `out`. It goes in bands, as columns may share cache lines."""
    for start in range(0, out.shape[1], _BAND):
        for j in range(len(out)):
            read(numbers, j, start, 0.0, out[j, start : start + _BAND])


@kernel
def deal(numbers: View, order: Array, starts: Array, out: Array) -> None:
    """Copy the rows at order[starts[k] : starts[k + 1]] into a matrix, for each k.

    The matrices have a row for each column, and follow each other in the flat `out`.
    """
    width, room = len(numbers[0]), np.empty(numbers[2])
    for j in range(width):
        column = in_place_or_read(numbers, j, np.int64(0), room)
        for k in range(len(starts) - 1):
            chosen = order[starts[k] : starts[k + 1]]
            picked = out[width * starts[k] + j * len(chosen) :]
            for i in range(len(chosen)):
                picked[i] = column[np.uint64(chosen[i])]


@summing_kernel
def describe(numbers: View, weights: Array, weight: float) -> Array:
    """For each column: weighted mean, sum of squared deviations, min, max, and any fraction.

    Squares are summed about the first value and then corrected. Where the correction would cancel
    more than six bits, they are summed again about the mean. A value that is not finite makes them
    NaN, and leaves the column's other figures undefined.
    """
    width, rows = len(numbers[0]), numbers[2]
    out, band = np.zeros((5, width)), np.empty(_BAND)
    mean, squares, low, high, fractional = out[0], out[1], out[2], out[3], out[4]
    for j in range(width):
        read(numbers, j, np.int64(0), 0.0, band[:1])
        mean[j] = low[j] = high[j] = band[0]
    for _ in range(2):
        sums = np.zeros((2, width))
        for start in range(0, rows, _BAND):
            room, own = band[: min(_BAND, rows - start)], weights[start:]
            for j in range(width):
                values = in_place_or_read(numbers, j, start, room)
                centre, least, most, first, second = mean[j], low[j], high[j], 0.0, 0.0
                for i in range(len(values)):
                    least, most = smaller(least, values[i]), larger(most, values[i])
                    gap = minus(values[i], centre)
                    weighted = own[i] * gap if len(own) else gap
                    first, second = first + weighted, second + weighted * gap
                low[j], high[j] = least, most
                sums[0, j] += first
                sums[1, j] += second
                if not fractional[j]:
                    fractional[j] = has_fraction(numbers, j, values)
        cancelled = False
        for j in range(width):
            mean[j] += sums[0, j] / weight
            squares[j] = minus(sums[1, j], sums[0, j] * (sums[0, j] / weight))
            cancelled |= has_cancelled(squares[j], sums[1, j])
            squares[j] = 0.0 if squares[j] < 0 else squares[j]
        if not cancelled:
            break
    return out


@helper
def has_cancelled(squares: float, uncorrected: float) -> bool:
    """Whether moving a sum of squares to the mean has cost it more than six bits."""
    return 64 * squares < uncorrected


@helper
def has_fraction(numbers: View, column: int, values: Array) -> bool:
    """Whether any of these values of a column is not a whole number."""
    found = False
    for i in range(len(values) if numbers[0][column, TYPE] < 2 else 0):
        found |= values[i] != np.floor(values[i])
    return found


@helper
def locate(numbers: View, column: int, start: int, count: int) -> Span:
    """Roughly where `count` of a column's rows lie. That is for prefetching, so it may overrun."""
    table, rows, _ = numbers
    step = table[column, STRIDE] * (4 if table[column, TYPE] % 2 else 8)
    if start + count < len(rows):
        first, last = rows[np.uint64(start)], rows[np.uint64(start + count)]
        return table[column, ADDRESS] + step * first, int(step * (last - first) / count) + 1
    return table[column, ADDRESS] + step * start, step


@helper
def is_in_place(numbers: View, column: int) -> bool:
    """Whether a column is consecutive float64 values, so that it needs no copy."""
    table, rows, _ = numbers
    return bool(table[column, TYPE] == 0 and table[column, STRIDE] == 1 and not len(rows))


@helper
def in_place_or_read(numbers: View, column: int, start: int | np.int64, room: Array) -> Array:
    """A column's values from row `start` on: where they lie if possible, or else in `room`."""
    if is_in_place(numbers, column):
        return floats_at(numbers[0][column, ADDRESS] + 8 * start, len(room))
    read(numbers, column, start, 0.0, room)
    return room


@helper
def minus(a: float, b: float) -> float:
    """a − b, for a `summing_kernel`, which would otherwise turn Σ(a − b) into Σa − Σb."""
    return a - b
