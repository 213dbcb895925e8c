"""Least squares from XᵀX, by making each term orthogonal to the terms before it.

That one factorization, L⁻¹·G·L⁻ᵀ = D, gives everything. A term is dependent when its entry of D
is no more than rounding could leave. With the target as the last term, the last row of L⁻¹ is
(−θ, 1) and the last entry of D is the residual sum of squares. G⁻¹ is L⁻ᵀ·D⁻¹·L⁻¹.
"""

from dataclasses import dataclass

import numpy as np
import scipy

from streamreg.kernels import solve
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import add_matrix, apply_symmetric

_ALWAYS_PRECISE = 300  # Up to this many terms, double-double takes only milliseconds.
_SLOW_PRECISE = 2000  # From here on it takes seconds, and is kept for when float64 would fail.
_SUSPECT = 1e-11  # A float64 pivot of a unit-diagonal matrix that may well be zero.


@dataclass(frozen=True)
class Orthogonal:
    combinations: Array  # L⁻¹, in double-double.
    remainder: Array  # D.
    kept: Array  # False for dependent terms, and for the target.

    def root(self) -> Array:
        """A matrix R with a row for each term, such that R·Rᵀ is G⁻¹ on the kept ones."""
        root: Array = self.combinations[0, self.kept].T
        root /= np.sqrt(self.remainder[self.kept])
        return root


def orthogonalize(gram: Array, rounding: Array, error: Array) -> Orthogonal:
    """Factor the double-double `gram`; see `kernels.solve.noise_floor` for the other two."""
    norm = np.sqrt(np.abs(gram[0].diagonal()))
    if len(norm) > _ALWAYS_PRECISE and (quick := _refined_float64(gram, norm, rounding, error)):
        return quick
    combinations, remainder = np.zeros_like(gram), np.zeros_like(norm)
    kept = solve.orthogonalize(gram, norm, rounding, error, combinations, remainder)
    kept[-1] = False
    return Orthogonal(combinations, remainder, kept)


def factor_terms(gram: Array, error: float) -> Orthogonal:
    """Factor a double-double matrix that has no target, and whose entries have this relative error.

    A term of zeros stands in the target's place.
    """
    padded = np.pad(gram, [(0, 0), (0, 1), (0, 1)])
    norm = np.sqrt(np.abs(padded[0].diagonal()))
    return orthogonalize(padded, np.zeros_like(norm), error * norm)


def inverse_root(hessian: Array) -> Array:
    """R, such that R·Rᵀ is a float64 matrix's inverse. Each flat direction costs it a column."""
    return factor_terms(np.stack([hessian, np.zeros_like(hessian)]), 1e-15).root()[:-1]


def _refined_float64(gram: Array, norm: Array, rounding: Array, error: Array) -> Orthogonal | None:
    """Factor with LAPACK, then refine the target's and the doubtful rows; None if unsafe."""
    scale = np.where(norm > 0, norm, 1.0)
    unit = (gram[0] / scale).T  # It is symmetric, and LAPACK wants columns.
    unit /= scale
    unit[-1], unit[:, -1], unit[-1, -1] = 0.0, 0.0, 1.0
    lower, kept = _cholesky(unit)
    kept[-1] = False
    inverse = scipy.linalg.lapack.dtrtri(lower, lower=True, overwrite_c=True)[0]
    inverse[~kept] = 0.0
    inflation = np.einsum("ij,ij->j", inverse, inverse).max()
    if inflation > (1e5 if len(norm) < _SLOW_PRECISE else 1e10):
        return None
    inverse /= scale
    leading = np.where(kept, inverse.diagonal(), 1.0)
    combinations, remainder = np.zeros(gram.shape), leading**-2.0
    np.divide(inverse, leading[:, None], out=combinations[0])
    floor = np.array([np.abs(row) @ rounding for row in combinations[0]]) ** 2
    if (remainder <= floor)[kept].any():
        return None
    for j in np.flatnonzero(~kept):
        row, step = np.zeros((2, 2, 1, len(norm)))
        row[0, 0, j] = 1.0
        for _ in range(4 if norm[j] else 1):
            add_matrix(row, step, -1.0, 0.0)
            product = np.zeros((2, len(norm)))
            remainder[j] = apply_symmetric(gram, row.reshape(2, -1), product)
            step[0, 0] = (inverse[:j] @ product[0]) @ inverse[:j]
        combinations[:, j] = row[:, 0]
        if j < len(norm) - 1 and remainder[j] > solve.noise_floor(row[0, 0], norm, rounding, error):
            return None
    return Orthogonal(combinations, remainder, kept)


def _cholesky(matrix: Array) -> tuple[Array, Array]:
    """A Cholesky factor in which a suspect term affects no later one, and the terms not suspect."""
    lower, failed = scipy.linalg.lapack.dpotrf(matrix, lower=True, clean=True)
    if not failed and lower.diagonal().min() ** 2 > _SUSPECT:
        return lower, np.ones(len(matrix), bool)
    if len(matrix) == 1:
        return np.ones((1, 1)), np.zeros(1, bool)
    half = len(matrix) // 2
    top, top_kept = _cholesky(matrix[:half, :half])
    side = scipy.linalg.solve_triangular(top, matrix[:half, half:], lower=True).T * top_kept
    bottom, bottom_kept = _cholesky(matrix[half:, half:] - side @ side.T)
    lower = np.block([[top, np.zeros(side.T.shape)], [side, bottom]])
    return lower, np.concatenate([top_kept, bottom_kept])
