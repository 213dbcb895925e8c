"""A category's levels, numbered as they are met."""

import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels.compiler import Array
from streamreg.kernels.terms import MISSING, UNSEEN
from streamreg.sources.base import Column
from streamreg.terms.values import as_labels, as_series, factorize

JOIN = "\x1f"  # Between the two labels of a level of crossed categories.
BLANK = "(missing)"  # The level of an empty cell, with `missing: mean`.


class Vocabulary:
    """Threads share one, so its numbering depends on timing until `sort` settles it."""

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self.labels = list(labels)
        self.codes = {label: code for code, label in enumerate(self.labels)}
        self._lock = threading.Lock()
        self._recent = threading.local()
        self._in_arrow: pa.Array | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (list(self.labels),)

    def __len__(self) -> int:
        return len(self.labels)

    def find(self, labels: Iterable[str | None]) -> Array:
        known = self.codes.get
        found = (MISSING if label is None else known(label, UNSEEN) for label in labels)
        return np.fromiter(found, np.int32)

    def _find_series(self, labels: pl.Series) -> Array:
        """For many labels, Arrow indexes all the levels anew sooner than Python looks them up."""
        if len(labels) < max(1000, len(self) // 8):
            return self.find(labels.to_list())
        from pyarrow.compute import index_in  # 40 ms, which a fit without categories is spared.

        known = self._in_arrow
        if known is None or len(known) < len(self):
            known = self._in_arrow = pl.Series(list(self.labels), dtype=pl.String).to_arrow()
        codes = pl.Series(index_in(labels.to_arrow(), known)).fill_null(UNSEEN).to_numpy()
        return np.where(labels.is_null().to_numpy(), np.int32(MISSING), codes)

    def add(self, labels: Sequence[str]) -> Array:
        with self._lock:
            for label in labels:
                if label not in self.codes:
                    self.labels.append(label)
                    self.codes[label] = len(self.labels) - 1
        return self.find(labels)

    def sort(self) -> Array:
        """Renumber the levels in sorted order, and return each old code's new one."""
        before = self.labels
        self.labels = sorted_labels(before)
        self.codes = {label: code for code, label in enumerate(self.labels)}
        self._recent, self._in_arrow = threading.local(), None
        return self.find(before)

    def look_up(
        self, column: "Column | pl.Series", blank: str | None = None, chosen: Array | None = None
    ) -> "Lookup":
        """The codes of the `chosen` rows, or of all. An empty cell may be the level `blank`."""
        positions, distinct = factorize(column)
        positions = positions if chosen is None else positions.take(chosen)
        # The chunks of a Parquet row group share a dictionary, which can be long and can grow.
        recent: Any = getattr(self._recent, "entry", [()] * 3)
        seen, labels, codes = recent
        if not len(seen) or not seen.equals(distinct[: len(seen)]):
            seen, labels, codes = (), pl.Series(dtype=pl.String), self.find([blank])
        if len(distinct) > len(seen):
            more, found = self._name(as_series(distinct[len(seen) :]), blank)
            codes = np.concatenate([codes[:-1], found, codes[-1:]])
            labels = pl.concat([labels, more])
        self._recent.entry = distinct, labels, codes
        with_blank = pl.concat([labels, pl.Series([blank], dtype=pl.String)])
        return Lookup(self, positions, with_blank, codes)

    def _name(self, values: pl.Series, blank: str | None) -> tuple[pl.Series, Array]:
        """Labels and codes. Text that is spelled just as a level is needs no normalizing."""
        if values.dtype == pl.String and (codes := self._find_series(values)).min() >= 0:
            return values, codes
        labels = as_labels(values) if blank is None else as_labels(values).fill_null(blank)
        return labels, self._find_series(labels)


class Lookup:
    """One chunk of a category. Levels are added only for rows that turn out to be usable."""

    def __init__(
        self, vocabulary: Vocabulary, positions: Array, labels: pl.Series, table: Any
    ) -> None:
        self._vocabulary, self._positions = vocabulary, positions
        self._labels, self._table = labels, table  # Of the chunk's distinct values.
        self.codes: Array = table.take(positions, mode="clip")
        self.complete = bool(self.codes.min(initial=0) >= 0)

    def discover(self, usable: Array | None) -> None:
        """Add the new levels of the rows at these positions, or of all, to the vocabulary."""
        if not self.complete:
            rows = slice(None) if usable is None else usable
            new = np.flatnonzero(np.bincount(self._positions[rows][self.codes[rows] == UNSEEN]))
            self._table[new] = self._vocabulary.add(self._labels.gather(new).to_list())
            self.codes = self._table.take(self._positions, mode="clip")


def cross(
    crossed: Vocabulary, parts: Sequence[Vocabulary], a: Array, b: Array, discover: bool
) -> Array:
    """Codes for the pairs of levels of two categories."""
    pairs = (a.astype(np.int64) << 32) | b.astype(np.uint32)
    positions, distinct = factorize(np.where((a < 0) | (b < 0), -1, pairs))
    first, second = (part.labels for part in parts)
    keys = as_series(distinct).to_numpy()
    labels = [
        first[key >> 32] + JOIN + second[key & 0xFFFFFFFF] for key in keys[keys >= 0].tolist()
    ]
    codes = np.full(len(keys), UNSEEN, np.int32)
    codes[keys >= 0] = crossed.add(labels) if discover else crossed.find(labels)
    return codes.take(positions)


def sorted_labels(labels: Sequence[str]) -> list[str]:
    """In order as numbers where they all are numbers, and as text otherwise."""
    parts = zip(*(label.split(JOIN, 1) for label in labels), strict=False)
    keys = zip(*map(_sort_keys, parts), labels, strict=True)
    return [key[-1] for key in sorted(keys)]


def _sort_keys(labels: Sequence[str]) -> Sequence[Any]:
    try:
        numbers = [math.inf if label == BLANK else float(label) for label in labels]
    except ValueError:
        return [(label == BLANK, label) for label in labels]
    return labels if any(map(math.isnan, numbers)) else numbers
