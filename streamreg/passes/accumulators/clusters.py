"""Sums of scores within clusters: the middle of a sandwich covariance."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.kernels.rows import scramble
from streamreg.kernels.terms import add_by_cluster
from streamreg.passes.accumulators.base import Accumulator
from streamreg.terms.rows import Draw, Rows
from streamreg.terms.space import Space

TABLE_BYTES = 16 << 20  # For one table of sums. More clusters than fit go through the spool.


def cluster_keys(rows: Rows, ways: Sequence[int]) -> Array:
    """Each row's cluster, by one row of its keys or by the crossing of two."""
    keys: Array = rows.keys[ways[0]]
    return keys if len(ways) == 1 else scramble(keys, 0, Draw.CLUSTER) ^ rows.keys[ways[1]]


class Clusters(Accumulator):
    """The distinct clusters, sorted; it gives up when there are more than `limit`."""

    saved = ("keys",)

    def __init__(self, ways: Sequence[int], limit: int) -> None:
        self._ways, self._limit = ways, limit
        self.keys = np.empty(0, np.uint64)

    def update(self, rows: Rows) -> None:
        if len(self.keys) <= self._limit:
            self._add(cluster_keys(rows, self._ways))

    def merge(self, other: Self) -> None:
        self._add(other.keys)

    def _add(self, keys: Array) -> None:
        distinct = pl.Series(np.concatenate([self.keys, keys])).unique()
        self.keys = np.sort(distinct.to_numpy())[: self._limit + 1]


class ClusterSums(Accumulator):
    """Xᵀ·score for each of the sorted `keys`, from rows whose weight is their score."""

    saved = ("sums",)

    def __init__(self, space: Space, keys: Array) -> None:
        self._space, self._keys = space, keys
        self.sums = np.zeros((len(keys), space.size))

    def update(self, rows: Rows) -> None:
        space, numbers = self._space, rows.numbers.view
        basis, clusters = space.design.basis(space.shift), (rows.identity, self._keys)
        add_by_cluster(numbers, rows.codes, basis, space.blocks, rows.weights, clusters, self.sums)

    def merge(self, other: Self) -> None:
        self.sums += other.sums


def keyed_by(ways: Sequence[int], rows: Rows) -> Rows:
    return replace(rows, keys=cluster_keys(rows, ways)[None])


class Meat(Accumulator):
    """Σ s·sᵀ over clusters' sums s, from chunks in which each cluster is whole and contiguous."""

    saved = ("matrix", "count")

    def __init__(self, space: Space) -> None:
        self._space = space
        self.matrix, self.count = np.zeros((space.size, space.size)), 0

    def update(self, rows: Rows) -> None:
        starts = np.flatnonzero(np.append(True, rows.identity[1:] != rows.identity[:-1]))
        step = max(1, TABLE_BYTES // (8 * self._space.size))
        for first in range(0, len(starts) if len(rows) else 0, step):
            end = starts[first + step] if first + step < len(starts) else len(rows)
            table = ClusterSums(self._space, np.sort(rows.identity[starts[first : first + step]]))
            table.update(rows.take(np.arange(starts[first], end)))
            self.add(table.sums)

    def add(self, sums: Array) -> None:
        self.matrix = self.matrix + sums.T @ sums
        self.count += len(sums)

    def merge(self, other: Self) -> None:
        self.matrix = self.matrix + other.matrix
        self.count += other.count
