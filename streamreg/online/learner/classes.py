"""The classes of a learner's target, which arrive with the records."""

from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.online.learner.batch import Batch
from streamreg.online.learner.state import State
from streamreg.terms.encoder import refuse_third_class
from streamreg.terms.levels import Levels, Lookup
from streamreg.terms.targets import MAX_CLASSES, ordered_classes

_LIKELY_POSITIVE = ("1", "true", "yes")
_UNKNOWN_CLASS = "(other)"


class Classes:
    """The classes of a multinomial target. The kernel numbers them in order of arrival.

    `index` is for the encoder. Within one batch it may number them in another order.
    """

    def __init__(self, labels: Iterable[str], target: str, positive: str | None) -> None:
        self.arrived, self._target, self._positive = tuple(labels), target, positive
        self.index = Levels(self.arrived)

    @property
    def names(self) -> tuple[str, ...]:
        """In the order that a saved model has them."""
        return _sorted(self.arrived)

    @property
    def order(self) -> Array:
        """The kernel's number for each of the `names`."""
        return _order(self.arrived)

    @property
    def is_settled(self) -> bool:
        """Whether the kernel's target for a known class is final."""
        return True

    def code(self, batch: Batch, lookup: Lookup, learned: Array) -> int | None:
        """Write the kernel's targets. Returns the record, if any, from which classes swap."""
        arrived = self.arrived
        for code, _ in self._discover(lookup, learned):
            if len(arrived) == MAX_CLASSES:
                reason = f"a target can have {MAX_CLASSES:,} classes, and this is one more"
                batch.marks.refuse(self._target, lookup.codes == code, reason)
            arrived += (self.index.label(code),)
        self.arrived = arrived
        if arrived:
            batch.y[:] = np.argsort(self.index.find(arrived)).take(lookup.codes, mode="clip")
        return None

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` classes."""
        self.index.truncate(count)
        self.arrived = self.arrived[:count]

    def _discover(self, lookup: Lookup, learned: Array) -> list[tuple[int, int]]:
        """Add the new classes to the index. Returns each one's code and first row, in order."""
        if lookup.complete:
            return []
        lookup.discover(learned)
        rows = np.flatnonzero(learned)
        codes, firsts = arrivals(lookup.codes[rows], len(self.arrived))
        return list(zip(codes.tolist(), rows[firsts].tolist(), strict=True))


class TwoClasses(Classes):
    """The classes of a logistic target. For the kernel, the positive one is 1 and the other 0.

    Until the second arrives, which of them is positive may be a guess.
    """

    @property
    def names(self) -> tuple[str, ...]:
        return self._pair(self.arrived)

    @property
    def is_settled(self) -> bool:
        return len(self.arrived) == 2

    def code(self, batch: Batch, lookup: Lookup, learned: Array) -> int | None:
        arrived, swap = self.arrived, None
        for code, row in self._discover(lookup, learned):
            if len(arrived) == 2:
                refuse_third_class(batch.marks, self._target, lookup.codes == code, arrived)
            arrived += (self.index.label(code),)
            if self._pair(arrived[:1]).index(arrived[0]) != self._pair(arrived).index(arrived[0]):
                swap = row
        self.arrived = arrived
        if arrived:
            batch.y[:] = lookup.codes == self.index.find(self.names[1:])[0]
        if swap is not None:
            batch.y[:swap] = 1.0 - batch.y[:swap]
        return swap

    def _pair(self, arrived: tuple[str, ...]) -> tuple[str, ...]:
        return _pair(arrived, self._positive, self._target)


def swap_classes(state: State) -> None:
    """Make the other class the positive one, in all that has been learned and counted."""
    state.array[[at.FAST, at.MAIN]] *= -1
    state.scalars[at.SIGN] *= -1
    state.counts[:] = state.counts[::-1].copy()
    for table in state.tables:
        table[:, at.EVIDENCE] *= -1
    target = [at.MEAN, at.LOW, at.HIGH], state.design.target  # It has been constant so far.
    state.array[target] = 1 - state.array[target] - 2 * state.shift[-1]
    for start in (at.OVERALL, at.RECENT):
        state.array[at.FIGURES, start + at.BIAS] *= -1
        shares = state.array[at.FIGURES, start + at.FIRST_ERROR : start + at.TARGET_MEAN + 1]
        both, predicted, actual = shares  # Of the rows that are positive.
        shares[:] = 1 - actual - predicted + both, 1 - predicted, 1 - actual


def arrivals(codes: Array, known: int) -> tuple[Array, Array]:
    """The codes from `known` up, in the order in which they first occur, and where that is."""
    new = np.flatnonzero(codes >= known)
    firsts = np.sort(new[np.unique(codes[new], return_index=True)[1]])
    return codes[firsts], firsts


@lru_cache(maxsize=64)
def _pair(arrived: tuple[str, ...], positive: str | None, target: str) -> tuple[str, ...]:
    """Both classes, the positive one last."""
    if len(arrived) != 1:
        return ordered_classes(arrived, positive, target)
    if positive is not None:
        with suppress(DataError):  # It is raised if the positive class is yet to come.
            return ordered_classes([*arrived, _UNKNOWN_CLASS], positive, target)
    elif arrived[0].lower() in _LIKELY_POSITIVE:
        return _UNKNOWN_CLASS, *arrived
    return *arrived, _UNKNOWN_CLASS


@lru_cache(maxsize=8)
def _sorted(labels: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(Levels(labels).sorted())


@lru_cache(maxsize=8)
def _order(labels: tuple[str, ...]) -> Array:
    return Levels(labels).find(_sorted(labels))
