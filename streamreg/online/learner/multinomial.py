"""The state of a learner that has a score for each class."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.online.classes import COUNTS_A_CLASS, WORK_ROWS, learn_classes
from streamreg.online.learner.state import State
from streamreg.passes.budget import Budget
from streamreg.settings import Settings
from streamreg.terms.design import Design
from streamreg.terms.levels import Levels
from streamreg.terms.targets import MAX_CLASSES


class ClassStates(State):
    """The first class's state. It also keeps the figures, and holds the other classes' states."""

    def __init__(self, design: Design, settings: Settings) -> None:
        self._settings, self._others = settings, list[State]()
        super().__init__(design, settings, automatic=False)
        self.counts = np.zeros((COUNTS_A_CLASS * MAX_CLASSES, 2))
        self._point()

    @property
    def members(self) -> list[State]:
        return [self, *self._others]

    @property
    def class_room(self) -> int:
        return 1 + len(self._others)

    def reserve(self, levels: Sequence[Levels]) -> None:
        super().reserve(levels)
        for other in self._others:
            other.reserve(levels)

    def reserve_classes(self, count: int, levels: Sequence[Levels]) -> None:
        if (new := count - self.class_room) <= 0:
            return
        size = count * sum(table.nbytes for table in self.tables)
        if size > Budget(self._settings.memory).size:
            raise DataError(
                f"With {count:,} classes the effects of the levels would take {size / 1e9:.1f} GB. "
                "Use fewer classes, or a smaller hash_bits."
            )
        self._others = self._others + [
            State(self.design, self._settings, False) for _ in range(new)
        ]
        self.reserve(levels)
        self._point()

    def copy(self, sizes: Sequence[int], spare: Iterator[Array]) -> Self:
        copied = super().copy(sizes, spare)
        copied._others = [other.copy(sizes, spare) for other in self._others]
        copied._point()
        return copied

    def run_classes(self, records: Array, probabilities: Array) -> int:
        """As `learn_classes`."""
        return learn_classes(
            records, probabilities, self.array, self.layout, self._addresses, self._work
        )

    def _point(self) -> None:
        super()._point()
        pairs = [(own.array.ctypes.data, own.layout.ctypes.data) for own in self.members]
        self._addresses = np.array(pairs, np.int64)
        self._work = np.zeros((WORK_ROWS, len(pairs)))
