"""The curvature of a model with a score for each class, from that of its terms and its classes."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from streamreg.estimators.class_objective import ClassObjective
from streamreg.estimators.objective import Objective
from streamreg.estimators.task import Survey
from streamreg.kernels.compiler import Array
from streamreg.passes.accumulators.classes import bands
from streamreg.solvers.lbfgs import Curvature
from streamreg.solvers.quadratic import Penalty
from streamreg.solvers.search import Point
from streamreg.terms.rows import UNWEIGHTED, Rows

_WHOLE = 800  # The most coefficients whose Hessian is kept whole.
_LEAST_SHARE = 1e-4  # Of the Hessian that rows of even curvature would give.


def for_classes(each: Objective, survey: Survey) -> Objective:
    """The objective itself, unless every class needs coefficients of its own."""
    return ClassObjective.across(each, survey.totals["classes"]) if each.loss.per_class else each


def of_one_class(objective: Objective) -> Objective:
    return objective.each if isinstance(objective, ClassObjective) else objective


def centred(by_class: Array) -> Array:
    """Each term's coefficients, a row, less their mean; as one vector.

    That changes no probability and gives the least ridge, which steps would be slow to find.
    """
    return np.ravel(by_class - by_class.mean(axis=1, keepdims=True))


def class_curvatures(objective: ClassObjective, sample: Rows, theta: Array) -> tuple[Array, Array]:
    """Each row's curvature, summed over its scores, and each class's share of them all."""
    beta, by_row, by_class = objective.beta(theta), [], np.zeros(objective.space.scores)
    for rows in bands(sample, len(by_class)):
        scores = objective.space.times(rows, beta)
        _, _, curvature = objective.loss.evaluate(scores, rows.y, UNWEIGHTED)
        by_row.append(curvature.sum(axis=0))
        by_class += curvature @ rows.full_weights
    by_class = by_class / (by_class.sum() or 1.0) + 0.01 * objective.shares
    return np.concatenate(by_row), by_class / by_class.sum()


def across_classes(
    objective: Objective, moments: Curvature, shares: Array | None = None
) -> Curvature:
    """From the terms' mean products, the shape of the Hessian in θ.

    `shares` is each class's part of the curvature; by default, its part of the rows.
    """
    if not isinstance(objective, ClassObjective):
        return moments
    if moments.complete and len(objective.places) <= _WHOLE:
        matrix = objective.hessian_shape(moments.matrix)
        return Curvature(np.arange(len(matrix)), matrix, matrix.diagonal(), quadratic=False)
    shares = objective.shares if shares is None else shares
    diagonal = np.outer(moments.diagonal, shares).ravel()
    core = np.ravel(len(shares) * moments.core[:, None] + np.arange(len(shares)))
    return _Kronecker(core, moments.matrix, diagonal, False, moments=moments, shares=shares)


def with_sample_hessian(
    objective: ClassObjective, even: Curvature, sample: Rows, theta: Array
) -> Curvature:
    """The sample's own Hessian, with `even` standing in for the terms that it has barely seen."""
    (sums := objective.sums_at(theta, curved=True)()).update(sample)
    matrix, count = objective.project_matrix(sums.hessian()) / sample.weight, objective.space.scores
    seen, due = (part.reshape(-1, count).sum(axis=1) for part in (matrix.diagonal(), even.diagonal))
    lacking = (seen < 0.25 * due).repeat(count)
    return replace(
        even, matrix=matrix + np.diag(lacking * even.diagonal) + _LEAST_SHARE * even.matrix
    )


@dataclass(frozen=True, kw_only=True)
class _Kronecker(Curvature):
    """Each class has the terms' `moments` times its share, and no product with another class."""

    moments: Curvature
    shares: Array

    @property
    def complete(self) -> bool:
        return False

    def scaled(self, factor: float) -> Self:
        return replace(super().scaled(factor), shares=self.shares * factor)

    def minimum(self, point: Point, penalty: Penalty) -> Array:
        minima = [
            curvature.minimum(Point(point.theta[at], point.cost, point.gradient[at]), own)
            for at, curvature, own in self._by_class(penalty)
        ]
        return np.column_stack(minima).ravel()

    def inverse(self, penalty: Penalty, free: Array) -> Callable[[Array], Array]:
        if not penalty.l1.any():
            return self._shared_inverse(penalty)

        def apply(vector: Array) -> Array:  # A factorization for each class is too much to keep.
            parts = self._by_class(penalty)
            solved = [curvature.inverse(own, free[at])(vector[at]) for at, curvature, own in parts]
            return np.column_stack(solved).ravel()

        return apply

    def _by_class(self, penalty: Penalty) -> Iterator[tuple[slice, Curvature, Penalty]]:
        for k, share in enumerate(self.shares):
            at = slice(k, None, len(self.shares))
            yield at, self.moments.scaled(share), Penalty(penalty.l1[at], penalty.l2[at])

    def _shared_inverse(self, penalty: Penalty) -> Callable[[Array], Array]:
        core, means, shares = self.moments.core, self.moments.means, self.shares
        # On these axes both the core's products and its ridge are diagonal, so one factorization
        # serves every class.
        products, ridge = self.moments.matrix, np.diag(penalty.l2[:: len(shares)][core])
        whole = shares.mean() * (products + np.diag(1e-10 * products.diagonal())) + ridge
        ridged, axes = scipy.linalg.eigh(ridge, whole)
        on_axes = 1.0 / (np.outer(1.0 - ridged, shares / shares.mean()) + ridged[:, None])
        scale = (1.0 / (self.diagonal + penalty.l2)).reshape(-1, len(shares))

        def apply(vector: Array) -> Array:
            matrix = vector.reshape(scale.shape)
            result = scale * (matrix if means is None else matrix - np.outer(means, matrix[0]))
            result[core] = axes @ (on_axes * (axes.T @ matrix[core]))
            if means is not None:
                result[0] -= means @ result
            return centred(result)

        return apply
