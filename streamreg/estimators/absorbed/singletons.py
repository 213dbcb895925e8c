"""Leaving out the rows that their effects fit exactly, and that so say nothing about the terms."""

from collections.abc import Iterable
from itertools import accumulate, product

import numpy as np

from streamreg.estimators.absorbed.reading import Copy
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.terms.rows import Rows


class Census:
    """How many rows each absorbed level keeps. A row is kept if all its levels keep some.

    Rows that are alone in a level go, until none is (Correia, 2015). With `counts` for a target, so
    do the levels that have only zeros, and a zero that goes is `separated`: it has no finite fit.
    """

    def __init__(self, copy: Copy, counts: bool) -> None:
        *starts, size = accumulate((copy.sizes[row] for row in copy.absorbed), initial=0)
        self._starts = dict(zip(copy.absorbed, starts, strict=True))
        self._spool, self._size = copy.spool, size
        self._alive: Array | None = None  # For each level, once some have been dropped.
        self.singletons = self.separated = 0
        self._counts = self._count(copy.spool)
        self._drop_singletons(counts)
        while counts and self._drop_zero_levels():
            self._drop_singletons(counts)

    @property
    def by_level(self) -> list[Array]:
        """For each absorbed factor."""
        return np.split(self._counts, [*self._starts.values()][1:])

    @property
    def rows(self) -> int:
        return int(self.by_level[0].sum())

    def kept(self, rows: Rows) -> Rows:
        if self._alive is None:
            return rows
        kept = np.ones(len(rows), bool)
        for factor in self._factors(rows):
            panels.keep_marked(factor, self._alive, kept)
        return rows if kept.all() else rows.at(np.flatnonzero(kept))

    def _factors(self, rows: Rows) -> list[panels.Factor]:
        return [(rows.codes[row], start) for row, start in self._starts.items()]

    def _count(self, runs: Iterable[Rows]) -> Array:
        counts = np.zeros(self._size, np.int64)
        for rows in runs:
            for factor in self._factors(rows):
                panels.count_levels(factor, counts)
        return counts

    def _drop_zero_levels(self) -> bool:
        runs, before = map(self.kept, self._spool), self.rows
        positive = self._count(rows.at(np.flatnonzero(rows.y)) for rows in runs)
        if np.count_nonzero(positive) == np.count_nonzero(self._counts):
            return False
        self._alive = positive > 0
        self._counts = self._count(map(self.kept, self._spool))
        self._alive = self._counts > 0
        self.separated += before - self.rows
        return True

    def _drop_singletons(self, counts: bool) -> None:
        if not (self._counts == 1).any():
            return
        partners = np.zeros((len(self._counts), len(self._starts) + 1), np.int32)
        for rows in map(self.kept, self._spool):
            factors = self._factors(rows)
            marks = [((rows.y == 0).astype(np.int32), 0)] if counts else []
            for factor, (column, partner) in product(factors, enumerate(factors + marks)):
                panels.add_partners(factor, partner, partners, column)
        before = self.rows
        zeros = panels.peel(self._counts, partners)
        self._alive = self._counts > 0
        self.separated += zeros
        self.singletons += before - self.rows - zeros
