"""Recursive least squares, for the online kernel."""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.intrinsics import floats_at
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.effects import listed
from streamreg.kernels.online.layout import HUGE, MAIN, SCALARS, SETUP, SIZES, TERM, TINY, WORK
from streamreg.kernels.simd import LANES, fused, get, put, split, total, zeros


@helper
def level_score(state: Array, count: int) -> float:
    """The levels' part of the record's score. One that has no place yet adds nothing."""
    score = 0.0
    for k in range(count):
        place, value = _level(state, k)
        score += state[MAIN, place] * value if place else 0.0
    return score


@helper
def _level(state: Array, k: int) -> tuple[int, float]:
    level = floats_at(*listed(state, k))
    return int(floats_at(level[at.ADDRESS], at.FIELDS)[at.PLACE]), level[at.VALUE]


@helper
def least_squares(state: Array, layout: Array, count: int, weight: float, residual: float) -> None:
    """The rank-one update of the inverse and the coefficients (Plackett, 1950)."""
    padded = layout[SIZES, at.PADDED]
    state[SCALARS, at.GROWTH] *= state[SETUP, at.GROWTH_RATE]
    weight *= state[SCALARS, at.GROWTH]
    for k in range(count):
        level = floats_at(*listed(state, k))
        multiplier = layout[at.MULTIPLIER, int(level[at.BLOCK])]
        _admit(state, floats_at(level[at.ADDRESS], at.FIELDS), multiplier)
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
    for k in range(count):
        place, value = _level(state, k)
        _add_row(state, WORK, at.INVERSE + place, value, used)

    products = offset = zeros()
    for j in range(0, padded, LANES):
        centre, gain = get(state, at.CENTRE, j), get(state, WORK, j)
        products = products + gain * (get(state, TERM, j) - centre)
        offset = offset + gain * centre
    leverage = total(products)
    for k in range(count):
        place, value = _level(state, k)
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
def _admit(state: Array, fields: Array, multiplier: int) -> None:
    """Give a level its place and its prior, if it has not had them."""
    if not fields[at.PLACE]:
        fields[at.PLACE] = state[SCALARS, at.USED]
        state[SCALARS, at.USED] += 1
    place = int(fields[at.PLACE])
    reach = max(-state[at.LOW, multiplier], state[at.HIGH, multiplier]) ** 2
    if state[at.INVERSE + place, place] == 0 and reach > TINY:
        row = state[SCALARS, at.GROWTH] * state[SCALARS, at.TOTAL] / state[SCALARS, at.ROWS]
        state[at.INVERSE + place, place] = 1.0 / (at.LEVEL_PRIOR_ROWS * row * reach)


@helper
def _add_row(state: Array, to: int, row: int, times: float, count: int) -> None:
    for j in range(0, count, LANES):
        put(state, to, j, get(state, to, j) + times * get(state, row, j))
