"""From a chunk's column to the codes of its levels."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import levels as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.levels import MISSING, MOST_DIGITS, UNSEEN
from streamreg.sources.base import Column
from streamreg.sources.values import as_labels, as_series, factorize, nulls_of
from streamreg.terms.levels.index import ALL, LabelIndex, Texts, codes_of
from streamreg.terms.levels.labels import as_arrow, is_text, order_of, read_only, text_of

_FEWEST_NUMBERS = 2048  # Fewer would not repay the making of a table.
_SPARSEST = 16  # The most entries of that table for each number that may be in it.


class Levels(LabelIndex):
    """A label index that can look up a column of any type.

    Small whole numbers, as most ids are, skip their text: they index a table of codes.
    """

    def __init__(self, labels: Texts = ()) -> None:
        super().__init__(labels)
        self._forget_numbers()

    def _forget_numbers(self) -> None:
        self._by_number = np.empty(0, np.int32)
        self._tabled = 0  # How many of the labels have been considered for that table.

    def truncate(self, count: int) -> None:
        if count < len(self):
            super().truncate(count)
            self._forget_numbers()

    def sorted(self) -> Self:
        """The same labels, numbered in order: as numbers if they all are numbers, else as text."""
        return self.renumbered()[0]

    def renumbered(self) -> tuple[Self, Array]:
        """The `sorted` levels, and the code there of each level here."""
        order = self._by_number[self._by_number >= 0]
        if len(order) < len(self):
            order = order_of(self.arrow)
        codes = np.empty(len(self), np.int32)
        codes[order] = np.arange(len(self), dtype=np.int32)
        return self.at(order), codes

    def look_up(
        self, column: "Column | pl.Series", blank: str | None = None, chosen: Array | None = None
    ) -> "Lookup":
        """The codes of a column's `chosen` rows, or of all. `blank` is an empty cell's level."""
        if len(column) >= _FEWEST_NUMBERS and (numbers := _whole_numbers(column)) is not None:
            wide = numbers.astype(np.int64, copy=False)
            top = int(wide.view(np.uint64).max())  # A negative number counts as a huge one.
            if top < _SPARSEST * (len(self) + len(wide)):
                return NumberLookup(self, wide if chosen is None else wide.take(chosen), top)
            if 4 * len(self) > len(wide):  # With few levels, only the distinct ones need labels.
                column = _spelled(wide, signed=numbers.dtype.kind == "i")
        cells = Distinct.of(column)
        labels, codes, plain = cells.values, np.full(cells.size, UNSEEN, np.int32), False
        if is_text(labels):
            plain = codes_of(self.index, text_of(labels), cells.chosen, False, codes)
        if cells.nulls is not None:
            codes[cells.nulls] = MISSING
        new = np.flatnonzero(codes == UNSEEN)
        which = cells.positions(new)
        if len(new) and not plain:  # Normalizing is far slower, and a level's label needs none.
            which, labels = normalized(labels, which)
            codes[new] = self.find(labels).take(which)
        codes[new] = np.where(codes[new] == UNSEEN, UNSEEN - which, codes[new])
        codes = cells.by_row(codes, MISSING)
        codes = codes if chosen is None else codes.take(chosen)
        if blank is not None and (empty := codes == MISSING).any():
            (code,), earlier = self.find([blank]), [pl.Series(labels)] if len(new) else []
            labels = pl.concat([*earlier, pl.Series([blank])]).to_arrow()
            codes[empty] = UNSEEN - (len(labels) - 1) if code == UNSEEN else code
        return TextLookup(self, codes, labels)

    def by_number(self, top: int) -> Array:
        """The code of each number up to `top` at least, or UNSEEN."""
        with self._lock:
            if top >= len(self._by_number):
                smaller = self._by_number
                self._by_number = np.full(top * 3 // 2 + 1, UNSEEN, np.int32)
                self._by_number[: len(smaller)] = smaller
                if np.count_nonzero(smaller >= 0) < self._tabled:  # Some may fit only now.
                    self._tabled = 0
            if self._tabled < len(self):
                labels = pl.Series(self.arrow[self._tabled :])
                numbers = labels.cast(pl.Int64, strict=False)
                fits = numbers.is_between(0, len(self._by_number) - 1)
                found = (fits & (numbers.cast(pl.String) == labels)).arg_true()
                self._by_number[numbers.gather(found).to_numpy()] = self._tabled + found.to_numpy()
                self._tabled = len(self)
            return self._by_number

    def add_numbers(self, numbers: Array, top: int) -> None:
        """The new ones take the next codes. They are int64, from zero to `top`."""
        with self._lock:
            table, numbers = self.by_number(top), read_only(numbers)
            while len(numbers := numbers[kernels.add_numbers(self._index, table, numbers) :]):
                self.reserve(1, MOST_DIGITS)
            self._tabled = len(self)


class Lookup(ABC):
    """One chunk of a category. New levels are added only for rows that turn out to be usable."""

    def __init__(self, codes: Array) -> None:
        self.codes = codes
        self.complete = bool(codes.min(initial=0) >= 0)

    @abstractmethod
    def discover(self, usable: Array | None) -> None:
        """Add the new levels of the rows that `usable` marks, or of all, and fill in `codes`."""


class NumberLookup(Lookup):
    def __init__(self, levels: Levels, numbers: Array, top: int) -> None:
        super().__init__(levels.by_number(top).take(numbers, mode="clip"))
        self._levels, self._numbers, self._top = levels, numbers, top

    def discover(self, usable: Array | None) -> None:
        if not self.complete:
            levels, numbers = self._levels, self._numbers
            levels.add_numbers(numbers if usable is None else numbers[usable], self._top)
            levels.by_number(self._top).take(numbers, out=self.codes, mode="clip")


class TextLookup(Lookup):
    def __init__(self, levels: Levels, codes: Array, labels: pa.Array) -> None:
        """A row whose label is new has the code UNSEEN − k, where that label is labels[k]."""
        super().__init__(codes)
        self._levels, self._labels = levels, labels
        self._new_rows = np.flatnonzero(() if self.complete else codes <= UNSEEN)
        self._which = UNSEEN - codes[self._new_rows]
        codes[self._new_rows] = UNSEEN

    def discover(self, usable: Array | None) -> None:
        wanted = self._which if usable is None else self._which[usable[self._new_rows]]
        if len(wanted):
            codes = self._levels.add_among(self._labels, wanted)
            if len(wanted) < len(self._which):
                codes = self._levels.find(self._labels).take(self._which)
            self.codes[self._new_rows] = codes


class Distinct(NamedTuple):
    """A column as the values that need looking at: its distinct ones, where those are few.

    The work is done for the `chosen` of the `values`, or if that is empty for all of them. `rows`
    gives each row's position among the results, unless there is one for each row already.
    """

    values: pa.Array
    chosen: Array
    nulls: Array | None  # Among the results.
    rows: Array | None  # One past the end for a null.

    @classmethod
    def of(cls, column: "Column | pl.Series") -> Self:
        array = column if isinstance(column, pa.Array) else as_series(column).to_arrow()
        if is_text(array):  # The index is the faster hash table.
            return cls(array, ALL, nulls_of(array), None)
        rows, values = factorize(array)
        if len(values) > len(rows) > 0 and not (array.null_count or values.null_count):
            return cls(values, rows.astype(np.int32), None, None)
        return cls(values, ALL, nulls_of(values), rows)

    @property
    def size(self) -> int:
        return len(self.chosen) or len(self.values)

    def positions(self, results: Array) -> Array:
        """Where the values of these results are."""
        return self.chosen.take(results) if len(self.chosen) else results

    def by_row(self, results: Array, null: int) -> Array:
        if self.rows is None:
            return results
        return np.append(results, results.dtype.type(null)).take(self.rows, mode="clip")


def normalized(values: pa.Array, positions: Array) -> tuple[Array, pa.Array]:
    """The labels of the values at these positions: each one's place among them, and themselves."""
    which, distinct = factorize(values.take(pl.Series(positions).to_arrow()))
    return which, as_labels(as_series(distinct)).to_arrow()


def _whole_numbers(column: Any) -> Array | None:
    """The column's values, if it is of plain integers and has no nulls."""
    if isinstance(column, pa.Array) and pa.types.is_integer(column.type) and not column.null_count:
        column = pl.Series(column).to_numpy()
    return column if isinstance(column, np.ndarray) and column.dtype.kind in "iu" else None


def _spelled(numbers: Array, signed: bool) -> pa.Array:
    """Their labels. A cast by polars would take longer than looking them up."""
    text = np.empty(MOST_DIGITS * len(numbers), np.uint8)
    kernels.spell(read_only(numbers), signed, text, offsets := np.empty(len(numbers) + 1, np.int64))
    return as_arrow((text, offsets))
