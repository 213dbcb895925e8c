"""The progressive figures: how well each record was predicted before it was learned."""

from streamreg.kernels.compiler import Array, helper
from streamreg.kernels.formulas import Triple
from streamreg.kernels.intrinsics import floats_at, prefetch_address
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.layout import SCALARS, SETUP, SIZES, TINY

_MIDDLE_SCORE = 4.0  # Half of the bins are for log-odds smaller than this.


@helper
def add_figures(state: Array, weight: float, cost: float, errors: Triple, y: float) -> None:
    """`errors` is as the family's formula gives it."""
    for start, decay in ((at.OVERALL, 1.0), (at.RECENT, state[SETUP, at.RECENT_DECAY])):
        figures = state[at.FIGURES, start:]
        figures[at.FIGURES_WEIGHT] = decay * figures[at.FIGURES_WEIGHT] + weight
        share, gap = weight / figures[at.FIGURES_WEIGHT], y - figures[at.TARGET_MEAN]
        figures[at.COST] += share * (cost - figures[at.COST])
        figures[at.FIRST_ERROR] += share * (errors[1] - figures[at.FIRST_ERROR])
        figures[at.SECOND_ERROR] += share * (errors[2] - figures[at.SECOND_ERROR])
        figures[at.TARGET_MEAN] += share * gap
        variance = figures[at.TARGET_VARIANCE] + share * gap * gap
        figures[at.TARGET_VARIANCE] = (1.0 - share) * variance
        figures[at.BIAS] += share * (y - errors[0] - figures[at.BIAS])


@helper
def find_bin(layout: Array, score: float, y: float) -> int:
    """The position among the counts of a class and a log-odds. It is also prefetched."""
    share = 0.5 + 0.5 * score / (_MIDDLE_SCORE + abs(score))
    which = 2 * min(int(share * at.SCORE_BINS), at.SCORE_BINS - 1) + int(y)
    prefetch_address(layout[SIZES, at.COUNTS] + 16 * which)
    return which


@helper
def count(state: Array, layout: Array, which: int, weight: float) -> None:
    pair = floats_at(layout[SIZES, at.COUNTS] + 16 * which, 2)
    pair[0] += weight
    pair[1] += weight * state[SCALARS, at.COUNT_GROWTH]


@helper
def fade_counts(state: Array, layout: Array) -> None:
    """Fade the recent counts, by making the next row weigh more."""
    growth = state[SCALARS, at.COUNT_GROWTH] / state[SETUP, at.RECENT_DECAY]
    if growth > at.MOST_GROWTH:
        growth /= at.MOST_GROWTH
        counts = floats_at(layout[SIZES, at.COUNTS], 2 * layout[SIZES, at.COUNTS_LENGTH])
        for k in range(1, len(counts), 2):
            counts[k] = counts[k] / at.MOST_GROWTH if counts[k] > TINY else 0.0
    state[SCALARS, at.COUNT_GROWTH] = growth
