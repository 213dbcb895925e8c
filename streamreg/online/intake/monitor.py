"""How a learner's error has gone: a bounded history of it, and the rows at which it rose."""

import math
from typing import Self

import msgspec
import numpy as np

from streamreg.families import Family
from streamreg.kernels.compiler import Array
from streamreg.kernels.online.drift import add_up
from streamreg.model.record import History
from streamreg.online.intake.drift import Detector

_FIRST_STRETCH = 32  # Rows. The history is in the model's JSON, which must not give a row away.
_MOST_STRETCHES, _MOST_DRIFTS = 512, 1000
# The share of costs that are taken for outliers. It is less for a classifier, whose highest costs
# are those of its rare class.
_CAPPED, _CAPPED_CLASSES = 0.01, 0.0005
_LARGEST = 1e300  # JSON has no infinity.


class Monitor(msgspec.Struct):
    """The history has the mean cost of each stretch of rows. When it is full, they double."""

    detector: Detector
    start: int  # The rows that were learned before it began to watch.
    rows: int = 0
    stretch: int = _FIRST_STRETCH
    means: list[float] = []
    total: float = 0.0  # Of the stretch that is not yet complete.
    drifts: list[int] = []

    @classmethod
    def of(cls, family: Family, start: int) -> Self:
        return cls(Detector(_CAPPED_CLASSES if family.classifies else _CAPPED), start)

    def observe(self, costs: Array) -> None:
        self.drifts += [self.start + count for count in self.detector.rises(costs)]
        del self.drifts[:-_MOST_DRIFTS]
        while len(costs):
            done = self.rows % self.stretch
            part = costs[: (_MOST_STRETCHES - len(self.means)) * self.stretch - done]
            totals = np.append(self.total, np.zeros((done + len(part)) // self.stretch))
            add_up(part, done, self.stretch, totals)
            *complete, self.total = totals.tolist()
            self.means += [min(_LARGEST, total / self.stretch) for total in complete]
            self.rows, costs = self.rows + len(part), costs[len(part) :]
            if len(self.means) == _MOST_STRETCHES:
                pairs = zip(self.means[::2], self.means[1::2], strict=True)
                self.means, self.stretch = [(a + b) / 2 for a, b in pairs], 2 * self.stretch

    def history(self, family: Family) -> History:
        rows = [self.start + self.stretch * (k + 1) for k in range(len(self.means))]
        if family.quadratic:
            return History("rmse", rows, [math.sqrt(2 * mean) for mean in self.means])
        return History("log_loss" if family.classifies else "cost", rows, list(self.means))
