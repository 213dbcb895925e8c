"""The cost that the iterative solvers minimize, as a function of the free coefficients."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import scipy

from streamreg.families import Family, Figures, family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import apply_symmetric
from streamreg.passes.accumulators.gradient import Gradient, scores_of
from streamreg.passes.accumulators.gram import Gram
from streamreg.passes.accumulators.metrics import Metrics
from streamreg.passes.accumulators.statistics import Moments
from streamreg.passes.plan import Feed, Plan, fold
from streamreg.settings import Settings
from streamreg.solvers.orthogonal import factor_terms
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Evaluate, Point
from streamreg.terms.change_of_basis import doubled, submatrix
from streamreg.terms.rows import Rows
from streamreg.terms.space import Space

_MAD_PER_SD = 0.6744897501960817


class Details(NamedTuple):
    metrics: Metrics
    pearson: float


@dataclass(frozen=True)
class Objective:
    """θ holds the coefficients at `places` in the space's basis; the others are zero.

    With `axes`, those coefficients are axes·θ instead, and sums of products are in double-double.
    """

    space: Space
    places: Array
    loss: Family
    penalty: Penalty
    axes: Array | None = None
    detailed: bool = True  # Whether its points have the metrics that take time, such as the AUC.

    @classmethod
    def of(cls, space: Space, places: Array, variance: Array, settings: Settings) -> Self:
        """`variance` is that of each raw term of the basis: a penalty is on standardized terms.

        A bag's terms are left as they are. While alpha is still to be chosen, it is one.
        """
        alpha = 1.0 if settings.alpha == "cv" else settings.alpha
        alpha *= settings.penalized
        standardized = (variance[places] > 0) & (places < min([space.size, *space.bag_starts]))
        scale = np.sqrt(np.where(standardized, variance[places], 1.0)) * (places != 0)
        share = settings.lasso_share
        penalty = Penalty(alpha * share * scale, alpha * (1 - share) * scale**2)
        return cls(space, places, family_for(settings), penalty)

    def penalized_by(self, factor: float) -> Self:
        """With its penalty multiplied."""
        return replace(self, penalty=Penalty(*(factor * part for part in self.penalty)))

    def without_details(self) -> Self:
        """For points whose metrics nobody will see."""
        return replace(self, detailed=False)

    def among(self, chosen: Array) -> Self:
        """With only the coefficients at these positions in θ free."""
        penalty = Penalty(*(part[chosen] for part in self.penalty))
        return replace(self, places=self.places[chosen], penalty=penalty)

    def orthonormal(self, gram: Gram) -> Self:
        """On axes whose terms are uncorrelated, for those too alike for float64 to tell apart."""
        root = factor_terms(submatrix(gram.matrix(), self.places), 0.0).root()[:-1]
        return replace(self, axes=root * np.sqrt(gram.weight))

    def beta(self, theta: Array) -> Array:
        """The coefficients on the whole basis, for a vector or for a matrix's columns."""
        beta = np.zeros((self.space.size, *theta.shape[1:]))
        beta[self.places] = theta if self.axes is None else self.axes @ theta
        return beta

    def theta(self, beta: Array) -> Array:
        """The inverse of `beta`."""
        own: Array = beta[self.places]
        return own if self.axes is None else scipy.linalg.solve_triangular(self.axes, own)

    def project(self, gradient: Array) -> Array:
        """From a gradient on the whole basis to that in θ."""
        own: Array = gradient[self.places]
        return own if self.axes is None else own @ self.axes

    def project_matrix(self, products: Array) -> Array:
        """From double-double sums of products on the whole basis to float64 ones in θ."""
        if self.axes is None:
            own: Array = products[0][np.ix_(self.places, self.places)]
            return own
        products = submatrix(products, self.places)
        halfway = np.zeros((len(self.places), 2, len(self.places)))
        for axis, product in zip(self.axes.T, halfway, strict=True):
            apply_symmetric(products, doubled(axis), product)
        projected: Array = halfway[:, 0] @ self.axes
        return projected

    def project_products(self, products: Array) -> Array:
        """From float64 products of the basis's terms to those of θ's terms."""
        own: Array = products[np.ix_(self.places, self.places)]
        return own if self.axes is None else self.axes.T @ own @ self.axes

    def raw(self, theta: Array) -> Array:
        """The coefficients on the raw terms. Those that a lasso holds at zero are exactly zero."""
        raw = self.space.raw(self.beta(theta))
        raw[self.places[(theta == 0) & (self.penalty.l1 > 0)]] = 0.0
        return raw

    def hessian_shape(self, products: Array) -> Array:
        """From the mean products of the terms at `places`, the shape of the Hessian in θ."""
        return products

    def statistics(self, point: Point) -> Figures:
        """Measures of an exact, unpenalized fit that ended there."""
        return self.loss.statistics(point.cost, float(point.details.metrics.target.mean[0]))

    def start(self, moments: Moments, sample: Rows | None = None) -> Array:
        """The model that predicts the mean, if there is an intercept to do it with."""
        beta = np.zeros(self.space.size)
        beta[0] = self.mean_score(moments, sample)
        return self.theta(beta)

    def mean_score(self, moments: Moments, sample: Rows | None) -> float:
        """The score of the target's mean, less what the offset gives of it in the `sample`."""
        score = float(self.loss.link(moments.mean[-1:])[0])
        if sample is None or not len(sample.offset):
            return score
        offset, shares = sample.offset, sample.full_weights / sample.weight
        if self.loss.log_link:
            return score - float(offset.max() + np.log(shares @ np.exp(offset - offset.max())))
        return score - float(shares @ offset)

    def scores(self, rows: Rows, theta: Array) -> Array:
        return scores_of(self.space, self.beta(theta), rows)

    def residuals(self, rows: Rows, theta: Array) -> Array:
        residuals: Array = rows.y - self.scores(rows, theta)
        return residuals

    @property
    def hessian_price(self) -> float:
        """About how many passes for the gradient take as long as one for the Hessian too."""
        design = self.space.design
        scores = self.space.size // design.offsets(self.space.sizes)[-1]
        # In nanoseconds for a row: reading it, and summing its products for one pair of scores.
        reading = 30 + (5 + scores / 2) * (design.width + 2 * len(design.blocks))
        products = design.width * (design.width / 25 + len(design.blocks) / 2) + len(design.pairs)
        return 1 + scores * (scores + 1) / 2 * products / reading

    def sums_at(
        self, theta: Array, curved: bool = False, expected: bool = False
    ) -> Callable[[], Gradient]:
        """What a pass sums for a `point`. With `expected`, the Hessian is Fisher's information."""
        precise = self.axes is not None
        return partial(
            Gradient,
            self.space,
            self.loss,
            self.beta(theta),
            curved,
            precise,
            expected,
            self.detailed,
        )

    def on(self, feed: Feed | Rows, curved: bool = False, expected: bool = False) -> Evaluate:
        """Evaluation by a pass over `feed`. A point's details are `Details`."""

        def evaluate(theta: Array) -> Plan[Point]:
            sums = yield from fold(feed, self.sums_at(theta, curved, expected), "Descending")
            return self.point(theta, sums, curved=curved)

        return evaluate

    def point(self, theta: Array, sums: Gradient, curved: bool = False) -> Point:
        metrics, weight = sums.metrics, sums.metrics.target.weight
        hessian = self.project_matrix(sums.hessian()) / weight if curved else None
        details = Details(metrics, sums.pearson)
        return Point(theta, metrics.cost, self.project(sums.gradient) / weight, hessian, details)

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
