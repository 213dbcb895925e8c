"""One ordinary record, straight into the kernel.

It has no rules of its own. Whatever it cannot pack, or has not seen the long way handle, it
declines, and the long way then reads the record or says what is wrong with it.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from operator import itemgetter
from typing import Any

import numpy as np

from streamreg.kernels.compiler import Array, bound
from streamreg.kernels.online import learn_rows
from streamreg.kernels.online_layout import table_height
from streamreg.online.learner import Learner
from streamreg.online.records import Record
from streamreg.sources.base import Kind

_UNUSUAL = (LookupError, TypeError, ValueError, OverflowError, struct.error)
_ALL = slice(None)  # Made once: here even that counts.
_MOST_PENDING_BYTES = 1 << 18
_SPARE_SPELLINGS = 1000  # A level has endless spellings, and memory must not grow with them.


class FastPath:
    def __init__(self, learner: Learner) -> None:
        design, recipe = learner.design, learner.design.recipe
        self._learner, self._state, self._history = learner, learner.state, learner.history
        self._target, self._weights = recipe.target, recipe.weights
        self._y = len(recipe.numbers)
        self._bytes = bytearray(8 * table_height(self._y, len(design.factors)))
        self._values = memoryview(self._bytes).cast("d")
        self._table = np.frombuffer(self._bytes).reshape(-1, 1)
        self._run = bound(learn_rows, self._table, self._state.array, self._state.layout, 0)
        self._numbers = _getter(recipe.numbers)
        # The padding zeroes the target and the weight, which asks for a prediction.
        packer = struct.Struct(f"{self._y}d16x")
        self._pack, self._head = packer.pack, memoryview(self._bytes)[: packer.size]
        # For each factor: its row of the table, how to get its value, and the values' places.
        self._factors: list[tuple[int, Any, dict[Any, float]]] = [
            (self._y + 2 + factor, itemgetter(*design.categories(factor)), {})
            for factor in range(len(design.factors))
        ]
        self._classes: dict[Any, float] | None = {} if learner.settings.loss == "logistic" else None

    @staticmethod
    def suits(learner: Learner) -> bool:
        """Whether a record's values need no converting, beyond what packing does."""
        recipe = learner.design.recipe
        converted = recipe.kinds.keys() & recipe.derive or Kind.DATE in recipe.kinds.values()
        return not (converted or learner.settings.na_values)

    def predict(self, x: Record) -> float | None:
        values, state = self._values, self._state
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            for row, value_of, places in self._factors:
                values[row] = places[value_of(x)]
        except _UNUSUAL:
            return None
        return values[-1] if self._run(self._table, state.array, state.layout, 0) else None

    def learn(self, x: Record, y: Any) -> bool:
        values, state = self._values, self._state
        try:
            self._head[_ALL] = self._pack(*self._numbers(x))
            for row, value_of, places in self._factors:
                values[row] = places[value_of(x)]
            y = x[self._target] if y is None else y
            values[self._y] = y if self._classes is None else self._classes[y]
            values[self._y + 1] = x[self._weights] if self._weights else 1.0
        except _UNUSUAL:
            return False
        if self._weights and not values[self._y + 1] > 0:
            return False
        stop = self._run(self._table, state.array, state.layout, 0)
        if stop and self._history:
            self._history.pending += self._bytes
            if stop < 0:
                self._learner.rebuild()
            elif len(self._history.pending) > _MOST_PENDING_BYTES:
                self._history.flush()
        return stop != 0

    def remember(self, x: Record, y: Any, column: Array) -> None:
        """Note what the long way made of a record's labels. `y` is None unless it was learned."""
        sizes = self._learner.levels.sizes
        with suppress(*_UNUSUAL):
            for (row, value_of, places), size in zip(self._factors, sizes, strict=True):
                if column[row] >= 0 and len(places) < size + _SPARE_SPELLINGS:
                    places[value_of(x)] = float(column[row])
            settled = y is not None and len(self._learner.classes) == 2
            if settled and self._classes is not None and len(self._classes) < _SPARE_SPELLINGS:
                self._classes[y] = float(column[self._y])


def _getter(names: Sequence[str]) -> Callable[[Record], Sequence[Any]]:
    """As `itemgetter`, which gives a tuple only for two names or more."""
    return itemgetter(*names) if len(names) > 1 else lambda x: [x[name] for name in names]
