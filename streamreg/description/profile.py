"""What one pass gathers about each column, in memory that does not grow with the rows."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.description.encoder import Batch, BatchEncoder
from streamreg.kernels import distinct, figures
from streamreg.kernels.compiler import Array
from streamreg.kernels.distinct import COUNT, DEPTH, KEY, SIZE
from streamreg.passes.accumulators.base import Accumulator
from streamreg.sources.bags import as_arrow
from streamreg.sources.base import Kind, OddCells
from streamreg.sources.values import as_labels
from streamreg.terms.hashing import label_hashes
from streamreg.terms.levels import is_text

MOST_LEVELS = 10_000  # Of a column, for them to be counted exactly.
_FEWEST_LEVELS = 1000
_ALL_LEVELS = 2**20  # The columns of a wide table share this many.
_SAMPLE_ROWS = 2000
_LABEL_CHARACTERS = 200  # No more of a label is kept for display.
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # Its multiples spread evenly over the 64-bit range.
_NONE = np.empty(0, np.int64)


class Bounds:
    """What the pieces of a pass tell each other, so that none keeps what the total would drop.

    Each only ever tightens towards its final value, so timing changes no result.
    """

    def __init__(self, encoder: BatchEncoder) -> None:
        columns = len(encoder.numbers) + bool(encoder.target) + len(encoder.labels)
        self.depths = np.zeros(columns, np.int64)
        self.largest_draw = np.uint64(2**64 - 1)
        self.levels = min(max(_ALL_LEVELS // max(columns, 1), _FEWEST_LEVELS), MOST_LEVELS)


class Profile(Accumulator):
    """Each column has a sketch of its distinct values: first the numbers, and then the labels."""

    def __init__(self, encoder: BatchEncoder, bounds: Bounds) -> None:
        self._bounds, columns = bounds, len(bounds.depths)
        self._width = columns - len(encoder.labels)
        self._scalar = [encoder.kinds[name] is not Kind.BAG for name in encoder.labels]
        self.rows = 0
        self.figures = figures.no_figures(self._width)
        self.sketches = (
            np.column_stack([np.zeros(columns, np.int64), bounds.depths]),
            np.empty((columns, bounds.levels, 2), np.int64),
            np.zeros((columns, 1 << (3 * bounds.levels).bit_length()), np.uint16),
        )
        self.labels = [LabelCounts(self.sketch(at)) for at in range(self._width, columns)]
        self.sample = RowSample(bounds)
        self.odd: dict[str, OddCells] = {}
        self.notes: dict[str, None] = {}

    def sketch(self, column: int) -> distinct.Sketch:
        states, entries, slots = self.sketches
        return states[column], entries[column], slots[column]

    def update(self, rows: Any) -> None:
        batch: Batch = rows
        self.rows += len(batch.identity)
        self._add_remarks(batch.odd, batch.notes)
        if batch.numbers:
            figures.add(batch.numbers.view, batch.target, self.figures, self.sketches)
        for counts, labels, scalar in zip(self.labels, batch.labels, self._scalar, strict=True):
            counts.add(labels, batch.target if scalar else batch.target[:0])
        self.sample.add(batch, self._scalar)
        self._share_depths()

    def merge(self, other: Self) -> None:
        self.rows += other.rows
        self._add_remarks(other.odd.values(), other.notes)
        figures.merge(self.figures, other.figures)
        for column in range(self._width):
            _merge_sketches(self.sketch(column), other.sketch(column))
        for counts, theirs in zip(self.labels, other.labels, strict=True):
            counts.merge(theirs)
        self.sample.merge(other.sample)
        self._share_depths()

    def _add_remarks(self, odd: Iterable[OddCells], notes: Iterable[str]) -> None:
        self.notes |= dict.fromkeys(notes)
        for later in odd:
            first = self.odd.get(later.column, later._replace(cells=0))
            self.odd[later.column] = first._replace(cells=first.cells + later.cells)

    def _share_depths(self) -> None:
        np.maximum(self._bounds.depths, self.sketches[0][:, DEPTH], out=self._bounds.depths)


def entries_of(sketch: distinct.Sketch) -> tuple[Array, Array]:
    """Its keys and their counts."""
    state, entries, _ = sketch
    return entries[: state[SIZE], KEY].copy(), entries[: state[SIZE], COUNT].copy()


def _merge_sketches(sketch: distinct.Sketch, other: distinct.Sketch) -> Array:
    """Returns the code of each of the other's entries, as `distinct.count` gives them."""
    if other[0][DEPTH] > sketch[0][DEPTH]:
        distinct.deepen(sketch, other[0][DEPTH])
    keys, counts = entries_of(other)
    distinct.count(sketch, keys, counts, codes := np.empty_like(keys))
    return codes


class LabelCounts:
    """A sketch of a column's labels, in which zero is the key of a missing one.

    While it holds them all, each entry also has its text, and the count and sum of the target.
    """

    def __init__(self, sketch: distinct.Sketch) -> None:
        self.sketch = sketch
        self.texts: list[pa.Array] = []
        self.target = np.zeros((2, len(sketch[1])))

    @property
    def is_exact(self) -> bool:
        return not self.sketch[0][DEPTH]

    def add(self, labels: pa.Array, target: Array) -> None:
        keys, known = label_hashes(labels, 0), self.sketch[0][SIZE]
        distinct.count(self.sketch, keys, _NONE, codes := np.empty_like(keys))
        if self.is_exact:
            self._name_new(known, codes, labels)
        if self.is_exact and len(target):
            if not (present := np.isfinite(target)).all():
                codes, target = codes[present], target[present]
            self.target[0] += np.bincount(codes, minlength=self.target.shape[1])
            self.target[1] += np.bincount(codes, target, self.target.shape[1])

    def merge(self, other: Self) -> None:
        known = self.sketch[0][SIZE]
        codes = _merge_sketches(self.sketch, other.sketch)
        if self.is_exact and len(codes):
            self._name_new(known, codes, pa.concat_arrays(other.texts))
            self.target[:, codes] += other.target[:, : len(codes)]

    def _name_new(self, known: int, codes: Array, labels: pa.Array) -> None:
        """Keep the text of a row for each entry after the `known` ones."""
        if (size := self.sketch[0][SIZE]) > known:
            rows = np.empty(size, np.int64)
            rows[codes] = np.arange(len(codes))
            self.texts.append(_text_at(labels, rows[known:]))


class RowSample:
    """A sample of rows, which shows the common values of a column that has too many to count.

    Each row draws a number from its identity, and the sample is the rows with the least draws.
    """

    def __init__(self, bounds: Bounds) -> None:
        self._bounds, self._size = bounds, min(_SAMPLE_ROWS, bounds.levels)
        self._parts: list[tuple[Array, Array, list[pa.Array]]] = []  # Draws, numbers and labels.

    def add(self, batch: Batch, scalar: list[bool]) -> None:
        draws = batch.identity * _GOLDEN
        if len(rows := self._least(draws)):
            numbers = batch.numbers.at(rows).matrix if batch.numbers else np.empty((0, len(rows)))
            labels = [
                _text_at(column, rows) if is_scalar else pa.nulls(len(rows), pa.large_string())
                for column, is_scalar in zip(batch.labels, scalar, strict=True)
            ]
            self._extend([(draws[rows], numbers, labels)])

    def merge(self, other: Self) -> None:
        self._extend(other._parts)

    def columns(self) -> list[pl.Series]:
        """The sampled values, in the order of the sketches."""
        _, numbers, labels = self._pruned()
        floats = [pl.Series(own[np.isfinite(own)]) for own in numbers]
        return floats + [for_display([own]).drop_nulls() for own in labels]

    def _extend(self, parts: list[tuple[Array, Array, list[pa.Array]]]) -> None:
        self._parts += parts
        if sum(len(draws) for draws, _, _ in self._parts) > 2 * self._size:
            self._parts = [self._pruned()]

    def _pruned(self) -> tuple[Array, Array, list[pa.Array]]:
        all_draws, numbers, labels = zip(*self._parts, strict=True)
        rows = self._least(draws := np.concatenate(all_draws))
        texts = [pa.concat_arrays(own).take(as_arrow(rows)) for own in zip(*labels, strict=True)]
        return draws[rows], np.hstack(numbers)[:, rows], texts

    def _least(self, draws: Array) -> Array:
        rows = np.flatnonzero(draws <= self._bounds.largest_draw)
        if len(rows) > self._size:
            rows = rows[np.argpartition(draws[rows], self._size)[: self._size]]
            self._bounds.largest_draw = min(self._bounds.largest_draw, draws[rows].max())
        return rows


def _text_at(labels: pa.Array, rows: Array) -> pa.Array:
    """These rows' labels. Trimming and cutting are slow, so `for_display` does most of that."""
    cells = labels.take(as_arrow(rows))
    cells = cells.dictionary_decode() if pa.types.is_dictionary(cells.type) else cells
    cells = cells if is_text(cells) else as_labels(pl.Series(cells)).to_arrow()
    if cells.get_total_buffer_size() > _LABEL_CHARACTERS * len(cells):
        cells = pl.Series(cells).str.head(_LABEL_CHARACTERS).to_arrow()
    return cells.cast(pa.large_string())


def for_display(texts: list[pa.Array]) -> pl.Series:
    cells = pl.Series(pa.chunked_array(texts, pa.large_string()))
    return as_labels(cells.str.head(_LABEL_CHARACTERS))
