"""Sums of the rows' gradients within clusters: the middle of a sandwich covariance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.clusters import add_by_cluster, number_keys
from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import scramble
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.terms.classes import ClassSpace
from streamreg.terms.rows import Draw, Rows
from streamreg.terms.space import Space

TABLE_BYTES = 16 << 20  # For one table of sums. More clusters than fit go through the spool.


def keyed_by(columns: Sequence[str], rows: Rows) -> Rows:
    """The rows with their cluster as their identity: by one column, or by the crossing of two."""
    keys, *crossed = (rows.groups[name] for name in columns)
    for other in crossed:
        keys = scramble(keys, 0, Draw.CLUSTER) ^ other
    return replace(rows, identities=keys)


class Clusters(Accumulator):
    """Numbers the clusters of these columns. It gives up when there are more than `limit`."""

    def __init__(self, columns: Sequence[str], limit: int) -> None:
        self._columns, self.count = columns, 0
        self._keys = np.empty(limit, np.uint64)
        self._slots = np.full(1 << (3 * limit // 2).bit_length(), -1, np.int32)

    def update(self, rows: Rows) -> None:
        self._add(keyed_by(self._columns, rows).identity)

    def merge(self, other: Self) -> None:
        self.restore(other.state())

    def state(self) -> State:
        return {"keys": self._keys[: self.count], "count": self.count}

    def restore(self, state: State) -> None:
        self._add(state["keys"])
        self.count = max(self.count, state.get("count", 0))

    def codes(self, keys: Array) -> Array:
        """The numbers of clusters that are all known."""
        codes, known = np.empty(len(keys), np.int32), self._keys[: self.count]
        if number_keys(keys, self._slots, known, self.count, codes) > self.count:
            raise DataError("The data changed between two passes. Run the command again.")
        return codes

    def _add(self, keys: Array) -> None:
        if self.count <= len(self._keys):
            codes = np.empty(len(keys), np.int32)
            self.count = number_keys(keys, self._slots, self._keys, self.count, codes)


class ClusterSums(Accumulator):
    """Each cluster's gradient, from rows whose weight is their slope and identity their key.

    sums[k, cluster] is the part for class k. Most losses have only one.
    """

    saved = ("sums",)

    def __init__(self, space: Space, clusters: Clusters) -> None:
        self._space, self._clusters = space, clusters
        self.sums = _no_sums(space, clusters.count)

    def update(self, rows: Rows) -> None:
        _add_by_cluster(self._space, rows, self._clusters.codes(rows.identity), self.sums)

    def merge(self, other: Self) -> None:
        self.sums += other.sums


class Meat(Accumulator):
    """Σ s·sᵀ, where s is directionsᵀ·(a cluster's gradient).

    It takes rows as `ClusterSums` does, but each cluster must be whole and contiguous in its chunk.
    Terms that are nearly dependent cancel in s. Had they been squared first, twice as many digits
    would be lost.
    """

    saved = ("matrix", "count")

    def __init__(self, space: Space, directions: Array) -> None:
        self._space, self._directions = space, directions
        self.matrix, self.count = np.zeros((directions.shape[1],) * 2), 0

    def update(self, rows: Rows) -> None:
        changes = np.append(False, rows.identity[1:] != rows.identity[:-1])
        codes = np.cumsum(changes[: len(rows)], dtype=np.int32)
        count, step = codes.max(initial=-1) + 1, max(1, TABLE_BYTES // (8 * self._space.size))
        for first in range(0, count, step):
            chosen = np.arange(*np.searchsorted(codes, [first, first + step]))
            sums = _no_sums(self._space, min(step, count - first))
            _add_by_cluster(self._space, rows.at(chosen), codes[chosen] - first, sums)
            self.add(sums)

    def add(self, sums: Array) -> None:
        """Take in the `sums` of a `ClusterSums`."""
        along = sums.transpose(1, 2, 0).reshape(-1, self._space.size) @ self._directions
        self.matrix = self.matrix + along.T @ along
        self.count += len(along)

    def merge(self, other: Self) -> None:
        self.matrix = self.matrix + other.matrix
        self.count += other.count


def _no_sums(space: Space, clusters: int) -> Array:
    classes = space.scores if isinstance(space, ClassSpace) else 1
    return np.zeros((classes, clusters, space.size // classes))


def _add_by_cluster(space: Space, rows: Rows, codes: Array, sums: Array) -> None:
    numbers, basis = rows.numbers.view, space.design.basis(space.shift)
    for slope, own in zip(np.atleast_2d(rows.weights), sums, strict=True):
        add_by_cluster(numbers, rows.codes, basis, space.blocks, slope, codes.view(np.uint32), own)
        for bag, start in zip(rows.bags, space.bag_starts, strict=True):
            places = codes.repeat(bag.counts), start + bag.codes
            np.add.at(own, places, slope.repeat(bag.counts) * bag.values)
