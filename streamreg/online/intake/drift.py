"""Finding the rows at which a learner's errors have risen.

The costs since the last change are the reference, kept as a histogram. A cost's size g is capped at
a high quantile, so that no outlier counts for much. Against the alternative that tilts the
reference by exp(λ·g), a row's log-likelihood ratio is λ·g − log E[exp(λ·g)], and CUSUM adds those
up. Whatever the distribution, a false alarm then takes exp(threshold) rows or so (Lorden, 1971).
"""

import math
from collections.abc import Iterator

import msgspec
import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.online.drift import BIN_SHIFT, BINS, OFFSET, SLOPE, SUM, watch

_THRESHOLD = 17.0
# λ, in standard deviations: for a jump, for a slow rise, and for a fall. A fall raises no alarm,
# but it ends the reference, which would otherwise hide the next rise.
_TILTS = np.array([0.55, 0.15, -0.4])
_LEAST_CHANGE = 0.4  # In the mean size, as a share. Learning alone changes it by less.
_FIRST_ROWS = 64  # The fewest that make a reference.
_CAP_SDS = 6.0  # λ is held so low that a row at the cap is no more than this many.
_MOST_OUTLIERS = 64
# By pulling the model away, an outlier can add this share of its cost to each later row's.
# That harm halves in this many rows.
_HARM, _HARM_HALF_LIFE = 0.003, 300
_LAST_FEW = 7  # Rows, about as many as the largest jump takes to raise an alarm.
_COSTS = np.clip(np.nan_to_num((np.arange(BINS) << BIN_SHIFT).view(np.float64)), 1e-150, 1e150)


class Detector(msgspec.Struct):
    capped: float  # The share of the costs that are taken for outliers.
    counts: Array = msgspec.field(default_factory=lambda: np.zeros(BINS, np.int64))
    sizes: Array = msgspec.field(default_factory=lambda: np.zeros(BINS))
    tests: Array = msgspec.field(default_factory=lambda: np.zeros((3, len(_TILTS))))
    latest: Array = msgspec.field(default_factory=lambda: np.zeros(0))  # Of the costs.
    due: int = 2 * _FIRST_ROWS  # The rows until the tests are next fitted to the reference.
    rows: int = 0
    cap: float = math.inf
    outliers: list[tuple[int, float]] = []  # Rows and costs, over the cap and over all later costs.

    def rises(self, costs: Array) -> Iterator[int]:
        """Take in these costs, and give the count of all rows so far at each alarm."""
        done = 0
        while done < len(costs):
            part = costs[done : done + self.due]
            seen = watch(part.view(np.int64), self.counts, self.sizes, self.tests, _THRESHOLD)
            done, self.due = done + seen, self.due - seen
            self._remember(part[:seen])
            jump, rise, fall = self.tests[SUM].tolist()
            if max(jump, rise) > _THRESHOLD:
                self.tests[:], self.due = 0.0, 2 * _FIRST_ROWS  # The learner needs time to settle.
                if not self._follows_outlier():
                    yield self.rows
            elif fall > _THRESHOLD or not (self.due or self.tests.any()):
                self._begin_reference()
            elif not self.due and max(jump, rise) > _THRESHOLD / 5:
                self.due = _FIRST_ROWS // 2  # A rise must not become its own reference.
            elif not self.due:
                self._fit_tests()

    def _remember(self, costs: Array) -> None:
        high = np.flatnonzero(costs > self.cap)
        high = high[costs[high] == np.maximum.accumulate(costs[high][::-1])[::-1]]
        for row, cost in zip((self.rows + high).tolist(), costs[high].tolist(), strict=True):
            larger = [outlier for outlier in self.outliers if outlier[1] > cost]
            self.outliers = [*larger[: _MOST_OUTLIERS - 1], (row, cost)]
        self.latest = np.append(self.latest, costs[-_FIRST_ROWS:])[-_FIRST_ROWS:]
        self.rows += len(costs)

    def _follows_outlier(self) -> bool:
        """Whether the rise may be the learner's own doing, as one wild row has pulled it away."""
        level = np.median(self.latest[-_LAST_FEW:]), np.minimum(self.latest, self.cap).mean()
        faded = (cost * 0.5 ** ((self.rows - row) / _HARM_HALF_LIFE) for row, cost in self.outliers)
        return bool(_HARM * max(faded, default=0.0) > max(level))

    def _begin_reference(self) -> None:
        self.counts[:], self.tests[:] = 0, 0.0
        watch(self.latest.view(np.int64), self.counts, self.sizes, self.tests, _THRESHOLD)
        self._fit_tests()

    def _fit_tests(self) -> None:
        used = np.flatnonzero(self.counts)
        counts, rows = self.counts[used], int(self.counts.sum())
        self.cap = float(_COSTS[used[np.searchsorted(counts.cumsum(), rows * (1 - self.capped))]])
        shares, sizes = counts / rows, np.minimum(_COSTS, self.cap)
        self.sizes = sizes = sizes / (shares @ sizes[used])  # Their mean is now one.
        sd = max(1.0, math.sqrt(shares @ (sizes[used] - 1) ** 2))
        slopes = _TILTS / np.where(_TILTS > 0, max(sd, float(sizes.max()) / _CAP_SDS), sd)
        log_means = np.log(np.exp(np.outer(slopes, sizes[used])) @ shares)
        self.tests[SLOPE] = slopes
        self.tests[OFFSET] = np.maximum(log_means, slopes + np.abs(slopes) * _LEAST_CHANGE)
        self.due = max(_FIRST_ROWS // 2, rows // 4)
