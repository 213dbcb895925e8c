"""A sample of the rows that all the fits share, with no more of each than the plots show.

A large pass admits several times the rows that it ends with. As whole rows in a `Sample`, at 21
columns, that cost more than scoring all the data.
"""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple, Self

import numpy as np

from streamreg.accumulators.base import State
from streamreg.accumulators.sample import Lottery
from streamreg.comparison.panel import Panel
from streamreg.features.rows import Rows
from streamreg.kernels.compiler import Array

SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 16 << 20


class Points(NamedTuple):
    """What the plots of one fit show."""

    score: Array
    y: Array
    weights: Array
    feature: Array | None  # If the fit has one number and nothing else.


class Hopefuls(NamedTuple):
    """The rows of a chunk that may yet be in the sample."""

    positions: Array
    tickets: Array


class PointSample:
    """Matrices whose rows are each fit's scores, the lone features, y, weights and tickets."""

    def __init__(self, panel: Panel, lottery: Lottery) -> None:
        self._panel, self._lottery = panel, lottery
        self._parts = [np.empty((_height(panel), 0))]

    def hopefuls(self, rows: Rows) -> Hopefuls:
        tickets = self._lottery.tickets(rows)
        positions = np.flatnonzero(tickets <= self._lottery.cutoff)
        return Hopefuls(positions, tickets.take(positions))

    def add(self, shared: list[Rows], hopefuls: Hopefuls, scores: Mapping[int, Array]) -> None:
        """`scores` are each fit's, on the hopefuls only."""
        positions, rows = hopefuls.positions, shared[0]
        part = [scores[at] for at in range(self._panel.size)]
        for cohort, own in zip(self._panel.cohorts, shared, strict=True):
            part += [own.numbers[at].take(positions) for at in cohort.lone_features.values()]
        weights = rows.weights.take(positions) if len(rows.weights) else np.ones(len(positions))
        self._admit([np.array([*part, rows.y.take(positions), weights, hopefuls.tickets])])

    def merge(self, other: Self) -> None:
        self._admit(other._parts)

    def state(self) -> State:
        return {"table": self._pruned()}

    def restore(self, state: State) -> None:
        self._parts = [state["table"]]

    def migrate(self, samples: list[State]) -> None:
        """Restore from a checkpoint of version 0.1.0, which has a `Sample` for each cohort."""
        if all(parts := [[Rows.of(*part[:-1]) for part in one["parts"]] for one in samples]):
            whole = list(map(Rows.concatenate, parts))
            common = reduce(np.intersect1d, (rows.identity for rows in whole))
            shared = [rows.take(np.flatnonzero(np.isin(rows.identity, common))) for rows in whole]
            everyone = Hopefuls(np.arange(len(common)), self._lottery.tickets(shared[0]))
            self.add(shared, everyone, dict(self._panel.scores(shared)))

    def points(self, at: int) -> Points:
        """A fit's, weighted so that a sum over them estimates the sum over all rows."""
        table, lone = self._pruned(), _with_lone_features(self._panel)
        y, weights, tickets = table[-3:]
        winners = np.arange(len(y))
        if len(y) > self._lottery.size:
            winners = np.flatnonzero(tickets < tickets.max())
            weights = np.maximum(weights, 1 / tickets.max())
        feature = table[self._panel.size + lone.index(at), winners] if at in lone else None
        return Points(table[at, winners], y[winners], weights[winners], feature)

    def _admit(self, parts: list[Array]) -> None:
        self._parts += parts
        if sum(part.shape[1] for part in self._parts) > 1.5 * self._lottery.size:
            self._pruned()

    def _pruned(self) -> Array:
        """Keep the winners and the first loser, whose ticket gives their chances."""
        lottery = self._lottery
        table = np.concatenate(self._parts, axis=1)
        if table.shape[1] > lottery.size:
            lottery.cutoff = min(
                lottery.cutoff, np.partition(table[-1], lottery.size)[lottery.size]
            )
            table = table.take(np.flatnonzero(table[-1] <= lottery.cutoff), axis=1)
        self._parts = [table]
        return table


def lottery_for(panel: Panel) -> Lottery:
    return Lottery(min(SAMPLE_ROWS, _SAMPLE_BYTES // (8 * _height(panel))), 0)


def _height(panel: Panel) -> int:
    return panel.size + len(_with_lone_features(panel)) + 3


def _with_lone_features(panel: Panel) -> list[int]:
    return [at for cohort in panel.cohorts for at in cohort.lone_features]
