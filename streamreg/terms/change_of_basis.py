"""Changing the shift of a basis, in double-double so that nothing is lost."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from streamreg.kernels import double
from streamreg.kernels.compiler import Array


@dataclass(frozen=True)
class ChangeOfBasis:
    """A change of basis: in turn, term target[k] += factor[k] · term source[k].

    It acts in place on double-double matrices that have a row for each term.
    """

    target: Array
    source: Array
    factor: Array

    @classmethod
    def between(cls, steps: Array, old: Array, new: Array) -> Self:
        """From the terms shifted by `old` to those shifted by `new`."""
        moves = difference(old, new)
        target, source, column = steps[moves[0, steps[:, 2]] != 0].T.copy()
        return cls(target, source, moves.take(column, axis=1))

    def inverse(self) -> Self:
        return type(self)(
            self.target[::-1].copy(), self.source[::-1].copy(), -self.factor[:, ::-1].copy()
        )

    def convert_terms(self, matrix: Array) -> None:
        double.shear(matrix, self.target, self.source, self.factor)

    def convert_coefficients(self, matrix: Array) -> None:
        double.shear(matrix, self.source, self.target, -self.factor)

    def convert_columns(self, matrix: Array) -> None:
        double.shear_columns(matrix, self.target, self.source, self.factor)

    def convert_products(self, matrix: Array) -> Array:
        """Convert a symmetric matrix of sums of products, and return it."""
        if len(self.target):
            self.convert_terms(matrix)
            self.convert_columns(matrix)
        return matrix


def submatrix(matrix: Array, places: Array) -> Array:
    """These rows and columns; the matrix itself, if they are all of it."""
    if np.array_equal(places, np.arange(matrix.shape[1])):
        return matrix
    result = np.empty((2, len(places), len(places)))
    for row, place in enumerate(places):  # A row at a time, as the matrix may fill the memory.
        result[:, row] = matrix[:, place].take(places, axis=1)
    return result


def doubled(matrix: Array) -> Array:
    """A float64 matrix as a double-double one."""
    result = np.zeros((2, *matrix.shape))
    result[0] = matrix
    return result


def difference(a: Array, b: Array) -> Array:
    """a − b for two float64 vectors, exactly."""
    result = doubled(a[None])
    double.add_matrix(result, doubled(b[None]), -1.0, 0.0)
    return result[:, 0]


def column_sums(matrix: Array) -> Array:
    stacked = np.pad(matrix, [(0, 0), (1, 0), (0, 0)])
    rows = np.arange(1, stacked.shape[1])
    ChangeOfBasis(0 * rows, rows, doubled(np.ones(len(rows)))).convert_terms(stacked)
    return stacked[:, 0]
