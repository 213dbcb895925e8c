"""The chosen rows of one chunk, and what is wrong with them."""

from collections.abc import Callable, Iterable, Mapping

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.columns import SQUARES
from streamreg.kernels.compiler import Array
from streamreg.sources.base import Chunk, Column
from streamreg.sources.values import nulls_of
from streamreg.terms.numbers import Numbers
from streamreg.terms.rows import UNWEIGHTED

Preview = Callable[[Numbers, Array], None]  # As `Accumulator.preview`.


class Marks:
    """Notes which rows have gaps, for the caller to judge, and refuses values that are wrong.

    Its arrays have an entry for each chosen row.
    """

    def __init__(self, chunk: Chunk, chosen: Array | None, column_of: Mapping[str, str]) -> None:
        """`chosen` is positions in the chunk, or None for all.

        `column_of` gives the column that each of a factor's inputs is made from, for messages.
        """
        self._chunk, self.chosen, self._column_of = chunk, chosen, column_of
        self.gaps: dict[str, Array] = {}  # Which rows lack each column, if any does.
        self.unseen: dict[str, int] = {}  # How many rows have a new level of each category.

    def __len__(self) -> int:
        return self._chunk.rows if self.chosen is None else len(self.chosen)

    def pick(self, array: Array) -> Array:
        """The chosen rows' entries of an array that has one for each row of the chunk."""
        return array if self.chosen is None else array.take(self.chosen, mode="clip")

    def unchecked_numbers(self, columns: Mapping[str, Column]) -> Numbers:
        numbers = Numbers.of_columns([*columns.values()], self._chunk.rows)
        return numbers if self.chosen is None else numbers.at(self.chosen)

    def numbers(
        self,
        columns: Mapping[str, Column],
        fill: Mapping[str, float],
        blank: bool,
        weights: Array = UNWEIGHTED,
        preview: Preview | None = None,
    ) -> Numbers:
        """The chosen rows of these columns, with the gaps marked that `fill` does not cover.

        With `blank` those gaps hold NaN. Without, they hold anything, and their rows must go.
        `preview` is shown the numbers before the search, unless they are known to have gaps.
        """
        numbers = self.unchecked_numbers(columns)
        if not numbers.rows:
            return numbers
        all_nulls = list(map(nulls_of, columns.values()))
        if preview and not self.gaps and all(nulls is None for nulls in all_nulls):
            preview(numbers, weights)
        finite = np.isfinite(numbers.describe(weights)[SQUARES]).tolist()
        for j, (name, nulls) in enumerate(zip(columns, all_nulls, strict=True)):
            if nulls is None and finite[j]:
                continue
            gaps = np.zeros(len(self), bool) if nulls is None else self.pick(nulls)
            if not finite[j]:
                reason = "is infinite. Leave such rows out with where"
                self.refuse(name, np.isinf(numbers[j]) & ~gaps, reason, numbers[j])
                gaps |= np.isnan(numbers[j])
            if name not in fill:
                self.mark_gaps(name, gaps)
            if name in fill or blank:
                numbers = numbers.copied()
                np.putmask(numbers[j], gaps, fill.get(name, np.nan))
        return numbers

    def mark_gaps(self, name: str, gaps: Array) -> None:
        if gaps.any():
            name = self._column_of.get(name, name)
            self.gaps[name] = gaps | self.gaps[name] if name in self.gaps else gaps

    def lacking(self, names: Iterable[str]) -> Array:
        """Which rows have a gap in any of these columns."""
        found = np.zeros(len(self), bool)
        for name in self.gaps.keys() & names:
            found |= self.gaps[name]
        return found

    @property
    def missing(self) -> dict[str, int]:
        """How many rows lack each column."""
        return {name: int(np.count_nonzero(gaps)) for name, gaps in self.gaps.items()}

    def about_gap(self, row: int) -> str:
        name = next(name for name, gaps in self.gaps.items() if gaps[row])
        return f"{self._cell(row, name)}: the value is missing"

    def refuse(self, name: str, faulty: Array, reason: str, values: Array | None = None) -> None:
        """Raise an error about the first `faulty` row, if there is one."""
        if faulty.any():
            row = int(faulty.argmax())
            fault = reason if values is None else f"{values[row]:g} {reason}"
            raise DataError(f"{self._cell(row, name)}: {fault}.")

    def _cell(self, row: int, name: str) -> str:
        place = self._chunk.place(row if self.chosen is None else int(self.chosen[row]))
        return f"{place}, column {self._column_of.get(name, name)!r}"
