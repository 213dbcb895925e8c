"""One record's dense terms."""

import math

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import FAST, SETUP, SHIFT, SIZES, TERM, WORK
from streamreg.kernels.simd import LANES, fused, get, put, total, zeros


@helper
def fields_of(records: Array, layout: Array, i: int) -> tuple[int, int]:
    """Where a record's fields are, as `floats_at` takes it. A slice would check its bounds."""
    start = int(np.int64(records.ctypes.data)) + i * records.strides[0]
    return start + 8 * layout[SIZES, at.INPUTS], at.CODES


@helper
def is_valid_weight(weight: float) -> bool:
    return weight == at.PREDICT or at.LIGHTEST <= weight <= at.HEAVIEST


@helper
def expand(records: Array, state: Array, layout: Array, i: int) -> bool:
    """Compute the record's dense terms, and say whether its numbers are all in range."""
    numbers, width = layout[SIZES, at.NUMBERS], layout[SIZES, at.WIDTH]
    if layout[SIZES, at.FILLS]:
        for j in range(1, numbers + 1):
            state[WORK, j] = not np.isnan(records[i, j])  # For `update_fill`.
            if not state[WORK, j] and state[at.PRESENT, j]:
                records[i, j] = state[at.FILL, j]
    squares = zeros()
    for j in range(0, layout[SIZES, at.INPUTS], LANES):
        values = get(records, i, j)
        squares = fused(values, values, squares)
        put(state, TERM, j, values - get(state, SHIFT, j))
    if width > numbers + 2:  # The products come between the numbers and the target.
        state[TERM, width - 1] = state[TERM, numbers + 1]
        _multiply_out(state, layout, TERM)
    if not total(squares) < state[SETUP, at.LIMIT]:  # Otherwise all are surely in range.
        for j in range(1, numbers + 2):
            if not abs(records[i, j]) <= state[SETUP, at.LIMIT]:
                return False
    return True


@helper
def _multiply_out(state: Array, layout: Array, row: int) -> None:
    for m in range(layout[SIZES, at.NUMBERS] + 1, layout[SIZES, at.WIDTH] - 1):
        state[row, m] = state[row, layout[at.PARENT, m]] * state[row, layout[at.COLUMN, m] + 1]


@helper
def dense_scores(state: Array, layout: Array) -> tuple[float, float]:
    """The dense terms' part of the tracker's score, and of the main model's."""
    fast = main = zeros()
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        term = get(state, TERM, j)
        fast = fused(get(state, FAST, j), term, fast)
        main = fused(get(state, at.MAIN, j), term, main)
    return total(fast), total(main)


@helper
def begin(records: Array, state: Array, layout: Array, i: int) -> None:
    """Shift the columns by the first record, and start the tracker at its target."""
    target = layout[SIZES, at.NUMBERS] + 1
    for j in range(1, target + 1):
        state[SHIFT, j] = records[i, j] * state[at.MOVABLE, j]
    expand(records, state, layout, i)
    for j in range(layout[SIZES, at.PADDED]):
        state[at.LOW, j] = state[at.HIGH, j] = state[at.MEAN, j] = state[TERM, j]
    if layout[SIZES, at.LINK] == at.IDENTITY:
        state[FAST, 0] = state[SHIFT, target]


@helper
def move_shift(records: Array, state: Array, layout: Array, i: int) -> None:
    """At the second record, round the shift, so that a saved model does not reveal the first.

    It is rounded as coarsely as the two differ. No coefficient changes, as every term with a
    shifted column has been zero so far.
    """
    numbers, width = layout[SIZES, at.NUMBERS], layout[SIZES, at.WIDTH]
    for j in range(1, numbers + 2):
        m = j if j <= numbers else width - 1
        first, second = state[at.MEAN, m] + state[SHIFT, j], records[i, j]
        if state[at.MOVABLE, j] and first != second:
            grid = math.ldexp(1.0, math.frexp(first - second)[1])
            smaller = first if abs(first) < abs(second) else second  # The other may be wild.
            state[SHIFT, j] = shift = np.rint(smaller / grid) * grid + 0.0
            state[at.MEAN, m], state[TERM, m] = first - shift, second - shift
    _multiply_out(state, layout, at.MEAN)
    _multiply_out(state, layout, TERM)
    for m in range(width):
        state[at.LOW, m] = state[at.HIGH, m] = state[at.MEAN, m]


@helper
def update_fill(records: Array, state: Array, layout: Array, i: int) -> None:
    for j in range(1, layout[SIZES, at.NUMBERS] + 1):
        if state[WORK, j]:
            state[at.PRESENT, j] += 1
            state[at.FILL, j] += (records[i, j] - state[at.FILL, j]) / state[at.PRESENT, j]
