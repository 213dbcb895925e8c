"""Products with the matrix S of `graph`, from the rows or from far fewer *cells*.

Most workers stay at a firm for years. A cell is a group's rows that share their levels, and it
counts as one row with all their weight. A group with one cell adds nothing to S. A factor such as
the year would split every cell, so its few columns of S are kept as a dense matrix instead.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from streamreg.estimators.absorbed.panel import Block, Panel
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.kernels.simd import LANES

MOST_DENSE = 24  # Each four dense columns cost a product, and a slow solve takes fifteen or more.
ROWS_PER_CELL = 2  # Larger cells than this repay the making.
_SAMPLED_BLOCKS = 8  # One in this many shows how large the cells are.


class Matrix:
    def __init__(self, panel: Panel) -> None:
        self.panel = panel
        self._dense_slots = np.empty(0, int)
        self._dense = np.empty((panel.slots, 0))

    def times(self, vectors: Array) -> Array:
        """For four vectors, which have a row for each slot."""
        product = self.panel.total(partial(_add_product, vectors), self.panel.slots, LANES)
        if len(self._dense_slots):
            product += self._dense @ vectors[self._dense_slots]
            product[self._dense_slots] = self._dense.T @ vectors
        return product

    def condense(self) -> None:
        """Go over to cells, if they are much fewer than the rows."""
        panel, dense, slots = self.panel, list[int](), np.empty(0, int)
        for row, span in sorted(panel.spans.items(), key=lambda own: own[1].stop - own[1].start):
            if len(slots) + span.stop - span.start <= MOST_DENSE:
                dense, slots = [*dense, row], np.r_[slots, span]
        if len(dense) == len(panel.spans):
            return
        cells_of = partial(_cells, [row for row in panel.spans if row not in dense])
        sample = replace(panel, blocks=panel.blocks[::_SAMPLED_BLOCKS])
        if sum(sample.map(lambda block: ROWS_PER_CELL * len(cells_of(block)[0]) - len(block))) < 0:
            self._dense, self._dense_slots = self._columns(slots), slots
            self.panel = panel.condensed(cells_of, without=dense)

    def _columns(self, slots: Array) -> Array:
        columns = np.empty((self.panel.slots, len(slots)))
        for first in range(0, len(slots), LANES):
            some, units = slots[first : first + LANES], np.zeros((len(columns), LANES))
            units[some, np.arange(len(some))] = 1.0
            columns[:, first : first + LANES] = self.times(units)[:, : len(some)]
        return columns


def _add_product(vectors: Array, block: Block, sums: Array) -> None:
    if block.factors:
        panels.add_product(block.factors, block.starts, block.weights, vectors, sums)


def _cells(rows_of_codes: list[int], block: Block) -> tuple[Array, Array, Array]:
    factors = tuple((block.codes[row], 0) for row in rows_of_codes)
    return panels.find_cells(factors, block.starts, block.weights)
