"""Linear algebra on encoded rows."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from streamreg.kernels import terms
from streamreg.kernels.compiler import Array
from streamreg.terms.change_of_basis import ChangeOfBasis, doubled
from streamreg.terms.design import Design
from streamreg.terms.entries import Entries
from streamreg.terms.numbers import allocate
from streamreg.terms.rows import UNWEIGHTED, Rows


@dataclass(frozen=True, eq=False)
class Space:
    """A design with its level counts and shift: enough to multiply by X without forming it."""

    design: Design
    sizes: Sequence[int]
    shift: Array

    @cached_property
    def blocks(self) -> Array:
        """Those of the categories."""
        table = self.design.block_table(self.sizes)
        return table[table[:, 0] < self.design.first_bag]

    @cached_property
    def starts(self) -> list[int]:
        """Of every block, the bags' too."""
        return self.design.offsets(self.sizes)[:-1]

    @cached_property
    def bag_starts(self) -> list[int]:
        return self.starts[len(self.blocks) :]

    @cached_property
    def size(self) -> int:
        return self.design.offsets(self.sizes)[-1]

    def times(self, rows: Rows, beta: Array, unseen: Array | None = None) -> Array:
        """X·beta. In block k, a new level has the coefficient unseen[k], or else gives NaN."""
        unseen = np.full(len(self.blocks), np.nan) if unseen is None else unseen
        basis = self.design.basis(self.shift)
        scores = terms.predict(rows.numbers.view, rows.codes, basis, self.blocks, beta, unseen)
        for bag, start in zip(rows.bags, self.bag_starts, strict=True):
            scores += bag.times(beta[start:])
        return scores

    def transposed_times(self, rows: Rows, vector: Array) -> Array:
        self.add_transposed(rows, vector, total := np.zeros(self.size))
        return total

    def add_transposed(self, rows: Rows, vector: Array, total: Array) -> None:
        basis = self.design.basis(self.shift)
        terms.add_transposed(rows.numbers.view, rows.codes, basis, self.blocks, vector, total)
        for bag, start in zip(rows.bags, self.bag_starts, strict=True):
            bag.add_transposed(vector, total[start:])

    def dense(self, rows: Rows) -> Array:
        """The dense terms' values, a row for each term."""
        values = np.empty((self.design.width, len(rows)))
        terms.expand(rows.numbers.view, UNWEIGHTED, self.design.basis(self.shift), 0, values)
        return values

    def slots(self, rows: Rows) -> Array:
        """For each block, the place in the basis of each row's level."""
        places: Array = rows.codes[self.blocks[:, 0]] + self.blocks[:, 2:]
        return places

    def sparse(self, rows: Rows) -> Entries:
        """The terms of all the blocks, block by block in each row, with places as their codes."""
        if len(self.starts) == len(rows.bags) == 1:
            return rows.bags[0]._replace(codes=rows.bags[0].codes + self.starts[0])
        starts = len(self.blocks) * np.arange(len(rows) + 1) + sum(bag.starts for bag in rows.bags)
        out = starts, np.empty(starts[-1], np.int32), allocate(1, starts[-1])[0]
        if len(self.blocks):
            basis = self.design.basis(self.shift)
            terms.list_levels(rows.numbers.view, rows.codes, basis, self.blocks, out)
        filled: Array | int = len(self.blocks)
        for bag, start in zip(rows.bags, self.bag_starts, strict=True):
            terms.list_entries(bag.sparse, start, starts[:-1] + filled, out)
            filled += bag.counts
        return Entries(*out)

    def raw(self, coefficients: Array) -> Array:
        """Coefficients in this basis (a vector, or a matrix's columns) on the raw terms."""
        matrix = doubled(coefficients.reshape(self.size, -1))
        steps = self.design.steps(self.sizes)
        ChangeOfBasis.between(steps, self.shift, 0 * self.shift).convert_coefficients(matrix)
        raw: Array = matrix[0].reshape(coefficients.shape)
        return raw
