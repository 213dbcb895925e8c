"""The cost of a set of coefficients, and its derivatives."""

from functools import partial
from typing import Self

import numpy as np

from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


class Gradient(Accumulator):
    """The metrics at `beta`, the summed gradient and, if `curved`, the summed Hessian.

    `pearson` is Pearson's χ², if the loss has a dispersion to estimate.
    """

    def __init__(
        self, space: Space, loss: Family, beta: Array, curved: bool = False, precise: bool = False
    ) -> None:
        self._space, self._loss = space, loss
        # Not a method: a cycle would keep each piece's gradient until the garbage collector ran.
        self._score = partial(space.times, beta=beta)
        self.metrics = Metrics(loss, self._score)
        self.gradient = np.zeros(space.size)
        self.pearson = 0.0
        self._hessian = Gram(space.design, precise, space.shift) if curved else None

    def hessian(self) -> Array:
        """In double-double."""
        assert self._hessian
        self._hessian.reserve(self._space.sizes)
        return self._hessian.matrix()

    def update(self, rows: Rows) -> None:
        score = self._score(rows)
        _, slope, curvature = self.metrics.add(rows, score)
        self.gradient = self.gradient + self._space.transposed_times(rows, slope)
        if self._loss.has_dispersion:
            self.pearson += float(slope @ (slope / curvature))
        if self._hessian:
            weights = self._loss.hessian_weights(score, rows.y, slope, curvature)
            self._hessian.update(rows.weighted(weights))

    def merge(self, other: Self) -> None:
        self.metrics.merge(other.metrics)
        self.gradient = self.gradient + other.gradient
        self.pearson += other.pearson
        if self._hessian and other._hessian:
            self._hessian.merge(other._hessian)

    def state(self) -> State:
        hessian = self._hessian.state() if self._hessian else None
        return {
            "metrics": self.metrics.state(),
            "gradient": self.gradient,
            "hessian": hessian,
            "pearson": self.pearson,
        }

    def restore(self, state: State) -> None:
        self.metrics.restore(state["metrics"])
        self.gradient = state["gradient"]
        self.pearson = state.get("pearson", 0.0)  # Format 1 has none.
        if self._hessian:
            self._hessian.restore(state["hessian"])
