"""A bounded, reproducible sample of the rows."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.terms.rows import Draw, Rows, uniform

MOST_BYTES = 12 << 20  # Of a sample's entries, whose number is not known before they are read.
_ENTRY_BYTES = 12


def _entries(rows: Rows) -> int:
    return sum(len(bag.codes) for bag in rows.bags)


@dataclass
class Lottery:
    """Priority sampling (Duffield, Lund and Thorup, 2007): the rows with the lowest tickets win.

    A ticket is a row's uniform draw over its importance: its weight, unless a function is given.
    The samples of one pass share a lottery, so none keeps rows that another knows to have lost.
    """

    size: int
    seed: int
    importance: Callable[[Rows], Array] | None = None
    cutoff: float = np.inf

    def tickets(self, rows: Rows) -> Array:
        draws = uniform(rows.identity, self.seed, Draw.SAMPLE)
        if self.importance or len(rows.weights):
            draws /= self.importance(rows) if self.importance else rows.weights
        return draws


class Sample(Accumulator):
    def __init__(self, lottery: Lottery) -> None:
        self._lottery = lottery
        self._parts: list[tuple[Rows, Array]] = []

    def hopefuls(self, rows: Rows) -> Array:
        """The positions of the rows that `update` would not turn away."""
        return np.flatnonzero(self._lottery.tickets(rows) <= self._lottery.cutoff)

    def update(self, rows: Rows) -> None:
        if len(rows):
            self._admit(rows, self._lottery.tickets(rows))

    def merge(self, other: Self) -> None:
        for rows, tickets in other._parts:
            self._admit(rows, tickets)

    def recode(self, maps: Sequence[Array]) -> None:
        self._parts = [(rows.recoded(maps), tickets) for rows, tickets in self._parts]

    def state(self) -> State:
        self._prune()
        return {"parts": [[*rows.arrays, tickets] for rows, tickets in self._parts]}

    def restore(self, state: State) -> None:
        self._parts = [(Rows.of(*arrays), tickets) for *arrays, tickets in state["parts"]]

    def rows(self) -> Rows:
        """The winners, weighted so that a sum over them estimates the sum over all rows."""
        self._prune()
        rows = Rows.concatenate([rows for rows, _ in self._parts])
        tickets = np.concatenate([tickets for _, tickets in self._parts])
        if len(rows) <= self._room(tickets):
            return rows
        winners = np.flatnonzero(tickets < tickets.max())
        rows = rows.take(winners)
        importance = uniform(rows.identity, self._lottery.seed, Draw.SAMPLE) / tickets[winners]
        return rows.weighted(rows.full_weights / np.minimum(1.0, importance * tickets.max()))

    def _admit(self, rows: Rows, tickets: Array) -> None:
        self._keep(rows, tickets)
        count = sum(len(rows) for rows, _ in self._parts)
        size = _ENTRY_BYTES * sum(_entries(rows) for rows, _ in self._parts)
        if count > 1.5 * self._lottery.size or size > 1.25 * MOST_BYTES:
            self._prune()

    def _room(self, tickets: Array) -> int:
        """How many rows can win: the lottery's size, unless their entries would take too much."""
        counts = [sum(bag.counts for bag in rows.bags) for rows, _ in self._parts if rows.bags]
        if not counts:
            return self._lottery.size
        sizes = _ENTRY_BYTES * np.concatenate(counts)[tickets.argsort()].cumsum()
        return min(self._lottery.size, int(np.searchsorted(sizes, MOST_BYTES)) + 1)

    def _keep(self, rows: Rows, tickets: Array) -> None:
        alive = np.flatnonzero(tickets <= self._lottery.cutoff)
        whole = len(alive) == len(rows)
        if len(alive):
            self._parts.append((rows.copied() if whole else rows.take(alive), tickets[alive]))

    def _prune(self) -> None:
        """Keep the winners and the first loser, whose ticket gives their chances."""
        lottery, parts = self._lottery, self._parts
        tickets = np.concatenate([[], *(tickets for _, tickets in parts)])
        if len(tickets) > (room := self._room(tickets)):
            lottery.cutoff = min(lottery.cutoff, np.partition(tickets, room)[room])
            self._parts = []
            parts.reverse()
            while parts:  # One at a time, so that each is freed before the next is copied.
                self._keep(*parts.pop())
