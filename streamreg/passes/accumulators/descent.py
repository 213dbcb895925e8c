"""Stochastic descent, which takes its rows in order."""

from typing import Any, Self

import numpy as np

from streamreg.kernels import descent
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import Accumulator

TRACE_POINTS = 20


class Epoch(Accumulator):
    """Carries a descent's state through one epoch. It is fed the arrays that the kernel takes."""

    saved = ("weights", "clock", "touched", "trace")

    def __init__(self, rule: descent.Rule, terms: Array, weights: Array, seen: int) -> None:
        self._rule, self._terms = rule, terms
        self.weights = weights.copy()
        self.clock = np.array([seen, 0, 0])
        self.touched = np.zeros(terms.shape[1], np.int64)
        self.trace = np.zeros((2, min(TRACE_POINTS, rule.epoch_rows)))

    def update(self, rows: Any) -> None:
        state = self.weights, self.clock, self.touched, self.trace
        dense, slots, values, y, weights = rows
        descent.descend(self._rule, dense, slots, values, y, weights, self._terms, *state)

    def merge(self, other: Self) -> None:
        raise TypeError("Each step depends on the one before it, so epochs cannot be merged.")
