"""Predict, score and learn, a record at a time.

A tracker takes implicit gradient steps (Toulis and Airoldi, 2017) on standardized dense terms,
jointly with the levels' `effects`. The main model is the tracker's running average, or recursive
least squares. The tracker answers only while its recent cost is clearly lower, as it is after a
sudden change.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.formulas import Triple, call_formula
from streamreg.kernels.intrinsics import floats_at
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.effects import find_levels, learn_levels, listed, uncertainty
from streamreg.kernels.online.layout import FAST, HUGE, MAIN, SCALARS, SETUP, SIZES, WORK
from streamreg.kernels.online.least_squares import least_squares, level_score
from streamreg.kernels.online.scales import forgets, review, set_aside, shrink, standardize, watch
from streamreg.kernels.online.terms import begin, dense_scores, expand, move_shift, update_fill
from streamreg.kernels.simd import LANES, get, put, total, zeros

_CONTEST_RATE = 1 / 64  # How quickly the two models' recent costs follow the rows.
_CLEARLY = 0.88  # Over so few rows, noise alone seldom gives the tracker this share of the cost.
_SHORT_AVERAGE = 256.0


@borrowing_kernel
def learn_records(records: Array, state: Array, layout: Array) -> int:
    """Go through the records, and return how many that was.

    It stops before a record with a value out of range; and after one that makes a rebuild of least
    squares due, in which case the result is negated.
    """
    for i in range(len(records)):
        weight = records[i, layout[SIZES, at.INPUTS] + at.WEIGHT]
        if weight == at.SKIP:
            records[i, layout[SIZES, at.INPUTS] + at.PREDICTION] = np.nan
            continue
        weighs_right = weight == at.PREDICT or at.LIGHTEST <= weight <= at.HEAVIEST
        if not (expand(records, state, layout, i) and weighs_right):
            return i
        count, fast, main = _scores(records, state, layout, i)
        score = fast if state[SCALARS, at.TRACKING] else main
        y, parameter = records[i, layout[SIZES, at.NUMBERS] + 1], _parameter(state)
        errors = call_formula(layout[SIZES, at.ERRORS], parameter, score, y)
        records[i, layout[SIZES, at.INPUTS] + at.PREDICTION] = errors[0]
        if weight != at.PREDICT and _learn(records, state, layout, i, count, fast, main, errors):
            return -(i + 1)
    return len(records)


@helper
def _scores(records: Array, state: Array, layout: Array, i: int) -> tuple[int, float, float]:
    """How many known levels the record has, and its scores by the tracker and the main model."""
    count, effects = find_levels(records, state, layout, i)
    fast, main = dense_scores(state, layout)
    main += level_score(state, count) if layout[SIZES, at.EXACT] else effects
    return count, _bounded(fast + effects), _bounded(main)


@helper
def _bounded(score: float) -> float:
    return score if abs(score) < HUGE else HUGE if score > 0 else -HUGE


@helper
def _parameter(state: Array) -> float:
    """The loss's: as given, or else in proportion to the errors so far."""
    if not state[SETUP, at.PARAMETER_PER_ERROR]:
        return float(state[SETUP, at.PARAMETER])
    return state[SETUP, at.PARAMETER_PER_ERROR] * state[SCALARS, at.TYPICAL] or HUGE


@helper
def _learn(
    records: Array,
    state: Array,
    layout: Array,
    i: int,
    count: int,
    fast: float,
    main: float,
    errors: Triple,
) -> bool:
    """Learn from a record that the two models have scored, and say whether a rebuild is due."""
    y = records[i, layout[SIZES, at.NUMBERS] + 1]
    weight, exact = records[i, layout[SIZES, at.INPUTS] + at.WEIGHT], layout[SIZES, at.EXACT]
    loss, parameter = layout[SIZES, at.DERIVATIVES], _parameter(state)
    main_cost = call_formula(loss, parameter, main, y)[0]
    fast_cost, slope, curvature = call_formula(loss, parameter, fast, y)
    cost = fast_cost if state[SCALARS, at.TRACKING] else main_cost
    _add_figures(state, at.OVERALL, 1.0, weight, cost, errors, y)
    _add_figures(state, at.RECENT, state[SETUP, at.RECENT_DECAY], weight, cost, errors, y)

    is_first = state[SCALARS, at.ROWS] == 0
    if is_first:
        begin(records, state, layout, i)
    elif state[SCALARS, at.ROWS] == 1:
        move_shift(records, state, layout, i)
    if layout[SIZES, at.FILLS]:
        update_fill(records, state, layout, i)
    state[SCALARS, at.ROWS] += 1
    state[SCALARS, at.TOTAL] += weight
    share = weight / state[SCALARS, at.TOTAL]
    importance = share * state[SCALARS, at.ROWS]  # The weight, over the mean weight.
    if forgets(state):
        share = max(share, min(0.5, state[SETUP, at.SCALE_RATE] * importance))

    length, jumped = standardize(state, layout, share)
    if jumped and not exact and set_aside(state, layout, share):
        for k in range(count):
            level = floats_at(*listed(state, k))
            floats_at(level[at.ADDRESS], at.FIELDS)[at.LEVEL_WEIGHT] += weight
        return False
    if not is_first:  # Neither model had anything to go by then.
        _contest(state, layout, importance, fast_cost, main_cost)
    if jumped and share < 1:
        shrink(state, layout, share, parameter, fast, y)
    if is_first or jumped or layout[SIZES, at.MULTIPLIED]:  # The new scales change the score.
        fast = _scores(records, state, layout, i)[1]
        _, slope, curvature = call_formula(loss, parameter, fast, y)

    gain = importance * _gain(state, layout, parameter, abs(fast - y))
    move = _track(state, layout, count, length, fast - y, gain * slope, gain * curvature, weight)
    if exact:
        least_squares(state, layout, count, weight, y - main)
        is_full = state[SCALARS, at.USED] > state[SETUP, at.MOST_PLACES]
        return bool(jumped or is_full or state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE])
    _average(state, layout)
    watch(state, layout, move)
    if state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE]:
        review(state, layout)
    return False


@helper
def _add_figures(
    state: Array, start: int, decay: float, weight: float, cost: float, errors: Triple, y: float
) -> None:
    figures = state[SCALARS, start:]
    figures[at.FIGURES_WEIGHT] = decay * figures[at.FIGURES_WEIGHT] + weight
    share, gap = weight / figures[at.FIGURES_WEIGHT], y - figures[at.TARGET_MEAN]
    figures[at.COST] += share * (cost - figures[at.COST])
    figures[at.FIRST_ERROR] += share * (errors[1] - figures[at.FIRST_ERROR])
    figures[at.SECOND_ERROR] += share * (errors[2] - figures[at.SECOND_ERROR])
    figures[at.TARGET_MEAN] += share * gap
    figures[at.TARGET_VARIANCE] = (1.0 - share) * (figures[at.TARGET_VARIANCE] + share * gap * gap)


@helper
def _contest(state: Array, layout: Array, importance: float, fast: float, main: float) -> None:
    """From the two models' costs, decide which answers next.

    Least squares that forgets nothing always does.
    """
    rate = min(1.0, _CONTEST_RATE * importance)
    state[SCALARS, at.FAST_COST] += rate * (fast + at.TINY - state[SCALARS, at.FAST_COST])
    state[SCALARS, at.MAIN_COST] += rate * (main + at.TINY - state[SCALARS, at.MAIN_COST])
    if state[SETUP, at.FORGETTING] or not layout[SIZES, at.EXACT]:
        bar = state[SCALARS, at.MAIN_COST] * (1.0 if state[SCALARS, at.TRACKING] else _CLEARLY)
        state[SCALARS, at.TRACKING] = state[SCALARS, at.FAST_COST] < bar


@helper
def _gain(state: Array, layout: Array, parameter: float, error: float) -> float:
    """What makes a loss's steps the size of least squares', whatever the target's unit."""
    per_error = state[SETUP, at.GAIN_PER_ERROR]
    if not (per_error or state[SETUP, at.PARAMETER_PER_ERROR]):
        return float(state[SETUP, at.LEAST_GAIN])
    typical = state[SCALARS, at.TYPICAL]
    if error > 0:
        rate = max(_CONTEST_RATE, 1.0 / state[SCALARS, at.ROWS])
        capped = min(error, state[SETUP, at.ERROR_CAP] * typical)
        typical = typical + rate * (capped - typical) if typical else error
        state[SCALARS, at.TYPICAL] = typical = max(typical, 1e-12 * error)
    return float(max(state[SETUP, at.LEAST_GAIN], per_error * typical))


@helper
def _track(
    state: Array,
    layout: Array,
    count: int,
    length: float,
    error: float,
    slope: float,
    curvature: float,
    weight: float,
) -> float:
    """Make one step of the tracker and the levels, and return the size of the tracker's.

    `length` is how far a unit step of the dense terms moves the record's score.
    """
    step = max(
        state[SETUP, at.STEP_FLOOR], state[SETUP, at.STEP] / np.sqrt(state[SCALARS, at.ROWS])
    )
    # Levels learn slowly, so under a half-life the intercept follows the drift that they all share.
    drift = layout[SIZES, at.BLOCKS] * layout[SIZES, at.INTERCEPT] * (state[SETUP, at.HALVINGS] > 0)
    reach = step * (length + drift) + uncertainty(state, count)
    slope /= 1.0 + curvature * reach
    if not layout[SIZES, at.LINKED] and abs(slope) * reach > abs(error):  # Never past the target.
        slope = error / reach

    move, offset = step * slope, zeros()
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        put(state, FAST, j, get(state, FAST, j) - move * get(state, WORK, j))
        offset = offset + get(state, WORK, j) * get(state, at.MEAN, j)
    if layout[SIZES, at.INTERCEPT]:
        state[FAST, 0] -= move * (1.0 + drift - total(offset))
    if layout[SIZES, at.BLOCKS]:
        if layout[SIZES, at.CORNER]:  # All its curvature is at the corner, so count near misses.
            importance = weight * state[SCALARS, at.ROWS] / state[SCALARS, at.TOTAL]
            curvature = importance * (abs(error) < 2.0 * state[SCALARS, at.TYPICAL])
        learn_levels(state, layout, count, slope, curvature, reach, weight)
    return float(move)


@helper
def _average(state: Array, layout: Array) -> None:
    """Move the main model towards the tracker. An average that has been outdone starts afresh."""
    averaged = state[SCALARS, at.AVERAGED] + 1
    if state[SCALARS, at.TRACKING]:
        averaged = min(averaged, _SHORT_AVERAGE)
    state[SCALARS, at.AVERAGED] = averaged
    # Later steps count for more than the first, poor ones (Shamir and Zhang, 2013).
    rate = max(3.0 / (averaged + 2.0), state[SETUP, at.FORGETTING])
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        main = get(state, MAIN, j)
        put(state, MAIN, j, main + rate * (get(state, FAST, j) - main))
