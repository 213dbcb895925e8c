"""The running scales by which the online tracker standardizes its terms.

A term's recent values may be far smaller than its scale, which leaves its steps too small to learn
from. If the scale came from wild values or an old unit, it should follow them. But the term may
have gone quiet, and then a coefficient fitted to its jitter would give a wild answer when it
returns. So it keeps its scale, or part of one that is being forgotten, until a review of the
residuals shows that it still matters.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.formulas import call_formula
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import FAST, SCALARS, SETUP, SIZES, TERM, TINY, WORK
from streamreg.kernels.simd import LANES, fused, get, greatest, least, put, total, zeros

_WILD = 20.0**2  # In variances.
_HELD_SHARE = 1 / 64  # Of a term's largest variance.
_QUIET = 1 / 16  # Of a term's scale. From one review to the next, a trend stays above this.
_FEWEST_WATCHED = 256  # Rows between reviews; a t-value is at most their square root.
_MOST_WATCHED = 16_384  # The last rows before a review. Watching all would only cost time.
_FADING = 0.9
_CONVINCING = 5.5 / (1 - _FADING**2) ** 0.5  # A t-value of 5.5, in the fading sum.


@helper
def forgets(state: Array) -> bool:
    """Whether the scales have more rows than they remember."""
    return bool(state[SETUP, at.SCALE_RATE] * state[SCALARS, at.ROWS] > 1)


@helper
def standardize(state: Array, layout: Array, share: float) -> tuple[float, bool]:
    """Update the scales, and leave the dense terms' direction of descent in WORK.

    Returns how far a unit step moves the record's score, and whether a term's variance has jumped.
    """
    centred, padded = float(layout[SIZES, at.INTERCEPT]), layout[SIZES, at.PADDED]
    length = jumps = at_mean = zeros()
    for j in range(0, padded, LANES):
        term, wanted, held = get(state, TERM, j), get(state, at.WANTED, j), get(state, at.HELD, j)
        centre, before = get(state, at.MEAN, j), get(state, at.VARIANCE, j)
        gap = term - centre
        mean, added = fused(share, gap, centre), share * gap * gap
        variance = (1.0 - share) * (before + added)
        jumps = greatest(fused(added, wanted, zeros() - (before + held)), jumps)
        deviation = (term - mean if centred else term) * wanted
        direction = deviation / (variance + held if centred else fused(mean, mean, variance + held))
        length, at_mean = fused(deviation, direction, length), fused(mean, direction, at_mean)
        put(state, at.OLD_MEAN, j, centre)
        put(state, at.OLD_VARIANCE, j, before)
        put(state, at.MEAN, j, mean)
        put(state, at.VARIANCE, j, variance)
        put(state, at.LOW, j, least(get(state, at.LOW, j), term))
        put(state, at.HIGH, j, greatest(get(state, at.HIGH, j), term))
        put(state, WORK, j, direction)
    # Levels learn slowly, so under a half-life the intercept follows the drift that they all share.
    intercept = centred * (1.0 + layout[SIZES, at.BLOCKS] * (state[SETUP, at.HALVINGS] > 0))
    state[WORK, 0] = intercept - centred * total(at_mean)
    return total(length) + intercept, total(jumps) > 0


@helper
def set_aside(state: Array, layout: Array, share: float) -> bool:
    """After a jump: take the record back out of the scales if it has a lone wild value.

    A second one before the row count has doubled is believed.
    """
    rows, lone = state[SCALARS, at.ROWS], False
    for j in range(1, layout[SIZES, at.WIDTH] - 1):
        square = (state[TERM, j] - state[at.OLD_MEAN, j]) ** 2 * state[at.WANTED, j]
        before = state[at.OLD_VARIANCE, j] + state[at.HELD, j]
        if before > TINY and square > max(_WILD, 1.0 / share) * before:
            lone |= rows > 2 * state[at.LAST_WILD, j]
            state[at.LAST_WILD, j] = rows
    if lone:
        for j in range(0, layout[SIZES, at.PADDED], LANES):
            put(state, at.MEAN, j, get(state, at.OLD_MEAN, j))
            put(state, at.VARIANCE, j, get(state, at.OLD_VARIANCE, j))
    return lone


@helper
def shrink(
    state: Array, layout: Array, share: float, parameter: float, score: float, y: float
) -> None:
    """After a term's scale has jumped, shrink its coefficient to keep its standardized size.

    Scales that forget jump often, so with those it is done only if it lowers the record's cost.
    """
    loss = layout[SIZES, at.DERIVATIVES]
    for j in range(1, layout[SIZES, at.WIDTH] - 1):
        gap = state[TERM, j] - state[at.OLD_MEAN, j]
        variance = state[at.VARIANCE, j]
        new = (1.0 - share) * share * gap * gap / (variance + state[at.HELD, j])
        if new > 0.5:
            lost = state[FAST, j] * (1.0 - np.sqrt(max(0.0, 1.0 - new)))
            if forgets(state):
                state[at.HELD, j] = 2.0 * variance  # Or a rare term would jump each time it occurs.
                shrunk = call_formula(loss, parameter, score - lost * gap, y)[0]
                if shrunk >= call_formula(loss, parameter, score, y)[0]:
                    continue
            state[FAST, j] -= lost
            state[FAST, 0] += lost * state[at.OLD_MEAN, j] * layout[SIZES, at.INTERCEPT]


@helper
def watch(state: Array, layout: Array, move: float) -> None:
    """Add the record and the tracker's move to the sums for the next review, which may be due."""
    if state[SCALARS, at.DUE] - state[SCALARS, at.ROWS] >= _MOST_WATCHED:
        return
    state[SCALARS, at.WATCHED] += 1
    state[SCALARS, at.MOVES] += move * move
    centred, share = float(layout[SIZES, at.INTERCEPT]), 1.0 / state[SCALARS, at.WATCHED]
    for j in range(0, layout[SIZES, at.PADDED], LANES):
        term, centre = get(state, TERM, j) * get(state, at.WANTED, j), get(state, at.CENTRE, j)
        centre = centre + share * (term - centre)
        deviation = term - centred * centre
        put(state, at.CENTRE, j, centre)
        put(state, at.SQUARES, j, get(state, at.SQUARES, j) + deviation * deviation)
        put(state, at.COVARIANCE, j, get(state, at.COVARIANCE, j) + move * deviation)
    if state[SCALARS, at.ROWS] >= state[SCALARS, at.DUE]:
        _review(state, layout)


@helper
def _review(state: Array, layout: Array) -> None:
    """Give a quiet term the scale of its recent values, once it is clear that it still matters.

    Its covariance with the tracker's moves, over its standard error, is a t-value for that.
    """
    rate, uncentred = state[SETUP, at.SCALE_RATE], 1 - layout[SIZES, at.INTERCEPT]
    for j in range(1, layout[SIZES, at.WIDTH]):
        mean, variance, held = state[at.MEAN, j], state[at.VARIANCE, j], state[at.HELD, j]
        centre, recent = state[at.CENTRE, j], state[at.SQUARES, j] / state[SCALARS, at.WATCHED]
        varies = recent > 1e-28 * centre**2 + TINY  # Any less is rounding.
        evidence = 0.0
        if varies and recent < _QUIET * (variance + uncentred * mean**2 + held):
            error = np.sqrt(recent) * np.sqrt(state[SCALARS, at.MOVES]) + TINY
            evidence = _FADING * state[at.T_VALUES, j] + state[at.COVARIANCE, j] / error
        if abs(evidence) > _CONVINCING:
            mean, variance, held, evidence = centre, recent - uncentred * centre**2, TINY, 0.0
        if rate:
            held = max(held, _HELD_SHARE * (variance + uncentred * mean**2))
        state[at.MEAN, j] = mean if mean**2 > TINY else 0.0  # Subnormal numbers are slow.
        state[at.VARIANCE, j] = variance if variance > TINY else 0.0
        state[at.HELD, j], state[at.T_VALUES, j] = held, evidence
        state[at.CENTRE, j] = state[at.SQUARES, j] = state[at.COVARIANCE, j] = 0.0
    rows = state[SCALARS, at.ROWS]
    state[SCALARS, at.DUE] = rows + max(_FEWEST_WATCHED, min(2.0 / rate, rows / 2))
    state[SCALARS, at.WATCHED] = state[SCALARS, at.MOVES] = 0.0
