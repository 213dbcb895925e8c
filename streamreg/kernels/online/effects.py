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
from streamreg.kernels.formulas import Triple
from streamreg.kernels.intrinsics import array_at, floats_at, larger, prefetch_address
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
    clock = _clock(state)
    state[SETUP, at.LISTED_AT] = state[SCALARS, at.ROWS]
    for block in range(layout[SIZES, at.FIRST_BAG]):
        table, position = layout[at.TABLE, block], np.uint64(layout[at.POSITION, block])
        prefetch_address(table + _BYTES * int(records[ahead, position]))
        code = int(records[i, position])
        if code >= 0:
            value, prior = state[TERM, layout[at.MULTIPLIER, block]], _prior(state, layout, block)
            score += _list(state, count, table + _BYTES * code, block, value, prior, clock)
            count += 1
    for block in range(layout[SIZES, at.FIRST_BAG], layout[SIZES, at.BLOCKS]):
        table, position = layout[at.TABLE, block], layout[at.POSITION, block]
        codes = _codes_at(records[i, position], int(records[i, position + at.BAG_COUNT]))
        later = _codes_at(records[ahead, position], int(records[ahead, position + at.BAG_COUNT]))
        values = floats_at(records[i, position + at.BAG_VALUES], len(codes))
        prior = state[at.PRIOR, block]
        for k in range(len(codes)):
            if k < len(later):
                prefetch_address(table + _BYTES * later[k])
            score += _list(state, count, table + _BYTES * codes[k], block, values[k], prior, clock)
            count += 1
    return count, score


@helper
def _list(
    state: Array, count: int, address: int, block: int, value: float, prior: float, clock: Triple
) -> float:
    """Add a level to the record's list, and return its part of the score."""
    level = floats_at(*listed(state, count))
    effect, precision, variance = _effect(floats_at(address, FIELDS), prior, clock)
    level[at.ADDRESS], level[at.BLOCK], level[at.VALUE] = address, block, value
    level[at.EFFECT], level[at.OWN_PRIOR] = effect, prior
    level[at.TOTAL_PRECISION], level[at.DIRECTION] = precision, value * variance
    return effect * value


@helper
def listed(state: Array, k: int) -> tuple[int, int]:
    """Where the k-th level of the record at hand is, as `floats_at` takes it."""
    first = int(np.int64(state.ctypes.data)) + at.LISTED * state.strides[0]
    return first + 8 * at.LISTED_FIELDS * k, at.LISTED_FIELDS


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
def _clock(state: Array) -> Triple:
    """The rows so far, their inverse, and the rate of forgetting."""
    now = state[SCALARS, at.ROWS]
    return now, 1.0 / (now + 1.0), state[SETUP, at.HALVINGS]


@helper
def _effect(fields: Array, prior: float, clock: Triple) -> Triple:
    """A level's effect now, its precision with the prior's, and the inverse of that.

    Even without a half-life, early rows fade a little, as they met a model that knew less.
    """
    now, inverse, halvings = clock
    kept = 0.5 + 0.5 * (fields[at.SEEN] + 1.0) * inverse
    if halvings:
        kept *= np.exp2(max((fields[at.SEEN] - now) * halvings, -200.0))
    precision = kept * fields[at.PRECISION] + prior
    variance = 1.0 / precision
    return kept * fields[at.EVIDENCE] * variance, precision, variance


@borrowing_kernel
def read_effects(state: Array, layout: Array, block: int, table: Array, out: Array) -> None:
    """The effect of each level in a block's table."""
    prior = _prior(state, layout, block)
    for code in range(len(out)):
        out[code] = _effect(table[code], prior, _clock(state))[0]


@helper
def uncertainty(state: Array, count: int) -> float:
    """The variance of the levels' part of the score, in units of the noise's."""
    variance = 0.0
    for k in range(count):
        level = floats_at(*listed(state, k))
        variance += level[at.VALUE] * level[at.DIRECTION]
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
    now, weight = state[SETUP, at.LISTED_AT], 0.0 if layout[SIZES, at.EXACT] else weight
    for k in range(count):
        level = floats_at(*listed(state, k))
        fields, block = floats_at(level[at.ADDRESS], FIELDS), np.uint32(level[at.BLOCK])
        value, effect, direction = level[at.VALUE], level[at.EFFECT], level[at.DIRECTION]
        precision, prior = level[at.TOTAL_PRECISION], level[at.OWN_PRIOR]
        step, others = slope * direction, larger(reach - direction * value, 0.0)
        precision += curvature * value * value / (1.0 + curvature * others)
        if layout[SIZES, at.EXACT]:  # These only serve the tracker, whose steps must stay large.
            row = prior / state[at.PRIOR, block]
            precision = min(precision, prior + row / state[SETUP, at.STEP_FLOOR])
        fields[at.EVIDENCE] = (effect - step) * precision
        fields[at.PRECISION], fields[at.SEEN] = larger(precision - prior, 0.0), now
        fields[at.LEVEL_WEIGHT] += weight
        state[at.PRIOR_GRADIENT, block] -= step * effect * prior
        state[at.PRIOR_SQUARES, block] += (step * effect) ** 2 * prior * precision
    if int(state[SCALARS, at.ROWS]) % _PRIOR_ROWS == 0:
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
