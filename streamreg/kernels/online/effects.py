"""The effects of levels, each learned from its own rows, in time that is constant for a record.

A level keeps a precision, which is the curvature of its rows so far, and its evidence, which is
that precision times the effect that they show. Its effect is evidence / (precision + prior), so a
rare level is shrunk towards zero. This is a Kalman filter with a diagonal covariance. Forgetting
fades both sums, and waits until the level is next needed.

Each block's prior follows the gradient of the progressive cost, so there is no rate to tune.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.entries import Sparse
from streamreg.kernels.intrinsics import array_at, floats_at, prefetch_address
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import FIELDS, SCALARS, SETUP, SIZES, TERM

FIRST_PRIOR = 8.0  # In rows.
_WEAKEST_PRIOR, _STRONGEST_PRIOR = 1e-2, 1e4
_PRIOR_ROWS = 64  # Between the prior's steps.
_PRIOR_RATE = 0.5
_AHEAD = 2  # Records. A level's fields are fetched this early, as they are seldom in the cache.
_BYTES = 8 * FIELDS
_codes_at = array_at("int32")


@helper
def find_levels(records: Array, state: Array, layout: Array, i: int) -> tuple[int, float]:
    """List the record's known levels in `state`. Returns their count and their effects' sum."""
    ahead, count, score = min(i + _AHEAD, len(records) - 1), 0, 0.0
    for block in range(layout[SIZES, at.FIRST_BAG]):
        table, position = layout[at.TABLE, block], layout[at.POSITION, block]
        prefetch_address(table + _BYTES * int(records[ahead, position]))
        code = int(records[i, position])
        if code >= 0:
            value, prior = state[TERM, layout[at.MULTIPLIER, block]], _prior(state, layout, block)
            score += _list(state, count, table + _BYTES * code, block, value, prior)
            count += 1
    for block in range(layout[SIZES, at.FIRST_BAG], layout[SIZES, at.BLOCKS]):
        table, position = layout[at.TABLE, block], layout[at.POSITION, block]
        codes = _codes_at(records[i, position], int(records[i, position + at.BAG_COUNT]))
        later = _codes_at(records[ahead, position], int(records[ahead, position + at.BAG_COUNT]))
        values = floats_at(records[i, position + at.BAG_VALUES], len(codes))
        for k in range(len(codes)):
            if k < len(later):
                prefetch_address(table + _BYTES * later[k])
            prior = state[at.PRIOR, block]
            score += _list(state, count, table + _BYTES * codes[k], block, values[k], prior)
            count += 1
    return count, score


@helper
def _list(state: Array, k: int, address: int, block: int, value: float, prior: float) -> float:
    """Enter a level as the record's k-th, and return its part of the score."""
    effect, precision = _effect(state, floats_at(address, FIELDS), prior)
    state[at.LEVEL_AT, k], state[at.LEVEL_BLOCK, k] = address, block
    state[at.LEVEL_VALUE, k], state[at.LEVEL_EFFECT, k] = value, effect
    state[at.LEVEL_PRECISION, k], state[at.LEVEL_PRIOR, k] = precision, prior
    return effect * value


@kernel
def point_to(entries: Sparse, bag: Array) -> None:
    """Write where each record's entries are. `bag` is those of the records' columns."""
    starts, codes, values = entries
    for i in range(len(bag)):
        bag[i, at.BAG_CODES] = np.int64(codes.ctypes.data) + 4 * starts[i]
        bag[i, at.BAG_VALUES] = np.int64(values.ctypes.data) + 8 * starts[i]
        bag[i, at.BAG_COUNT] = starts[i + 1] - starts[i]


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
