"""How well scores match the target."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from streamreg.families import Family
from streamreg.families import Figures as Figures
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.rows import Rows


def target_moments() -> Moments:
    return Moments(1, lambda rows: rows.numbers.select([-1]))


class Metrics(Accumulator):
    """Weighted means over the rows that `score` can score; it gives NaN for the others."""

    def __init__(self, loss: Family, score: Callable[[Rows], Array]) -> None:
        self._loss, self._score = loss, score
        self.tally = Tally()
        self.target = target_moments()
        # The cost, then the family's two error terms.
        self.sums = np.zeros(3)

    @property
    def rows(self) -> int:
        return self.tally.rows

    @property
    def cost(self) -> float:
        return float(self.sums[0] / self.target.weight)

    def update(self, rows: Rows) -> None:
        score = self._score(rows)
        if (unscored := np.isnan(score)).any():
            scored = np.flatnonzero(~unscored)
            lost = replace(rows.left_out, skipped=rows.left_out.skipped + len(rows) - len(scored))
            rows, score = replace(rows.take(scored), left_out=lost), score[scored]
        self.add(rows, score)

    def add(self, rows: Rows, score: Array) -> Any:
        """Count scored rows, and return the loss's cost, slope and curvature on them."""
        self.tally.update(rows)
        self.target.update(rows)
        evaluated = self._loss.evaluate(score, rows.y, rows.weights)
        errors = self._loss.error_sums(score, rows.y, rows.weights)
        self.sums = self.sums + np.array([evaluated[0].sum(), *errors[:2]])
        return evaluated

    def merge(self, other: Self) -> None:
        self.tally.merge(other.tally)
        self.target.merge(other.target)
        self.sums = self.sums + other.sums

    def state(self) -> State:
        return {"tally": self.tally.state(), "target": self.target.state(), "sums": self.sums}

    def restore(self, state: State) -> None:
        self.tally.restore(state["tally"])
        self.target.restore(state["target"])
        self.sums = state["sums"]

    def figures(self, centred: bool = True) -> Figures:
        """R² is against the mean, or with `centred` off against zero."""
        mean, variance = float(self.target.mean[0]), float(self.target.variance[0])
        total = variance if centred else variance + mean * mean
        return self._loss.figures(self.sums / self.target.weight, mean, total)
