"""Penalized least squares and its cross-validation, from matrices of sums of products.

Each matrix is float64 with the constant first and the target last, whether or not the model has
an intercept. A result is a vector r such that the terms times r are the residuals: (−θ, 1).
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.kernels.double import add_matrix
from streamreg.solvers.orthogonal import orthogonalize
from streamreg.solvers.quadratic import (
    Penalty,
    excess_bound,
    is_surely_minimal,
    minimize_quadratic,
    penalty_path,
)
from streamreg.terms.change_of_basis import doubled, submatrix

WEAK_RIDGE = 1e-8  # On terms that are alike, a float64 solve has an error of 1e-16 over alpha.
_PATH_LENGTH = 100
_MOST_SOLVES = 10  # Of a lasso. Each starts from the last, and so refines it.
_ROUNDING = 1e-11  # A cost may be this share of the explained variance above its minimum.


@dataclass(frozen=True)
class Standardized:
    """The problem for the terms that vary, scaled to unit population variance."""

    kept: Array
    mean: Array  # What was subtracted from each term: nothing, without an intercept.
    scale: Array
    xtx: Array  # XᵀX and Xᵀy, over the total weight.
    xty: Array

    @classmethod
    def of(cls, gram: Array, variance: Array, intercept: bool) -> Self:
        moments = gram / gram[0, 0]
        mean = moments[0] * intercept
        kept = np.flatnonzero((variance > 0) if intercept else moments.diagonal() > 0)
        kept = kept[(kept > 0) & (kept < len(gram) - 1)]
        scale = np.sqrt(np.where(variance[kept] > 0, variance[kept], 1.0))
        xtx = moments[np.ix_(kept, kept)] - np.outer(mean[kept], mean[kept])
        xty = (moments[kept, -1] - mean[kept] * mean[-1]) / scale
        return cls(kept, mean, scale, xtx / np.outer(scale, scale), xty)

    def residuals(self, theta: Array) -> Array:
        """The vectors r for standardized coefficients, a row for each."""
        result = np.zeros((len(theta), len(self.mean)))
        result[:, self.kept], result[:, -1] = -theta / self.scale, 1.0
        result[:, 0] = -result @ self.mean
        return result

    def solve(self, alpha: float, lasso_share: float) -> tuple[Array, float]:
        """The vector r, and how far its cost may be above the minimum: zero if that was reached."""
        ones = np.ones_like(self.xty)
        penalty = Penalty(alpha * lasso_share * ones, alpha * (1 - lasso_share) * ones)
        problem, theta = (self.xtx, self.xty, penalty), 0 * ones
        for _ in range(_MOST_SOLVES):
            theta, reached = minimize_quadratic(*problem, theta)
            is_sure = not lasso_share or is_surely_minimal(*problem, theta)
            excess = 0.0 if is_sure else excess_bound(*problem, theta)
            if excess <= _ROUNDING * abs(theta @ self.xty):
                excess = 0.0
            if not (excess and reached):
                break
        return self.residuals(theta[None])[0], excess

    def solve_precisely(self, gram: Array, error: float, alpha: float) -> tuple[Array, bool]:
        """A ridge's vector r in double-double, and whether the sums could resolve every term.

        `gram` is the double-double form of the matrix, whose entries have this relative error.
        It is overwritten.
        """
        ridge = np.zeros(len(self.mean))
        ridge[self.kept] = alpha * gram[0, 0, 0] * self.scale**2
        add_matrix(gram, doubled(np.diag(ridge)), 1.0, 0.0)
        intercept = np.flatnonzero(self.mean[:1])
        places = np.concatenate([intercept, self.kept, [len(ridge) - 1]])
        norm = np.sqrt(gram[0].diagonal()[places].clip(0.0))
        factor = orthogonalize(submatrix(gram, places), np.zeros_like(norm), error * norm)
        vector = np.zeros((2, len(ridge)))
        vector[:, places] = factor.combinations[:, -1]
        return vector, bool(factor.kept[:-1].all())

    def alphas(self, lasso_share: float, rows: int) -> Array:
        """From the penalty that leaves nothing, down to one that changes almost nothing."""
        if lasso_share == 0:
            return np.geomspace(1e3, 1e-7, _PATH_LENGTH)
        largest = float(np.abs(self.xty).max(initial=0.0)) / lasso_share or 1.0
        smallest = largest * (1e-2 if rows < len(self.xty) else 1e-5)
        return np.geomspace(largest, smallest, _PATH_LENGTH)


def variances(gram: Array) -> Array:
    """Each term's variance, from terms that are roughly centred; zero if it is only rounding."""
    square = gram.diagonal() / gram[0, 0]
    variance = square - (gram[0] / gram[0, 0]) ** 2
    return np.where(variance > 1e-14 * square, variance, 0.0)


def held_out_errors(
    training: Standardized, held: Array, alphas: Array, lasso_share: float
) -> Array:
    """The sum of squared errors on the `held` rows, for each alpha."""
    path = training.residuals(penalty_path(training.xtx, training.xty, alphas, lasso_share))
    squares: Array = np.einsum("ij,ij->i", path @ held, path).clip(0.0)
    return squares
