"""The chosen rows of one chunk, and what is wrong with them."""

import numpy as np

from streamreg.errors import DataError
from streamreg.features.rows import LeftOut, allocate
from streamreg.features.values import location
from streamreg.kernels.columns import STRIDE, gather, mark_gaps
from streamreg.kernels.compiler import Array
from streamreg.sources.base import Chunk, Column

_BAND = (
    128  # Strided columns are usually those of one matrix: finish its rows while they are cached.
)


class Selection:
    """`chosen` is positions in the chunk, or None for all. If `strict`, a gap is an error."""

    def __init__(self, chunk: Chunk, chosen: Array | None, strict: bool) -> None:
        self._chunk, self.chosen, self._strict = chunk, chosen, strict
        self._incomplete = np.zeros(len(self), bool)
        self._missing: dict[str, int] = {}
        self._first_gap: tuple[int, str] | None = None
        self.unseen: dict[str, int] = {}

    def __len__(self) -> int:
        return self._chunk.rows if self.chosen is None else len(self.chosen)

    def pick(self, array: Array) -> Array:
        return array if self.chosen is None else array.take(self.chosen, axis=-1)

    def gather(self, names: list[str], columns: list[Column], fill: dict[str, float]) -> Array:
        numbers, check = allocate(len(names), len(self)), np.zeros(len(names))
        table = np.array([*map(location, columns)])
        chosen = np.empty(0, np.int64) if self.chosen is None else self.chosen
        gather(
            table, chosen, _BAND if table[:, STRIDE].max() > 1 else len(self) + 1, numbers, check
        )
        for j in np.flatnonzero(check):
            values, name = numbers[j], names[j]
            marks = np.zeros(len(self), bool) if name in fill or self._strict else self._incomplete
            gaps, infinite = mark_gaps(values, marks)
            if infinite:
                at = int(np.isinf(values).argmax())
                raise self._error(
                    at, name, f"{values[at]} is infinite; exclude such rows with where"
                )
            if name in fill:
                values[marks] = fill[name]
            elif self._strict:
                self.note_missing(name, marks)
            else:
                self._missing[name] = gaps
        return numbers

    def note_missing(self, name: str, missing: Array) -> None:
        if count := int(np.count_nonzero(missing)):
            self._missing[name] = count
            self._incomplete |= missing
            gap = int(missing.argmax()), name
            self._first_gap = min(self._first_gap or gap, gap, key=lambda found: found[0])

    def refuse(self, name: str, faulty: Array, reason: str, values: Array | None = None) -> None:
        if faulty.any():
            at = int(faulty.argmax())
            raise self._error(
                at, name, reason if values is None else f"{values[at]:g}, but {reason}"
            )

    def usable(self, weights: Array) -> tuple[Array | None, LeftOut]:
        """The positions of the complete rows that weigh something (None for all), and the rest."""
        if self._strict and self._first_gap:
            raise self._error(*self._first_gap, "the value is missing, and missing is set to error")
        unusable = self._incomplete | (weights == 0) if len(weights) else self._incomplete
        skipped, lost = int(np.count_nonzero(self._incomplete)), int(np.count_nonzero(unusable))
        left_out = LeftOut(skipped, self._missing, self.unseen, lost - skipped)
        return np.flatnonzero(~unusable) if lost else None, left_out

    def _error(self, row: int, name: str, reason: str) -> DataError:
        place = self._chunk.place(row if self.chosen is None else int(self.chosen[row]))
        return DataError(f"{place}, column {name!r}: {reason}.")
