"""Sums for a model that has a score for each class. `terms.classes` explains the layout."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from streamreg.families import Family
from streamreg.kernels.classes import add_sparse_products
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State, grown, renumbered
from streamreg.passes.accumulators.gradient import Gradient
from streamreg.terms.classes import ClassSpace
from streamreg.terms.design import Design
from streamreg.terms.products import times_matrix
from streamreg.terms.rows import LeftOut, Rows

Vectors = Callable[[Rows], Array]  # A row for each class.

_BAND_SCORES = 1 << 16  # They and their derivatives stay in cache.
_TILE_VALUES = 1 << 17
_LEAST_ROWS = 512  # Of a band or a tile, as matrix products of fewer are slow.


def _bands(rows: Rows, classes: int) -> Iterator[Rows]:
    """The rows, in parts with few scores. The first has the count of what was left out."""
    most = max(_BAND_SCORES // classes, _LEAST_ROWS)
    if len(rows) <= most:
        yield rows
        return
    for first in range(0, len(rows), most):
        band = rows.at(np.arange(first, min(first + most, len(rows))))
        yield replace(band, left_out=LeftOut() if first else rows.left_out)


class ClassGram(Accumulator):
    """Σ (x⊗v)(x⊗v)ᵀ, where x is a row's terms and v its `vectors`, with a value for each class.

    With `axes`, x is the row's products with their columns instead.
    """

    saved = ("lower",)

    def __init__(self, space: ClassSpace, vectors: Vectors, axes: Array | None = None) -> None:
        self._space, self._vectors, self._axes = space, vectors, axes
        size = space.size if axes is None else axes.shape[1] * space.scores
        self.lower = np.zeros((size, size))  # What lies above its diagonal means nothing.

    def matrix(self) -> Array:
        matrix = np.tril(self.lower)
        matrix += np.tril(matrix, -1).T
        return matrix

    def hessian(self) -> Array:
        """If the vectors are probabilities, each times the root of its row's weight.

        A row's Hessian in its scores is −pⱼpₖ off the diagonal, and its rows sum to zero. The
        diagonal is found from that, as pₖ − pₖ² would cancel for a confident row.
        """
        count, matrix = self._space.scores, self.matrix()
        blocks = np.negative(matrix, out=matrix).reshape(len(matrix) // count, count, -1, count)
        diagonal = np.einsum("akbk->akb", blocks)  # A view.
        diagonal[:] = 0.0
        diagonal[:] = -blocks.sum(axis=3)
        return matrix

    def update(self, rows: Rows) -> None:
        space = self._space
        most = max(_TILE_VALUES // (space.design.width * space.scores), _LEAST_ROWS)
        for band in _bands(rows, space.scores):
            if self._axes is None:
                dense = space.dense(band)[:-1]
            else:
                dense = times_matrix(space.each, band, self._axes).T
            vectors = self._vectors(band)
            for first in range(0, len(band), most):
                self._add_dense(dense[:, first : first + most], vectors[:, first : first + most])
            if space.starts and self._axes is None:
                by_row = dense.T.copy(), vectors.T.copy()
                add_sparse_products(space.sparse(band).sparse, *by_row, self.lower)

    def merge(self, other: Self) -> None:
        self.lower += other.lower

    def _add_dense(self, dense: Array, vectors: Array) -> None:
        tile = (dense[:, None] * vectors).reshape(len(dense) * len(vectors), -1)
        self.lower[: len(tile), : len(tile)] += tile @ tile.T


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


class ClassGradient(Gradient):
    """Its Hessian is in float64: on the basis, or else on the `axes` that `ClassGram` takes."""

    def __init__(
        self, space: ClassSpace, loss: Family, beta: Array, curved: bool, axes: Array | None = None
    ) -> None:
        super().__init__(space, loss, beta)
        self._classes = space.scores
        roots = partial(_weighted_probabilities, space, loss, beta)
        self._products = ClassGram(space, roots, axes) if curved else None

    def hessian(self) -> Array:
        assert self._products
        return self._products.hessian()

    def update(self, rows: Rows) -> None:
        for band in _bands(rows, self._classes):
            super().update(band)
        if self._products:
            self._products.update(rows)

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


def _weighted_probabilities(space: ClassSpace, loss: Family, beta: Array, rows: Rows) -> Array:
    roots: Array = loss.respond(space.times(rows, beta)) * np.sqrt(rows.full_weights)
    return roots
