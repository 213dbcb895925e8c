"""One ordinary record, straight into the kernel.

It has no rules of its own. Whatever it cannot pack, or might have to normalize, it declines, and
the encoder then reads the record or says what is wrong with it.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from streamreg.kernels.compiler import Array, bound
from streamreg.kernels.levels import look_up_record
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.loop import learn_records
from streamreg.online.learner import Learner
from streamreg.sources.base import Kind
from streamreg.sources.records import Record
from streamreg.terms.factors import Category, Power
from streamreg.terms.levels import JOIN

_UNUSUAL = (LookupError, TypeError, ValueError, OverflowError, struct.error)
_ALL = slice(None)  # Made once: here even that counts.
_MOST_PENDING_BYTES = 1 << 18
_MOST_SPELLINGS = 1000  # A level has endless spellings, and memory must not grow with them.
_SPARE_LEVELS, _SPARE_BYTES = 8, 1024


class FastPath:
    def __init__(self, learner: Learner) -> None:
        recipe, state = learner.design.recipe, learner.state
        self._learner, self._state = learner, state
        self._target, self._weights = recipe.target, recipe.weights
        self._y, self._weight = len(recipe.numbers) + 1, state.inputs + at.WEIGHT
        self._prediction = state.inputs + at.PREDICTION
        self._bytes = bytearray(8 * state.record_size)
        self._values, record = memoryview(self._bytes).cast("d"), np.frombuffer(self._bytes)
        self._values[0], self._records = 1.0, record[None]
        self._run = bound(learn_records, self._records, state.array, state.layout)
        self._numbers = _getter(recipe.numbers)
        # The padding zeroes the target and the weight, which asks for a prediction.
        packer = struct.Struct(f"{len(recipe.numbers)}d{8 * (self._weight + 1 - self._y)}x")
        self._pack, self._head = packer.pack, memoryview(self._bytes)[8 : 8 + packer.size]
        codes = record[state.codes]
        self._coder = _Coder(learner, codes) if len(codes) else None
        self._classes: dict[Any, float] | None = None if learner.classes is None else {}

    @staticmethod
    def suits(learner: Learner) -> bool:
        """Whether a record's values need no converting, beyond what packing does."""
        recipe = learner.design.recipe
        converted = recipe.kinds.keys() & recipe.derive or Kind.DATE in recipe.kinds.values()
        plain = all(type(factor) in (Power, Category) for factor in recipe.factors)
        plain &= not recipe.hash_bits
        return plain and not (converted or learner.settings.na_values)

    def predict(self, x: Record) -> float | None:
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            if self._coder and not self._coder.look_up(x):
                return None
        except _UNUSUAL:
            return None
        if self._run(self._records, self._state.array, self._state.layout):
            return self._values[self._prediction]
        return None

    def learn(self, x: Record, y: Any) -> bool:
        values, coder = self._values, self._coder
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            y = x[self._target] if y is None else y
            values[self._y] = y if self._classes is None else self._classes[y]
            values[self._weight] = weight = x[self._weights] if self._weights else 1.0
            if not weight > 0 or (coder and not coder.add(x)):
                return False
        except _UNUSUAL:
            return False
        stop = self._run(self._records, self._state.array, self._state.layout)
        if not stop:
            if coder:
                coder.undo()
        elif least_squares := self._learner.least_squares:
            least_squares.pending += self._bytes
            if stop < 0:
                self._learner.rebuild()
            elif len(least_squares.pending) > _MOST_PENDING_BYTES:
                least_squares.flush()
        return stop != 0

    def remember(self, x: Record, y: Any, record: Array) -> None:
        """Note what the encoder made of a record's labels. `y` is None unless it was learned."""
        with suppress(*_UNUSUAL):
            if self._coder:
                self._coder.remember(x, record[self._state.codes])
            is_settled = y is not None and len(self._learner.classes or ()) == 2
            if is_settled and self._classes is not None and len(self._classes) < _MOST_SPELLINGS:
                self._classes[y] = float(record[self._y])


class _Coder:
    """Writes the codes of a record's labels, which one kernel call looks up in all the indexes."""

    def __init__(self, learner: Learner, codes: Array) -> None:
        recipe, self._learner, self._codes = learner.design.recipe, learner, codes
        self._values = _getter(recipe.categories)
        self._crossed = [itemgetter(*parts) for parts in learner.design.factors if len(parts) > 1]
        self._kinds = [recipe.kinds[name] for name in recipe.categories]
        # Whether each value is its own label, so far.
        self._verbatim = {*self._kinds} == {Kind.TEXT} and not self._crossed
        self._spellings: list[dict[Any, str]] = [{} for _ in recipe.categories]
        self._indexes, self._offsets = np.zeros((len(codes), 3), np.int64), np.zeros(2, np.int64)
        self._find = bound(look_up_record, b"", self._indexes, False, codes, self._offsets)
        self._runs = self._added = -1

    def look_up(self, x: Record, add: bool = False) -> bool:
        if self._runs != self._learner.runs:
            self._point()
        self._added = self._find(self._text(x), self._indexes, add, self._codes, self._offsets)
        return self._added >= 0

    def add(self, x: Record) -> bool:
        """As `look_up`, with new levels added; or with none, if the record is declined."""
        learner = self._learner
        if not self.look_up(x, add=True):  # An index may only have been full.
            self.undo()
            for levels in learner.levels:
                levels.reserve(_SPARE_LEVELS, _SPARE_BYTES)
            self._point()
            if not self.look_up(x, add=True):
                self.undo()
                return False
        if self._added:
            try:
                self._admit()
            except ValueError:
                self.undo()
                return False
        return True

    def undo(self) -> None:
        for levels, grown in zip(self._learner.levels, self._indexes[:, 2], strict=True):
            levels.truncate(len(levels) - grown)
        self._indexes[:, 2] = 0

    def remember(self, x: Record, codes: Array) -> None:
        parts = self._values(x), codes, self._spellings, self._learner.levels
        for value, code, spellings, levels in zip(*parts, strict=False):
            if code >= 0 and len(spellings) < _MOST_SPELLINGS:
                spellings[value] = label = levels.label(int(code))
                self._verbatim &= label == value

    def _admit(self) -> None:
        learner = self._learner
        for factor in self._indexes[:, 2].nonzero()[0].tolist():
            if learner.needs_check(factor, code := int(self._codes[factor])):
                learner.check_arrivals(factor, code, *np.array([[code], [learner.state.rows + 1]]))
        if learner.least_squares:
            learner.make_room()

    def _text(self, x: Record) -> bytes:
        values = self._values(x)
        if self._verbatim:
            try:
                return ("\0".join(values) + "\0").encode()
            except TypeError:
                pass
        labels = list(map(_spelled, values, self._kinds, self._spellings))
        labels += [JOIN.join(parts(labels)) for parts in self._crossed]
        return ("\0".join(labels) + "\0").encode()

    def _point(self) -> None:
        self._learner.state.reserve(self._learner.levels)
        indexes = [levels.index for levels in self._learner.levels]
        self._indexes[:] = [(index.ctypes.data, len(index), 0) for index in indexes]
        self._runs = self._learner.runs


def _spelled(value: Any, kind: Kind, spellings: dict[Any, str]) -> str:
    """Text and whole numbers are their own labels. Anything else must have been seen before."""
    if value in spellings:
        return spellings[value]
    is_own_label = type(value) is (str if kind is Kind.TEXT else int) and kind is not Kind.BOOLEAN
    return str(value) if is_own_label else spellings[value]


def _getter(names: Sequence[str]) -> Callable[[Record], Sequence[Any]]:
    """As `itemgetter`, which gives a tuple only for two names or more."""
    return itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
