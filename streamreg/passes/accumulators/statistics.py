"""Running statistics of rows, columns and levels."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, grown, renumbered
from streamreg.terms.design import Design
from streamreg.terms.entries import Entries
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import LeftOut, Rows

_MOST_NOTES = 20


class Tally(Accumulator):
    """How many rows were used, and which columns cost the others."""

    saved = ("rows", "weightless", "skipped", "missing", "unseen", "log_weight", "notes")

    def __init__(self) -> None:
        self.rows = self.weightless = self.skipped = 0
        self.missing: dict[str, int] = {}
        self.unseen: dict[str, int] = {}
        self.log_weight = 0.0
        self.notes: list[str] = []

    def update(self, rows: Rows) -> None:
        self._add(len(rows), rows.left_out, _sum_of_logs(rows.weights))

    def merge(self, other: Self) -> None:
        self._add(other.rows, other, other.log_weight)

    def _add(self, rows: int, lost: "LeftOut | Tally", log_weight: float) -> None:
        self.rows += rows
        self.weightless += lost.weightless
        self.skipped += lost.skipped
        if lost.missing or lost.unseen:
            self.missing = dict(Counter(self.missing) + Counter(lost.missing))
            self.unseen = dict(Counter(self.unseen) + Counter(lost.unseen))
        self.log_weight += log_weight
        self.notes = list(dict.fromkeys([*self.notes, *lost.notes]))[:_MOST_NOTES]


def _sum_of_logs(values: Array) -> float:
    """A logarithm is slow, so it is taken of products of sixteen, if those stay within range."""
    if not len(values):
        return 0.0
    whole = len(values) // 16 * 16
    with suppress(FloatingPointError), np.errstate(over="raise", under="raise"):
        values = np.append(values[:whole].reshape(16, -1).prod(axis=0), values[whole:])
    return float(np.log(values).sum())


class Moments(Accumulator):
    """Weighted mean and variance, min and max, merged as by Chan, Golub and LeVeque (1979).

    `squares` is the weighted sum of squared deviations, and `fractional` is zero for a column of
    whole numbers. `values` gives the columns to describe; by default the rows' numbers, the target
    last.
    """

    saved = ("weight", "mean", "squares", "low", "high", "fractional")

    def __init__(self, width: int, values: Callable[[Rows], Numbers] | None = None) -> None:
        self._values = values
        self.weight = 0.0
        self.mean, self.squares, self.fractional = np.zeros((3, width))
        self.low, self.high = np.full(width, np.inf), np.full(width, -np.inf)

    @property
    def variance(self) -> Array:
        """The population variance, exactly zero for a constant."""
        return np.where(self.low < self.high, self.squares / self.weight, 0.0)

    @property
    def root_mean_square(self) -> Array:
        size: Array = np.hypot(self.mean, np.sqrt(self.variance))
        return size

    @property
    def centre(self) -> Array:
        """The mean, which for a constant is exactly its value."""
        return np.clip(self.mean, self.low, self.high)

    def update(self, rows: Rows) -> None:
        if len(rows):
            values = self._values(rows) if self._values else rows.numbers
            self._add(rows.weight, values.describe(rows.weights))

    def merge(self, other: Self) -> None:
        if other.weight:
            self._add(other.weight, other._table())

    def select(self, columns: Sequence[int]) -> "Moments":
        chosen = Moments(len(columns))
        chosen._add(self.weight, self._table()[:, columns])
        return chosen

    def _table(self) -> Array:
        return np.stack([self.mean, self.squares, self.low, self.high, self.fractional])

    def _add(self, weight: float, table: Array) -> None:
        mean, squares, low, high, fractional = table
        share, gap = weight / (self.weight + weight), mean - self.mean
        with np.errstate(over="ignore", invalid="ignore"):  # Overflow is reported after the pass.
            self.squares = self.squares + squares + gap * (gap * (self.weight * share))
            self.mean = self.mean + gap * share
        self.weight += weight
        self.low, self.high = np.minimum(self.low, low), np.maximum(self.high, high)
        self.fractional = np.maximum(self.fractional, fractional)


class Means(Accumulator):
    """The plain mean of each column, over the rows in which it is not NaN."""

    saved = ("sums",)

    def __init__(self, width: int) -> None:
        self.sums = np.zeros((2, width))

    @property
    def means(self) -> Array:
        means: Array = self.sums[0] / np.maximum(self.sums[1], 1)
        return means

    def update(self, rows: Rows) -> None:
        values = rows.numbers.matrix
        present = ~np.isnan(values)
        self.sums = self.sums + np.stack([np.nansum(values, axis=1), present.sum(axis=1)])

    def merge(self, other: Self) -> None:
        self.sums = self.sums + other.sums


class LevelMoments(Accumulator):
    """For each block: its levels' weighted sums of their raw values, and of the squares."""

    saved = ("sums",)

    def __init__(self, design: Design) -> None:
        self._design, self._blocks = design, design.blocks
        self._sums = [np.zeros((2, 0)) for _ in design.blocks]
        # The latest chunk's bags, with their blocks and weights. They wait, so that a piece of one
        # chunk hands on its entries, and needs no sums for what may be millions of levels.
        self._waiting: list[tuple[int, Entries, Array]] = []

    @property
    def sums(self) -> list[Array]:
        self._add_waiting()
        return self._sums

    @sums.setter
    def sums(self, sums: list[Array]) -> None:
        self._sums = sums

    def update(self, rows: Rows) -> None:
        self._add_waiting()
        weights = rows.full_weights if self._blocks else rows.weights
        for k, (factor, multiplier) in enumerate(self._blocks):
            if factor >= self._design.first_bag:
                self._waiting.append((k, rows.bags[factor - self._design.first_bag], weights))
                continue
            if multiplier:
                value = math.prod(rows.numbers[j] for j in self._design.monomials[multiplier])
                parts = [np.bincount(rows.codes[factor], weights * value**p) for p in (1, 2)]
            else:
                parts = [np.bincount(rows.codes[factor], weights)] * 2
            self._add(k, np.stack(parts))

    def merge(self, other: Self) -> None:
        for k, sums in enumerate(other._sums):
            self._add(k, sums)
        self._waiting += other._waiting
        self._add_waiting()

    def recode(self, maps: Sequence[Array]) -> None:
        pairs = zip(self.sums, self._blocks, strict=True)
        self.sums = [renumbered(sums, maps[block.factor]) for sums, block in pairs]

    def _add(self, block: int, sums: Array) -> None:
        self._sums[block] = grown(self._sums[block], sums.shape[1])
        self._sums[block][:, : sums.shape[1]] += sums

    def _add_waiting(self) -> None:
        while self._waiting:
            block, bag, weights = self._waiting.pop(0)
            (size,) = self._design.sizes([range(bag.codes.max(initial=-1) + 1)])
            self._sums[block] = sums = grown(self._sums[block], size)
            bag.add_transposed(weights, sums[0])
            bag.squared().add_transposed(weights, sums[1])
