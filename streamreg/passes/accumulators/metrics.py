"""How well scores match the target."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Self

import numpy as np

from streamreg.families import Family
from streamreg.families import Figures as Figures
from streamreg.families.base import Derivatives, FigureArrays, as_figures
from streamreg.families.multinomial import class_weights
from streamreg.kernels.classes import likeliest
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.histogram import BINS, ScoreHistogram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import Rows


def figure_arrays(
    loss: Family, means: Array, target_mean: Array, target_variance: Array, auc: Array | None
) -> FigureArrays:
    """The metrics that users see, from the means of the cost and of the loss's `sum_errors`."""
    if loss.per_class:
        return loss.figures(means, target_mean, target_variance)
    figures = loss.figures(means[:-1], target_mean, target_variance)
    return figures | ({} if auc is None else {"auc": auc}) | {"bias": means[-1]}


def figures_of(
    loss: Family,
    means: Array,
    target_mean: float,
    target_variance: float,
    histogram: ScoreHistogram | None = None,
) -> Figures:
    """`figure_arrays` for a single set of rows."""
    auc = np.array(histogram.auc(), float) if histogram else None
    target = np.array(target_mean), np.array(target_variance)
    return as_figures(figure_arrays(loss, means, *target, auc))


def sums_by_group(loss: Family, rows: Rows, score: Array, groups: Array, count: int) -> Array:
    """A column for each of `count` groups: its summed cost, and the loss's `sum_errors` on it.

    `groups` has each row's code. This serves groups that are too many for a `Metrics` each.
    """
    y, weights = rows.y, rows.full_weights
    cost = np.bincount(groups, loss.evaluate(score, y, weights)[0], count)
    if loss.per_class:
        return np.vstack([cost, class_weights(score, y, weights, groups, count).T])
    predicted, *errors = loss.errors.rows(loss.parameter, score, y, weights)
    sums = (np.bincount(groups, own, count) for own in (*errors, weights * y - predicted))
    return np.vstack([cost, *sums])


def target_of(loss: Family, rows: Rows) -> Numbers:
    """What R² is measured on. With the identity link, that is what the offset leaves."""
    if len(rows.offset) and loss.score_name is None:
        return Numbers.of((rows.y - rows.offset)[None])
    return rows.numbers.select([-1])


def target_moments(loss: Family) -> Moments:
    return Moments(1, partial(target_of, loss))


def is_unscored(score: Array) -> Array:
    """A row that lacks one class's score lacks them all."""
    lacking: Array = np.isnan(np.atleast_2d(score)[0])
    return lacking


def scored(rows: Rows, score: Array) -> tuple[Rows, Array]:
    """The rows that have a score, with their scores. The others are counted as skipped."""
    if not (unscored := is_unscored(score)).any():
        return rows, score
    kept = np.flatnonzero(~unscored)
    lost = replace(rows.left_out, skipped=rows.left_out.skipped + len(rows) - len(kept))
    return replace(rows.take(kept), left_out=lost), score.take(kept, axis=-1)


class Errors:
    """The part of the metrics that depends on the scores.

    `sums` has the cost, then the loss's `sum_errors`. If it is `detailed`, it also keeps a
    `histogram` of a logistic model's scores, or the `confusion` of a multinomial one's classes.
    """

    def __init__(self, loss: Family, detailed: bool = True, bins: int = BINS) -> None:
        self._loss, self._tabulates = loss, detailed and loss.per_class
        # These take their shapes from the first scores.
        self.sums, self.confusion = np.zeros(1), np.zeros((1, 1))
        ranks = detailed and loss.classifies and not loss.per_class
        self.histogram = ScoreHistogram(bins) if ranks else None

    def add(self, score: Array, y: Array, weights: Array, cost: float) -> None:
        self.sums = self.sums + np.append(cost, self._loss.sum_errors(score, y, weights))
        if self.histogram:
            self.histogram.add(score, y, weights)
        if self._tabulates:
            count = len(score)
            cells = count * y.astype(np.int64) + likeliest(score)
            table = np.bincount(cells, weights if len(weights) else None, count * count)
            self.confusion = self.confusion + table.reshape(count, count)

    def merge(self, other: Self) -> None:
        self.sums = self.sums + other.sums
        self.confusion = self.confusion + other.confusion
        if self.histogram and other.histogram:
            self.histogram.merge(other.histogram)

    def state(self) -> State:
        histogram = self.histogram.state() if self.histogram else None
        return {"sums": self.sums, "confusion": self.confusion, "histogram": histogram}

    def restore(self, state: State) -> None:
        self.sums, self.confusion = state["sums"], state["confusion"]
        if self.histogram:
            self.histogram.restore(state["histogram"])


class Metrics(Accumulator):
    """Weighted means over the rows that `score` can score; it gives NaN for the others.

    Unless it is `detailed` it has no AUC and no confusion table, which take time and memory.
    """

    def __init__(self, loss: Family, score: Callable[[Rows], Array], detailed: bool = True) -> None:
        self._loss, self._score = loss, score
        self.tally = Tally()
        self.target = target_moments(loss)
        self.errors = Errors(loss, detailed)

    @property
    def rows(self) -> int:
        return self.tally.rows

    @property
    def cost(self) -> float:
        return float(self.errors.sums[0] / self.target.weight)

    @property
    def histogram(self) -> ScoreHistogram | None:
        return self.errors.histogram

    @property
    def confusion(self) -> Array:
        """A classifier's weight of rows, by actual class and then by predicted class."""
        if not self.histogram:
            return self.errors.confusion
        _, right, predicted, _ = self.errors.sums
        actual = [weights.sum() for _, weights in self.histogram.bins]
        as_positive = np.array([predicted - right, right])
        return np.column_stack([actual - as_positive, as_positive]).clip(0.0)

    def update(self, rows: Rows) -> None:
        self.add(*scored(rows, self._score(rows)))

    def add(self, rows: Rows, score: Array) -> Derivatives:
        """Count scored rows, and return the loss's cost, slope and curvature on them."""
        evaluated = self._loss.evaluate(score, rows.y, rows.weights)
        self.count(rows, score, evaluated[0].sum())
        return evaluated

    def count(self, rows: Rows, score: Array, cost: float) -> None:
        """Count scored rows whose summed cost is known."""
        self.tally.update(rows)
        self.target.update(rows)
        self.errors.add(score, rows.y, rows.weights, cost)

    def merge(self, other: Self) -> None:
        self.tally.merge(other.tally)
        self.target.merge(other.target)
        self.errors.merge(other.errors)

    def state(self) -> State:
        return {name: getattr(self, name).state() for name in ("tally", "target", "errors")}

    def restore(self, state: State) -> None:
        for name, saved in state.items():
            getattr(self, name).restore(saved)

    def figures(self, centred: bool = True) -> Figures:
        """R² is against the mean, or with `centred` off against zero."""
        mean, variance = float(self.target.mean[0]), float(self.target.variance[0])
        total = variance if centred else variance + mean * mean
        means = self.errors.sums / self.target.weight
        return figures_of(self._loss, means, mean, total, self.histogram)
