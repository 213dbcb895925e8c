"""A category's levels, numbered as they are met."""

import math
import threading
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import polars as pl

from streamreg.features.values import as_labels, as_series, factorize
from streamreg.kernels.compiler import Array
from streamreg.kernels.terms import MISSING, UNSEEN
from streamreg.sources.base import Column

JOIN = "\x1f"  # Between the two labels of a level of crossed categories.
BLANK = "(missing)"  # The level of an empty cell, with `missing: mean`.


class Vocabulary:
    """Threads share one, so its numbering depends on timing until `sort` settles it."""

    def __init__(self, labels: Iterable[str] = ()) -> None:
        self.labels = list(labels)
        self.codes = {label: code for code, label in enumerate(self.labels)}
        self._lock = threading.Lock()
        self._recent = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Vocabulary, (list(self.labels),)

    def __len__(self) -> int:
        return len(self.labels)

    def find(self, labels: Iterable[str | None]) -> Array:
        known = self.codes.get
        found = (MISSING if label is None else known(label, UNSEEN) for label in labels)
        return np.fromiter(found, np.int32)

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
        self._recent = threading.local()
        return self.find(before)

    def look_up(self, column: "Column | pl.Series", blank: str | None = None) -> "Lookup":
        positions, distinct = factorize(column)
        # The chunks of a Parquet row group share a dictionary, which can be long.
        seen, labels, codes = getattr(self._recent, "entry", (None, [], None))
        if seen is None or not seen.equals(distinct):
            labels = [label or blank for label in as_labels(as_series(distinct)).to_list()]
            labels.append(blank)
            codes = self.find(labels)
            self._recent.entry = distinct, labels, codes
        return Lookup(self, positions, labels, codes)


class Lookup:
    """One chunk of a category. Levels are added only for rows that turn out to be usable."""

    def __init__(
        self, vocabulary: Vocabulary, positions: Array, labels: list[Any], codes: Any
    ) -> None:
        self._vocabulary, self._labels, self._codes = vocabulary, labels, codes
        self.positions = positions

    def codes(self) -> Array:
        found: Array = self._codes.take(self.positions)
        return found

    def discover(self) -> Array:
        """The rows' codes, after adding their new levels to the vocabulary."""
        codes = self.codes()
        if codes.min(initial=0) == UNSEEN:
            new = np.flatnonzero(np.bincount(self.positions[codes == UNSEEN]))
            self._codes[new] = self._vocabulary.add([self._labels[i] for i in new])
            return self.codes()
        return codes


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
