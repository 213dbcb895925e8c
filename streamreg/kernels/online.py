"""Predict, score and learn, a record at a time. `online_layout` describes the arrays.

A tracker takes implicit gradient steps (Toulis and Airoldi, 2017) on standardized terms. The main
model is its running average, or recursive least squares. The tracker answers only while its recent
cost is clearly lower, as it is after a sudden change.
"""

import numpy as np

from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.losses import (
    ABSOLUTE,
    HUBER,
    HUBER_SDS,
    LOGISTIC,
    QUANTILE,
    SQUARED,
    errors_at,
    loss_at,
)
from streamreg.kernels.online_exact import least_squares
from streamreg.kernels.online_layout import FAST, MAIN, SCALARS, SETUP, SIZES, TERM, WORK
from streamreg.kernels.online_scales import forgets, review, set_aside, shrink, standardize, watch
from streamreg.kernels.online_terms import (
    begin,
    expand,
    level_of,
    move_shift,
    score_of,
    update_fill,
)
from streamreg.kernels.simd import LANES, get, put, total, zeros

_CONTEST_RATE = 1 / 64  # How quickly the two models' recent costs follow the rows.
_CLEARLY = 0.88  # Over so few rows, noise alone seldom gives the tracker this share of the cost.
_SHORT_AVERAGE = 256.0
HUBER_THRESHOLD = HUBER_SDS / 0.8  # In mean absolute errors, which are 0.8 SD of normal ones.


@borrowing_kernel
def learn_rows(table: Array, state: Array, layout: Array, start: int) -> int:
    """Go through the records from `start`, and return where that stopped.

    It stops before a record with a value out of range; and after one that makes a rebuild due, in
    which case the result is negated.
    """
    for i in range(max(start, 0), table.shape[1]):  # So no index is checked for wrapping round.
        weight = table[layout[SIZES, at.NUMBERS] + 1, i]
        if weight == at.IGNORE:
            table[-1, i] = np.nan
            continue
        if not expand(table, state, layout, i):
            return i
        fast = score_of(table, state, layout, i, FAST)
        main = score_of(table, state, layout, i, MAIN)
        score = fast if state[SCALARS, at.TRACKING] else main
        table[-1, i] = 1.0 / (1.0 + np.exp(-score)) if layout[SIZES, at.LOSS] == LOGISTIC else score
        if weight != at.PREDICT and _learn(table, state, layout, i, fast, main):
            return -(i + 1)
    return int(table.shape[1])


@helper
def _learn(table: Array, state: Array, layout: Array, i: int, fast: float, main: float) -> bool:
    """Learn from a record that the two models have scored, and say whether a rebuild is due."""
    numbers, kind, exact = (
        layout[SIZES, at.NUMBERS],
        layout[SIZES, at.LOSS],
        layout[SIZES, at.EXACT],
    )
    y, weight = table[numbers, i], table[numbers + 1, i]
    parameter = _loss_parameter(state, kind)
    _add_figures(state, kind, parameter, weight, fast if state[SCALARS, at.TRACKING] else main, y)

    if state[SCALARS, at.ROWS] == 0:
        fast = begin(table, state, layout, i)
    elif state[SCALARS, at.ROWS] == 1:
        move_shift(table, state, layout, i)
    if layout[SIZES, at.FILLS]:
        update_fill(table, state, layout, i)
    state[SCALARS, at.ROWS] += 1
    state[SCALARS, at.WEIGHT] += weight
    share = weight / state[SCALARS, at.WEIGHT]
    importance = share * state[SCALARS, at.ROWS]  # The weight, over the mean weight.
    if forgets(state):
        share = max(share, min(0.5, state[SETUP, at.SCALE_RATE] * importance))

    length, jumped = standardize(state, layout, share)
    if jumped and not exact and set_aside(state, layout, share):
        for block in range(layout[SIZES, at.BLOCKS]):
            state[at.LEVEL_WEIGHT, level_of(table, state, layout, i, block)[0]] += weight
        return False
    _contest(state, layout, parameter, importance, fast, main, y)
    if jumped and share < 1:
        shrink(state, layout, share, parameter, fast, y)
        fast = score_of(table, state, layout, i, FAST)
    move = _track(table, state, layout, i, parameter, importance, length, fast)
    if exact:
        least_squares(table, state, layout, i, y - main)
        return bool(jumped or state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE])
    _average(table, state, layout, i)
    watch(state, layout, move)
    if state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE]:
        review(state, layout)
    return False


@helper
def _loss_parameter(state: Array, kind: int) -> float:
    given = float(state[SETUP, at.LOSS_PARAMETER])
    if kind != HUBER or given:
        return given
    return HUBER_THRESHOLD * state[SCALARS, at.TYPICAL] if state[SCALARS, at.TYPICAL] else at.HUGE


@helper
def _add_figures(
    state: Array, kind: int, parameter: float, weight: float, score: float, y: float
) -> None:
    cost, (first, second) = loss_at(kind, parameter, score, y)[0], errors_at(kind, score, y)
    for start, decay in ((at.OVERALL, 1.0), (at.RECENT, state[SETUP, at.RECENT_DECAY])):
        figures = state[SCALARS, start:]
        figures[at.TOTAL_WEIGHT] = decay * figures[at.TOTAL_WEIGHT] + weight
        share, gap = weight / figures[at.TOTAL_WEIGHT], y - figures[at.TARGET_MEAN]
        figures[at.COST] += share * (cost - figures[at.COST])
        figures[at.FIRST_ERROR] += share * (first - figures[at.FIRST_ERROR])
        figures[at.SECOND_ERROR] += share * (second - figures[at.SECOND_ERROR])
        figures[at.TARGET_MEAN] += share * gap
        variance = figures[at.TARGET_VARIANCE]
        figures[at.TARGET_VARIANCE] = (1.0 - share) * (variance + share * gap * gap)


@helper
def _contest(
    state: Array,
    layout: Array,
    parameter: float,
    importance: float,
    fast: float,
    main: float,
    y: float,
) -> None:
    """Decide which model answers next. Least squares that forgets nothing always does."""
    if state[SCALARS, at.ROWS] == 1:  # Neither had anything to go by.
        return
    kind, rate = layout[SIZES, at.LOSS], min(1.0, _CONTEST_RATE * importance)
    fast_cost, main_cost = state[SCALARS, at.FAST_COST], state[SCALARS, at.MAIN_COST]
    fast_cost += rate * (loss_at(kind, parameter, fast, y)[0] + at.TINY - fast_cost)
    main_cost += rate * (loss_at(kind, parameter, main, y)[0] + at.TINY - main_cost)
    state[SCALARS, at.FAST_COST], state[SCALARS, at.MAIN_COST] = fast_cost, main_cost
    if state[SETUP, at.FORGETTING] or not layout[SIZES, at.EXACT]:
        bar = 1.0 if state[SCALARS, at.TRACKING] else _CLEARLY
        state[SCALARS, at.TRACKING] = fast_cost < bar * main_cost


@helper
def _level_direction(state: Array, layout: Array, block: int, place: int, step: float) -> float:
    """A level's own step, over the common one: it is larger while the level has had few rows."""
    rows = state[at.LEVEL_WEIGHT, place] * state[SCALARS, at.ROWS] / state[SCALARS, at.WEIGHT]
    m = layout[at.MULTIPLIER, block]
    scale = state[at.VARIANCE, m] + state[at.MEAN, m] ** 2 + state[at.HELD, m]
    return float(max(2.0, 1.0 / (step * (rows + at.LEVEL_PRIOR_ROWS))) * state[TERM, m] / scale)


@helper
def _track(
    table: Array,
    state: Array,
    layout: Array,
    i: int,
    parameter: float,
    importance: float,
    length: float,
    score: float,
) -> float:
    """Make one step of the tracker, and return its size.

    `length` is how far a unit step of the dense terms moves the record's score.
    """
    numbers, kind = layout[SIZES, at.NUMBERS], layout[SIZES, at.LOSS]
    y, weight = table[numbers, i], table[numbers + 1, i]
    rows = state[SCALARS, at.ROWS]
    step = max(state[SETUP, at.STEP_FLOOR], state[SETUP, at.STEP] / np.sqrt(rows))
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = level_of(table, state, layout, i, block)
        length += value * _level_direction(state, layout, block, place, step)

    _, slope, curvature = loss_at(kind, parameter, score, y)
    rate = step * importance
    if kind != SQUARED:
        rate *= _gain(state, kind, parameter, abs(score - y))
    move = rate * slope / (1.0 + rate * length * curvature)
    if kind != LOGISTIC and abs(move) * length > abs(score - y):  # Never past a corner.
        move = (score - y) / length

    offset = zeros()
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        put(state, FAST, j, get(state, FAST, j) - move * get(state, WORK, j))
        offset = offset + get(state, WORK, j) * get(state, at.MEAN, j)
    if layout[SIZES, at.INTERCEPT]:
        state[FAST, 0] -= move * (1.0 - total(offset))
    for block in range(layout[SIZES, at.BLOCKS]):
        place = level_of(table, state, layout, i, block)[0]
        state[FAST, place] -= move * _level_direction(state, layout, block, place, step)
        state[at.LEVEL_WEIGHT, place] += weight
    return float(move)


@helper
def _gain(state: Array, kind: int, parameter: float, error: float) -> float:
    """What makes another loss's steps the size of least squares', whatever the target's unit."""
    if kind == LOGISTIC:
        return 4.0
    typical = state[SCALARS, at.TYPICAL]
    if error > 0:
        cap = 2.0 / min(parameter, 1.0 - parameter) if kind == QUANTILE else 4.0
        rate = max(_CONTEST_RATE, 1.0 / state[SCALARS, at.ROWS])
        typical = typical + rate * (min(error, cap * typical) - typical) if typical else error
        state[SCALARS, at.TYPICAL] = typical = max(typical, 1e-12 * error)
    if kind == HUBER:
        return float(max(1.0, typical / parameter))
    return float(typical * (1.5 if kind == ABSOLUTE else 0.75 / (parameter * (1.0 - parameter))))


@helper
def _average(table: Array, state: Array, layout: Array, i: int) -> None:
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
    for block in range(layout[SIZES, at.BLOCKS]):
        place = level_of(table, state, layout, i, block)[0]
        rows = state[SCALARS, at.ROWS] - state[at.LEVEL_SEEN, place]
        state[MAIN, place] += min(1.0, rate * rows) * (state[FAST, place] - state[MAIN, place])
        state[at.LEVEL_SEEN, place] = state[SCALARS, at.ROWS]
