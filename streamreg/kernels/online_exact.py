"""Recursive least squares, for the online kernel."""

import numpy as np

from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.online_layout import HUGE, MAIN, SCALARS, SETUP, SIZES, TERM, TINY, WORK
from streamreg.kernels.online_terms import level_of
from streamreg.kernels.simd import LANES, fused, get, put, split, total, zeros


@helper
def least_squares(table: Array, state: Array, layout: Array, i: int, residual: float) -> None:
    """The rank-one update of the inverse and the coefficients (Plackett, 1950)."""
    padded = layout[SIZES, at.PADDED]
    state[SCALARS, at.GROWTH] *= state[SETUP, at.GROWTH_RATE]
    weight = table[layout[SIZES, at.NUMBERS] + 1, i] * state[SCALARS, at.GROWTH]
    for block in range(layout[SIZES, at.BLOCKS]):
        _admit(state, level_of(table, state, layout, i, block)[0], layout[at.MULTIPLIER, block])
    used = int(state[SCALARS, at.USED])

    for j in range(0, used, LANES):
        put(state, WORK, j, zeros())
    for m in range(0, padded, LANES):  # Four rows at a time, which share their loads and stores.
        a, b, c, d = split(get(state, TERM, m) - get(state, at.CENTRE, m))
        row = at.INVERSE + m
        for j in range(0, used, LANES):
            first = fused(a, get(state, row, j), b * get(state, row + 1, j))
            second = fused(c, get(state, row + 2, j), d * get(state, row + 3, j))
            put(state, WORK, j, get(state, WORK, j) + (first + second))
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = level_of(table, state, layout, i, block)
        _add_row(state, WORK, at.INVERSE + place, value, used)

    products = offset = zeros()
    for j in range(0, padded, LANES):
        centre, gain = get(state, at.CENTRE, j), get(state, WORK, j)
        products = products + gain * (get(state, TERM, j) - centre)
        offset = offset + gain * centre
    leverage = total(products)
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = level_of(table, state, layout, i, block)
        leverage += state[WORK, place] * value
    if not 0 <= leverage < HUGE:  # Rounding has spoilt the inverse.
        state[SCALARS, at.DUE] = 0
        return

    share = 1.0 / (1.0 / weight + leverage)
    _add_row(state, MAIN, WORK, share * residual, used)
    state[MAIN, 0] -= share * residual * total(offset)
    root = np.sqrt(share)  # Split between the two factors, it keeps the inverse exactly symmetric.
    for j in range(0, used, LANES):
        put(state, WORK, j, root * get(state, WORK, j))
    for m in range(0, used, LANES):
        a, b, c, d = split(zeros() - get(state, WORK, m))
        row = at.INVERSE + m
        for j in range(0, used, LANES):
            gain = get(state, WORK, j)
            put(state, row, j, fused(a, gain, get(state, row, j)))
            put(state, row + 1, j, fused(b, gain, get(state, row + 1, j)))
            put(state, row + 2, j, fused(c, gain, get(state, row + 2, j)))
            put(state, row + 3, j, fused(d, gain, get(state, row + 3, j)))


@helper
def _admit(state: Array, place: int, multiplier: int) -> None:
    """Give a level's term its prior, if it has not had one."""
    reach = max(-state[at.LOW, multiplier], state[at.HIGH, multiplier]) ** 2
    if state[at.INVERSE + place, place] == 0 and reach > TINY:
        row = state[SCALARS, at.GROWTH] * state[SCALARS, at.WEIGHT] / state[SCALARS, at.ROWS]
        state[at.INVERSE + place, place] = 1.0 / (at.LEVEL_PRIOR_ROWS * row * reach)
    state[SCALARS, at.USED] = max(state[SCALARS, at.USED], place + 1)


@helper
def _add_row(state: Array, to: int, row: int, times: float, count: int) -> None:
    for j in range(0, count, LANES):
        put(state, to, j, get(state, to, j) + times * get(state, row, j))
