"""Multinomial regression, by a tracker for each class.

While the other classes' scores are held, a class's cost is that of logistic regression with their
log-sum-exp taken off its score. So each class has a state of its own, and learns as any other does.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.intrinsics import array_at, floats_at
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.figures import add_figures, count, fade_counts
from streamreg.kernels.online.forgetting import tick
from streamreg.kernels.online.layout import FAST, MAIN, SCALARS, SIZES, TINY
from streamreg.kernels.online.terms import expand, is_valid_weight
from streamreg.kernels.online.tracker import learn, scores

RIGHT, PREDICTED, ACTUAL, COUNTS_A_CLASS = range(4)
# `work` has a column for each class, and these rows for the tracker and again for the main model.
_SCORE, _SHARE, _OTHERS, _OFFSET, _MODEL_ROWS = range(5)
_FAST, _MAIN, _VARIANCE = 0, _MODEL_ROWS, 2 * _MODEL_ROWS
WORK_ROWS = _VARIANCE + 1
_words_at = array_at("int64")


@borrowing_kernel
def learn_classes(
    records: Array, probabilities: Array, state: Array, layout: Array, addresses: Array, work: Array
) -> int:
    """As `learn_records`, for targets that number the classes in order of arrival.

    `addresses` has those of each class's state and layout, with room for the classes to come. The
    first class's are also given as arrays. A record's row of `probabilities` is written, unless it
    is SERVED and so has them already. They stay NaN for the classes that have not arrived.
    """
    inputs = layout[SIZES, at.INPUTS]
    for i in range(len(records)):
        fields, known = records[i, inputs:], int(state[SCALARS, at.CLASSES])
        weight, y = fields[at.WEIGHT], int(records[i, layout[SIZES, at.NUMBERS] + 1])
        if weight == at.SKIP:
            continue
        if not (expand(records, state, layout, i) and is_valid_weight(weight)):
            return i
        for k in range(known):
            own = floats_at(addresses[k, 0], state.size).reshape(state.shape)
            own_layout = _words_at(addresses[k, 1], layout.size).reshape(layout.shape)
            if k:
                expand(records, own, own_layout, i)
            work[_FAST, k], work[_MAIN, k], work[_VARIANCE, k] = scores(
                records, own, own_layout, i, 0.0
            )
        costs = _softmax(work[_FAST:], known, y), _softmax(work[_MAIN:], known, y)
        if np.isnan(fields[at.SERVED]):
            answering = _FAST if state[SCALARS, at.TRACKING] else _MAIN
            for k in range(known):
                probabilities[i, k] = work[answering + _SHARE, k]
        if weight == at.PREDICT:
            if fields[at.LABEL_ROW]:
                later = i + int(fields[at.LABEL_ROW])
                records[later, inputs + at.SERVED] = 0.0
                for k in range(known):
                    probabilities[later, k] = probabilities[i, k]
            continue

        if y == known:
            own = floats_at(addresses[y, 0], state.size).reshape(state.shape)
            _begin_class(state, layout, own, work, y)
            known += 1
            costs = _softmax(work[_FAST:], known, y), _softmax(work[_MAIN:], known, y)
        for k in range(known):
            own = floats_at(addresses[k, 0], state.size).reshape(state.shape)
            own_layout = _words_at(addresses[k, 1], layout.size).reshape(layout.shape)
            tick(own, own_layout, fields[at.TIME])
            if k == 0:
                fields[at.ROW_COST] = _add_figures(state, layout, probabilities[i], weight, y)
            share, others = work[_FAST + _SHARE, k], work[_FAST + _OTHERS, k]
            offset = work[_FAST + _OFFSET, k]
            # A rare class keeps large steps for longer, as a common one has more to go by.
            own[SCALARS, at.STEPS] = max(1.0, own[SCALARS, at.STEPS] + 2.0 * (k == y))
            scored = work[_FAST, k] + offset, work[_MAIN, k], work[_VARIANCE, k]
            derivatives = costs[0], -others if k == y else share, share * others
            learn(
                records, own, own_layout, i, 1.0 * (k == y), offset, scored, derivatives, costs[1]
            )
    return len(records)


@helper
def _softmax(work: Array, known: int, y: int) -> float:
    """From the scores: each class's share, that of the others, and its offset. Returns y's cost.

    The top class's others are summed apart, so that a confident answer keeps its tiny slope.
    """
    top, rest = 0, 0.0
    for k in range(known):
        top = k if work[_SCORE, k] > work[_SCORE, top] else top
    for k in range(known):
        work[_SHARE, k] = np.exp(work[_SCORE, k] - work[_SCORE, top])
        rest += work[_SHARE, k] if k != top else 0.0
    for k in range(known):
        others = rest + (1.0 - work[_SHARE, k])
        work[_OFFSET, k] = -work[_SCORE, top] - np.log(others + TINY)
        work[_SHARE, k], work[_OTHERS, k] = work[_SHARE, k] / (1.0 + rest), others / (1.0 + rest)
    return work[_SCORE, top] - work[_SCORE, y] + np.log1p(rest) if y < known else 0.0


@helper
def _add_figures(state: Array, layout: Array, probabilities: Array, weight: float, y: int) -> float:
    """Returns the cost. A class that had no probability counts as one row among those so far."""
    likeliest = 0
    for k in range(len(probabilities)):
        likeliest = k if probabilities[k] > probabilities[likeliest] else likeliest
    is_new = np.isnan(probabilities[y])
    cost = np.log(state[SCALARS, at.ROWS] + 2.0) if is_new else -np.log(probabilities[y] + TINY)
    add_figures(state, weight, cost, (0.0, 0.0, 0.0), 0.0)
    fade_counts(state, layout)
    count(state, layout, COUNTS_A_CLASS * y + ACTUAL, weight)
    if not np.isnan(probabilities[likeliest]):
        count(state, layout, COUNTS_A_CLASS * likeliest + PREDICTED, weight)
        count(state, layout, COUNTS_A_CLASS * y + RIGHT, weight * (likeliest == y))
    return float(cost)


@helper
def _begin_class(first: Array, layout: Array, own: Array, work: Array, k: int) -> None:
    """It takes the first class's scales, and about the share that its one row has earned."""
    first[SCALARS, at.CLASSES] = k + 1
    score = 0.0
    if k:
        for row in range(len(own)):
            for j in range(own.shape[1]):
                own[row, j] = 0.0 if row in (FAST, MAIN) else first[row, j]
        for other in range(k):
            score += work[_MAIN, other] / k
        score = (score - np.log((first[SCALARS, at.ROWS] + 1.0) / k)) * layout[SIZES, at.INTERCEPT]
    own[SCALARS, at.STEPS] = own[SCALARS, at.AVERAGED] = 0.0
    own[FAST, 0] = own[MAIN, 0] = work[_FAST, k] = work[_MAIN, k] = score
    work[_VARIANCE, k] = 0.0
