"""The running scales by which the online tracker standardizes its terms.

A term that shrinks may have changed its unit, and then its scale should follow. Or it may have gone
quiet, and then a coefficient fitted to its jitter would give a wild answer when it returns. So part
of its old scale is held until the residuals show that the term still matters.
"""

import numpy as np

from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.lanes import LANES, get, greatest, least, put, total, zeros
from streamreg.kernels.losses import loss_at
from streamreg.kernels.online_layout import FAST, SCALARS, SETUP, SIZES, TERM, WORK
from streamreg.kernels.online_terms import TINY

_WILD = 20.0**2  # In variances.
_HELD_SHARE = 1 / 64  # Of a term's largest variance.
_QUIET = 1 / 16  # Of what is held. A rare term stays above this for one review after it occurs.
_FADING = 0.9
_CONVINCING = 5.5 / (1 - _FADING**2) ** 0.5  # A t-value of 5.5, in the fading sum.


@helper
def standardize(state: Array, layout: Array, share: float) -> tuple[float, bool]:
    """Update the scales, and leave the dense terms' direction of descent in WORK.

    Returns the standardized record's squared length, and whether a term's variance has jumped.
    """
    centred, padded = float(layout[SIZES, at.INTERCEPT]), layout[SIZES, at.PADDED]
    length = jumps = zeros()
    for j in range(0, padded, LANES):
        term, wanted, held = get(state, TERM, j), get(state, at.WANTED, j), get(state, at.HELD, j)
        centre, before = get(state, at.MEAN, j), get(state, at.VARIANCE, j)
        gap = term - centre
        mean, added = centre + share * gap, share * gap * gap
        variance = (1.0 - share) * (before + added)
        jumps = jumps + greatest(added - (before + held), 0.0) * wanted
        deviation = (term - centred * mean) * wanted
        direction = deviation / (variance + ((1.0 - centred) * mean * mean + held))
        length = length + deviation * direction
        put(state, at.OLD_MEAN, j, centre)
        put(state, at.OLD_VARIANCE, j, before)
        put(state, at.MEAN, j, mean)
        put(state, at.VARIANCE, j, variance)
        put(state, at.LOW, j, least(get(state, at.LOW, j), term))
        put(state, at.HIGH, j, greatest(get(state, at.HIGH, j), term))
        put(state, WORK, j, direction)
    return total(length) + centred, total(jumps) > 0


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
    """A coefficient learned on a much smaller scale keeps its standardized size, not its own.

    Forgotten scales jump at every long tail, so there it must also have predicted the record badly.
    """
    kind = layout[SIZES, at.LOSS]
    forgetting = state[SETUP, at.SCALE_RATE] * state[SCALARS, at.ROWS] > 1
    for j in range(1, layout[SIZES, at.WIDTH] - 1):
        gap = state[TERM, j] - state[at.OLD_MEAN, j]
        variance = state[at.VARIANCE, j]
        new = (1.0 - share) * share * gap * gap / (variance + state[at.HELD, j])
        if new > 0.5:
            lost = state[FAST, j] * (1.0 - np.sqrt(max(0.0, 1.0 - new)))
            if forgetting:
                state[at.HELD, j] = 2.0 * variance  # Or a rare term would jump each time it occurs.
                shrunk = loss_at(kind, parameter, score - lost * gap, y)[0]
                if shrunk >= loss_at(kind, parameter, score, y)[0]:
                    continue
            state[FAST, j] -= lost
            state[FAST, 0] += lost * state[at.OLD_MEAN, j] * layout[SIZES, at.INTERCEPT]
            state[at.REVIEWED_FAST, j] -= lost


@helper
def review(state: Array, layout: Array) -> None:
    """Hold part of each term's scale, and let go of it for a quiet term that still matters.

    A coefficient's change, times its divisor, is the sum of the moves times the term's deviations.
    Over that sum's standard error, it is a t-value for the term's effect on the residuals.
    """
    for j in range(1, layout[SIZES, at.WIDTH]):
        mean, held = state[at.MEAN, j], state[at.HELD, j]
        now = state[at.VARIANCE, j] + (1 - layout[SIZES, at.INTERCEPT]) * mean * mean
        scale, evidence = max(now, state[at.REVIEWED_SCALE, j]), 0.0
        if 1e-20 * mean * mean + TINY < scale < _QUIET * held:  # Any less is rounding.
            pull = (state[FAST, j] - state[at.REVIEWED_FAST, j]) * held
            error = np.sqrt(scale) * np.sqrt(state[SCALARS, at.MOVES]) + TINY
            evidence = _FADING * state[at.EVIDENCE, j] + pull / error
        if abs(evidence) > _CONVINCING:
            held = evidence = 0.0
        state[at.HELD, j], state[at.EVIDENCE, j] = max(held, _HELD_SHARE * now, TINY), evidence
        state[at.REVIEWED_FAST, j], state[at.REVIEWED_SCALE, j] = state[FAST, j], now
        if mean * mean < TINY:  # Subnormal numbers are slow.
            state[at.MEAN, j] = 0.0
        if state[at.VARIANCE, j] < TINY:
            state[at.VARIANCE, j] = 0.0
    state[SCALARS, at.MOVES] = 0.0
    state[SCALARS, at.DUE] = state[SCALARS, at.ROWS] + 2.0 / state[SETUP, at.SCALE_RATE]
