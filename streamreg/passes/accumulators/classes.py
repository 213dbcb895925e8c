"""Sums for a model that has a score for each class. `terms.classes` explains the layout."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, grown, renumbered
from streamreg.terms.design import Design
from streamreg.terms.rows import Rows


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
