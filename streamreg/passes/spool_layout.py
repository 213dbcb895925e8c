"""How the spool stores rows, apart from their bags' entries.

A row takes words of eight bytes: its numbers, any weight and offset, its codes in pairs, and its
key. Rows that will be shuffled are stored as records, and others as columns, which are read faster.
"""

from typing import NamedTuple, Self

import numpy as np

from streamreg.kernels import shuffle
from streamreg.kernels.columns import gather
from streamreg.kernels.compiler import Array
from streamreg.terms.numbers import Numbers, allocate
from streamreg.terms.rows import NO_OFFSET, UNWEIGHTED, Rows


class Layout(NamedTuple):
    """How many of each thing a row has. The lengths of its bags count as further codes."""

    numbers: int = 0
    codes: int = 0
    weights: int = 0
    offsets: int = 0

    @classmethod
    def of(cls, rows: Rows) -> Self:
        codes = len(rows.codes) + len(rows.bags)
        return cls(len(rows.numbers), codes, min(1, len(rows.weights)), min(1, len(rows.offset)))

    @property
    def floats(self) -> int:
        return self.numbers + self.weights + self.offsets

    @property
    def words(self) -> int:
        return self.floats + (self.codes + 1) // 2 + 1

    def as_records(self, rows: Rows, order: Array) -> Array:
        records = allocate(len(rows), self.words)
        shuffle.pack(rows.numbers.view, _extras(rows), _codes(rows), rows.identity, order, records)
        return records

    def from_records(self, content: Array) -> Rows:
        """The numbers stay in the records, as most readers need them only once."""
        records = content.view(np.float64).reshape(-1, self.words)
        codes = np.empty((self.codes, len(records)), np.int32)
        shuffle.unpack_codes(records.view(np.int32), 2 * self.floats, codes)
        return self._rows(Numbers.of_records(records, self.numbers), codes, records.T)

    def as_columns(self, rows: Rows) -> Array:
        columns = allocate(self.words, len(rows))
        columns[-2] = 0.0  # An odd number of codes would leave half of this unset.
        gather(rows.numbers.view, columns[: self.numbers])
        columns[self.numbers : self.floats] = _extras(rows)
        self._codes_in(columns)[:] = _codes(rows)
        columns[-1] = rows.identity.view(np.float64)
        return columns

    def from_columns(self, content: Array) -> Rows:
        columns = content.view(np.float64).reshape(self.words, -1)
        return self._rows(Numbers.of(columns[: self.numbers]), self._codes_in(columns), columns)

    def _codes_in(self, columns: Array) -> Array:
        halves = columns[self.floats : -1].view(np.int32)
        return halves.reshape(2 * len(halves), columns.shape[1])[: self.codes]

    def _rows(self, numbers: Numbers, codes: Array, words: Array) -> Rows:
        """`words` has a row for each word, whichever way it lies in memory."""
        weights = np.ascontiguousarray(words[self.numbers]) if self.weights else UNWEIGHTED
        offset = np.ascontiguousarray(words[self.floats - 1]) if self.offsets else NO_OFFSET
        keys = np.ascontiguousarray(words[-1].view(np.uint64))
        return Rows(numbers, codes, weights, keys, offset=offset)


def _extras(rows: Rows) -> Array:
    return np.append(rows.weights, rows.offset).reshape(-1, len(rows))


def _codes(rows: Rows) -> Array:
    return np.vstack([rows.codes, *(bag.counts for bag in rows.bags)], dtype=np.int32)
