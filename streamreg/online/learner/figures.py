"""A learner's metrics, from the sums that its kernel keeps."""

import numpy as np

from streamreg.families import Family, Figures
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.classes import COUNTS_A_CLASS
from streamreg.online.learner.state import State
from streamreg.passes.accumulators.histogram import ScoreHistogram
from streamreg.passes.accumulators.metrics import figures_of


def overall(state: State) -> Figures:
    return _figures(state.family, state.array[at.FIGURES, at.OVERALL :], state.counts[:, 0])


def recent(state: State) -> Figures:
    counts = state.counts[:, 1] / state.scalars[at.COUNT_GROWTH]
    return _figures(state.family, state.array[at.FIGURES, at.RECENT :], counts)


def unknown(family: Family) -> Figures:
    """Those of no rows."""
    return _figures(family, np.zeros(at.FIGURE_COUNT), np.zeros(0))


def _figures(family: Family, sums: Array, counts: Array) -> Figures:
    weight, target = sums[at.FIGURES_WEIGHT], sums[[at.TARGET_MEAN, at.TARGET_VARIANCE]].tolist()
    means, histogram = sums[[at.COST, at.FIRST_ERROR, at.SECOND_ERROR, at.BIAS]], None
    if family.per_class:
        shares = counts.reshape(-1, COUNTS_A_CLASS).T.ravel() / (weight or 1.0)
        means = np.append(sums[at.COST], shares)
    elif family.classifies:
        histogram = ScoreHistogram()
        used = [(np.flatnonzero(own), own[own != 0]) for own in counts.reshape(-1, 2).T]
        histogram.restore({"bins": used})
    found = figures_of(family, means, target[0], target[1], histogram)
    return found if weight else dict.fromkeys(found)
