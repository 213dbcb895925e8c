"""A sample of the rows that all the fits share, with no more of each than the plots show.

A large pass takes in five times the sample's rows and prunes them twenty times. With whole rows of
21 columns, that cost more than scoring them.
"""

from collections.abc import Mapping
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from streamreg.accumulators.base import State
from streamreg.accumulators.sample import Lottery, Sample
from streamreg.comparison.panel import Panel
from streamreg.features.rows import UNWEIGHTED, Rows
from streamreg.kernels.compiler import Array

SAMPLE_ROWS = 50_000
_SAMPLE_BYTES = 16 << 20


class Points(NamedTuple):
    """What the plots of one fit show."""

    score: Array
    y: Array
    weights: Array
    feature: Array | None  # If the fit has one number and nothing else.


class PointSample(Sample):
    """Its rows' numbers are each fit's scores, then the lone features, then the target."""

    def __init__(self, panel: Panel, lottery: Lottery) -> None:
        super().__init__(lottery)
        self._panel = panel

    def hopefuls(self, rows: Rows) -> Array:
        """The positions of the rows that may yet be in the sample."""
        return np.flatnonzero(self._lottery.tickets(rows) <= self._lottery.cutoff)

    def add(self, shared: list[Rows], hopefuls: Array, scores: Mapping[int, Array]) -> None:
        """`scores` are each fit's, on the hopefuls only."""
        columns = [scores[at] for at in range(self._panel.size)]
        for cohort, rows in zip(self._panel.cohorts, shared, strict=True):
            columns += [rows.numbers[at].take(hopefuls) for at in cohort.lone_features.values()]
        rows = shared[0]
        numbers = np.stack([*columns, rows.y.take(hopefuls)])
        codes = np.empty((0, len(hopefuls)), np.int32)
        weights = rows.weights.take(hopefuls) if len(rows.weights) else UNWEIGHTED
        self.update(Rows.of(numbers, codes, weights, rows.identity.take(hopefuls)[None]))

    def points(self, at: int) -> Points:
        """A fit's. The pass must have found some shared rows."""
        rows, lone = self._winners, _with_lone_features(self._panel)
        feature = rows.numbers[self._panel.size + lone.index(at)] if at in lone else None
        return Points(rows.numbers[at], rows.y, rows.full_weights, feature)

    def migrate(self, samples: list[State]) -> None:
        """Restore from a checkpoint of version 0.1.0, which has a sample of each cohort's rows."""
        if not all(sample["parts"] for sample in samples):
            return
        whole = [
            Rows.concatenate([Rows.of(*part[:-1]) for part in one["parts"]]) for one in samples
        ]
        common = reduce(np.intersect1d, (rows.identity for rows in whole))
        shared = [rows.take(np.flatnonzero(np.isin(rows.identity, common))) for rows in whole]
        self.add(shared, np.arange(len(common)), dict(self._panel.scores(shared)))

    @cached_property
    def _winners(self) -> Rows:
        return self.rows()


def lottery_for(panel: Panel) -> Lottery:
    width = panel.size + len(_with_lone_features(panel)) + 4  # Target, weight, identity and ticket.
    return Lottery(min(SAMPLE_ROWS, _SAMPLE_BYTES // (8 * width)), 0)


def _with_lone_features(panel: Panel) -> list[int]:
    return [at for cohort in panel.cohorts for at in cohort.lone_features]
