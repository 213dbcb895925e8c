"""The effects of levels, each learned from its own rows, in time that is constant for a record.

A level keeps a precision, which is the curvature of its rows so far, and its evidence, which is
that precision times the effect that they show. Its effect is evidence / (precision + prior), so a
rare level is shrunk towards zero. This is a Kalman filter with a diagonal covariance. Forgetting
fades both sums, and waits until the level is next needed.

Each block's prior follows the gradient of the progressive cost, so there is no rate to tune.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.intrinsics import floats_at, prefetch_address
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import FIELDS, SCALARS, SETUP, SIZES, TERM

FIRST_PRIOR = 8.0  # In rows.
_WEAKEST_PRIOR, _STRONGEST_PRIOR = 1e-2, 1e4
_PRIOR_ROWS = 64  # Between the prior's steps.
_PRIOR_RATE = 0.5
_AHEAD = 2  # Records. A level's fields are fetched this early, as they are seldom in the cache.


@helper
def find_levels(records: Array, state: Array, layout: Array, i: int) -> tuple[int, float]:
    """List the record's known levels in `state`. Returns their count and their effects' sum."""
    first, ahead = layout[SIZES, at.INPUTS] + at.CODES, min(i + _AHEAD, len(records) - 1)
    count, score = 0, 0.0
    for block in range(layout[SIZES, at.BLOCKS]):
        table, column = layout[at.TABLE, block], first + layout[at.FACTOR, block]
        prefetch_address(table + 8 * FIELDS * int(records[ahead, column]))
        code = int(records[i, column])
        if code >= 0:
            value, prior = state[TERM, layout[at.MULTIPLIER, block]], _prior(state, layout, block)
            effect, precision = _effect(state, floats_at(table + 8 * FIELDS * code, FIELDS), prior)
            state[at.LEVEL_AT, count] = table + 8 * FIELDS * code
            state[at.LEVEL_BLOCK, count], state[at.LEVEL_VALUE, count] = block, value
            state[at.LEVEL_EFFECT, count], state[at.LEVEL_PRIOR, count] = effect, prior
            state[at.LEVEL_PRECISION, count] = precision
            count, score = count + 1, score + effect * value
    return count, score


@helper
def _prior(state: Array, layout: Array, block: int) -> float:
    """A row's worth of precision is the mean square of the term that multiplies the level."""
    m = layout[at.MULTIPLIER, block]
    if m == 0:
        return float(state[at.PRIOR, block])
    square = state[at.VARIANCE, m] + state[at.MEAN, m] ** 2 + state[at.HELD, m]
    return float(state[at.PRIOR, block] * square)


@helper
def _effect(state: Array, fields: Array, prior: float) -> tuple[float, float]:
    """A level's effect now, and its precision with the prior's.

    Even without a half-life, early rows fade a little, as they met a model that knew less.
    """
    now = state[SCALARS, at.ROWS]
    kept = 0.5 + 0.5 * (fields[at.SEEN] + 1.0) * (1.0 / (now + 1.0))
    if state[SETUP, at.HALVINGS]:
        kept *= np.exp2(max((fields[at.SEEN] - now) * state[SETUP, at.HALVINGS], -200.0))
    precision = kept * fields[at.PRECISION] + prior
    return kept * fields[at.EVIDENCE] / precision, precision


@borrowing_kernel
def read_effects(state: Array, layout: Array, block: int, table: Array, out: Array) -> None:
    """The effect of each level in a block's table."""
    prior = _prior(state, layout, block)
    for code in range(len(out)):
        out[code] = _effect(state, table[code], prior)[0]


@helper
def uncertainty(state: Array, count: int) -> float:
    """The variance of the levels' part of the score, in units of the noise's."""
    variance = 0.0
    for k in range(count):
        variance += state[at.LEVEL_VALUE, k] ** 2 / state[at.LEVEL_PRECISION, k]
    return variance


@helper
def learn_levels(
    state: Array,
    layout: Array,
    count: int,
    slope: float,
    curvature: float,
    reach: float,
    weight: float,
) -> None:
    """Step each of the record's levels. `reach` is the variance of its whole score.

    A row tells a level the less, the more uncertain the rest of its score is.
    """
    now, weight = state[SCALARS, at.ROWS], 0.0 if layout[SIZES, at.EXACT] else weight
    for k in range(count):
        fields, block = floats_at(state[at.LEVEL_AT, k], at.FIELDS), int(state[at.LEVEL_BLOCK, k])
        value, effect = state[at.LEVEL_VALUE, k], state[at.LEVEL_EFFECT, k]
        precision, prior = state[at.LEVEL_PRECISION, k], state[at.LEVEL_PRIOR, k]
        direction = value / precision
        step, others = slope * direction, max(reach - direction * value, 0.0)
        precision += curvature * value * value / (1.0 + curvature * others)
        fields[at.EVIDENCE] = (effect - step) * precision
        fields[at.PRECISION], fields[at.SEEN] = max(precision - prior, 0.0), now
        fields[at.LEVEL_WEIGHT] += weight
        state[at.PRIOR_GRADIENT, block] -= step * effect * prior
        state[at.PRIOR_SQUARES, block] += (step * effect) ** 2 * prior * precision
    if int(now) % _PRIOR_ROWS == 0:
        _move_priors(state, layout)


@helper
def _move_priors(state: Array, layout: Array) -> None:
    """Each step is by the gradient's t-value, so it depends on no unit and on no one row.

    Its standard error is overstated for a level that the prior hardly shrinks, which has no say.
    """
    rows = min(state[SCALARS, at.ROWS], 1.0 / state[SETUP, at.HALVINGS] * _PRIOR_ROWS)
    rate = _PRIOR_RATE / np.sqrt(4.0 + rows / _PRIOR_ROWS)
    for block in range(layout[SIZES, at.BLOCKS]):
        if 0 < state[at.PRIOR_SQUARES, block] < np.inf:
            t = state[at.PRIOR_GRADIENT, block] / np.sqrt(state[at.PRIOR_SQUARES, block])
            moved = state[at.PRIOR, block] * np.exp(-rate * t)
            state[at.PRIOR, block] = min(max(moved, _WEAKEST_PRIOR), _STRONGEST_PRIOR)
        state[at.PRIOR_GRADIENT, block] = state[at.PRIOR_SQUARES, block] = 0.0
