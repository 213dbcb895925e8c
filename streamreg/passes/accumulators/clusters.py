"""Sums of scores within clusters: the middle of a sandwich covariance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import scramble
from streamreg.kernels.terms import add_by_cluster
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.terms.levels import Levels, keys_as_labels
from streamreg.terms.rows import Draw, Rows
from streamreg.terms.space import Space

TABLE_BYTES = 16 << 20  # For one table of sums. More clusters than fit go through the spool.


def keyed_by(columns: Sequence[str], rows: Rows) -> Rows:
    """The rows with their cluster as their identity: by one column, or by the crossing of two."""
    keys, *crossed = (rows.groups[name] for name in columns)
    for other in crossed:
        keys = scramble(keys, 0, Draw.CLUSTER) ^ other
    return replace(rows, identity=keys)


class Clusters(Accumulator):
    """Numbers the clusters of these columns. It gives up when there are more than `limit`."""

    def __init__(self, columns: Sequence[str], limit: int) -> None:
        self._columns, self._limit = columns, limit
        self.levels = Levels()

    def update(self, rows: Rows) -> None:
        if len(self.levels) <= self._limit:
            self.levels.add(keys_as_labels(keyed_by(self._columns, rows).identity))

    def merge(self, other: Self) -> None:
        if len(self.levels) <= self._limit:
            self.levels.add(other.levels)

    def state(self) -> State:
        return {"keys": self.levels.text.view(np.uint64)}

    def restore(self, state: State) -> None:
        self.levels = Levels(keys_as_labels(state["keys"]))


class ClusterSums(Accumulator):
    """Xᵀ·score for each cluster, from rows whose weight is their score and identity their key."""

    saved = ("sums",)

    def __init__(self, space: Space, clusters: Levels) -> None:
        self._space, self._clusters = space, clusters
        self.sums = np.zeros((len(clusters), space.size))

    def update(self, rows: Rows) -> None:
        codes = self._clusters.find(keys_as_labels(rows.identity))
        if codes.min(initial=0) < 0:
            raise DataError("The data changed between two passes. Run the command again.")
        _add_by_cluster(self._space, rows, codes, self.sums)

    def merge(self, other: Self) -> None:
        self.sums += other.sums


class Meat(Accumulator):
    """Σ s·sᵀ over clusters' sums s, from chunks in which each cluster is whole and contiguous."""

    saved = ("matrix", "count")

    def __init__(self, space: Space) -> None:
        self._space = space
        self.matrix, self.count = np.zeros((space.size, space.size)), 0

    def update(self, rows: Rows) -> None:
        changes = np.append(False, rows.identity[1:] != rows.identity[:-1])
        codes = np.cumsum(changes[: len(rows)], dtype=np.int32)
        count, step = codes.max(initial=-1) + 1, max(1, TABLE_BYTES // (8 * self._space.size))
        for first in range(0, count, step):
            chosen = np.arange(*np.searchsorted(codes, [first, first + step]))
            sums = np.zeros((min(step, count - first), self._space.size))
            _add_by_cluster(self._space, rows.at(chosen), codes[chosen] - first, sums)
            self.add(sums)

    def add(self, sums: Array) -> None:
        self.matrix = self.matrix + sums.T @ sums
        self.count += len(sums)

    def merge(self, other: Self) -> None:
        self.matrix = self.matrix + other.matrix
        self.count += other.count


def _add_by_cluster(space: Space, rows: Rows, codes: Array, sums: Array) -> None:
    numbers, basis = rows.numbers.view, space.design.basis(space.shift)
    clusters = codes.view(np.uint32)
    by_score = np.atleast_2d(rows.weights)
    for slope, own in zip(by_score, sums.reshape(len(sums), -1, len(by_score)).T, strict=True):
        add_by_cluster(numbers, rows.codes, basis, space.blocks, slope, clusters, own.T)
        for bag, start in zip(rows.bags, space.bag_starts, strict=True):
            places = codes.repeat(bag.counts), start + bag.codes
            np.add.at(own.T, places, slope.repeat(bag.counts) * bag.values)
