"""The sparse terms of some rows: those of a bag, or all that are hashed."""

from typing import NamedTuple, Self

import numpy as np

from streamreg.kernels import entries as kernels
from streamreg.kernels.compiler import Array


class Entries(NamedTuple):
    """Compressed sparse rows (CSR). In encoded rows, no code comes twice in a row."""

    starts: Array  # int64: where each row's entries start, from zero, and where the last ends.
    codes: Array  # int32
    values: Array  # float64

    @classmethod
    def of_counts(cls, counts: Array, codes: Array, values: Array) -> Self:
        return cls(np.append(0, np.cumsum(counts, dtype=np.int64)), codes, values)

    @property
    def counts(self) -> Array:
        return np.diff(self.starts)

    @property
    def sparse(self) -> kernels.Sparse:
        """As kernels take it. numba is slow to look at a named tuple."""
        return self.starts, self.codes, self.values

    def at(self, chosen: Array) -> Self:
        counts = self.starts.take(chosen + 1) - self.starts.take(chosen)
        size = int(counts.sum())
        taken = self.of_counts(counts, np.empty(size, np.int32), np.empty(size))
        kernels.gather(self.sparse, chosen.astype(np.int64, copy=False), taken.sparse)
        return taken

    def merged(self) -> Self:
        """With repeats added up, and without negative codes. It reuses these arrays."""
        count = kernels.merge_repeats(self.sparse) if len(self.codes) else 0
        return type(self)(self.starts, self.codes[:count], self.values[:count])

    def squared(self) -> Self:
        return self._replace(values=self.values**2)

    def times(self, beta: Array) -> Array:
        kernels.add_times(self.sparse, beta, total := np.zeros(len(self.starts) - 1))
        return total

    def add_transposed(self, vector: Array, total: Array) -> None:
        kernels.add_transposed(self.sparse, vector, total)
