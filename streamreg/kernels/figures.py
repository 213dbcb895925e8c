"""The figures that describe numeric columns with gaps, from one read of each value."""

import numpy as np

from streamreg.kernels import distinct
from streamreg.kernels.columns import View, in_place_or_read, minus
from streamreg.kernels.compiler import Array, helper, kernel, summing_kernel
from streamreg.kernels.intrinsics import larger, smaller

Figures = tuple[Array, Array, Array]
"""For each column: its moments, alone and paired with the target; its range; its infinities."""

ALONE, PAIRED = range(2)
ROWS, MEAN_X, MEAN_Y, XX, YY, XY = range(6)  # The products are of deviations from the means.

_BAND = 2048  # Rows at a time, in the first-level cache.
_SMALL = 4096  # Whole numbers nearer to zero are tallied in an array, which is faster than hashing.


def no_figures(columns: int) -> Figures:
    ranges = np.tile([np.inf, -np.inf], (columns, 1))
    return np.zeros((columns, 2, 6)), ranges, np.zeros(columns, np.int64)


@kernel
def add(numbers: View, target: Array, figures: Figures, sketches: distinct.Sketch) -> None:
    """Take in some rows. NaN is missing, and `target` may be empty.

    A band is first taken as it is. Only if its sums are not finite are its gaps cut out.
    """
    moments, ranges, infinities = figures
    room, codes = np.empty((3, _BAND)), np.empty(_BAND, np.int64)
    tally = np.zeros(2 * _SMALL, np.int64)
    for j in range(len(moments)):
        sketch = sketches[0][j], sketches[1][j], sketches[2][j]
        tallied = False
        for start in range(0, numbers[2], _BAND):
            x = in_place_or_read(numbers, j, start, room[0, : min(_BAND, numbers[2] - start)])
            if len(target) and not _add_pairs(moments[j, PAIRED], x, target[start:]):
                kept = _keep_pairs(x, target[start:], room[1], room[2])
                _add_pairs(moments[j, PAIRED], room[1, :kept], room[2])
            if not _add_values(moments[j, ALONE], ranges[j], x):
                infinities[j] += _count_infinities(x)
                x = room[1, : _keep_pairs(x, x, room[1], room[1])]
                _add_values(moments[j, ALONE], ranges[j], x)
            if _are_small_integers(x):
                tallied = True
                for i in range(len(x)):
                    tally[np.uint64(int(x[i]) + _SMALL)] += 1
            else:
                distinct.count(sketch, x.view(np.int64), codes[:0], codes)
        if tallied:
            _move_tally(tally, ranges[j], sketch)


@kernel
def _move_tally(tally: Array, extent: Array, sketch: distinct.Sketch) -> None:
    """Count the tallied numbers in the sketch, and clear the tally. All lie within `extent`."""
    low, high = int(max(extent[0], -_SMALL)), int(min(extent[1], _SMALL - 1))
    counts = tally[low + _SMALL : high + _SMALL + 1]
    found = np.flatnonzero(counts)
    keys = (found + low).astype(np.float64).view(np.int64)
    distinct.count(sketch, keys, counts[found], np.empty_like(keys))
    counts[:] = 0


@helper
def _are_small_integers(x: Array) -> bool:
    if not len(x) or x[0] != np.floor(x[0]):  # Which spares most other columns the loop.
        return False
    others = 0
    for i in range(len(x)):
        others += (x[i] != np.floor(x[i])) | (abs(x[i]) >= _SMALL)
    return not others


@kernel
def merge(figures: Figures, other: Figures) -> None:
    moments, ranges, infinities = figures
    for j in range(len(moments)):
        for side in (ALONE, PAIRED):
            rows, mean_x, mean_y, xx, yy, xy = other[0][j, side]
            _merge_moments(moments[j, side], rows, mean_x, mean_y, xx, yy, xy)
        _widen(ranges[j], other[1][j, 0], other[1][j, 1])
        infinities[j] += other[2][j]


@summing_kernel
def _add_values(moments: Array, extent: Array, x: Array) -> bool:
    """Returns whether they were all finite; if not, it adds nothing.

    The sums are about the first value, so that a large mean does not cancel their digits.
    """
    first, total, xx, low, high = x[0] if len(x) else 0.0, 0.0, 0.0, np.inf, -np.inf
    for i in range(len(x)):
        dx = minus(x[i], first)
        total, xx, low, high = total + dx, xx + dx * dx, smaller(low, x[i]), larger(high, x[i])
    if not _is_finite(total) and _has_gaps(x):
        return False
    mean = total / len(x)
    _merge_moments(moments, len(x), first + mean, 0.0, xx - total * mean, 0.0, 0.0)
    _widen(extent, low, high)
    return True


@summing_kernel
def _add_pairs(moments: Array, x: Array, y: Array) -> bool:
    """As `_add_values`, for each value of x with that of y."""
    first_x, first_y = (x[0], y[0]) if len(x) else (0.0, 0.0)
    sum_x, sum_y, xx, yy, xy = 0.0, 0.0, 0.0, 0.0, 0.0
    for i in range(len(x)):
        dx, dy = minus(x[i], first_x), minus(y[i], first_y)
        sum_x, sum_y, xx, yy, xy = sum_x + dx, sum_y + dy, xx + dx * dx, yy + dy * dy, xy + dx * dy
    if not _is_finite(sum_x + sum_y) and (_has_gaps(x) or _has_gaps(y[: len(x)])):
        return False
    mean_x, mean_y = sum_x / len(x), sum_y / len(x)
    xx, yy, xy = xx - sum_x * mean_x, yy - sum_y * mean_y, xy - sum_x * mean_y
    _merge_moments(moments, len(x), first_x + mean_x, first_y + mean_y, xx, yy, xy)
    return True


@helper
def _is_finite(value: float) -> bool:
    """np.isfinite tests x − x, which a kernel that may reorder sums can take for zero."""
    return abs(value) < np.inf


@helper
def _has_gaps(x: Array) -> bool:
    """A sum that is not finite may also have overflowed."""
    for value in x:  # noqa: SIM110 (numba has no generator expressions)
        if not _is_finite(value):
            return True
    return False


@helper
def _keep_pairs(x: Array, y: Array, kept_x: Array, kept_y: Array) -> int:
    """Copy the rows in which both are finite, and return how many they are."""
    kept = 0
    for i in range(len(x)):
        kept_x[np.uint64(kept)], kept_y[np.uint64(kept)] = x[i], y[i]
        kept += _is_finite(x[i]) & _is_finite(y[i])
    return kept


@helper
def _count_infinities(x: Array) -> int:
    count = 0
    for i in range(len(x)):
        count += abs(x[i]) == np.inf
    return count


@helper
def _widen(extent: Array, low: float, high: float) -> None:
    extent[0], extent[1] = min(extent[0], low), max(extent[1], high)


@helper
def _merge_moments(
    moments: Array, rows: float, mean_x: float, mean_y: float, xx: float, yy: float, xy: float
) -> None:
    """The pairwise update of Chan, Golub and LeVeque (1979)."""
    if rows:
        share = rows / (moments[ROWS] + rows)
        dx, dy, weight = mean_x - moments[MEAN_X], mean_y - moments[MEAN_Y], moments[ROWS] * share
        moments[ROWS] += rows
        moments[MEAN_X] += share * dx
        moments[MEAN_Y] += share * dy
        moments[XX] += xx + weight * dx * dx
        moments[YY] += yy + weight * dy * dy
        moments[XY] += xy + weight * dx * dy
