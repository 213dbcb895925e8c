"""The cost that the iterative solvers minimize, as a function of the free coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.losses import HUBER_SDS
from streamreg.losses import Loss
from streamreg.passes.accumulators.gradient import Gradient
from streamreg.passes.accumulators.statistics import Moments
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.settings import Settings
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Evaluate, Point
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_MAD_PER_SD = 0.6744897501960817


@dataclass(frozen=True)
class Objective:
    """θ holds the coefficients at `places` in the space's basis; the others are zero."""

    space: Space
    places: Array
    loss: Loss
    penalty: Penalty

    @classmethod
    def of(cls, space: Space, places: Array, variance: Array, settings: Settings) -> Self:
        """`variance` is that of each raw term of the basis: a penalty is on standardized terms."""
        alpha = float(settings.alpha) if settings.penalized else 0.0
        scale = np.sqrt(np.where(variance > 0, variance, 1.0))[places] * (places != 0)
        share = settings.lasso_share
        penalty = Penalty(alpha * share * scale, alpha * (1 - share) * scale**2)
        return cls(space, places, Loss.from_settings(settings), penalty)

    def beta(self, theta: Array) -> Array:
        beta = np.zeros(self.space.size)
        beta[self.places] = theta
        return beta

    def start(self, moments: Moments) -> Array:
        """The model that predicts the mean, if there is an intercept to do it with."""
        mean = moments.mean[-1]
        if self.loss.name == "logistic":
            mean = np.log(mean / (1 - mean))
        return np.where(self.places == 0, mean, 0.0)

    def residuals(self, rows: Rows, theta: Array) -> Array:
        residuals: Array = rows.y - self.space.times(rows, self.beta(theta))
        return residuals

    def on(self, feed: Feed | Rows, curved: bool = False) -> Evaluate:
        """Evaluation by a pass over `feed`. A point's details are the pass's metrics."""

        def evaluate(theta: Array) -> Plan[Point]:
            start = partial(Gradient, self.space, self.loss, self.beta(theta), curved)
            slope = yield from fold(feed, start, "Descending")
            metrics, places = slope.metrics, self.places
            weight = metrics.target.weight
            hessian = slope.hessian()[np.ix_(places, places)] / weight if curved else None
            return Point(theta, metrics.cost, slope.gradient[places] / weight, hessian, metrics)

        return evaluate

    def warmed_up(
        self, sample: Rows, start: Array, minimize: Callable[[Self, Array], Plan[Array]]
    ) -> Plan[tuple[Self, Array]]:
        """A fit on the sample, and the objective with its Huber threshold if that was left open.

        The threshold is 1.345 robust standard deviations of the residuals. Those depend on the
        fit, which depends on the threshold, so the two are alternated until they agree.
        """
        if self.loss.name != "huber" or self.loss.parameter:
            return self, (yield from minimize(self, start))
        objective, theta = self, start
        for _ in range(12):
            sizes = np.abs(self.residuals(sample, theta))
            median = np.quantile(sizes, 0.5, weights=sample.full_weights, method="inverted_cdf")
            # When most rows fit exactly the median is zero, or tends to it.
            delta = HUBER_SDS * float(max(median, 1e-4 * sizes.mean()) or 1.0) / _MAD_PER_SD
            if abs(delta - objective.loss.parameter) <= 1e-3 * delta:
                break
            objective = replace(self, loss=Loss("huber", delta))
            theta = yield from minimize(objective, theta)
        return objective, theta
