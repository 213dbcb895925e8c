"""One ordinary record, straight into the kernel.

It has no rules of its own. Whatever it cannot pack, or might have to normalize, it declines, and
the encoder then reads the record or says what is wrong with it.
"""

import math
import struct
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from streamreg.families import Family
from streamreg.kernels.compiler import Array, bound
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.loop import learn_records
from streamreg.online.learner.learner import Learner
from streamreg.online.learner.multinomial import ClassStates
from streamreg.online.single import coders
from streamreg.sources.base import Kind
from streamreg.sources.records import Record
from streamreg.terms.factors import Bag, Category, Power
from streamreg.terms.hashing import Hasher
from streamreg.terms.targets import MAX_CLASSES

# What a record raises if it is not an ordinary one.
UNUSUAL = (LookupError, TypeError, ValueError, OverflowError, struct.error)
_ALL = slice(None)  # Made once, as making it for each record would take measurable time.
_MOST_PENDING_BYTES = 1 << 18
_MOST_CLASS_SPELLINGS = MAX_CLASSES + coders.MOST_SPELLINGS


class FastPath:
    """It keeps one record in the kernel's layout, and overwrites it at each call."""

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
        self._run = self._kernel()
        self._numbers = coders.getter(recipe.numbers)
        # The padding zeroes the target and the weight, which asks for a prediction.
        packer = struct.Struct(f"{len(recipe.numbers)}d{8 * (self._weight + 1 - self._y)}x")
        self._pack, self._head = packer.pack, memoryview(self._bytes)[8 : 8 + packer.size]
        self._categories = coders.Categories(learner, record) if recipe.categories else None
        self._coders: list[coders.Coder] = [self._categories] if self._categories else []
        self._coders += [coders.Bag(learner, record, which) for which in range(len(state.bags))]
        self._checks_target = state.family.targets != Family.targets
        self._accepts: Callable[[Any], Any] = state.family.accepts
        self._classes: dict[Any, float] | None = None if learner.classes is None else {}

    @staticmethod
    def of(learner: Learner) -> "FastPath | None":
        if not FastPath._suits(learner):
            return None
        return (ClassFastPath if learner.state.family.per_class else FastPath)(learner)

    @staticmethod
    def _suits(learner: Learner) -> bool:
        """Whether a record's values need no converting, beyond what packing does."""
        recipe = learner.design.recipe
        converted = recipe.kinds.keys() & recipe.derive or Kind.DATE in recipe.kinds.values()
        plain = all(type(factor) in (Power, Category, Bag) for factor in recipe.factors)
        if recipe.hash_bits:
            plain &= all(len(names) == 1 for names in Hasher(recipe).products)
        return plain and not (converted or recipe.offset or learner.settings.na_values)

    @property
    def score(self) -> Any:
        """The score of the latest prediction, for `learn_served`."""
        return self._values[self._state.inputs + at.SCORE]

    @property
    def cost(self) -> float:
        """The cost of the prediction for the record that was last learned."""
        return self._values[self._cost]

    def predict(self, x: Record) -> Any:
        """The prediction, or None to decline."""
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            for coder in self._coders:
                if not coder.code(x, False):
                    return None
        except UNUSUAL:
            return None
        if self._run(self._records, self._state.array, self._state.layout):
            return self._values[self._prediction]
        return None

    def learn(self, x: Record, y: Any) -> bool:
        """Returns whether it has learned from the record, or else declined it."""
        values = self._values
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            y = x[self._target] if y is None else y
            values[self._y] = y if self._classes is None else self._classes[y]
            values[self._weight] = weight = x[self._weights] if self._weights else 1.0
            is_doubtful = self._checks_target and not self._accepts(values[self._y])
            if is_doubtful or not weight > 0 or (self._coders and not self._add_levels(x)):
                return False
        except UNUSUAL:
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
        self, x: Record, y: Any, served: Any = math.nan, time: float = math.nan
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
        with suppress(*UNUSUAL):
            if self._categories:
                self._categories.remember(x, record)
            classes, spellings = self._learner.classes, self._classes
            is_settled = y is not None and classes and classes.is_settled
            if is_settled and spellings is not None and len(spellings) < _MOST_CLASS_SPELLINGS:
                spellings[y] = float(record[self._y])

    def _kernel(self) -> Callable[[Array, Array, Array], int]:
        return bound(learn_records, self._records, self._state.array, self._state.layout)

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


class ClassFastPath(FastPath):
    """For a multinomial learner: it predicts a dict of probabilities, and `score` is an array."""

    _state: ClassStates
    _probabilities = _recalled = np.empty(0)

    @property
    def score(self) -> Array:
        return self._probabilities

    def predict(self, x: Record) -> dict[str, float] | None:
        if super().predict(x) is None or not (classes := self._learner.classes):
            return None
        return dict(zip(classes.names, self.score.take(classes.order).tolist(), strict=True))

    def learn_served(
        self, x: Record, y: Any, served: Any = math.nan, time: float = math.nan
    ) -> bool:
        if np.ndim(served) == 0:
            return super().learn_served(x, y, served, time)
        self._recalled = served
        return super().learn_served(x, y, 0.0, time)

    def _kernel(self) -> Callable[[Array, Array, Array], int]:
        return self._run_classes

    def _run_classes(self, records: Array, state: Array, layout: Array) -> int:
        self._probabilities = row = np.full(self._state.class_room, np.nan)
        if not math.isnan(self._values[self._served]):
            row[: len(self._recalled)] = self._recalled[: len(row)]
        return self._state.run_classes(records, row[None])
