"""One ordinary record, straight into the kernel.

It has no rules of its own. Whatever it cannot pack, or might have to normalize, it declines, and
the encoder then reads the record or says what is wrong with it.
"""

import math
import struct
from contextlib import suppress
from typing import Any

import numpy as np

from streamreg.kernels.compiler import Array, bound
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.loop import learn_records
from streamreg.online import coders
from streamreg.online.learner import Learner
from streamreg.sources.base import Kind
from streamreg.sources.records import Record
from streamreg.terms.factors import Bag, Category, Power
from streamreg.terms.hashing import Hasher

_UNUSUAL = (LookupError, TypeError, ValueError, OverflowError, struct.error)
_ALL = slice(None)  # Made once: here even that counts.
_MOST_PENDING_BYTES = 1 << 18


class FastPath:
    def __init__(self, learner: Learner) -> None:
        recipe, state = learner.design.recipe, learner.state
        self._learner, self._state = learner, state
        self._target, self._weights = recipe.target, recipe.weights
        self._y, self._weight = len(recipe.numbers) + 1, state.inputs + at.WEIGHT
        self._prediction, self._cost = state.inputs + at.PREDICTION, state.inputs + at.ROW_COST
        self._served, self._time = state.inputs + at.SERVED, state.inputs + at.TIME
        self._bytes = bytearray(state.blank_record().data)
        self._values, record = memoryview(self._bytes).cast("d"), np.frombuffer(self._bytes)
        self._records = record[None]
        self._run = bound(learn_records, self._records, state.array, state.layout)
        self._numbers = coders.getter(recipe.numbers)
        # The padding zeroes the target and the weight, which asks for a prediction.
        packer = struct.Struct(f"{len(recipe.numbers)}d{8 * (self._weight + 1 - self._y)}x")
        self._pack, self._head = packer.pack, memoryview(self._bytes)[8 : 8 + packer.size]
        self._categories = coders.Categories(learner, record) if recipe.categories else None
        self._coders: list[coders.Coder] = [self._categories] if self._categories else []
        self._coders += [coders.Bag(learner, record, which) for which in range(len(state.bags))]
        self._classes: dict[Any, float] | None = None if learner.classes is None else {}

    @staticmethod
    def suits(learner: Learner) -> bool:
        """Whether a record's values need no converting, beyond what packing does."""
        recipe = learner.design.recipe
        converted = recipe.kinds.keys() & recipe.derive or Kind.DATE in recipe.kinds.values()
        plain = all(type(factor) in (Power, Category, Bag) for factor in recipe.factors)
        if recipe.hash_bits:
            plain &= all(len(names) == 1 for names in Hasher(recipe).products)
        return plain and not (converted or recipe.offset or learner.settings.na_values)

    @property
    def score(self) -> float:
        """That of the latest prediction, for `learn_served`."""
        return self._values[self._state.inputs + at.SCORE]

    @property
    def cost(self) -> float:
        """That of the prediction that counted for the record last learned."""
        return self._values[self._cost]

    def predict(self, x: Record) -> float | None:
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            for coder in self._coders:
                if not coder.code(x, False):
                    return None
        except _UNUSUAL:
            return None
        if self._run(self._records, self._state.array, self._state.layout):
            return self._values[self._prediction]
        return None

    def learn(self, x: Record, y: Any) -> bool:
        values = self._values
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            y = x[self._target] if y is None else y
            values[self._y] = y if self._classes is None else self._classes[y]
            values[self._weight] = weight = x[self._weights] if self._weights else 1.0
            if not weight > 0 or (self._coders and not self._add_levels(x)):
                return False
        except _UNUSUAL:
            return False
        stop = self._run(self._records, self._state.array, self._state.layout)
        if not stop:
            for coder in self._coders:
                coder.undo()
        elif least_squares := self._learner.least_squares:
            least_squares.pending += self._bytes
            if stop < 0:
                self._learner.rebuild()
            elif len(least_squares.pending) > _MOST_PENDING_BYTES:
                least_squares.flush()
        return stop != 0

    def learn_served(
        self, x: Record, y: Any, served: float = math.nan, time: float = math.nan
    ) -> bool:
        """As `learn`, with the `score` that was served for the record, and its clock."""
        values = self._values
        values[self._served], values[self._time] = served, time
        try:
            return self.learn(x, y)
        finally:
            values[self._served] = values[self._time] = math.nan

    def remember(self, x: Record, y: Any, record: Array) -> None:
        """Note what the encoder made of a record's labels. `y` is None unless it was learned."""
        with suppress(*_UNUSUAL):
            if self._categories:
                self._categories.remember(x, record)
            is_settled = y is not None and len(self._learner.classes or ()) == 2
            if (
                is_settled
                and self._classes is not None
                and len(self._classes) < coders.MOST_SPELLINGS
            ):
                self._classes[y] = float(record[self._y])

    def _add_levels(self, x: Record) -> bool:
        """Code the record, with all its new levels added; or decline it, with none."""
        done = 0
        try:
            for coder in self._coders:
                if not coder.code(x, True):
                    break
                done += 1
        finally:
            if done < len(self._coders):
                for coder in self._coders[:done]:
                    coder.undo()
        return done == len(self._coders)
