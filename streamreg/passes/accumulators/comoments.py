"""The terms' means and co-moments within each group of rows."""

from collections.abc import Sequence
from typing import Self

import numpy as np

from streamreg.kernels import groups as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.groups import MEANS
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.terms.design import Design
from streamreg.terms.rows import Rows

# A kernel for just this number of terms is twice as fast, but takes a second to compile.
_UNROLLED_TERMS, _UNROLLED_ROWS = 12, 50_000


def table_width(size: int) -> int:
    """The length of a group's row, for a basis of this many terms."""
    return MEANS + (size - 1) * (size + 2) // 2


class Comoments(Accumulator):
    """For rows whose encoder has one grouping. `kernels.groups` has the layout of the `table`.

    A piece of the data may hold fewer rows than there are groups. So rows wait until they are
    worth a table, and a small piece's go straight into the total's table.
    """

    def __init__(self, design: Design, shift: Array) -> None:
        self._design, self._shift = design, shift
        self.sizes = [0] * len(design.factors)
        self._table = np.zeros((0, table_width(design.width)))
        self._waiting: list[Rows] = []
        self._groups = 0

    @property
    def table(self) -> Array:
        self._flush()
        return self._table[: self._groups]

    def update(self, rows: Rows) -> None:
        if not len(rows):
            return
        self._groups = max(self._groups, int(rows.group_codes[0].max()) + 1)
        words = sum(map(len, [*self._waiting, rows])) * (len(rows.numbers) + 2)
        if len(self._table) or 4 * words > self._groups * self._table.shape[1]:
            self._waiting.append(rows)
            self._flush()
        else:
            self._waiting.append(rows.copied())

    def merge(self, other: Self) -> None:
        self._groups = max(self._groups, other._groups)
        self._waiting += other._waiting
        self._flush()
        if len(other._table):
            self._reserve(list(map(max, self.sizes, other.sizes)))
            other._reserve(self.sizes)
            kernels.add_groups(other._table[: other._groups], self._size - 1, self._table)

    def recode(self, maps: Sequence[Array]) -> None:
        self._flush()
        *levels, groups = [*maps[: len(self.sizes)], maps[-1]]
        self._rearrange([own[:size] for own, size in zip(levels, self.sizes, strict=True)])
        table, self._groups = self.table, int(groups.max(initial=-1)) + 1
        self._table = np.zeros((self._groups, table.shape[1]))
        self._table[groups[: len(table)]] = table

    def state(self) -> State:
        return {"table": self.table, "sizes": self.sizes}

    def restore(self, state: State) -> None:
        self._table, self.sizes, self._groups = state["table"], state["sizes"], len(state["table"])

    @property
    def _size(self) -> int:
        return self._design.offsets(self.sizes)[-1]

    def _flush(self) -> None:
        waiting, self._waiting = self._waiting, []
        for rows in waiting:
            self._reserve(list(map(max, self.sizes, (rows.codes.max(axis=1) + 1).tolist())))
            basis, blocks = self._design.basis(self._shift), self._design.block_table(self.sizes)
            view, (groups,), terms = rows.numbers.view, rows.group_codes, self._size - 1
            length = (
                (0,) * terms if terms <= _UNROLLED_TERMS and len(rows) >= _UNROLLED_ROWS else ()
            )
            kernels.add_rows(
                view, rows.codes, basis, blocks, rows.weights, groups, terms, self._table, length
            )

    def _reserve(self, sizes: list[int]) -> None:
        """Make room for these numbers of levels, and for every group so far."""
        self._rearrange([np.arange(size) for size in self.sizes], sizes)
        if self._groups > len(self._table):  # Room that is not used takes no memory.
            table, self._table = self._table, np.zeros((2 * self._groups, self._table.shape[1]))
            self._table[: len(table)] = table

    def _rearrange(self, maps: list[Array], sizes: list[int] | None = None) -> None:
        """Move each factor's levels to new codes. A new level has been zero in every row."""
        design = self._design
        if sizes == self.sizes or not maps:
            return
        self.sizes = sizes or [int(own.max(initial=-1)) + 1 for own in maps]
        blocks = zip(design.blocks, design.offsets(self.sizes), strict=False)
        places = [np.arange(1, design.width), *(at + maps[block.factor] for block, at in blocks)]
        terms = np.concatenate(places) - 1
        a, b = (terms[side] for side in np.tril_indices(len(terms)))
        pairs = self._size - 1 + _packed(np.maximum(a, b), np.minimum(a, b))
        table, self._table = self._table, np.zeros((len(self._table), table_width(self._size)))
        columns = np.concatenate([np.arange(MEANS), MEANS + terms, MEANS + pairs])
        self._table[: self._groups, columns] = table[: self._groups]


def columns_of(term: int, size: int) -> tuple[int, int]:
    """Where a table has a term's mean, and its sum of squares about that."""
    return MEANS + term - 1, MEANS + size - 2 + term * (term + 1) // 2


def unpacked(table: Array, size: int) -> tuple[Array, Array]:
    """The means and the matrix of co-moments, with the constant term, and groups on a last axis."""
    columns = table.T.copy()
    means = columns[MEANS - 1 : MEANS + size - 1]
    a, b = np.indices((size, size)) - 1
    places = MEANS + size - 1 + _packed(np.maximum(a, b), np.minimum(a, b))
    comoments = columns.take(places, axis=0, mode="clip")
    means[0], comoments[0], comoments[:, 0] = 1.0, 0.0, 0.0
    return means, comoments


def _packed(row: Array, column: Array) -> Array:
    """Where an entry of a lower triangle is, when its rows follow each other."""
    places: Array = row * (row + 1) // 2 + column
    return places
