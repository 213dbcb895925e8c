"""Scoring one record, and learning from it.

A tracker takes implicit gradient steps (Toulis and Airoldi, 2017) on standardized dense terms,
jointly with the levels' `effects`. The main model is the tracker's running average, or recursive
least squares. The tracker answers only while its recent cost is clearly lower, as it is after a
sudden change.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.formulas import Triple, call_formula
from streamreg.kernels.online import gains, scales
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.effects import fade_levels, learn_levels, score_levels
from streamreg.kernels.online.layout import FAST, MAIN, SCALARS, SETUP, SIZES, WORK
from streamreg.kernels.online.least_squares import least_squares, level_score
from streamreg.kernels.online.terms import begin, dense_scores, move_shift, update_fill
from streamreg.kernels.simd import LANES, fused, get, put

_CONTEST_RATE = 1 / 64  # How quickly the two models' recent costs follow the rows.
_CLEARLY = 0.88  # Over so few rows, noise alone seldom gives the tracker this share of the cost.
_SHORT_AVERAGE = 256.0  # Rows. The average is cut back to these while the tracker answers.
_MOST_RISE = 1.5  # Of the log of a prediction at one record, so a wild target does little harm.
_SURE = 4.0  # In log-odds: a step may take the score this far past even, towards the row's class.
_SUDDEN = 1.01  # With more growth than this at one record, the levels' effects are read again.


@helper
def scores(records: Array, state: Array, layout: Array, i: int, offset: float) -> Triple:
    """An expanded record's scores by the tracker and the main model, and its levels' variance."""
    fast, main = dense_scores(state, layout)
    variance = 0.0
    if layout[SIZES, at.BLOCKS]:
        effects, variance = score_levels(records, state, layout, i)
        fast += effects
        main += level_score(records, state, layout, i) if layout[SIZES, at.EXACT] else effects
    return _bounded(state, fast + offset), _bounded(state, main + offset), variance


@helper
def _bounded(state: Array, score: float) -> float:
    largest = state[SETUP, at.LARGEST_SCORE]
    return score if abs(score) < largest else largest if score > 0 else -largest


@helper
def learn(
    records: Array,
    state: Array,
    layout: Array,
    i: int,
    y: float,
    offset: float,
    scored: Triple,
    derivatives: Triple,
    main_cost: float,
) -> bool:
    """Learn from a record, given its `scores` and the loss's derivatives at the tracker's.

    Returns whether a rebuild of least squares is due.
    """
    (fast, main, variance), (fast_cost, slope, curvature) = scored, derivatives
    weight, exact = records[i, layout[SIZES, at.INPUTS] + at.WEIGHT], layout[SIZES, at.EXACT]
    is_first = state[SCALARS, at.ROWS] == 0
    share, importance = _count_row(records, state, layout, i, weight)
    step = _step_size(state)
    if layout[SIZES, at.BLOCKS]:
        fade_levels(state, layout)
    length, jumped = scales.standardize(state, layout, share)
    if jumped and not exact and scales.set_aside(state, layout, share):
        return False
    if not is_first:  # Neither model had anything to go by then.
        _contest(state, layout, importance, fast_cost, main_cost)
    if jumped and share < 1:
        scales.shrink(state, layout, share, gains.parameter_of(state), fast, y)
    is_warming = layout[SIZES, at.LINK] == at.LOG and state[SCALARS, at.POSITIVES] < gains.WARM_UP
    if is_warming:
        gains.warm_up(state, layout, weight, offset, y)
    is_sudden = state[SETUP, at.GROWTH_RATE] > _SUDDEN
    if is_first or jumped or is_warming or is_sudden or layout[SIZES, at.MULTIPLIED]:
        fast, _, variance = scores(records, state, layout, i, offset)  # They have just changed.
        loss = layout[SIZES, at.DERIVATIVES]
        _, slope, curvature = call_formula(loss, gains.parameter_of(state), fast, y)

    if layout[SIZES, at.LINK] == at.LOG:
        # The expected curvature, as one that grew with the target would bias the steps.
        loss, parameter = layout[SIZES, at.DERIVATIVES], gains.parameter_of(state)
        curvature = call_formula(loss, parameter, fast, np.exp(fast))[2]
        gain, error = gains.gain_by_noise(state, importance, slope, curvature), fast - np.log(y)
        error = max(error, -_MOST_RISE)
        if is_warming:
            return False
    else:
        is_class = layout[SIZES, at.LINK] == at.LOGIT
        error = (1.0 - 2.0 * y) * (abs(fast) + _SURE) if is_class else fast - y
        gain = gains.gain_by_error(state, abs(error))
    slope, curvature = importance * gain * slope, importance * gain * curvature

    reach = step * length + variance  # How far a unit slope moves the record's score.
    damping = 1.0 + curvature * reach
    is_past = abs(slope) * reach > abs(error) * damping  # A step never goes past the target.
    slope = (error if is_past else slope) / (reach if is_past else damping)
    if layout[SIZES, at.BLOCKS]:
        if layout[SIZES, at.CORNER]:  # All its curvature is at the corner, so count near misses.
            curvature = importance * (abs(error) < 2.0 * state[SCALARS, at.TYPICAL])
        learn_levels(records, state, layout, i, slope, curvature, reach)
    if exact:
        _descend(state, layout, step * slope, 0.0)
        return least_squares(records, state, layout, i, y - main) or jumped
    _descend(state, layout, step * slope, _averaging_rate(state))
    scales.watch(state, layout, step * slope)
    return False


@helper
def _count_row(
    records: Array, state: Array, layout: Array, i: int, weight: float
) -> tuple[float, float]:
    """Returns the record's share in the scales, and its weight over the mean weight."""
    if state[SCALARS, at.ROWS] == 0:
        begin(records, state, layout, i)
    elif state[SCALARS, at.ROWS] == 1:
        move_shift(records, state, layout, i)
    if layout[SIZES, at.FILLS]:
        update_fill(records, state, layout, i)
    state[SCALARS, at.ROWS] += 1
    state[SCALARS, at.TOTAL] += weight
    share = weight / state[SCALARS, at.TOTAL]
    importance = share * state[SCALARS, at.ROWS]
    if scales.forgets(state):
        share = max(share, min(0.5, state[SETUP, at.SCALE_RATE] * importance))
    return share, importance


@helper
def _step_size(state: Array) -> float:
    floor = max(state[SETUP, at.LEAST_STEP], state[SETUP, at.FORGETTING])
    first = state[SETUP, at.STEP]
    if floor * floor * state[SCALARS, at.STEPS] > first * first:  # This spares most rows the root.
        return float(floor)
    return float(first / np.sqrt(state[SCALARS, at.STEPS]))


@helper
def _contest(state: Array, layout: Array, importance: float, fast: float, main: float) -> None:
    """From the two models' costs, decide which answers next.

    Without a half-life, least squares always answers.
    """
    rate = min(1.0, _CONTEST_RATE * importance)
    state[SCALARS, at.FAST_COST] += rate * (fast + at.TINY - state[SCALARS, at.FAST_COST])
    state[SCALARS, at.MAIN_COST] += rate * (main + at.TINY - state[SCALARS, at.MAIN_COST])
    if state[SETUP, at.HALVINGS] or not layout[SIZES, at.EXACT]:
        bar = state[SCALARS, at.MAIN_COST] * (1.0 if state[SCALARS, at.TRACKING] else _CLEARLY)
        state[SCALARS, at.TRACKING] = state[SCALARS, at.FAST_COST] < bar


@helper
def _averaging_rate(state: Array) -> float:
    """The tracker's next share in its average. An average that has been outdone starts afresh."""
    averaged = state[SCALARS, at.AVERAGED] + 1
    if state[SCALARS, at.TRACKING]:
        averaged = min(averaged, _SHORT_AVERAGE)
    state[SCALARS, at.AVERAGED] = averaged
    # Later steps count for more than the first, poor ones (Shamir and Zhang, 2013).
    return float(max(3.0 / (averaged + 2.0), state[SETUP, at.FORGETTING]))


@helper
def _descend(state: Array, layout: Array, move: float, rate: float) -> None:
    """Move the tracker against the direction in WORK, and the main model towards it at a rate."""
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        fast, main = fused(-move, get(state, WORK, j), get(state, FAST, j)), get(state, MAIN, j)
        put(state, FAST, j, fast)
        put(state, MAIN, j, fused(rate, fast - main, main))
