"""Stochastic descent, which takes its rows in order."""

import numpy as np

from streamreg.kernels import descent
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.base import State
from streamreg.passes.sink import Sink

TRACE_POINTS = 20


class Epoch(Sink[tuple[Array, ...]]):
    """Carries a descent's state through one epoch. It consumes the arrays that the kernel takes."""

    def __init__(self, rule: descent.Rule, terms: Array, weights: Array, seen: int) -> None:
        self._rule, self._terms = rule, terms
        self.weights = weights.copy()
        self.clock = np.array([seen, 0, 0])
        self.touched = np.zeros(terms.shape[1], np.int64)
        self.trace = np.zeros((2, min(TRACE_POINTS, rule.epoch_rows)))

    def consume(self, item: tuple[Array, ...]) -> None:
        state = self.weights, self.clock, self.touched, self.trace
        dense, slots, values, y, weights = item
        descent.descend(self._rule, dense, slots, values, y, weights, self._terms, *state)

    def state(self) -> State:
        return {name: getattr(self, name) for name in ("weights", "clock", "touched", "trace")}

    def restore(self, state: State) -> None:
        vars(self).update(state)
