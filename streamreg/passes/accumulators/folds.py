"""Many models at once, each fitted to the rows outside a fold and scored on those inside."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.kernels.folds import add_held, add_training
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.gradient import TransposedSum
from streamreg.terms.classes import ClassSpace, score_count
from streamreg.terms.rows import UNWEIGHTED, Rows
from streamreg.terms.space import Space

_BAND_SCORES = 1 << 17  # Scores computed at a time, so that they stay in the cache.


@dataclass(frozen=True, eq=False)
class _ModelsSpace(ClassSpace):
    """Several models lie side by side as classes do."""

    count: int

    @property
    def scores(self) -> int:
        return self.count


class Models(NamedTuple):
    """In each array, the last axis is the model."""

    beta: Array
    folds: Array  # The fold that it holds out.
    smoothing: Array  # Unless zero, a parabola of curvature 1/this replaces its loss's corner.


class FoldGradients(Accumulator):
    """Each model's summed gradient on the rows outside its fold, and its cost on either side.

    `training` has a row for the weight and one for the cost. `held` has those, and then the terms
    of the mean cost's variance: Σw², Σw²c and Σw²c².
    """

    def __init__(
        self, space: Space, loss: Family, models: Models, fold_of: Callable[[Rows], Array]
    ) -> None:
        self._loss, self._models, self._fold_of = loss, models, fold_of
        count, self._classes = len(models.folds), score_count(loss, space.design)
        self._band = max(64, _BAND_SCORES // (count * self._classes))
        if count > 1:
            space = _ModelsSpace(space.design, space.sizes, space.shift, count * self._classes)
        self._space, self._gradients = space, TransposedSum(space)
        self.training, self.held = np.zeros((2, count)), np.zeros((5, count))

    @property
    def gradients(self) -> Array:
        return self._gradients.total.reshape(self._models.beta.shape)

    def update(self, rows: Rows) -> None:
        folds = self._fold_of(rows)
        for start in range(0, len(rows), self._band):
            chosen = np.arange(start, min(start + self._band, len(rows)))
            self._add(rows if len(chosen) == len(rows) else rows.at(chosen), folds[chosen])

    def _add(self, rows: Rows, folds: Array) -> None:
        score = rows.with_offset(self._space.times(rows, self._models.beta.ravel()))
        (cost, slope), weights = self._costs_and_slopes(score, rows.y), rows.full_weights
        add_held(cost, weights, folds, self._models.folds, self.held)
        if self._models.smoothing.any():
            (above, below), smoothing = self._loss.corner_slopes, self._models.smoothing[:, None]
            slope[0] = np.clip((score - rows.y) / smoothing, -above, below)
            cost = slope[0] * (score - rows.y - 0.5 * smoothing * slope[0])
        add_training(cost, slope, weights, folds, self._models.folds, self.training)
        with np.errstate(over="ignore", invalid="ignore"):  # Such a trial will be turned down.
            self._gradients.add(rows, slope.reshape(score.shape))

    def _costs_and_slopes(self, score: Array, y: Array) -> tuple[Array, Array]:
        """A row of each for every model. To the loss, they are one model of as many more rows."""
        count = len(self._models.folds)
        joined = score.reshape(self._classes, -1) if self._loss.per_class else score.ravel()
        cost, slope, _ = self._loss.evaluate(joined, np.tile(y, count), UNWEIGHTED)
        return cost.reshape(count, -1), slope.reshape(-1, count, len(y))

    def merge(self, other: Self) -> None:
        self._gradients.merge(other._gradients)
        self.training += other.training
        self.held += other.held

    def state(self) -> State:
        return {"gradients": self.gradients, "training": self.training, "held": self.held}

    def restore(self, state: State) -> None:
        self.gradients[:] = state["gradients"]
        self.training, self.held = state["training"].copy(), state["held"].copy()
