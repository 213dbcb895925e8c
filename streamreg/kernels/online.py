"""Predict, score and learn, a record at a time. `online_layout` describes the arrays.

A tracker takes implicit gradient steps (Toulis and Airoldi, 2017) on standardized terms. The main
model is its running average, or recursive least squares. The tracker answers only while its recent
cost is clearly lower, as it is after a sudden change.
"""

import numpy as np

from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.lanes import LANES, fused, get, greatest, least, put, split, total, zeros
from streamreg.kernels.losses import (
    ABSOLUTE,
    HUBER,
    LOGISTIC,
    QUANTILE,
    SQUARED,
    errors_at,
    loss_at,
)
from streamreg.kernels.online_layout import FAST, MAIN, SCALARS, SETUP, SIZES, TERM, WORK

_TINY = 1e-200  # Keeps a constant term's zero variance out of a divisor.
_HUGE = 1e120  # A score whose square is still finite.
_CONTEST_RATE = 1 / 64  # How quickly the two models' recent costs follow the rows.
_CLEARLY = 0.88  # Over so few rows, noise alone seldom gives the tracker this share of the cost.
_SHORT_AVERAGE = 256.0
HUBER_THRESHOLD = 1.345 / 0.8  # In mean absolute errors, which are 0.8 SD if errors are normal.


@borrowing_kernel
def learn_rows(table: Array, state: Array, layout: Array, start: int) -> int:
    """Go through the records from `start`, and return where that stopped.

    It stops before a record with a value out of range; and after one that makes a rebuild due, in
    which case the result is negated.
    """
    numbers, kind = layout[SIZES, at.NUMBERS], layout[SIZES, at.LOSS]
    for i in range(max(start, 0), table.shape[1]):  # So no index is checked for wrapping round.
        y, weight = table[numbers, i], table[numbers + 1, i]
        if weight == at.IGNORE:
            table[-1, i] = np.nan
            continue
        if not _expand(table, state, layout, i):
            return i
        fast, main = _score(table, state, layout, i, FAST), _score(table, state, layout, i, MAIN)
        score = fast if state[SCALARS, at.TRACKING] else main
        table[-1, i] = 1.0 / (1.0 + np.exp(-score)) if kind == LOGISTIC else score
        if weight == at.PREDICT:
            continue

        if state[SCALARS, at.ROWS] == 0:
            fast = _begin(table, state, layout, i)
        state[SCALARS, at.ROWS] += 1
        state[SCALARS, at.WEIGHT] += weight
        share = weight / state[SCALARS, at.WEIGHT]
        importance = share * state[SCALARS, at.ROWS]  # The weight, over the mean weight.
        parameter = _loss_parameter(state, kind)
        cost = loss_at(kind, parameter, score, y)[0]
        _add_figures(state, at.OVERALL, 1.0, weight, kind, cost, score, y)
        _add_figures(state, at.RECENT, state[SETUP, at.RECENT_DECAY], weight, kind, cost, score, y)
        _contest(state, layout, parameter, importance, fast, main, y)

        if layout[SIZES, at.FILLS]:
            _update_fill(table, state, layout, i)
        length, jumped = _standardize(state, layout, share)
        if jumped:
            fast = _score(table, state, layout, i, FAST)
        _track(table, state, layout, i, parameter, importance, length, fast)
        if layout[SIZES, at.EXACT]:
            _least_squares(table, state, layout, i, y - main)
            if jumped or state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE]:
                return -(i + 1)
        else:
            _average(table, state, layout, i)
    return int(table.shape[1])


@helper
def _expand(table: Array, state: Array, layout: Array, i: int) -> bool:
    """Compute the record's dense terms, and say whether its values are all in range."""
    numbers, width = layout[SIZES, at.NUMBERS], layout[SIZES, at.WIDTH]
    if layout[SIZES, at.FILLS]:
        for j in range(numbers):
            state[WORK, j] = not np.isnan(table[j, i])  # For `_update_fill`.
            if not state[WORK, j] and state[at.PRESENT, j]:
                table[j, i] = state[at.FILL, j]
    y, weight, limit = table[numbers, i], table[numbers + 1, i], state[SETUP, at.LIMIT]
    fine = (abs(y) <= limit) & ((weight == at.PREDICT) | (at.LIGHTEST <= weight <= at.HEAVIEST))
    for j in range(numbers):
        value = table[j, i]
        fine &= abs(value) <= limit
        state[TERM, j + 1] = value - state[at.SHIFT, j]
    for m in range(numbers + 1, width - 1):
        state[TERM, m] = state[TERM, layout[at.PARENT, m]] * state[TERM, layout[at.COLUMN, m] + 1]
    state[TERM, width - 1] = y - state[at.SHIFT, numbers]
    return bool(fine)


@helper
def _level(table: Array, state: Array, layout: Array, i: int, block: int) -> tuple[int, float]:
    """The place and the value of a record's term in a block; the value is zero for a new level."""
    first = int(table[layout[SIZES, at.NUMBERS] + 2 + layout[at.FACTOR, block], i])
    if first < 0:
        return 0, 0.0
    return first + layout[at.OFFSET, block], state[TERM, layout[at.MULTIPLIER, block]]


@helper
def _score(table: Array, state: Array, layout: Array, i: int, model: int) -> float:
    products = zeros()
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        products = products + get(state, model, j) * get(state, TERM, j)
    score = total(products)
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = _level(table, state, layout, i, block)
        score += state[model, place] * value
    return score if abs(score) < _HUGE else _HUGE if score > 0 else -_HUGE


@helper
def _begin(table: Array, state: Array, layout: Array, i: int) -> float:
    """Shift the columns by the first record, start at its target, and return the new score."""
    numbers = layout[SIZES, at.NUMBERS]
    for j in range(numbers + 1):
        state[at.SHIFT, j] = table[j, i] * state[at.MOVABLE, j]
    _expand(table, state, layout, i)
    for j in range(layout[SIZES, at.PADDED]):
        state[at.LOW, j] = state[at.HIGH, j] = state[at.MEAN, j] = state[TERM, j]
    if layout[SIZES, at.LOSS] != LOGISTIC:
        state[FAST, 0] = state[at.SHIFT, numbers]
    return float(state[FAST, 0])


@helper
def _update_fill(table: Array, state: Array, layout: Array, i: int) -> None:
    for j in range(layout[SIZES, at.NUMBERS]):
        if state[WORK, j]:
            state[at.PRESENT, j] += 1
            state[at.FILL, j] += (table[j, i] - state[at.FILL, j]) / state[at.PRESENT, j]


@helper
def _loss_parameter(state: Array, kind: int) -> float:
    given = float(state[SETUP, at.LOSS_PARAMETER])
    if kind != HUBER or given:
        return given
    return HUBER_THRESHOLD * state[SCALARS, at.TYPICAL] if state[SCALARS, at.TYPICAL] else _HUGE


@helper
def _add_figures(
    state: Array,
    k: int,
    decay: float,
    weight: float,
    kind: int,
    cost: float,
    score: float,
    y: float,
) -> None:
    state[SCALARS, k] = decay * state[SCALARS, k] + weight
    share = weight / state[SCALARS, k]
    first, second = errors_at(kind, score, y)
    gap = y - state[SCALARS, k + 4]
    state[SCALARS, k + 1] += share * (cost - state[SCALARS, k + 1])
    state[SCALARS, k + 2] += share * (first - state[SCALARS, k + 2])
    state[SCALARS, k + 3] += share * (second - state[SCALARS, k + 3])
    state[SCALARS, k + 4] += share * gap
    state[SCALARS, k + 5] = (1.0 - share) * (state[SCALARS, k + 5] + share * gap * gap)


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
    fast_cost += rate * (loss_at(kind, parameter, fast, y)[0] + _TINY - fast_cost)
    main_cost += rate * (loss_at(kind, parameter, main, y)[0] + _TINY - main_cost)
    state[SCALARS, at.FAST_COST], state[SCALARS, at.MAIN_COST] = fast_cost, main_cost
    if state[SETUP, at.FORGETTING] or not layout[SIZES, at.EXACT]:
        bar = 1.0 if state[SCALARS, at.TRACKING] else _CLEARLY
        state[SCALARS, at.TRACKING] = fast_cost < bar * main_cost


@helper
def _standardize(state: Array, layout: Array, share: float) -> tuple[float, bool]:
    """Update the scales, and leave the dense terms' direction of descent in WORK.

    Returns the standardized record's squared length, and whether a term's variance has jumped.
    """
    centred, padded = float(layout[SIZES, at.INTERCEPT]), layout[SIZES, at.PADDED]
    length = jumps = zeros()
    for j in range(0, padded, LANES):
        term, wanted = get(state, TERM, j), get(state, at.WANTED, j)
        gap, before = term - get(state, at.MEAN, j), get(state, at.VARIANCE, j)
        mean, added = get(state, at.MEAN, j) + share * gap, share * gap * gap
        variance = (1.0 - share) * (before + added)
        jumps = jumps + greatest(added - before, 0.0) * wanted
        deviation = (term - centred * mean) * wanted
        direction = deviation / (variance + ((1.0 - centred) * mean * mean + _TINY))
        length = length + deviation * direction
        put(state, at.MEAN, j, mean)
        put(state, at.VARIANCE, j, variance)
        put(state, at.LOW, j, least(get(state, at.LOW, j), term))
        put(state, at.HIGH, j, greatest(get(state, at.HIGH, j), term))
        put(state, WORK, j, direction)
    jumped = total(jumps) > 0
    if jumped and share < 1:
        _shrink(state, layout, share)
    return total(length) + centred, jumped


@helper
def _shrink(state: Array, layout: Array, share: float) -> None:
    """A coefficient learned on a much smaller scale keeps its standardized size, not its own."""
    for j in range(1, layout[SIZES, at.WIDTH] - 1):
        gap = (state[TERM, j] - state[at.MEAN, j]) / (1.0 - share)
        new = (1.0 - share) * share * gap * gap / (state[at.VARIANCE, j] + _TINY)
        if new > 0.5:
            lost = state[FAST, j] * (1.0 - np.sqrt(max(0.0, 1.0 - new)))
            state[FAST, j] -= lost
            state[FAST, 0] += lost * (state[TERM, j] - gap) * layout[SIZES, at.INTERCEPT]


@helper
def _level_direction(state: Array, layout: Array, block: int, place: int, step: float) -> float:
    """A level's own step, over the common one: it is larger while the level has had few rows."""
    rows = state[at.LEVEL_WEIGHT, place] * state[SCALARS, at.ROWS] / state[SCALARS, at.WEIGHT]
    m = layout[at.MULTIPLIER, block]
    scale = state[at.VARIANCE, m] + state[at.MEAN, m] ** 2 + _TINY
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
) -> None:
    """One step of the tracker. `length` becomes how far a unit step moves the record's score."""
    numbers, kind = layout[SIZES, at.NUMBERS], layout[SIZES, at.LOSS]
    y, weight = table[numbers, i], table[numbers + 1, i]
    step = max(
        state[SETUP, at.STEP_FLOOR], state[SETUP, at.STEP] / np.sqrt(state[SCALARS, at.ROWS])
    )
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = _level(table, state, layout, i, block)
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
        place = _level(table, state, layout, i, block)[0]
        state[FAST, place] -= move * _level_direction(state, layout, block, place, step)
        state[at.LEVEL_WEIGHT, place] += weight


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
        place = _level(table, state, layout, i, block)[0]
        rows = state[SCALARS, at.ROWS] - state[at.LEVEL_SEEN, place]
        state[MAIN, place] += min(1.0, rate * rows) * (state[FAST, place] - state[MAIN, place])
        state[at.LEVEL_SEEN, place] = state[SCALARS, at.ROWS]


@helper
def _least_squares(table: Array, state: Array, layout: Array, i: int, residual: float) -> None:
    """The rank-one update of the inverse and the coefficients (Plackett, 1950)."""
    padded = layout[SIZES, at.PADDED]
    state[SCALARS, at.GROWTH] *= state[SETUP, at.GROWTH_RATE]
    weight = table[layout[SIZES, at.NUMBERS] + 1, i] * state[SCALARS, at.GROWTH]
    for block in range(layout[SIZES, at.BLOCKS]):
        _admit(state, _level(table, state, layout, i, block)[0], layout[at.MULTIPLIER, block])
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
        place, value = _level(table, state, layout, i, block)
        _add_row(state, WORK, at.INVERSE + place, value, used)

    products = offset = zeros()
    for j in range(0, padded, LANES):
        centre, gain = get(state, at.CENTRE, j), get(state, WORK, j)
        products = products + gain * (get(state, TERM, j) - centre)
        offset = offset + gain * centre
    leverage = total(products)
    for block in range(layout[SIZES, at.BLOCKS]):
        place, value = _level(table, state, layout, i, block)
        leverage += state[WORK, place] * value
    if not 0 <= leverage < _HUGE:  # Rounding has spoilt the inverse.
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
    if state[at.INVERSE + place, place] == 0 and reach > _TINY:
        row = state[SCALARS, at.GROWTH] * state[SCALARS, at.WEIGHT] / state[SCALARS, at.ROWS]
        state[at.INVERSE + place, place] = 1.0 / (at.LEVEL_PRIOR_ROWS * row * reach)
    state[SCALARS, at.USED] = max(state[SCALARS, at.USED], place + 1)


@helper
def _add_row(state: Array, to: int, row: int, times: float, count: int) -> None:
    for j in range(0, count, LANES):
        put(state, to, j, get(state, to, j) + times * get(state, row, j))
