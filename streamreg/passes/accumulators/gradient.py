"""The cost of a set of coefficients, and its derivatives."""

from functools import partial
from typing import Self

import numpy as np

from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.fused import add_gradient, can_fuse
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.budget import size_of
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space


def scores_of(space: Space, beta: Array, rows: Rows) -> Array:
    return rows.with_offset(space.times(rows, beta))


class TransposedSum:
    """Xᵀ·v over several chunks, in a time that does not grow with the number of levels.

    Rows wait while they take less memory than the sum would, so a piece of a pass over millions
    of levels hands on its rows, and only the pass's total has a number for every term.
    """

    def __init__(self, space: Space) -> None:
        self._space = space
        self._total: Array | None = None
        self._waiting: list[tuple[Rows, Array]] = []

    @property
    def total(self) -> Array:
        if self._total is None:
            self._total = np.zeros(self._space.size)
        while self._waiting:
            self._space.add_transposed(*self._waiting.pop(0), self._total)
        return self._total

    def add(self, rows: Rows, vector: Array) -> None:
        if self._total is None and size_of([rows, self._waiting]) < 8 * self._space.size:
            self._waiting.append((rows.copied(), vector))
        else:
            self._space.add_transposed(rows, vector, self.total)

    def merge(self, other: Self) -> None:
        if other._total is not None:
            np.add(self.total, other._total, out=self.total)
        for rows, vector in other._waiting:
            self._space.add_transposed(rows, vector, self.total)


class Gradient(Accumulator):
    """The metrics at `beta`, the summed gradient and, if `curved`, the summed Hessian.

    With `expected`, that is Fisher's information. `pearson` is Pearson's χ², which a curved pass
    finds if the link is the log.
    """

    def __init__(
        self,
        space: Space,
        loss: Family,
        beta: Array,
        curved: bool = False,
        precise: bool = False,
        expected: bool = False,
        detailed: bool = True,
    ) -> None:
        self._space, self._loss, self._beta = space, loss, beta
        # Not a method: a cycle would keep each piece's gradient until the garbage collector ran.
        self._score = partial(scores_of, space, beta)
        self.metrics = Metrics(loss, self._score, detailed)
        self._gradient = TransposedSum(space)
        self.pearson, self._expected = 0.0, expected
        self._hessian = Gram(space.design, precise, space.shift, not precise) if curved else None

    @property
    def gradient(self) -> Array:
        return self._gradient.total

    def hessian(self) -> Array:
        """In double-double."""
        assert self._hessian
        self._hessian.reserve(self._space.sizes)
        return self._hessian.matrix()

    @np.errstate(over="ignore", invalid="ignore")  # A trial that overflows will be turned down.
    def update(self, rows: Rows) -> None:
        if not self._hessian and can_fuse(self._space, self._loss):
            score, cost = add_gradient(self._space, self._loss, self._beta, rows, self.gradient)
            self.metrics.count(rows, score, cost)
            return
        _, slope, curvature = self.metrics.add(rows, score := self._score(rows))
        self._gradient.add(rows, slope)
        if self._hessian:
            weights = self._hessian_weights(rows, score, slope, curvature)
            self._hessian.update(rows.weighted(weights))

    def _hessian_weights(self, rows: Rows, score: Array, slope: Array, curvature: Array) -> Array:
        loss = self._loss
        if not loss.log_link:
            return loss.hessian_weights(score, rows.y, slope, curvature)
        expected = curvature  # Poisson's does not depend on the target.
        if loss.has_dispersion:
            expected = loss.expected_curvature(score, rows.weights)
        self.pearson += float(slope @ (slope / expected.clip(1e-300)))
        return expected if self._expected else curvature

    def merge(self, other: Self) -> None:
        self.metrics.merge(other.metrics)
        self._gradient.merge(other._gradient)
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
        self.gradient[:] = state["gradient"]
        self.pearson = state["pearson"]
        if self._hessian:
            self._hessian.restore(state["hessian"])
