"""The exact solver's sums over the rows so far, in the accumulators of a batch fit."""

import copy
from collections.abc import Sequence
from fractions import Fraction
from typing import Self

import numpy as np

from streamreg.estimators.least_squares.sums import Sums
from streamreg.kernels.compiler import Array
from streamreg.kernels.double import add_matrix
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.records import take_numbers
from streamreg.online.learner import prior
from streamreg.online.learner.effects import assume_effects
from streamreg.online.learner.state import State
from streamreg.passes.accumulators.gram import PRECISE_ERROR, Gram
from streamreg.passes.accumulators.statistics import Moments, Tally
from streamreg.terms.levels import Levels
from streamreg.terms.numbers import Numbers, allocate
from streamreg.terms.rows import UNWEIGHTED, Rows

_FORGOTTEN = 1e-250  # Smaller sums would soon lose their digits to underflow.


class LeastSquares:
    """XᵀX and the moments. Single records wait in `pending`, and are summed many at a time.

    The sums are double-double, so the results do not depend on how the records were batched.
    They number the levels by arrival, as an index may hold many that have not been learned yet.
    With a half-life, later rows weigh more, until `rebuild` scales the newest back to one.
    """

    def __init__(self, state: State) -> None:
        self._state = state
        self.pending = bytearray()
        self._gram = Gram(state.design, precise=True)
        self._moments = Moments(len(state.shift))
        self._error, self._log_weight = PRECISE_ERROR, 0.0

    def copy(self, state: State) -> Self:
        """For a copy of its state."""
        self.flush()
        other = copy.copy(self)
        other._state, other.pending = state, bytearray()
        other._gram, other._moments = self._gram.copy(), copy.copy(self._moments)
        return other

    def add(self, records: Array) -> None:
        """Sum those of the kernel's records that were learned from."""
        self.flush()
        state = self._state
        if (given := records[:, state.inputs + at.WEIGHT]).min(initial=1.0) <= 0:
            records, given = records[given > 0], given[given > 0]
        if not (size := len(records)):
            return
        weights = given.copy() if state.design.recipe.weights else UNWEIGHTED
        self._log_weight += float(np.log(weights).sum())
        if state.half_life:
            weights = given * records[:, state.inputs + at.ROW_GROWTH]
        take_numbers(records, matrix := allocate(len(state.shift), size))
        codes = records.T[state.codes].astype(np.int32, order="C")
        for own, ranks in zip(codes, self._ranks(), strict=True):
            own[:] = ranks.take(own, mode="clip")
        rows = Rows(Numbers.of(matrix), codes, weights, np.zeros(size, np.uint64))
        self._gram.rebase(state.shift)
        self._gram.update(rows)
        self._moments.update(rows)

    def flush(self) -> None:
        if self.pending:
            records = np.frombuffer(self.pending.copy()).reshape(-1, self._state.record_size)
            self.pending.clear()
            self.add(records)

    def rebuild(self) -> None:
        """Give the kernel a fresh inverse and coefficients."""
        self.flush()
        sizes = list(map(len, self._arrivals()))
        self._gram.reserve(sizes)
        _scale(self._gram, self._moments, 1 / self._newest)
        self._state.scalars[at.GROWTH] = 1.0
        prior.rebuild(self._state, self._gram, sizes)

    def hand_over(self) -> None:
        """Switch the state to sgd, which goes on from these coefficients."""
        state, blocks = self._state, []
        for block, places in zip(state.blocks, state.places, strict=True):
            codes = state.arrivals(block.factor)
            effects, weights = (
                state.array[at.MAIN, places[codes]],
                self._gram.weights_of(block.factor),
            )
            blocks.append((np.bincount(codes, effects), np.bincount(codes, weights)))
        state.switch_to_sgd()
        for k, (effects, weights) in enumerate(blocks):
            assume_effects(state, k, effects, weights)

    def sums(self, tally: Tally, levels: list[Levels], maps: Sequence[Array]) -> Sums:
        """A copy, recoded by `maps`, with the newest row's weight as it was given."""
        self.flush()
        gram, moments = self._gram.copy(), copy.copy(self._moments)
        gram.error, tally.log_weight = self._error, self._log_weight
        gram.recode(list(map(np.take, maps, self._arrivals())))
        _scale(gram, moments, 1 / self._newest)
        return Sums(levels, gram, moments, tally)

    def restore(self, sums: Sums) -> None:
        self._gram, self._moments = sums.gram.copy(), copy.copy(sums.moments)
        self._error, self._log_weight = sums.gram.error, sums.tally.log_weight
        self._gram.error = PRECISE_ERROR
        self._gram.recode(self._ranks())
        self._gram.rebase(self._state.shift)
        _scale(self._gram, self._moments, self._newest)

    def _arrivals(self) -> list[Array]:
        return list(map(self._state.arrivals, range(len(self._state.design.factors))))

    def _ranks(self) -> list[Array]:
        """For each factor, from a level's code to its position among the arrivals."""
        return [
            np.bincount(codes, np.arange(len(codes)), minlength=1).astype(np.int32)
            for codes in self._arrivals()
        ]

    @property
    def _newest(self) -> Fraction:
        """The newest row's extra weight. As a fraction, it can be divided out and restored."""
        return Fraction(float(self._state.scalars[at.GROWTH]))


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
