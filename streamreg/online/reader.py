"""From a chunk to the kernel's table. Reading changes nothing in a learner.

A batch `Encoder` drops the rows that it cannot learn from. Here every record keeps its column, as
each is owed an answer, and levels stay as labels until a record is known to be learned.
"""

from typing import Literal, NamedTuple

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.online_layout import HEAVIEST, IGNORE, LIGHTEST, PREDICT, table_height
from streamreg.settings import Settings
from streamreg.sources.base import Chunk
from streamreg.sources.cleaning import Place
from streamreg.terms.columns import Catalog, Cells, Columns, Schema
from streamreg.terms.design import Design
from streamreg.terms.levels import BLANK, JOIN
from streamreg.terms.values import as_floats, as_labels, as_series, factorize

Purpose = Literal["learn", "predict", "either"]  # "either" learns from records with a target.


class Labelled(NamedTuple):
    positions: Array  # Each record's, among the labels.
    labels: list[str | None]

    @property
    def missing(self) -> Array:
        return np.array([label is None for label in self.labels]).take(self.positions)

    def firsts(self, among: Array) -> dict[str, int]:
        """The first of these records with each label, in order of appearance."""
        rows, found = np.flatnonzero(among), dict[str, int]()
        for row in np.sort(rows[np.unique(self.positions[rows], return_index=True)[1]]).tolist():
            found.setdefault(self.labels[self.positions[row]] or "", row)  # Labels can repeat.
        return found

    def crossed(self, other: "Labelled") -> "Labelled":
        count = len(other.labels)
        keys = self.positions.astype(np.int64) * count + other.positions
        distinct, positions = np.unique(keys, return_inverse=True)
        pairs = [(self.labels[k // count], other.labels[k % count]) for k in distinct.tolist()]
        return Labelled(positions, [a and b and a + JOIN + b for a, b in pairs])


class Batch:
    """Records in a table as in `kernels.online_layout`, with a view of each of its parts.

    The learner fills in `places` from `factors`, and a logistic `y` from `classes`.
    """

    def __init__(self, design: Design, rows: int, place: Place, spent: "Batch | None") -> None:
        """A `spent` batch lends its memory, as touching fresh pages costs more than filling."""
        count = len(design.recipe.numbers)
        height = table_height(count, len(design.factors))
        size = height * rows
        self._memory: Array = spent._memory if spent else np.empty(0)
        if len(self._memory) < size:
            self._memory = np.empty(size)
        self.table = table = self._memory[:size].reshape(height, rows)
        self.numbers = table[: count + 1]  # With the target, last.
        self.y, self.weights, self.places = table[count], table[count + 1], table[count + 2 : -1]
        self.y[:], self.weights[:] = 0.0, PREDICT
        self.place = place
        self.factors: list[Labelled] = []
        self.classes: Labelled | None = None
        self.missing: dict[str, Array] = {}  # Which records lack each column.
        self.unlabelled: Array | None = None  # Which records lack the target.

    def skip(self, name: str, missing: Array) -> None:
        if missing.any():
            self.missing[name] = missing | self.missing.get(name, False)
            self.weights[missing] = IGNORE

    @property
    def skipped(self) -> Array:
        return np.flatnonzero(self.weights == IGNORE)

    def why_skipped(self, row: int) -> str:
        name = next(name for name, missing in self.missing.items() if missing[row])
        return f"{self.place(row)}, column {name!r}: the value is missing."

    def refuse(self, name: str, faulty: Array, values: Array, reason: str) -> None:
        if faulty.any():
            row = int(faulty.argmax())
            raise DataError(f"{self.place(row)}, column {name!r}: {values[row]:g} {reason}.")


class Reader:
    def __init__(
        self, data: Schema, design: Design, settings: Settings, purpose: Purpose, limit: float
    ) -> None:
        self._design, self._purpose, self._limit = design, purpose, limit
        self._fills, self._logistic = settings.missing == "mean", settings.loss == "logistic"
        recipe = design.recipe
        labels, plain = list(recipe.categories), list(recipe.numbers)
        if purpose != "predict":
            (labels if self._logistic else plain).append(recipe.target)
            plain += [recipe.weights] if recipe.weights else []
        self._columns = Columns(Catalog(data, recipe.derive, recipe.kinds), plain, labels)
        self.needs = self._columns.needs

    def read(self, chunk: Chunk, has_means: bool, spent: Batch | None = None) -> Batch:
        """`has_means` says whether the learner has anything to fill a gap with."""
        recipe, cells = self._design.recipe, Cells(self._columns, chunk)
        batch = Batch(self._design, chunk.rows, chunk.place, spent)
        for row, name in zip(batch.numbers, recipe.numbers, strict=False):
            row[:] = as_floats(cells.get(name))
        if self._purpose != "predict":
            self._read_outcome(cells, batch)

        categories = [self._labelled(cells, name, self._fills) for name in recipe.categories]
        for name, category in zip(recipe.categories, categories, strict=True):
            batch.skip(name, category.missing)
        crossed = self._design.factors[len(categories) :]
        batch.factors = categories + [categories[a].crossed(categories[b]) for a, b in crossed]

        values = batch.numbers
        if not -self._limit <= values.min(initial=0) <= values.max(initial=0) <= self._limit:
            self._screen(batch, has_means)
        return batch

    def _read_outcome(self, cells: Cells, batch: Batch) -> None:
        target, weighted_by = self._design.recipe.target, self._design.recipe.weights
        if self._logistic:
            batch.classes = self._labelled(cells, target, fills=False)
            absent = batch.classes.missing
        else:
            batch.y[:] = as_floats(cells.get(target))
            absent = np.isnan(batch.y)
            batch.y[absent] = 0.0
        weights = batch.weights
        weights[:] = as_floats(cells.get(weighted_by)) if weighted_by else 1.0
        if self._purpose == "either":
            weights[absent] = PREDICT
        if weighted_by:
            wrong = ((weights < LIGHTEST) & (weights != 0)) | (weights > HEAVIEST)
            reason = f"is not allowed; a weight is zero, or from {LIGHTEST:g} to {HEAVIEST:g}"
            batch.refuse(weighted_by, wrong, weights, reason)
            batch.skip(weighted_by, np.isnan(weights))
        if self._purpose == "learn":
            batch.skip(target, absent)
        batch.unlabelled = absent

    def _labelled(self, cells: Cells, name: str, fills: bool) -> Labelled:
        positions, distinct = factorize(cells.get(name, as_label=True))
        labels, blank = as_labels(as_series(distinct)), BLANK if fills else None
        return Labelled(positions, [*(label or blank for label in labels), blank])

    def _screen(self, batch: Batch, has_means: bool) -> None:
        """Refuse a number that is out of range, and skip records whose gaps cannot be filled."""
        names = [*self._design.recipe.numbers, self._design.recipe.target]
        reason = f"is out of range; the limit is {self._limit:g}"
        for name, column in zip(names, batch.numbers, strict=True):
            batch.refuse(name, np.abs(column) > self._limit, column, reason)
        if self._fills and has_means:
            return
        gaps = np.isnan(batch.numbers)
        if self._fills:  # The first complete record gives the means.
            complete = np.append(~gaps.any(axis=0) & (batch.weights > 0), True)
            gaps[:, complete.argmax() :] = False
        for name, missing in zip(names, gaps, strict=True):
            batch.skip(name, missing)
