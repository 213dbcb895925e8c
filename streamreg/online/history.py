"""The exact solver's sums over the rows so far, in the accumulators of a batch fit."""

import copy
from fractions import Fraction

import numpy as np

from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels import online_layout as at
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import add_matrix
from streamreg.online.levels import Levels
from streamreg.online.state import State
from streamreg.passes.accumulators.gram import PRECISE_ERROR, Gram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.levels import Vocabulary
from streamreg.terms.rows import UNWEIGHTED, Rows

_FORGOTTEN = 1e-250  # Smaller sums would soon lose their digits to underflow.


class History:
    """Rows wait in `pending`, and are summed many at a time.

    The sums are double-double, so where those batches end changes no float64 made from them.
    With a half-life, later rows weigh more, until `renew` scales the newest back to one.
    """

    def __init__(self, state: State, levels: Levels, half_life: float | None) -> None:
        self._state, self._levels, self._half_life = state, levels, half_life
        self._design = design = state.design
        self.pending = bytearray()  # Columns of the kernel's table, one after another.
        self.gram = Gram(design, precise=True)
        self._moments = Moments(len(design.recipe.numbers) + 1)
        self._error, self._log_weight = PRECISE_ERROR, 0.0
        self.age = 0  # The rows summed since `renew`.

    def add(self, table: Array) -> None:
        """Sum the records of a table that were learned from."""
        self.flush()
        count = len(self._design.recipe.numbers) + 1
        if table[count].min(initial=1.0) <= 0:
            table = table[:, table[count] > 0]
        size = table.shape[1]
        if not size:
            return
        weights = table[count].copy() if self._design.recipe.weights else UNWEIGHTED
        self._log_weight += float(np.log(weights).sum())
        if self._half_life:
            weights = table[count] * self._growth(self.age + 1 + np.arange(size))
        self.age += size
        codes = self._levels.codes(table[count + 1 : -1])
        rows = Rows.of(table[:count], codes, weights, np.empty((0, size)))
        self.gram.rebase(self._state.shift)
        self.gram.update(rows)
        self._moments.update(rows)

    def flush(self) -> None:
        if self.pending:
            height = at.table_height(len(self._design.recipe.numbers), len(self._design.factors))
            table = np.frombuffer(bytes(self.pending)).reshape(-1, height).T
            self.pending.clear()
            self.add(table)

    def renew(self) -> None:
        self.flush()
        self.gram.reserve(self._levels.sizes)
        _scale(self.gram, self._moments, 1 / self._newest)
        self.age = 0
        self._state.scalars[at.GROWTH] = 1.0

    def sums(self, tally: Tally) -> Sums:
        """A copy, with the levels sorted and the newest row's weight as it was given."""
        self.flush()
        gram, moments, labels = self.gram.copy(), copy.copy(self._moments), self._levels.sorted()
        gram.error, tally.log_weight = self._error, self._log_weight
        pairs = zip(labels, self._levels.places, strict=True)
        gram.recode([Vocabulary(ordered).find(arrived) for ordered, arrived in pairs])
        _scale(gram, moments, 1 / self._newest)
        return Sums(labels, gram, moments, tally)

    def restore(self, sums: Sums, age: int) -> None:
        self.gram, self._moments, self.age = sums.gram.copy(), copy.copy(sums.moments), age
        self._error, self._log_weight = sums.gram.error, sums.tally.log_weight
        self.gram.error = PRECISE_ERROR
        pairs = zip(sums.levels, self._levels.places, strict=True)
        self.gram.recode([Vocabulary(arrived).find(ordered) for ordered, arrived in pairs])
        self.gram.rebase(self._state.shift)
        _scale(self.gram, self._moments, self._newest)

    @property
    def _newest(self) -> Fraction:
        """The newest row's extra weight. As a fraction, it can be divided out and restored."""
        return Fraction(float(self._growth(self.age)))

    def _growth(self, age: "int | Array") -> Array:
        growth: Array = np.exp2(age / (self._half_life or np.inf))
        return growth


def _scale(gram: Gram, moments: Moments, factor: Fraction) -> None:
    if factor == 1:
        return
    high = float(factor)
    for array in gram.arrays:
        before = array.copy()
        array[:] = 0.0
        add_matrix(array, before, high, float(factor - Fraction(high)))
        array[:, np.abs(array[0]) < _FORGOTTEN] = 0.0
    moments.weight, moments.squares = moments.weight * high, moments.squares * high
