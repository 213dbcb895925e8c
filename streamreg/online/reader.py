"""From a chunk to the kernel's table. Reading changes nothing in a learner.

A batch `Encoder` drops the rows that it cannot learn from. Here every record keeps its column, as
each is owed an answer, and levels stay as labels until a record is known to be learned.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from streamreg.errors import DataError
from streamreg.features.columns import Catalog, Cells, Columns, Schema
from streamreg.features.design import Design
from streamreg.features.levels import BLANK, JOIN
from streamreg.features.values import as_floats, as_labels, as_series, factorize
from streamreg.kernels.compiler import Array
from streamreg.kernels.online_layout import HEAVIEST, IGNORE, LIGHTEST, PREDICT
from streamreg.settings import Settings
from streamreg.sources.base import Chunk

Purpose = Literal["learn", "predict", "either"]  # "either" learns from records with a target.


class Labelled(NamedTuple):
    positions: Array  # Each record's, among the labels.
    labels: list[str | None]

    @property
    def missing(self) -> Array:
        return np.array([label is None for label in self.labels]).take(self.positions)

    def crossed(self, other: "Labelled") -> "Labelled":
        count = len(other.labels)
        keys = self.positions.astype(np.int64) * count + other.positions
        distinct, positions = np.unique(keys, return_inverse=True)
        pairs = (
            (self.labels[key // count], other.labels[key % count]) for key in distinct.tolist()
        )
        return Labelled(positions, [a and b and a + JOIN + b for a, b in pairs])


@dataclass
class Batch:
    memory: Array
    table: Array  # As in `kernels.online_layout`, but for the places and any logistic target.
    weights: Array  # A view of its row.
    place: Callable[[int], str]
    factors: list[Labelled] = field(default_factory=list)
    classes: Labelled | None = None
    missing: dict[str, Array] = field(default_factory=dict)  # Which records lack each column.
    unlabelled: Array | None = None  # Which records lack the target.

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
        outcome = [] if purpose == "predict" else [recipe.target]
        self._weights = recipe.weights if outcome else None
        labels = [*recipe.categories, *(outcome if self._logistic else [])]
        plain = [
            *recipe.numbers,
            *([] if self._logistic else outcome),
            *filter(None, [self._weights]),
        ]
        catalog = Catalog(data, recipe.derive, recipe.kinds)
        catalog.ancestry(labels + plain)
        self._columns = Columns(catalog)
        needs = [need for name in plain for need in self._columns.needs(name)]
        needs += [need for name in labels for need in self._columns.needs(name, as_label=True)]
        self.needs = tuple(dict.fromkeys(needs))

    def read(self, chunk: Chunk, has_means: bool, spent: Batch | None = None) -> Batch:
        """`has_means` says whether the learner has anything to fill a gap with.

        A `spent` batch lends its memory, as touching fresh pages costs more than filling them.
        """
        recipe, cells = self._design.recipe, Cells(self._columns, chunk)
        count = len(recipe.numbers)
        height = count + len(self._design.factors) + 3
        fits = spent is not None and len(spent.memory) >= height * chunk.rows
        memory = spent.memory if spent and fits else np.empty(height * chunk.rows)
        table = memory[: height * chunk.rows].reshape(height, -1)
        batch = Batch(memory, table, table[count + 1], chunk.place)
        for row, name in zip(table, recipe.numbers, strict=False):
            row[:] = as_floats(cells.get(name))
        table[count], batch.weights[:] = 0.0, PREDICT
        if self._purpose != "predict":
            self._read_outcome(cells, batch, table[count])

        categories = [self._labelled(cells, name, self._fills) for name in recipe.categories]
        for name, category in zip(recipe.categories, categories, strict=True):
            batch.skip(name, category.missing)
        crossed = self._design.factors[len(categories) :]
        batch.factors = categories + [categories[a].crossed(categories[b]) for a, b in crossed]

        values = table[: count + 1]
        if not -self._limit <= values.min(initial=0) <= values.max(initial=0) <= self._limit:
            self._screen(batch, values, has_means)
        return batch

    def _read_outcome(self, cells: Cells, batch: Batch, y: Array) -> None:
        target = self._design.recipe.target
        if self._logistic:
            batch.classes = self._labelled(cells, target, fills=False)
            absent = batch.classes.missing
        else:
            y[:] = as_floats(cells.get(target))
            y[absent := np.isnan(y)] = 0.0
        weights = batch.weights
        weights[:] = as_floats(cells.get(self._weights)) if self._weights else 1.0
        if self._purpose == "either":
            weights[absent] = PREDICT
        if self._weights:
            wrong = ((weights < LIGHTEST) & (weights != 0)) | (weights > HEAVIEST)
            reason = f"is not allowed; a weight is zero, or from {LIGHTEST:g} to {HEAVIEST:g}"
            batch.refuse(self._weights, wrong, weights, reason)
            batch.skip(self._weights, np.isnan(weights))
        if self._purpose == "learn":
            batch.skip(target, absent)
        batch.unlabelled = absent

    def _labelled(self, cells: Cells, name: str, fills: bool) -> Labelled:
        positions, distinct = factorize(cells.get(name, as_label=True))
        labels, blank = as_labels(as_series(distinct)), BLANK if fills else None
        return Labelled(positions, [*(label or blank for label in labels), blank])

    def _screen(self, batch: Batch, values: Array, has_means: bool) -> None:
        names, gaps = [*self._design.recipe.numbers, self._design.recipe.target], np.isnan(values)
        for name, column in zip(names, values, strict=True):
            reason = f"is out of range; the limit is {self._limit:g}"
            batch.refuse(name, np.abs(column) > self._limit, column, reason)
        if self._fills and has_means:
            return
        if self._fills:  # The first complete record gives the means.
            complete = np.append(~gaps.any(axis=0) & (batch.weights > 0), True)
            gaps[:, complete.argmax() :] = False
        for name, missing in zip(names, gaps, strict=True):
            batch.skip(name, missing)
