"""Labels and their codes, in a compiled hash table."""

import math
import threading
from collections.abc import Iterable, Iterator
from typing import Any, Self, TypeAlias

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels import levels as kernels
from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import Labels
from streamreg.kernels.levels import CAPACITY, COUNT, HEADER, MISSING, SLOTS, UNHASHED, UNSEEN
from streamreg.sources.values import nulls_of
from streamreg.terms.levels.labels import as_arrow, text_of

Texts: TypeAlias = "Iterable[str | None] | pl.Series | pa.Array"

ALL = np.empty(0, np.int32)  # As the `chosen` labels of a kernel.
_NO_LABELS = np.empty(0, np.uint8), np.zeros(1, np.int64)


class LabelIndex:
    """Labels and their codes, which count from zero. `kernels.levels` describes the `index`.

    Threads may share one, though its numbering then depends on timing. Labels that are known to be
    distinct are not hashed until one is searched for, which in a fit may be never.
    """

    def __init__(self, labels: Texts = ()) -> None:
        self._index = _new_index(_NO_LABELS, 0, 0)
        self._lock = threading.RLock()
        if not isinstance(labels, tuple) or labels:
            self.add(labels)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).unpack, (self.packed(),)

    def __len__(self) -> int:
        return int(self._index[COUNT])

    def __iter__(self) -> Iterator[str]:
        return iter(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LabelIndex) and self.arrow.equals(other.arrow)

    @property
    def index(self) -> Array:
        """The hash table, with every label in it."""
        while (index := self._index)[UNHASHED]:
            with self._lock:
                kernels.hash_latest(self._index)
        return index

    @property
    def arrow(self) -> pa.Array:
        """The labels, in the index's own memory."""
        return as_arrow(_stored(self._index))

    @property
    def labels(self) -> pl.Series:
        """In the order of their codes."""
        return pl.Series(self.arrow)

    @property
    def capacity(self) -> int:
        """How many levels it can hold before `index` is replaced."""
        return int(self._index[CAPACITY])

    def packed(self) -> bytes:
        """The count of the labels, their offsets and their text."""
        text, offsets = _stored(self._index)  # Once, as another thread may be adding labels.
        return b"".join([np.array(len(offsets) - 1).data, offsets.data, text[: offsets[-1]].data])

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        count, buffer = int(np.frombuffer(packed, np.int64, 1)[0]), pa.py_buffer(packed)
        buffers = [None, buffer[8 : 8 * (count + 2)], buffer[8 * (count + 2) :]]
        labels = pa.Array.from_buffers(pa.large_string(), count, buffers)
        labels.validate(full=True)  # The kernel trusts the offsets.
        return cls(labels)

    def at(self, codes: Array) -> Self:
        """Just these levels, which must be distinct, numbered in this order."""
        chosen, labels = type(self)(), text_of(self.arrow.take(pl.Series(codes).to_arrow()))
        chosen._index = _new_index(labels, len(codes), int(labels[1][-1]))
        return chosen

    def labels_at(self, codes: "Array | pl.Series") -> pl.Series:
        return pl.Series(self.arrow.take(pl.Series(codes).to_arrow()))

    def label(self, code: int) -> str:
        text, offsets = _stored(self._index)
        return text[offsets[code] : offsets[code + 1]].tobytes().decode()

    def find(self, labels: Texts) -> Array:
        """The code of each label, just as it is spelled: UNSEEN if it has none, MISSING if null."""
        array = _strings(labels)
        codes_of(self.index, text_of(array), ALL, False, codes := np.empty(len(array), np.int32))
        if (nulls := nulls_of(array)) is not None:
            codes[nulls] = MISSING
        return codes

    def add(self, labels: Texts) -> Array:
        """The code of each label, after the new ones have taken the next codes."""
        text, offsets = text_of(_strings(labels))
        codes = np.empty(len(offsets) - 1, np.int32)
        with self._lock:
            self.reserve(len(codes), int(offsets[-1] - offsets[0]))
            codes_of(self.index, (text, offsets), ALL, True, codes)
        return codes

    def add_among(self, labels: pa.Array, chosen: Array) -> Array:
        """As `add` for the `chosen` labels. They may be mostly repeats, so it grows as it must."""
        text, offsets = text_of(labels)
        codes = np.empty(len(chosen), np.int32)
        with self._lock:
            codes_of(self.index, (text, offsets), chosen, True, codes)
            while len(left := np.flatnonzero(codes == UNSEEN)):
                some = chosen[left[: len(self) + 1]]
                self.reserve(len(some), int(np.sum(offsets[some + 1] - offsets[some])))
                codes_of(self.index, (text, offsets), chosen[left], True, more := codes[left])
                codes[left] = more
        return codes

    def reserve(self, levels: int, size: int) -> None:
        """Make room for this many more levels, whose labels take `size` bytes."""
        text, offsets = _stored(self._index)
        levels, size = levels + len(self), size + int(offsets[-1])
        if levels > self.capacity or size > len(text):
            self._index = _new_index((text, offsets), levels, size)

    def truncate(self, count: int) -> None:
        """Forget all but the first `count` levels."""
        if count < len(self):
            kernels.truncate(self.index, count)


def codes_of(index: Array, labels: Labels, chosen: Array, add: bool, codes: Array) -> bool:
    """See `kernels.levels.look_up`."""
    scratch = np.empty((3, kernels.BAND), np.int64)
    return not len(codes) or kernels.look_up(index, labels, chosen, add, codes, scratch)


def _stored(index: Array) -> Labels:
    """The text, with its room to spare, and the offsets of the labels in it."""
    start = HEADER + index[SLOTS]
    text = index[start + index[CAPACITY] + 1 :].view(np.uint8)
    return text, index[start : start + index[COUNT] + 1]


def _new_index(labels: Labels, levels: int, size: int) -> Array:
    """An index of distinct labels, with room for at least this many levels and bytes in all.

    Room that is not used takes no memory.
    """
    slots = 1 << max(4, (3 * levels // 2).bit_length())
    capacity = 2 * slots // 3
    words = math.ceil(2 * size * capacity / max(levels, 1) / 8) + 32
    index = np.zeros(HEADER + slots + capacity + 1 + words, np.int64)
    index[SLOTS], index[CAPACITY] = slots, capacity
    text, offsets = labels
    index[COUNT] = index[UNHASHED] = len(offsets) - 1
    own_text, own_offsets = _stored(index)
    own_text[: offsets[-1]], own_offsets[:] = text[: offsets[-1]], offsets
    return index


def _strings(labels: Texts) -> pa.Array:
    if isinstance(labels, LabelIndex):
        return labels.arrow
    if isinstance(labels, pa.Array):
        return labels
    series = labels if isinstance(labels, pl.Series) else pl.Series([*labels], dtype=pl.String)
    return series.to_arrow()
