"""The levels of a category: labels numbered as they are met, with no Python object for each."""

import math
import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import reduce
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import levels as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import Labels
from streamreg.kernels.levels import CAPACITY, COUNT, HEADER, MISSING, SLOTS, UNSEEN
from streamreg.sources.base import Column
from streamreg.sources.values import as_labels, as_series, factorize, nulls_of

JOIN = "\x1f"  # Between the labels of a level of crossed categories.
BLANK = "(missing)"  # The level of an empty cell, with `missing: mean`.

Texts: TypeAlias = "Iterable[str | None] | pl.Series | pa.Array"

_STRINGS = {pa.string(): np.int32, pa.large_string(): np.int64}  # With their offsets' types.
_NONE = np.empty(0, np.int32)
_FEWEST_NUMBERS = 2048  # Fewer would not repay the making of a table.
_SPARSEST = 16  # The most entries of that table for each number that may be in it.


class Levels:
    """Labels and their codes, which count from zero. `kernels.levels` describes the `index`.

    Threads may share one. Its numbering then depends on timing, but that of `sorted` does not.
    """

    def __init__(self, labels: Texts = ()) -> None:
        self.index = _empty_index(0, 0)
        self._lock = threading.Lock()
        self._by_number, self._numbered = _NONE, 0  # See `_codes_by_number`.
        if not isinstance(labels, tuple) or labels:
            self.add(labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return Levels.unpack, (self.packed(),)

    def __len__(self) -> int:
        return int(self.index[COUNT])

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Levels) and self._arrow().equals(other._arrow())

    @property
    def labels(self) -> pl.Series:
        """In the order of their codes."""
        return pl.Series(self._arrow())

    @property
    def capacity(self) -> int:
        """How many levels it can hold before `index` is replaced."""
        return int(self.index[CAPACITY])

    def packed(self) -> bytes:
        """The count of the labels, their offsets and their text."""
        text, offsets = self._stored()  # Once, as another thread may be adding labels.
        return b"".join([np.array(len(offsets) - 1).data, offsets.data, text[: offsets[-1]].data])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        count, buffer = int(np.frombuffer(packed, np.int64, 1)[0]), pa.py_buffer(packed)
        buffers = [None, buffer[8 : 8 * (count + 2)], buffer[8 * (count + 2) :]]
        # The kernel trusts the offsets. A cluster's labels are keys, which need not be UTF-8.
        pa.Array.from_buffers(pa.large_binary(), count, buffers).validate(full=True)
        return cls(pa.Array.from_buffers(pa.large_string(), count, buffers))

    def labels_at(self, codes: Array) -> pl.Series:
        return pl.Series(self._arrow().take(pl.Series(codes).to_arrow()))

    def label(self, code: int) -> str:
        text, offsets = self._stored()
        return text[offsets[code] : offsets[code + 1]].tobytes().decode()

    @property
    def text(self) -> Array:
        """The labels' bytes, one after another."""
        text, offsets = self._stored()
        return text[: offsets[-1]]

    def find(self, labels: Texts) -> Array:
        """The code of each label, just as it is spelled: UNSEEN if it has none, MISSING if null."""
        array = _as_arrow(labels)
        _look_up(self.index, text_of(array), _NONE, False, codes := np.empty(len(array), np.int32))
        if (nulls := nulls_of(array)) is not None:
            codes[nulls] = MISSING
        return codes

    def add(self, labels: Texts) -> Array:
        """The code of each label, after the new ones have taken the next codes."""
        text, offsets = text_of(_as_arrow(labels))
        codes = np.empty(len(offsets) - 1, np.int32)
        with self._lock:
            self.reserve(len(codes), int(offsets[-1] - offsets[0]))
            _look_up(self.index, (text, offsets), _NONE, True, codes)
        return codes

    def add_among(self, labels: pa.Array, chosen: Array) -> Array:
        """As `add` for the `chosen` labels. They may be mostly repeats, so it grows as it must."""
        text, offsets = text_of(labels)
        codes = np.empty(len(chosen), np.int32)
        with self._lock:
            _look_up(self.index, (text, offsets), chosen, True, codes)
            while len(left := np.flatnonzero(codes == UNSEEN)):
                some = chosen[left[: len(self) + 1]]
                self.reserve(len(some), int(np.sum(offsets[some + 1] - offsets[some])))
                _look_up(self.index, (text, offsets), chosen[left], True, more := codes[left])
                codes[left] = more
        return codes

    def reserve(self, levels: int, size: int) -> None:
        """Make room for this many more levels, whose labels take `size` bytes."""
        text, offsets = self._stored()
        levels, size = levels + len(self), size + int(offsets[-1])
        if levels > self.capacity or size > len(text):
            larger = _empty_index(levels, size)
            _look_up(larger, _read_only(text, offsets), _NONE, True, np.empty(len(self), np.int32))
            self.index = larger

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` levels."""
        if count < len(self):
            kernels.truncate(self.index, count)
            self._by_number, self._numbered = _NONE, 0

    def sorted(self) -> Self:
        """The same labels, numbered in order: as numbers if they all are numbers, else as text."""
        labels = self.labels
        if len(labels) < 2:
            return type(self)(labels)
        keys = [key for part in split(labels) for key in _sort_keys(part)]
        table = pl.DataFrame({str(at): key for at, key in enumerate([*keys, labels])})
        return type(self)(table.sort(table.columns)[:, -1])

    def look_up(
        self, column: "Column | pl.Series", blank: str | None = None, chosen: Array | None = None
    ) -> "Lookup":
        """The codes of a column's `chosen` rows, or of all. `blank` is an empty cell's level."""
        if (lookup := self._look_up_numbers(column, chosen)) is not None:
            return lookup
        cells = Distinct.of(column)
        labels, codes, plain = cells.values, np.full(cells.size, UNSEEN, np.int32), False
        if is_text(labels):
            plain = _look_up(self.index, text_of(labels), cells.chosen, False, codes)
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
        return Lookup(self, codes, labels)

    def _look_up_numbers(self, column: Any, chosen: Array | None) -> "Lookup | None":
        """Small whole numbers, as most ids are, index a table: ten times as fast as their text."""
        if len(column) < _FEWEST_NUMBERS or (numbers := whole_numbers(column)) is None:
            return None
        top = int(numbers.max())
        if numbers.min() < 0 or top >= _SPARSEST * (len(self) + len(numbers)):
            return None
        numbers = numbers if chosen is None else numbers.take(chosen)
        codes = self._codes_by_number(top).take(numbers, mode="clip")
        labels = pl.Series(dtype=pl.String).to_arrow()
        if len(new := np.flatnonzero(codes == UNSEEN)):
            which, labels = normalized(pl.Series(numbers).to_arrow(), new)
            codes[new] -= which
        return Lookup(self, codes, labels)

    def _codes_by_number(self, top: int) -> Array:
        """The code of each number up to `top` at least, brought up to date with the labels."""
        with self._lock:
            if top >= len(self._by_number):
                self._by_number, self._numbered = np.full(top * 3 // 2 + 1, UNSEEN, np.int32), 0
            if self._numbered < len(self):
                labels = pl.Series(self._arrow()[self._numbered :])
                numbers = labels.cast(pl.Int64, strict=False)
                fits = numbers.is_between(0, len(self._by_number) - 1)
                found = (fits & (numbers.cast(pl.String) == labels)).arg_true()
                self._by_number[numbers.gather(found).to_numpy()] = (
                    self._numbered + found.to_numpy()
                )
                self._numbered = len(self)
            return self._by_number

    def _stored(self) -> Labels:
        """The text, with its room to spare, and the offsets of the labels in it."""
        index = self.index
        start = HEADER + index[SLOTS]
        text = index[start + index[CAPACITY] + 1 :].view(np.uint8)
        return text, index[start : start + index[COUNT] + 1]

    def _arrow(self) -> pa.Array:
        text, offsets = self._stored()
        buffers = [None, pa.py_buffer(offsets), pa.py_buffer(text[: offsets[-1]])]
        return pa.Array.from_buffers(pa.large_string(), len(offsets) - 1, buffers)


class Lookup:
    """One chunk of a category. New levels are added only for rows that turn out to be usable."""

    def __init__(self, levels: Levels, codes: Array, labels: pa.Array) -> None:
        """A row whose label is new has the code UNSEEN − k, where that label is labels[k]."""
        self._levels, self._labels, self.codes = levels, labels, codes
        self.complete = bool(codes.min(initial=0) >= 0)
        self._new_rows = _NONE if self.complete else np.flatnonzero(codes <= UNSEEN)
        self._which = UNSEEN - codes[self._new_rows]
        codes[self._new_rows] = UNSEEN

    def discover(self, usable: Array | None) -> None:
        """Add the new levels of the rows that `usable` marks, or of all, and fill in `codes`."""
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
            return cls(array, _NONE, nulls_of(array), None)
        rows, values = factorize(array)
        if len(values) > len(rows) > 0 and not (array.null_count or values.null_count):
            return cls(values, rows.astype(np.int32), None, None)
        return cls(values, _NONE, nulls_of(values), rows)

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


def cross(crossed: Levels, parts: Sequence[Levels], codes: Array) -> Lookup:
    """Look up the combinations of several categories' levels, given a row of codes for each."""
    lacking = codes.min(axis=0) < 0
    positions, count = codes[0], len(parts[0])
    within = [pl.int_range(count, eager=True)]  # Each part's code in each distinct combination.
    for levels, own in zip(parts[1:], codes[1:], strict=True):
        width = max(1, len(levels))
        positions, keys = _distinct_pairs(positions, count, own, width, lacking)
        within, count = [*(part.gather(keys // width) for part in within), keys % width], len(keys)
    columns = zip(parts, within, strict=True)
    labels = joined([pl.Series(levels._arrow().take(own.to_arrow())) for levels, own in columns])
    found = crossed.find(labels)
    found[found == UNSEEN] -= np.flatnonzero(found == UNSEEN)
    lookup = Lookup(crossed, found.take(positions), labels.to_arrow())
    if not lookup.complete:
        lookup.codes[lacking & (codes != MISSING).all(axis=0)] = UNSEEN
    return lookup


def _distinct_pairs(
    a: Array, height: int, b: Array, width: int, lacking: Array
) -> tuple[Array, pl.Series]:
    """Each row's position among the distinct values of a·width + b, and those; null if lacking."""
    pairs = a.astype(np.int64) * width + b
    pairs[lacking] = -1
    if height * width <= len(pairs):  # Counting them is several times faster than hashing.
        present = np.bincount(shifted := pairs + 1) > 0
        positions, distinct = (present.cumsum() - 1).take(shifted), np.flatnonzero(present) - 1
    else:
        positions, distinct = factorize(pairs)
    return positions, as_series(distinct).replace(-1, None)


def joined(parts: Sequence[pl.Series]) -> pl.Series:
    return reduce(lambda labels, part: labels + JOIN + part, parts)


def split(labels: pl.Series) -> list[pl.Series]:
    """The labels of each category that is crossed in these; or just these."""
    if not labels.str.contains(JOIN, literal=True).all():
        return [labels]
    joins = labels.str.count_matches(JOIN, literal=True).to_numpy()
    return (
        labels.str.splitn(JOIN, int(joins.min()) + 1 if len(joins) else 2)
        .struct.unnest()
        .get_columns()
    )


def whole_numbers(column: Any) -> Array | None:
    """The column's values, if it is of plain integers and has no nulls."""
    if isinstance(column, np.ndarray):
        return column if column.dtype.kind in "iu" else None
    if isinstance(column, pa.Array) and pa.types.is_integer(column.type) and not column.null_count:
        return pl.Series(column).to_numpy()
    return None


def is_text(array: pa.Array) -> bool:
    return array.type in _STRINGS


def text_of(array: pa.Array) -> Labels:
    """An Arrow array of strings, as kernels take it."""
    _, offsets, text = array.buffers()
    starts = np.frombuffer(offsets if len(array) else bytes(8), _STRINGS[array.type])
    starts = starts[array.offset if len(array) else 0 :][: len(array) + 1]
    return _read_only(np.frombuffer(text or b"", np.uint8), starts.astype(np.int64, copy=False))


def keys_as_labels(keys: Array) -> pa.Array:
    """64-bit keys as labels of eight bytes, so that an index can number them."""
    buffers = [None, pa.py_buffer(8 * np.arange(len(keys) + 1)), pa.py_buffer(keys)]
    return pa.Array.from_buffers(pa.large_string(), len(keys), buffers)


def _read_only(text: Array, offsets: Array) -> Labels:
    """numba would compile a kernel again for each mix of writable and read-only arrays."""
    text.flags.writeable = offsets.flags.writeable = False
    return text, offsets


def _as_arrow(labels: Texts) -> pa.Array:
    if isinstance(labels, Levels):
        return labels._arrow()
    if isinstance(labels, pa.Array):
        return labels
    series = labels if isinstance(labels, pl.Series) else pl.Series([*labels], dtype=pl.String)
    return series.to_arrow()


def _look_up(index: Array, labels: Labels, chosen: Array, add: bool, codes: Array) -> bool:
    scratch = np.empty((3, kernels.BAND), np.int64)
    return not len(codes) or kernels.look_up(index, labels, chosen, add, codes, scratch)


def _empty_index(levels: int, size: int) -> Array:
    """With room for at least this many levels and bytes. Room that is not used takes no memory."""
    slots = 1 << max(4, (3 * levels // 2).bit_length())
    capacity = 2 * slots // 3
    words = math.ceil(2 * size * capacity / max(levels, 1) / 8) + 32
    index = np.zeros(HEADER + slots + capacity + 1 + words, np.int64)
    index[SLOTS], index[CAPACITY] = slots, capacity
    return index


def _sort_keys(labels: pl.Series) -> list[pl.Series]:
    blank = labels == BLANK
    numbers = labels.cast(pl.Float64, strict=False)
    keys = [numbers if (numbers.is_not_nan().fill_null(False) | blank).all() else labels]
    return [blank, *keys] if blank.any() else keys
