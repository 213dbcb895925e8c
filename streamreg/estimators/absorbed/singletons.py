"""Leaving out the rows that their effects fit exactly, and that so say nothing about the terms."""

from collections.abc import Iterator
from itertools import accumulate

import numpy as np

from streamreg.estimators.absorbed.reading import Copy
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array


class Census:
    """How many rows each absorbed level keeps. A row is kept if all its levels keep some.

    Rows that are alone in a level go, until none is (Correia, 2015). For a `poisson` fit, so
    do the levels that have only zeros, and a zero that goes is not one of the `singletons`: it has
    no finite fit. `read` and `by_level` have the rows before and after, for each absorbed factor.
    """

    def __init__(self, copy: Copy, poisson: bool) -> None:
        *starts, size = accumulate((copy.sizes[row] for row in copy.absorbed), initial=0)
        self._starts = dict(zip(copy.absorbed, starts, strict=True))
        self._copy, self._size = copy, size
        self._alive: Array | None = None  # For each level, once some have been dropped.
        self.singletons = 0
        self._counts = self._count()
        self.read = self._by_final_code()
        self._drop_singletons(poisson)
        while poisson and self._drop_zero_levels():
            self._drop_singletons(poisson)
        self.by_level = self.read if self._alive is None else self._by_final_code()
        self.rows = int(self.by_level[0].sum())
        del self._counts

    def dropped(self, codes: Array) -> Array:
        """The positions of the rows that are not kept, given their codes as the spool has them."""
        return np.flatnonzero(() if self._alive is None else ~self._kept(codes))

    def _kept(self, codes: Array) -> Array:
        kept = np.ones(codes.shape[1], bool)
        if self._alive is not None:
            panels.keep_marked(self._factors(codes), self._alive, kept)
        return kept

    def _factors(self, codes: Array) -> panels.Factors:
        return tuple((codes[row], start) for row, start in self._starts.items())

    def _runs(self) -> Iterator[tuple[panels.Factors, Array, Array]]:
        """Each run's factors, which of its rows are kept, and their targets."""
        spool = self._copy.spool
        for run in spool.runs:
            floats, codes = run.load()
            yield self._factors(codes), self._kept(codes), floats[spool.layout.numbers - 1]

    def _count(self, zeros: bool = True) -> Array:
        counts = np.zeros(self._size, np.int64)
        for factors, kept, y in self._runs():
            panels.count_levels(factors, kept if zeros else kept & (y != 0), counts)
        return counts

    def _by_final_code(self) -> list[Array]:
        by_factor = np.split(self._counts, [*self._starts.values()][1:])
        results = list(map(np.empty_like, by_factor))
        for row, own, result in zip(self._starts, by_factor, results, strict=True):
            result[self._copy.maps[row]] = own
        return results

    def _drop_zero_levels(self) -> bool:
        positive = self._count(zeros=False)
        if np.count_nonzero(positive) == np.count_nonzero(self._counts):
            return False
        self._alive = positive > 0
        self._counts = self._count()
        self._alive = self._counts > 0
        return True

    def _drop_singletons(self, poisson: bool) -> None:
        if not (self._counts == 1).any():
            return
        partners = np.zeros((self._size, len(self._starts) + 1), np.int32)
        for factors, kept, y in self._runs():
            panels.add_partners(factors, kept, y != 0 if poisson else kept, partners)
        self.singletons += panels.peel(self._counts, partners)
        self._alive = self._counts > 0
