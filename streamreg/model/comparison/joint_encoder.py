"""One chunk encoded for many fits, and divided into the rows that they share and the rest."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.model.comparison.features import MainFeatures
from streamreg.model.comparison.groups import Candidate, FitGroup, groups_of
from streamreg.sources.base import Chunk, Source
from streamreg.terms.encoder import FILE_BIT, Part
from streamreg.terms.rows import UNWEIGHTED, LeftOut, Rows


class Split(NamedTuple):
    """`shared` has the rows that every fit can score, as each group encodes them.

    `rest` has the other rows of a fit, if it has any or left some out. Where the fits weigh rows
    differently, the shared rows are unweighted, and `rest` has all of each fit's rows.
    """

    shared: list[Rows]
    rest: dict[int, Rows]
    # For each group, what reads its main features in the shared rows at given positions.
    features: Sequence[Callable[[Array], list[Array]]] = ()


class JointEncoder:
    """Encodes each chunk once for each group of fits. A fit is known by its position.

    `time` is a column of dates to read as well, for the plots.
    """

    def __init__(
        self, source: Source, candidates: Sequence[Candidate], part: Part, time: str | None = None
    ) -> None:
        self.size, self.part, self.time = len(candidates), part, time
        self.predictors = [fit.predictor for fit, _ in candidates]
        self.groups = groups_of(source, candidates, part)
        self.weighs_alike = len({group.weights for group in self.groups}) == 1
        self.features = [
            MainFeatures(source, [candidates[at][0] for at in group.members], time)
            for group in self.groups
        ]
        needs = [need for group in self.groups for need in group.encoder.needs]
        needs += [need for features in self.features for need in features.columns.needs]
        self.needs = tuple(dict.fromkeys(needs))

    def encode(self, chunk: Chunk) -> Split:
        encoded = [group.encoder.encode(chunk) for group in self.groups]
        common = _Overlap(chunk, list(map(FitGroup.scorable, self.groups, encoded)))
        shared = list(map(common.within, encoded))
        if not self.weighs_alike:
            shared = [rows.weighted(UNWEIGHTED) for rows in shared]
        rest: dict[int, Rows] = {}
        for group, rows in zip(self.groups, encoded, strict=True):
            if not self.weighs_alike:
                rest |= group.own_rows(chunk, rows, lambda rows: rows)
            elif len(rows) > len(common) or rows.left_out != LeftOut():
                rest |= group.own_rows(chunk, rows, common.beyond)
        pairs = zip(self.features, shared, strict=True)
        return Split(shared, rest, [partial(own.read, chunk, rows) for own, rows in pairs])

    def scores(self, shared: list[Rows]) -> Iterator[tuple[int, Array]]:
        for group, rows in zip(self.groups, shared, strict=True):
            yield from group.scores(rows)


class _Overlap:
    """The rows of a chunk that are in each of several sets of identities."""

    def __init__(self, chunk: Chunk, sets: list[Array]) -> None:
        self._first = np.uint64((chunk.file << FILE_BIT) + chunk.first_row)
        self._size = chunk.rows
        self._identities = sets[0]
        for identities in sets[1:]:
            self._identities = identities[self._holds(identities)]

    def __len__(self) -> int:
        return len(self._identities)

    def within(self, rows: Rows) -> Rows:
        if len(rows) == len(self):
            return replace(rows, left_out=LeftOut())
        return rows.take(np.flatnonzero(self._holds(rows.identity)))

    def beyond(self, rows: Rows) -> Rows:
        """These carry the count of what `rows` left out, so that it is counted once."""
        others = rows.take(np.flatnonzero(~self._holds(rows.identity)))
        return replace(others, left_out=rows.left_out)

    def _holds(self, identities: Array) -> Array:
        marks = np.zeros(self._size, bool)
        marks[(self._identities - self._first).view(np.int64)] = True
        return marks.take((identities - self._first).view(np.int64))
