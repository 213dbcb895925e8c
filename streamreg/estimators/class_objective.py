"""The cost of a model that has a score for each class."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from streamreg.estimators.objective import Objective
from streamreg.families import Figures
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.classes import ClassCounts, ClassGradient
from streamreg.passes.accumulators.statistics import Moments
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Point
from streamreg.terms.classes import ClassSpace
from streamreg.terms.rows import Rows


@dataclass(frozen=True, kw_only=True)
class ClassObjective(Objective):
    """`each` is the objective that one class's coefficients would have by themselves."""

    space: ClassSpace = field(kw_only=False)
    each: Objective
    counts: ClassCounts  # Of the training rows.

    @classmethod
    def across(cls, each: Objective, counts: ClassCounts, free: Array | None = None) -> Self:
        """free[term, class] says which coefficients are in θ; by default, all.

        Terms that an axis combines must have the same classes.
        """
        count = len(counts.weights)
        free = np.ones((len(each.places), count), bool) if free is None else free
        terms, classes = np.nonzero(free)
        axes = each.axes
        if axes is not None:
            axes = axes[np.ix_(terms, terms)] * (classes[:, None] == classes)
        return cls(
            ClassSpace(each.space.design, each.space.sizes, each.space.shift),
            each.places[terms] * count + classes,
            each.loss,
            Penalty(*(part[terms] for part in each.penalty)),
            axes,
            each=each,
            counts=counts,
        )

    @property
    def shares(self) -> Array:
        """Of each class, in the training rows."""
        shares: Array = self.counts.weights / self.counts.weights.sum()
        return shares

    @property
    def terms(self) -> Array:
        """For each entry of θ, the position of its term in `each`'s."""
        positions = np.zeros(self.each.space.size, np.int64)
        positions[self.each.places] = np.arange(len(self.each.places))
        return positions.take(self.places // self.space.scores)

    @property
    def classes(self) -> Array:
        """The class of each entry of θ."""
        return self.places % self.space.scores

    def start(self, moments: Moments, sample: Rows | None = None) -> Array:
        """The model that predicts each class's share."""
        beta = np.zeros(self.space.size)
        beta[: self.space.scores] = self.loss.link(self.shares)
        return self.theta(beta)

    def statistics(self, point: Point) -> Figures:
        return {"pseudo_r2": 1 + point.cost / float(self.shares @ np.log(self.shares))}

    def sums_at(
        self, theta: Array, curved: bool = False, expected: bool = False
    ) -> Callable[[], ClassGradient]:
        """The Hessian does not depend on the target, so it is always as expected."""
        return partial(
            ClassGradient, self.space, self.loss, self.beta(theta), curved, self.axes_on_basis
        )

    @property
    def axes_on_basis(self) -> Array | None:
        """The rows are turned onto any axes before their products are summed, to save digits."""
        return None if self.axes is None else self.each.beta(np.eye(len(self.each.places)))

    def project_matrix(self, products: Array) -> Array:
        """From a `ClassGram`'s sums."""
        places = self.places
        if self.axes is not None:
            places = self.terms * self.space.scores + self.classes
        own: Array = products[np.ix_(places, places)]
        return own

    def project_products(self, products: Array) -> Array:
        """Onto `each`'s θ, as the classes share their terms."""
        return self.each.project_products(products)

    def hessian_shape(self, products: Array) -> Array:
        """From the mean products of `each`'s terms, the shape of the Hessian at the `start`.

        Its curvatures in the scores sum to one, and a trace of ridge keeps it regular.
        """
        curvature = np.diag(self.shares) - 0.99 * np.outer(self.shares, self.shares)
        curvature = curvature[np.ix_(self.classes, self.classes)] / curvature.trace()
        shape: Array = products[np.ix_(self.terms, self.terms)] * curvature
        return shape
