"""Summaries of many points: means in bins along an axis, and ranges that ignore outliers."""

from typing import NamedTuple, Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.formatting import count_of

_TAIL = 0.002  # The share of the values, at each end, that may be left off an axis.
_SORTED = 5000  # This many values are enough to find where the tails begin.
_FEWEST_ROWS = 10  # In a bin.


class Bins(NamedTuple):
    """Rows, sorted into bins. Each result has an entry for every bin that has any rows."""

    group: Array  # Each row's bin.
    weights: Array
    totals: Array  # Each bin's weight.

    @classmethod
    def of(cls, group: Array, weights: Array) -> Self:
        return cls(group, weights, np.bincount(group, weights))

    @classmethod
    def along(cls, x: Array, weights: Array, most: int = 20) -> Self:
        """Up to `most` bins along x, with about equally many rows in each."""
        count = min(max(len(x) // _FEWEST_ROWS, 1), most)
        # By value and not by position, so that equal values stay together.
        borders = np.sort(x)[len(x) * np.arange(1, count) // count]
        # Among so few borders, counting is several times faster than a binary search.
        group = (x >= borders[:, None]).sum(axis=0, dtype=np.uint8)
        return cls.of(group.astype(np.intp), weights)

    def mean(self, values: Array) -> Array:
        filled = self.totals > 0
        means: Array = np.bincount(self.group, self.weights * values)[filled] / self.totals[filled]
        return means

    def margin(self, variance: Array) -> Array:
        """Two standard errors of each mean, from each row's variance."""
        margins: Array = 2 * np.sqrt(
            self.mean(self.weights * variance) / self.totals[self.totals > 0]
        )
        return margins


def span(values: Array) -> tuple[float, float]:
    """The range of the values, but not so far that a few outliers flatten the rest."""
    if not (finite := np.isfinite(values)).all():
        values = values[finite]
    if not len(values):
        return 0.0, 1.0
    ordered = np.sort(values[:: max(len(values) // _SORTED, 1)])
    tail = int(_TAIL * len(ordered))
    low, high = ordered[tail], ordered[-1 - tail]
    slack = 0.35 * (high - low) or np.inf
    return float(max(values.min(), low - slack)), float(min(values.max(), high + slack))


def bin_count(values: Array) -> int:
    """For a histogram, by Rice's rule."""
    return min(max(int(2 * len(values) ** (1 / 3)), 6), 70)


def beyond(inside: Array) -> str:
    """For a caption: how many rows a plot leaves out."""
    count = len(inside) - int(np.count_nonzero(inside))
    return f" Beyond the axes: {count_of(count, 'row')}." if count else ""
