"""The accumulator protocol, and ways to combine accumulators."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from streamreg.kernels.compiler import Array
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import Draw, Rows, uniform

State = dict[str, Any]


class Accumulator(ABC):
    """Feeding two accumulators and merging them gives what feeding one would have."""

    saved: ClassVar[tuple[str, ...]] = ()  # The attributes that hold its state.

    @abstractmethod
    def update(self, rows: Rows) -> None: ...

    @abstractmethod
    def merge(self, other: Self) -> None:
        """Take in the accumulator of later rows, which is spent."""

    def preview(self, numbers: Numbers, weights: Array) -> None:  # noqa: B027 (it is optional)
        """See a chunk's numbers before the encoder searches them for gaps. It changes no sums.

        An accumulator that reads them all can work ahead here, and the search then needs no read
        of its own. `update` must check that its rows have these very numbers and weights.
        """

    def recode(self, maps: Sequence[Array]) -> None:  # noqa: B027 (most hold no levels)
        """Renumber each factor's levels: old code c becomes maps[factor][c]."""

    def state(self) -> State:
        """Arrays, numbers and text, in lists and dicts."""
        return {name: getattr(self, name) for name in self.saved}

    def restore(self, state: State) -> None:
        for name in self.saved:
            setattr(self, name, state[name])


Starts = Mapping[str, Callable[[], Accumulator]]


class Bundle(Accumulator):
    """Several accumulators, by name, that are fed the same rows."""

    def __init__(self, starts: Starts) -> None:
        self.parts = {name: start() for name, start in starts.items()}

    def __getitem__(self, name: str) -> Any:
        return self.parts[name]

    def preview(self, numbers: Numbers, weights: Array) -> None:
        for part in self.parts.values():
            part.preview(numbers, weights)

    def update(self, rows: Rows) -> None:
        for part in self.parts.values():
            part.update(rows)

    def merge(self, other: Self) -> None:
        for name, part in self.parts.items():
            part.merge(other.parts[name])

    def recode(self, maps: Sequence[Array]) -> None:
        for part in self.parts.values():
            part.recode(maps)

    def state(self) -> State:
        return {name: part.state() for name, part in self.parts.items()}

    def restore(self, state: State) -> None:
        for name, part in self.parts.items():
            part.restore(state[name])


class Folds(Bundle):
    """An accumulator for each cross-validation fold. A group of `split_by` stays in one."""

    def __init__(
        self, start: Callable[[], Accumulator], count: int, seed: int, split_by: str | None
    ) -> None:
        super().__init__(dict.fromkeys(map(str, range(count)), start))
        self._seed, self._split_by = seed, split_by

    def preview(self, numbers: Numbers, weights: Array) -> None:
        """The parts will be fed other rows."""

    def update(self, rows: Rows) -> None:
        keys = rows.groups[self._split_by] if self._split_by else rows.identity
        draws = uniform(keys, self._seed, Draw.FOLD)
        folds = (draws * len(self.parts)).astype(np.uint8)
        hands = [np.flatnonzero(folds == fold) for fold in range(len(self.parts))]
        for part, own in zip(self.parts.values(), rows.split(hands), strict=True):
            part.update(own)


class Mapped(Bundle):
    """Accumulators that are fed a function of the rows."""

    def __init__(self, function: Callable[[Rows], Rows], starts: Starts) -> None:
        super().__init__(starts)
        self._function = function

    def preview(self, numbers: Numbers, weights: Array) -> None:
        """The parts will be fed other rows."""

    def update(self, rows: Rows) -> None:
        super().update(self._function(rows))


def grown(array: Array, *sizes: int) -> Array:
    """`array`, padded with zeros so that its axes after the first are at least this long."""
    shape = (len(array), *map(max, sizes, array.shape[1:]), *array.shape[1 + len(sizes) :])
    if shape == array.shape:
        return array
    larger = np.zeros(shape, array.dtype)  # np.pad takes twenty times as long over a small one.
    larger[tuple(map(slice, array.shape))] = array
    return larger


def renumbered(array: Array, mapping: Array, axis: int = 1) -> Array:
    """`array` with its entries along an axis moved to the places that `mapping` gives."""
    shape = list(array.shape)
    shape[axis] = int(mapping.max(initial=-1)) + 1
    result = np.zeros(shape)
    result[(slice(None),) * axis + (mapping[: array.shape[axis]],)] = array
    return result
