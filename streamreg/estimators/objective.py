"""The cost that the iterative solvers minimize, as a function of the free coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np

from streamreg.families import Family, family_for
from streamreg.kernels.compiler import Array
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
    loss: Family
    penalty: Penalty

    @classmethod
    def of(cls, space: Space, places: Array, variance: Array, settings: Settings) -> Self:
        """`variance` is that of each raw term of the basis: a penalty is on standardized terms."""
        alpha = float(settings.alpha) if settings.penalized else 0.0
        scale = np.sqrt(np.where(variance > 0, variance, 1.0))[places] * (places != 0)
        share = settings.lasso_share
        penalty = Penalty(alpha * share * scale, alpha * (1 - share) * scale**2)
        return cls(space, places, family_for(settings), penalty)

    def beta(self, theta: Array) -> Array:
        beta = np.zeros(self.space.size)
        beta[self.places] = theta
        return beta

    def start(self, moments: Moments) -> Array:
        """The model that predicts the mean, if there is an intercept to do it with."""
        return np.where(self.places == 0, self.loss.link(moments.mean[-1:]), 0.0)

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
        """A fit on the sample, and the objective with its loss's parameter if that was left open.

        That is a multiple of the residuals' robust standard deviation. They depend on the fit,
        which depends on the parameter, so the two are alternated until they agree.
        """
        if not self.loss.needs_scale:
            return self, (yield from minimize(self, start))
        objective, theta = self, start
        for _ in range(12):
            sizes = np.abs(self.residuals(sample, theta))
            median = np.quantile(sizes, 0.5, weights=sample.full_weights, method="inverted_cdf")
            # When most rows fit exactly the median is zero, or tends to it.
            sd = float(max(median, 1e-4 * sizes.mean()) or 1.0) / _MAD_PER_SD
            parameter = self.loss.parameter_sds * sd
            if abs(parameter - objective.loss.parameter) <= 1e-3 * parameter:
                break
            objective = replace(self, loss=self.loss.with_parameter(parameter))
            theta = yield from minimize(objective, theta)
        return objective, theta
