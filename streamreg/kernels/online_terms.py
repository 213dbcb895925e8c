"""One record's terms and its score, for the online kernel."""

import math

import numpy as np

from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.losses import LOGISTIC
from streamreg.kernels.online_layout import FAST, HUGE, SETUP, SIZES, TERM, WORK
from streamreg.kernels.simd import LANES, get, total, zeros


@helper
def expand(table: Array, state: Array, layout: Array, i: int) -> bool:
    """Compute the record's dense terms, and say whether its values are all in range."""
    numbers, width = layout[SIZES, at.NUMBERS], layout[SIZES, at.WIDTH]
    if layout[SIZES, at.FILLS]:
        for j in range(numbers):
            state[WORK, j] = not np.isnan(table[j, i])  # For `update_fill`.
            if not state[WORK, j] and state[at.PRESENT, j]:
                table[j, i] = state[at.FILL, j]
    y, weight, limit = table[numbers, i], table[numbers + 1, i], state[SETUP, at.LIMIT]
    fine = (abs(y) <= limit) & ((weight == at.PREDICT) | (at.LIGHTEST <= weight <= at.HEAVIEST))
    for j in range(numbers):
        value = table[j, i]
        fine &= abs(value) <= limit
        state[TERM, j + 1] = value - state[at.SHIFT, j]
    for m in range(numbers + 1, width - 1):
        state[TERM, m] = state[TERM, layout[at.PARENT, m]] * state[TERM, layout[at.COLUMN, m] + 1]
    state[TERM, width - 1] = y - state[at.SHIFT, numbers]
    return bool(fine)


@helper
def level_of(table: Array, state: Array, layout: Array, i: int, block: int) -> tuple[int, float]:
    """The place and the value of a record's term in a block; the value is zero for a new level."""
    first = int(table[layout[SIZES, at.NUMBERS] + 2 + layout[at.FACTOR, block], i])
    if first < 0:
        return 0, 0.0
    return first + layout[at.OFFSET, block], state[TERM, layout[at.MULTIPLIER, block]]


@helper
def score_of(table: Array, state: Array, layout: Array, i: int, model: int) -> float:
    products = zeros()
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        products = products + get(state, model, j) * get(state, TERM, j)
    score = total(products)
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = level_of(table, state, layout, i, block)
        score += state[model, place] * value
    return score if abs(score) < HUGE else HUGE if score > 0 else -HUGE


@helper
def begin(table: Array, state: Array, layout: Array, i: int) -> float:
    """Shift the columns by the first record, start at its target, and return the new score."""
    numbers = layout[SIZES, at.NUMBERS]
    for j in range(numbers + 1):
        state[at.SHIFT, j] = table[j, i] * state[at.MOVABLE, j]
    expand(table, state, layout, i)
    for j in range(layout[SIZES, at.PADDED]):
        state[at.LOW, j] = state[at.HIGH, j] = state[at.MEAN, j] = state[TERM, j]
    if layout[SIZES, at.LOSS] != LOGISTIC:
        state[FAST, 0] = state[at.SHIFT, numbers]
    return float(state[FAST, 0])


@helper
def move_shift(table: Array, state: Array, layout: Array, i: int) -> None:
    """At the second record, round the shift as coarsely as the two differ: a file holds no row.

    No coefficient changes, as every term with a shifted column has been zero so far.
    """
    numbers, target = layout[SIZES, at.NUMBERS], layout[SIZES, at.WIDTH] - 1
    for j in range(numbers + 1):
        m = j + 1 if j < numbers else target
        first, second = state[at.MEAN, m] + state[at.SHIFT, j], table[j, i]
        if state[at.MOVABLE, j] and first != second:
            grid = math.ldexp(1.0, math.frexp(first - second)[1])
            smaller = first if abs(first) < abs(second) else second  # The other may be wild.
            state[at.SHIFT, j] = shift = np.rint(smaller / grid) * grid + 0.0
            state[at.MEAN, m], state[TERM, m] = first - shift, second - shift
    for m in range(numbers + 1, target):
        parent, column = layout[at.PARENT, m], layout[at.COLUMN, m] + 1
        state[at.MEAN, m] = state[at.MEAN, parent] * state[at.MEAN, column]
        state[TERM, m] = state[TERM, parent] * state[TERM, column]
    for m in range(target + 1):
        state[at.LOW, m] = state[at.HIGH, m] = state[at.MEAN, m]


@helper
def update_fill(table: Array, state: Array, layout: Array, i: int) -> None:
    for j in range(layout[SIZES, at.NUMBERS]):
        if state[WORK, j]:
            state[at.PRESENT, j] += 1
            state[at.FILL, j] += (table[j, i] - state[at.FILL, j]) / state[at.PRESENT, j]
