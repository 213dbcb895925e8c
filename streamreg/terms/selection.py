"""The chosen rows of one chunk, and what is wrong with them."""

from collections.abc import Mapping

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.sources.base import Chunk, Column
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import UNWEIGHTED, LeftOut
from streamreg.terms.values import nulls_of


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
        return array if self.chosen is None else array.take(self.chosen, axis=-1, mode="clip")

    def numbers(
        self,
        columns: Mapping[str, Column],
        fill: Mapping[str, float],
        blank: bool,
        weights: Array = UNWEIGHTED,
    ) -> Numbers:
        """The chosen rows of these columns, with the gaps noted that `fill` does not cover.

        With `blank` those gaps hold NaN. Without, they hold anything, and their rows must go.
        """
        numbers = Numbers.of_columns([*columns.values()], self._chunk.rows)
        numbers = numbers if self.chosen is None else numbers.at(self.chosen)
        if not numbers.rows:
            return numbers
        finite = np.isfinite(numbers.describe(weights)[1]).tolist()
        for j, (name, column) in enumerate(columns.items()):
            nulls = nulls_of(column)
            if nulls is None and finite[j]:
                continue
            gaps = np.zeros(len(self), bool) if nulls is None else self.pick(nulls)
            if not finite[j]:
                gaps |= self._not_numbers(name, numbers[j], gaps)
            if name not in fill:
                self.note_missing(name, gaps)
            if name in fill or blank:
                numbers = numbers.copied()
                np.putmask(numbers[j], gaps, fill.get(name, np.nan))
        return numbers

    def _not_numbers(self, name: str, values: Array, nulls: Array) -> Array:
        if (infinite := np.isinf(values) & ~nulls).any():
            at = int(infinite.argmax())
            raise self._error(at, name, f"{values[at]} is infinite; exclude such rows with where")
        return np.isnan(values)

    def note_missing(self, name: str, missing: Array) -> None:
        if count := int(np.count_nonzero(missing)):
            self._missing[name] = count
            self._incomplete |= missing
            if self._strict:
                gap = int(missing.argmax()), name
                self._first_gap = min(self._first_gap or gap, gap, key=lambda found: found[0])

    def refuse(self, name: str, faulty: Array, reason: str, values: Array | None = None) -> None:
        if faulty.any():
            at = int(faulty.argmax())
            fault = reason if values is None else f"{values[at]:g}, but {reason}"
            raise self._error(at, name, fault)

    def usable(self, weights: Array) -> tuple[Array | None, LeftOut]:
        """The positions of the complete rows that weigh something (None for all), and the rest."""
        if self._first_gap:
            raise self._error(*self._first_gap, "the value is missing, and missing is set to error")
        unusable = self._incomplete | (weights == 0) if len(weights) else self._incomplete
        skipped, lost = int(np.count_nonzero(self._incomplete)), int(np.count_nonzero(unusable))
        left_out = LeftOut(skipped, self._missing, self.unseen, lost - skipped, self._chunk.notes)
        return np.flatnonzero(~unusable) if lost else None, left_out

    def _error(self, row: int, name: str, reason: str) -> DataError:
        place = self._chunk.place(row if self.chosen is None else int(self.chosen[row]))
        return DataError(f"{place}, column {name!r}: {reason}.")
