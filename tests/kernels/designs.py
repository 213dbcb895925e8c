"""The arguments of the kernels on terms, beside the design matrix that they stand for."""

import numpy as np

from streamreg.kernels.terms import TILE
from streamreg.terms.numbers import Numbers

# Some kernels' tiles are eight rows longer.
LENGTHS = [0, 1, TILE - 1, TILE, TILE + 1, TILE + 7, TILE + 8, TILE + 9]
NONE = np.empty(0)


class Example:
    """Dense terms: one, the columns, a·b, a²·b and the target. Levels: g, h and g·a."""

    def __init__(self, rows, columns=2):
        rng = np.random.default_rng(rows)
        self.values = rng.normal(3, 1, (columns + 1, rows))
        self.shift = rng.normal(3, 1, columns + 1)
        self.weights = rng.uniform(0.1, 2, rows)
        self.codes = rng.integers(0, [[3], [2]], (2, rows), np.int32)
        self._numbers = Numbers.of(self.values)
        self.view = self._numbers.view
        parent = np.array([0, *[0] * columns, 1, columns + 1, 0])
        factor = np.array([0, *range(columns), 1, 0, columns])
        self.basis, self.width = (self.shift, parent, factor), columns + 4
        self.blocks = np.array([[0, 0, self.width], [1, 0, self.width + 3], [0, 1, self.width + 5]])

    def matrices(self, number=np.asarray):
        """The dense terms and the levels' terms, a row for each, in this kind of number."""
        *columns, y = number(self.values) - number(self.shift)[:, None]
        a, b = columns[:2]
        one = number(np.ones(len(y)))
        g, h = self.codes[0] == np.c_[:3], self.codes[1] == np.c_[:2]
        dense = np.array([one, *columns, a * b, a * b * a, y])
        return dense, np.vstack([g * one, h * one, g * a])
