"""How a classifier ranks its two classes: the AUC, and the ROC and precision-recall curves.

Fixed bins would be too coarse for a rare class or a weak model, whose scores lie close together.
So each class has its own streaming histogram (Ben-Haim and Tom-Tov, 2010), which keeps every
distinct score while they are few, and then pools neighbours into bins of about equal weight.
"""

from typing import NamedTuple, Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.histogram import interleaved, pooled, split_by_class
from streamreg.passes.accumulators.base import State

BINS = 1 << 16
_POOLED_BINS = 1 << 13  # Pooling leaves between this many and twice as many.
_TAIL_SHARE = 0.01  # Bins shrink towards the top scores, where precision turns on a few rows.
_CURVE_POINTS = 256


class Curves(NamedTuple):
    """What predicting the positive class gives, at each of some falling thresholds on the score."""

    threshold: Array
    false_positive_rate: Array
    recall: Array
    precision: Array


class ScoreHistogram:
    """It is exact for up to `bins` rows in a class, and beyond keeps fewer bins than that."""

    def __init__(self, bins: int = BINS) -> None:
        self._most = bins
        self._bins = [np.empty((2, 0)), np.empty((2, 0))]  # Of the negatives and the positives.
        self._waiting: list[tuple[Array, ...]] = []  # Each class's scores, and then its weights.
        self._waiting_rows = 0

    def add(self, score: Array, y: Array, weights: Array) -> None:
        """`y` is 1 for the positive class. Rows wait until there are enough to be worth sorting."""
        weights = weights if len(weights) else np.ones(len(y))
        self._waiting.append((*split_by_class(score, y), *split_by_class(weights, y)))
        self._waiting_rows += len(y)
        if self._waiting_rows >= 2 * self._most:
            self._sort_waiting()

    def merge(self, other: Self) -> None:
        self._bins = list(map(self._merged, self.bins, other.bins))

    def state(self) -> State:
        return {"bins": self.bins}

    def restore(self, state: State) -> None:
        self._bins = [np.array(bins) for bins in state["bins"]]

    @property
    def bins(self) -> list[Array]:
        """For the negatives and for the positives: a row of rising scores, and one of weights."""
        if self._waiting:
            self._sort_waiting()
        return self._bins

    def auc(self) -> float | None:
        """The chance that a positive row outscores a negative one, with a tie counting as half."""
        negatives, (scores, weights) = self.bins
        if not (weights.any() and negatives[1].any()):
            return None
        below = np.append(0.0, negatives[1].cumsum())
        lower, upper = (np.searchsorted(negatives[0], scores, side) for side in ("left", "right"))
        shares = (below[lower] + below[upper]) / (2 * below[-1])
        return float(np.average(shares, weights=weights))

    def curves(self) -> Curves:
        """At thresholds that are spread evenly over each class. Both classes must have rows."""
        spread = [_evenly_spread(*bins) for bins in self.bins]
        threshold = np.unique(np.concatenate(spread))[::-1]
        false, true = (_weight_from(threshold, *bins) for bins in self.bins)
        return Curves(threshold, false / false[-1], true / true[-1], true / (true + false))

    def _sort_waiting(self) -> None:
        columns = list(map(np.concatenate, zip(*self._waiting, strict=True)))
        self._waiting, self._waiting_rows = [], 0
        for side, (scores, weights) in enumerate(zip(columns[:2], columns[2:], strict=True)):
            if (weights == weights[:1]).all():  # Sorting is far faster than finding the order.
                scores.sort()
            else:
                scores, weights = scores.take(order := scores.argsort()), weights.take(order)
            self._bins[side] = self._merged(self._bins[side], self._pooled(scores, weights))

    def _merged(self, a: Array, b: Array) -> Array:
        return self._pooled(*interleaved(a, b)) if a.size and b.size else a if a.size else b

    def _pooled(self, scores: Array, weights: Array) -> Array:
        crowded = len(scores) > self._most
        heaviest = weights.sum() / min(self._most // 4, _POOLED_BINS) if crowded else 0.0
        return pooled(scores, weights, heaviest, _TAIL_SHARE)


def _evenly_spread(scores: Array, weights: Array) -> Array:
    """Quantiles from the least score to the greatest, each with the score just above it.

    So a curve keeps both ends of the step that many rows with one score give it.
    """
    below = weights.cumsum()
    chosen = np.searchsorted(below, np.linspace(0, below[-1], _CURVE_POINTS))
    return scores.take(np.append(chosen, chosen + 1), mode="clip")


def _weight_from(thresholds: Array, scores: Array, weights: Array) -> Array:
    """The weight of the scores that reach each threshold."""
    reaching = np.append(weights[::-1].cumsum()[::-1], 0.0)
    return reaching.take(np.searchsorted(scores, thresholds))
