"""The effects of levels, each learned from its own rows, in time that is constant for a record.

A level keeps a precision, which is the curvature of its rows so far, and its evidence, which is
that precision times the effect that they show. Its effect is evidence / (precision + prior), so a
rare level is shrunk towards zero. This is a Kalman filter with a diagonal covariance. Old rows fade
because each new one, and the prior, weighs more: the tables are in units of 1 / LEVEL_GROWTH.

Each block's prior follows the gradient of the progressive cost, so there is no rate to tune.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.formulas import Triple
from streamreg.kernels.intrinsics import array_at, floats_at, fma, larger, prefetch_address, smaller
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import FIELDS, SCALARS, SETUP, SIZES, TERM

FIRST_PRIOR = 8.0  # In rows.
_WEAKEST_PRIOR, _STRONGEST_PRIOR = 1e-2, 1e4
_PRIOR_ROWS = 48  # Between the prior's steps. Rows count by curvature, so rare events take more.
_PRIOR_RATE = 0.5
_AHEAD = 4  # Records. A level's fields are fetched this early, as they are seldom in the cache.
_BYTES = 8 * FIELDS
_codes_at = array_at("int32")


@helper
def level_of(records: Array, state: Array, layout: Array, i: int, block: int) -> tuple[int, float]:
    """The code of a record's level in a category's block, and the value that multiplies it."""
    code = records[np.uint64(i), np.uint64(layout[at.POSITION, block])]
    return int(code), state[TERM, np.uint64(layout[at.MULTIPLIER, block])]


@helper
def _row_precision(state: Array, layout: Array, block: int) -> float:
    """A row's worth of precision is the mean square of the term that multiplies the level."""
    m = np.uint64(layout[at.MULTIPLIER, block])
    square = state[at.VARIANCE, m] + state[at.MEAN, m] ** 2 + state[at.HELD, m] if m else 1.0
    return float(square * state[SCALARS, at.LEVEL_GROWTH])


@helper
def score_levels(records: Array, state: Array, layout: Array, i: int) -> tuple[float, float]:
    """The known levels' part of a record's score, and its variance in units of the noise's."""
    ahead, sums = min(i + _AHEAD, len(records) - 1), (0.0, 0.0)
    for block in range(layout[SIZES, at.FIRST_BAG]):
        table = layout[at.TABLE, block]
        prefetch_address(table + _BYTES * level_of(records, state, layout, ahead, block)[0])
        code, value = level_of(records, state, layout, i, block)
        if code >= 0:
            prior = state[at.PRIOR, block] * _row_precision(state, layout, block)
            sums = _add_level(sums, table + _BYTES * code, value, prior)
    for block in range(layout[SIZES, at.FIRST_BAG], layout[SIZES, at.BLOCKS]):
        table, position = layout[at.TABLE, block], layout[at.POSITION, block]
        codes = _codes_at(records[i, position], int(records[i, position + at.BAG_COUNT]))
        later = _codes_at(records[ahead, position], int(records[ahead, position + at.BAG_COUNT]))
        values = floats_at(records[i, position + at.BAG_VALUES], len(codes))
        prior = state[at.PRIOR, block] * state[SCALARS, at.LEVEL_GROWTH]
        for k in range(len(codes)):
            if k < len(later):
                prefetch_address(table + _BYTES * later[k])
            sums = _add_level(sums, table + _BYTES * codes[k], values[k], prior)
    return sums[0], sums[1] * state[SCALARS, at.LEVEL_GROWTH]


@helper
def _add_level(
    sums: tuple[float, float], address: int, value: float, prior: float
) -> tuple[float, float]:
    fields = floats_at(address, FIELDS)
    direction = value / (fields[at.PRECISION] + prior)
    return fma(direction, fields[at.EVIDENCE], sums[0]), fma(direction, value, sums[1])


@helper
def fade_levels(state: Array, layout: Array) -> None:
    """Even without a half-life, early rows fade a little, as they met a model that knew less."""
    growth = state[SCALARS, at.LEVEL_GROWTH] * state[SETUP, at.GROWTH_RATE]
    growth *= 1.0 + 0.5 / state[SCALARS, at.ROWS]
    if growth > at.MOST_GROWTH:
        growth /= at.MOST_GROWTH
        for block in range(layout[SIZES, at.BLOCKS]):
            table = floats_at(layout[at.TABLE, block], FIELDS * layout[at.CAPACITY, block])
            for k in range(len(table)):
                if table[k]:  # A page that was never written takes no memory.
                    table[k] = table[k] / at.MOST_GROWTH if abs(table[k]) > at.TINY else 0.0
    state[SCALARS, at.LEVEL_GROWTH] = growth


@helper
def learn_levels(
    records: Array,
    state: Array,
    layout: Array,
    i: int,
    slope: float,
    curvature: float,
    reach: float,
) -> None:
    """Step each of the record's levels. `reach` is the variance of its whole score."""
    growth = state[SCALARS, at.LEVEL_GROWTH]
    row = slope, curvature * growth, reach / growth  # These two in the tables' units.
    # The most rows that a level remembers. The limit keeps the tracker's steps large. It is not
    # needed where these are the main model's effects too, or a half-life says how fast they forget.
    most = at.HUGE
    if layout[SIZES, at.EXACT] or (state[SCALARS, at.TRACKING] and not state[SETUP, at.HALVINGS]):
        most = 0.5 / max(state[SETUP, at.LEAST_STEP], state[SETUP, at.FORGETTING])
    for block in range(layout[SIZES, at.FIRST_BAG]):
        code, value = level_of(records, state, layout, i, block)
        address = layout[at.TABLE, block] + _BYTES * code
        unit = _row_precision(state, layout, block)
        prior = state[at.PRIOR, block] * unit
        gradient, square = _step(address, value, prior, most * unit, growth, row)
        state[at.PRIOR_GRADIENT, block] -= gradient
        state[at.PRIOR_SQUARES, block] += square
    for block in range(layout[SIZES, at.FIRST_BAG], layout[SIZES, at.BLOCKS]):
        table, position = layout[at.TABLE, block], layout[at.POSITION, block]
        codes = _codes_at(records[i, position], int(records[i, position + at.BAG_COUNT]))
        values = floats_at(records[i, position + at.BAG_VALUES], len(codes))
        prior, gradients, squares = state[at.PRIOR, block] * growth, 0.0, 0.0
        for k in range(len(codes)):
            gradient, square = _step(
                table + _BYTES * codes[k], values[k], prior, most * growth, growth, row
            )
            gradients, squares = gradients + gradient, squares + square
        state[at.PRIOR_GRADIENT, block] -= gradients
        state[at.PRIOR_SQUARES, block] += squares
    state[SCALARS, at.PRIOR_CURVATURE] += curvature
    if state[SCALARS, at.PRIOR_CURVATURE] >= _PRIOR_ROWS:
        _move_priors(state, layout)


@helper
def _step(
    address: int, value: float, prior: float, most: float, growth: float, row: Triple
) -> tuple[float, float]:
    """Step a level, and return its parts of PRIOR_GRADIENT and PRIOR_SQUARES.

    The more uncertain the rest of a row's score is, the less the row tells about a level.
    """
    fields, (slope, curvature, reach) = floats_at(address, FIELDS), row
    total, square = fields[at.PRECISION] + prior, value * value
    variance, added = 1.0 / total, curvature * square
    # This is added / (1 + curvature · (reach − square · variance)), without waiting for `variance`.
    added *= total / larger(fma(total, fma(curvature, reach, 1.0), -added), total)
    effect = fields[at.EVIDENCE] * variance
    fields[at.PRECISION] = precision = smaller(fields[at.PRECISION] + added, most)
    fields[at.EVIDENCE] = fma(-slope * growth * value, variance, effect) * (precision + prior)
    shrinkage, gradient = prior * variance, slope * value * effect
    return gradient * shrinkage, gradient * shrinkage * gradient


@helper
def _move_priors(state: Array, layout: Array) -> None:
    """Step each prior by its gradient's t-value, which has no unit and no one row dominates.

    The standard error is overstated for a prior that hardly shrinks its levels, so it moves less.
    """
    state[SCALARS, at.PRIOR_CURVATURE] = 0.0
    state[SCALARS, at.PRIOR_STEPS] += 1
    steps = min(state[SCALARS, at.PRIOR_STEPS], np.log(2.0) / state[SETUP, at.FORGETTING])
    rate = _PRIOR_RATE / np.sqrt(4.0 + steps)
    for block in range(layout[SIZES, at.BLOCKS]):
        if 0 < state[at.PRIOR_SQUARES, block] < np.inf:
            t = state[at.PRIOR_GRADIENT, block] / np.sqrt(state[at.PRIOR_SQUARES, block])
            moved = state[at.PRIOR, block] * np.exp(-rate * t)
            state[at.PRIOR, block] = min(max(moved, _WEAKEST_PRIOR), _STRONGEST_PRIOR)
        state[at.PRIOR_GRADIENT, block] = state[at.PRIOR_SQUARES, block] = 0.0
