"""Sums for a model that has a score for each class. `terms.classes` explains the layout."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from itertools import product
from typing import Self

import numpy as np

from streamreg.families import Family
from streamreg.kernels.classes import add_sparse_products, pair_products
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State, grown, renumbered
from streamreg.passes.accumulators.gradient import Gradient
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.workers import blas_threads
from streamreg.terms.classes import ClassSpace, times_matrix
from streamreg.terms.design import Design
from streamreg.terms.rows import LeftOut, Rows

Vectors = Callable[[Rows], Array]  # A row for each class.

_BAND_SCORES = 1 << 16  # They and their derivatives stay in cache.
_TILE_PAIRS, _TILE_ROWS = 256, 264  # Rows of 256 values would share a few sets of the cache.


def bands(rows: Rows, classes: int) -> Iterator[Rows]:
    """The rows, in parts with few scores. The first has the count of what was left out."""
    most = max(_BAND_SCORES // classes, 2 * _TILE_ROWS)
    if len(rows) <= most:
        yield rows
        return
    for first in range(0, len(rows), most):
        band = rows.at(np.arange(first, min(first + most, len(rows))))
        yield replace(band, left_out=LeftOut() if first else rows.left_out)


class ClassGram(Accumulator):
    """Σ x·xᵀ ⊗ M over rows, where x is a row's terms and M is a matrix over the classes.

    Off its diagonal M is v·vᵀ, for the row's `vectors` v, and its rows sum to zero. For slopes,
    that is v·vᵀ itself. For probabilities it is minus the Hessian in the scores, and has none of
    the cancellation of pₖ − pₖ². So only each pair of terms and of different classes is summed.

    Without `vectors`, it is fed by `add`. With `axes`, x is the row's terms times those.
    """

    saved = ("sums",)

    def __init__(
        self, space: ClassSpace, vectors: Vectors | None, axes: Array | None = None
    ) -> None:
        self._space, self._vectors, self._axes = space, vectors, axes
        self._terms = space.each.size if axes is None else axes.shape[1]
        self.sums = np.zeros((math.comb(self._terms + 1, 2), math.comb(space.scores, 2)))

    def matrix(self) -> Array:
        terms, classes = _pair_numbers(self._terms, 0), _pair_numbers(self._space.scores, -1)
        blocks = self.sums[terms[:, None, :, None], classes[:, None, :]]
        diagonal = np.einsum("akbk->akb", blocks)  # A view.
        diagonal[:] = 0.0
        diagonal[:] = -blocks.sum(axis=3)
        matrix: Array = blocks.reshape(len(terms) * len(classes), -1)
        return matrix

    def update(self, rows: Rows) -> None:
        assert self._vectors
        for band in bands(rows, self._space.scores):
            self.add(band, self._vectors(band))

    def add(self, rows: Rows, vectors: Array) -> None:
        space, classes = self._space, _pairs(len(vectors), -1)
        if self._axes is not None:
            self._add_dense(times_matrix(space.each, rows, self._axes).T.copy(), vectors, classes)
            return
        self._add_dense(dense := space.dense(rows)[:-1], vectors, classes)
        if space.starts:
            add_sparse_products(space.sparse(rows).sparse, dense, vectors, classes, self.sums)

    def merge(self, other: Self) -> None:
        self.sums += other.sums

    def _add_dense(self, dense: Array, vectors: Array, classes: Array) -> None:
        """By matrix products of tiles that stay in cache."""
        terms, tiles = _pairs(len(dense), 0), np.empty((2, _TILE_PAIRS, _TILE_ROWS))
        sums = self.sums[: len(terms)]
        for start, some in product(range(0, dense.shape[1], _TILE_ROWS), _in_tiles(terms)):
            left = pair_products(dense, terms[some], start, tiles[0])
            for others in _in_tiles(classes):
                right = pair_products(vectors, classes[others], start, tiles[1])
                sums[some, others] += left @ right.T


@lru_cache(maxsize=4)
def _pairs(count: int, diagonal: int) -> Array:
    """The row and the column of each entry of a matrix's lower triangle, up to this diagonal."""
    return np.column_stack(np.tril_indices(count, diagonal))


def _pair_numbers(count: int, diagonal: int) -> Array:
    """A symmetric matrix of each entry's position among the `_pairs`."""
    numbers, (rows, columns) = np.zeros((count, count), np.int64), _pairs(count, diagonal).T
    numbers[rows, columns] = numbers[columns, rows] = np.arange(len(rows))
    return numbers


def _in_tiles(pairs: Array) -> list[slice]:
    return [slice(first, first + _TILE_PAIRS) for first in range(0, len(pairs), _TILE_PAIRS)]


class ClassCounts(Accumulator):
    """The weight of each class; and, `by_level`, cells[factor][class, level] for each category."""

    saved = ("weights", "cells")

    def __init__(self, design: Design, by_level: bool) -> None:
        count = len(design.recipe.classes)
        self.weights = np.zeros(count)
        self.cells = [np.zeros((count, 0)) for _ in range(design.first_bag * by_level)]

    def update(self, rows: Rows) -> None:
        classes, weights, count = rows.y.astype(np.int64), rows.full_weights, len(self.weights)
        self.weights = self.weights + np.bincount(classes, weights, count)
        for factor, codes in enumerate(rows.codes[: len(self.cells)]):
            size = int(codes.max(initial=-1)) + 1
            cells = np.bincount(classes * size + codes, weights, count * size)
            self._add(factor, cells.reshape(count, size))

    def merge(self, other: Self) -> None:
        self.weights = self.weights + other.weights
        for factor, cells in enumerate(other.cells):
            self._add(factor, cells)

    def recode(self, maps: Sequence[Array]) -> None:
        self.cells = list(map(renumbered, self.cells, maps))

    def _add(self, factor: int, cells: Array) -> None:
        self.cells[factor] = grown(self.cells[factor], cells.shape[1])
        self.cells[factor][:, : cells.shape[1]] += cells


class ClassRanges(Accumulator):
    """The least and the greatest value of each number, for each class."""

    saved = ("low", "high")

    def __init__(self, design: Design) -> None:
        shape = len(design.recipe.numbers), len(design.recipe.classes)
        self.low, self.high = np.full(shape, np.inf), np.full(shape, -np.inf)

    def update(self, rows: Rows) -> None:
        classes = rows.y.astype(np.int64)
        for column, (low, high) in enumerate(zip(self.low, self.high, strict=True)):
            np.minimum.at(low, classes, values := rows.numbers[column])
            np.maximum.at(high, classes, values)

    def merge(self, other: Self) -> None:
        self.low, self.high = np.minimum(self.low, other.low), np.maximum(self.high, other.high)


class ClassGradient(Gradient):
    """Its Hessian is in float64: on the basis, or else on the `axes` that `ClassGram` takes."""

    def __init__(
        self, space: ClassSpace, loss: Family, beta: Array, curved: bool, axes: Array | None = None
    ) -> None:
        super().__init__(space, loss, beta)
        self.metrics = Metrics(loss, self._score, detailed=False)  # No fit keeps a confusion table.
        self._classes = space.scores
        self._products = ClassGram(space, None, axes) if curved else None

    def hessian(self) -> Array:
        assert self._products
        return np.negative(self._products.matrix())

    def update(self, rows: Rows) -> None:
        with blas_threads(1):  # On products this small, its threads mostly wait for each other.
            for band in bands(rows, self._classes):
                _, slope, _ = self.metrics.add(band, self._score(band))
                self._gradient.add(band, slope)
                if self._products:
                    self._products.add(band, _weighted_probabilities(band, slope))

    def merge(self, other: Self) -> None:
        super().merge(other)
        if self._products and other._products:
            self._products.merge(other._products)

    def state(self) -> State:
        return super().state() | {"products": self._products and self._products.state()}

    def restore(self, state: State) -> None:
        super().restore(state)
        if self._products:
            self._products.restore(state["products"])


def _weighted_probabilities(rows: Rows, slope: Array) -> Array:
    """Each times the root of its row's weight. A slope is w·p, less w for the row's own class."""
    roots = np.sqrt(rows.full_weights)
    vectors: Array = slope / roots
    vectors[rows.y.astype(np.int64), np.arange(len(rows))] += roots
    return vectors
