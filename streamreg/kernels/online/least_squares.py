"""Recursive least squares, for the online kernel."""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.intrinsics import array_at
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.effects import level_of
from streamreg.kernels.online.layout import HUGE, MAIN, SCALARS, SETUP, SIZES, TERM, TINY, WORK
from streamreg.kernels.simd import LANES, fused, get, put, split, total, zeros

_MOST_GROWTH = 16.0  # Between rebuilds, during which the prior is forgotten like any row.
_places_at = array_at("int64")


@helper
def level_score(records: Array, state: Array, layout: Array, i: int) -> float:
    """The levels' part of the record's score. One that has no place yet adds nothing."""
    score = 0.0
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = _placed(records, state, layout, i, block)
        score += state[MAIN, place] * value if place else 0.0
    return score


@helper
def _placed(records: Array, state: Array, layout: Array, i: int, block: int) -> tuple[int, float]:
    code, value = level_of(records, state, layout, i, block)
    return _places_at(layout[at.PLACES, block] + 8 * code, 1)[0] if code >= 0 else 0, value


@helper
def least_squares(records: Array, state: Array, layout: Array, i: int, residual: float) -> bool:
    """The rank-one update of the inverse and the coefficients (Plackett, 1950).

    Returns whether a rebuild is due.
    """
    padded, blocks = layout[SIZES, at.PADDED], layout[SIZES, at.BLOCKS]
    state[SCALARS, at.GROWTH] *= state[SETUP, at.GROWTH_RATE]
    records[i, layout[SIZES, at.INPUTS] + at.ROW_GROWTH] = growth = state[SCALARS, at.GROWTH]
    weight = growth * records[i, layout[SIZES, at.INPUTS] + at.WEIGHT]
    for block in range(blocks):
        _admit(state, layout, block, level_of(records, state, layout, i, block)[0])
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
    for block in range(blocks):
        place, value = _placed(records, state, layout, i, block)
        _add_row(state, WORK, at.INVERSE + place, value, used)

    products = offset = zeros()
    for j in range(0, padded, LANES):
        centre, gain = get(state, at.CENTRE, j), get(state, WORK, j)
        products = products + gain * (get(state, TERM, j) - centre)
        offset = offset + gain * centre
    leverage = total(products)
    for block in range(blocks):
        place, value = _placed(records, state, layout, i, block)
        leverage += state[WORK, place] * value
    if not 0 <= leverage < HUGE:  # Rounding has spoilt the inverse.
        return True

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
    is_due = state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE] or growth > _MOST_GROWTH
    return bool(is_due or used > state[SETUP, at.MOST_PLACES])


@helper
def _admit(state: Array, layout: Array, block: int, code: int) -> None:
    """Give a new level its place and its prior."""
    places = _places_at(layout[at.PLACES, block], layout[at.CAPACITY, block])
    if not places[code]:
        places[code] = state[SCALARS, at.USED]
        state[SCALARS, at.USED] += 1
    place, multiplier = places[code], layout[at.MULTIPLIER, block]
    reach = max(-state[at.LOW, multiplier], state[at.HIGH, multiplier]) ** 2
    if state[at.INVERSE + place, place] == 0 and reach > TINY:
        row = state[SCALARS, at.GROWTH] * state[SCALARS, at.TOTAL] / state[SCALARS, at.ROWS]
        state[at.INVERSE + place, place] = 1.0 / (at.LEVEL_PRIOR_ROWS * row * reach)


@helper
def _add_row(state: Array, to: int, row: int, times: float, count: int) -> None:
    for j in range(0, count, LANES):
        put(state, to, j, get(state, to, j) + times * get(state, row, j))
