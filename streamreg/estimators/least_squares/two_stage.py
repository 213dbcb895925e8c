"""Least squares with or without instruments, from the columns' sums of products.

The columns are the exogenous terms, the instruments, the endogenous terms and the target, in that
order. Making each orthogonal to those before it gives the R of their QR factorization. Its first
rows hold each column's fit on the exogenous terms and the instruments, which is the first stage.
The second stage is a least-squares problem on just those rows.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.solve import noise_floor
from streamreg.solvers.orthogonal import Orthogonal, orthogonalize
from streamreg.terms.change_of_basis import submatrix

EXOGENOUS, INSTRUMENT, ENDOGENOUS, TARGET = range(4)  # The roles of columns.
_UNRELATED = 1e-10  # Instruments that move less than this share of a term do not move it at all.


class Products(NamedTuple):
    matrix: Array  # In double-double.
    rounding: Array  # See `kernels.solve.noise_floor` for these two.
    error: Array

    @property
    def norm(self) -> Array:
        norm: Array = np.sqrt(np.abs(self.matrix[0].diagonal()))
        return norm

    def orthogonal(self, columns: Array) -> Orthogonal:
        matrix = submatrix(self.matrix, columns)
        return orthogonalize(matrix, self.rounding[columns], self.error[columns])


@dataclass(frozen=True)
class Estimate:
    """Each array has a row for each column, with zeros for those that play no part in it.

    With g = directionsᵀ·(a row's columns)·(its residual), the sandwich is root·Σggᵀ·rootᵀ.
    """

    kept: Array  # False for a column that depends on others, and for the target.
    beta: Array
    root: Array  # root·rootᵀ is the inverse of X̂ᵀX̂.
    directions: Array
    residual_squares: float
    exact: bool  # The residuals are no more than rounding.
    # For each endogenous term that is kept: the squares that the instruments explain, and leave.
    explained: Array
    unexplained: Array

    @property
    def residual(self) -> Array:
        """The combination of the columns that gives a row's residual."""
        return np.append(-self.beta[:-1], 1.0)


def estimate(products: Products, roles: Array) -> Estimate:
    """Raises an error unless the instruments identify the endogenous terms."""
    kept, columns = np.zeros(len(roles), bool), np.flatnonzero(roles != INSTRUMENT)
    factor = products.orthogonal(columns)
    kept[columns] = factor.kept
    if len(columns) < len(roles):
        columns = np.flatnonzero(kept | (roles == INSTRUMENT) | (roles == TARGET))
        factor = products.orthogonal(columns)
        kept[roles == INSTRUMENT] = factor.kept[roles[columns] == INSTRUMENT]
    own = roles[columns]
    first_stage = factor.kept & (own <= INSTRUMENT)
    regressors = kept[columns] & (own != INSTRUMENT)
    instruments, endogenous = first_stage & (own == INSTRUMENT), regressors & (own == ENDOGENOUS)
    if instruments.sum() < endogenous.sum():
        raise DataError(
            f"Too few instruments: the endogenous terms are {endogenous.sum()}, and the "
            f"instruments that do not depend on other terms are {instruments.sum()}. "
            "Give at least one for each."
        )

    lengths = np.sqrt(np.where(factor.kept | (own == TARGET), factor.remainder.clip(0.0), 0.0))
    inverse, identity = factor.combinations[0], np.eye(len(columns))
    lower = scipy.linalg.solve_triangular(inverse, identity, lower=True, unit_diagonal=True)
    r = lengths[:, None] * lower.T
    explained, unexplained = (
        (r[rows][:, endogenous] ** 2).sum(axis=0) for rows in (instruments, own == ENDOGENOUS)
    )
    q, triangle = np.linalg.qr(r[first_stage][:, regressors])
    moved = np.abs(triangle.diagonal()[endogenous[regressors]])
    if (moved <= _UNRELATED * np.sqrt(explained + unexplained)).any():
        raise DataError(
            "The instruments do not identify the endogenous terms: beside the other terms, they "
            "are unrelated to one of them, or move several alike. Give other instruments."
        )

    beta, (root, directions) = np.zeros(len(roles)), np.zeros((2, len(roles), len(triangle)))
    root[columns[regressors]] = np.linalg.inv(triangle)
    beta[columns[regressors]] = np.linalg.solve(triangle, q.T @ r[first_stage, -1])
    directions[columns] = (inverse[first_stage].T / lengths[first_stage]) @ q
    residual = np.append(-beta[:-1], 1.0)
    squares = float(np.sum((r @ residual[columns]) ** 2))
    exact = squares <= noise_floor(residual, products.norm, products.rounding, products.error)
    return Estimate(kept, beta, root, directions, squares, exact, explained, unexplained)
