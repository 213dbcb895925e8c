"""Metrics for each group of rows."""

from collections.abc import Callable, Sequence
from typing import Self

import numpy as np

from streamreg.families import Family
from streamreg.families.base import FigureArrays
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State, grown, renumbered
from streamreg.passes.accumulators.histogram import ScoreHistogram
from streamreg.passes.accumulators.metrics import figure_arrays, scored, sums_by_group, target_of
from streamreg.passes.accumulators.statistics import Tally
from streamreg.terms.rows import Rows

MOST_RANKED = 1000  # More groups than this get no AUC, which takes a histogram for each.
_BINS = 1 << 12
_ROWS, _WEIGHT, _MEAN, _SQUARES, _SUMS = range(5)


class GroupMetrics(Accumulator):
    """By the last of the rows' groupings. `score` gives NaN for those that it cannot score.

    `table` has a column for each group: its rows, their weight, the target's mean and its squares
    about that, and then the sums that the metrics are made of.
    """

    def __init__(self, loss: Family, score: Callable[[Rows], Array]) -> None:
        self._loss, self._score = loss, score
        self.tally, self.table = Tally(), np.zeros((_SUMS, 0))
        self._ranks = loss.classifies and not loss.per_class
        self._histograms: dict[int, ScoreHistogram] = {}

    def update(self, rows: Rows) -> None:
        rows, score = scored(rows, self._score(rows))
        self.tally.update(rows)
        if not len(rows):
            return
        groups, weights, y = rows.group_codes[-1], rows.full_weights, target_of(self._loss, rows)[0]
        present = np.flatnonzero(np.bincount(groups))
        (places := np.empty(present[-1] + 1, np.intp))[present] = np.arange(len(present))
        groups = places.take(groups)
        weight = np.bincount(groups, weights)
        mean = np.bincount(groups, weights * y) / weight
        mean += np.bincount(groups, weights * (y - mean.take(groups))) / weight  # Its rounding.
        squares = np.bincount(groups, weights * (y - mean.take(groups)) ** 2)
        sums = sums_by_group(self._loss, rows, score, groups, len(present))
        self._add(present, np.vstack([counts := np.bincount(groups), weight, mean, squares, sums]))
        if self._ranked:
            hands = np.split(groups.astype(np.uint16).argsort(kind="stable"), counts.cumsum())
            for group, own in zip(present.tolist(), hands, strict=False):
                self._histogram(group).add(score.take(own), rows.y.take(own), weights.take(own))

    def merge(self, other: Self) -> None:
        self.tally.merge(other.tally)
        present = np.flatnonzero(other.table[_ROWS])
        self._add(present, other.table.take(present, axis=1))
        for group, histogram in other._histograms.items() if self._ranked else ():
            self._histogram(group).merge(histogram)

    def recode(self, maps: Sequence[Array]) -> None:
        self.table = renumbered(self.table, maps[-1])
        self._histograms = {int(maps[-1][old]): own for old, own in self._histograms.items()}

    def state(self) -> State:
        histograms = [[group, own.state()] for group, own in self._histograms.items()]
        return {"tally": self.tally.state(), "table": self.table, "histograms": histograms}

    def restore(self, state: State) -> None:
        self.tally.restore(state["tally"])
        self.table = state["table"]
        for group, saved in state["histograms"]:
            self._histogram(group).restore(saved)

    @property
    def rows(self) -> Array:
        counts: Array = self.table[_ROWS].astype(np.int64)
        return counts

    def figures(self, groups: Array) -> FigureArrays:
        """The metrics of these groups."""
        table, auc = self.table.take(groups, axis=1), None
        if self._histograms:
            auc = np.array([self._histograms[group].auc() for group in groups.tolist()], float)
        means, variances = table[_SUMS:] / table[_WEIGHT], table[_SQUARES] / table[_WEIGHT]
        return figure_arrays(self._loss, means, table[_MEAN], variances, auc)

    @property
    def _ranked(self) -> bool:
        return self._ranks and int(np.count_nonzero(self.table[_ROWS])) <= MOST_RANKED

    def _histogram(self, group: int) -> ScoreHistogram:
        if group not in self._histograms:
            self._histograms[group] = ScoreHistogram(_BINS)
        return self._histograms[group]

    def _add(self, groups: Array, new: Array) -> None:
        """The mean and the squares are pooled as by Chan, Golub and LeVeque (1979)."""
        if not len(groups):
            return
        if len(self.table) < len(new):  # The first rows show how many sums there are.
            self.table = np.zeros((len(new), 0))
        self.table = grown(self.table, groups[-1] + 1)
        old = self.table.take(groups, axis=1)
        total, gap = old + new, new[_MEAN] - old[_MEAN]
        share = new[_WEIGHT] / total[_WEIGHT]
        total[_MEAN] = old[_MEAN] + share * gap
        total[_SQUARES] += old[_WEIGHT] * share * gap**2
        for row, values in zip(self.table, total, strict=True):  # Faster than all rows at once.
            row[groups] = values
        if not self._ranked:
            self._histograms.clear()
