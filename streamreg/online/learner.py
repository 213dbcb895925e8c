"""A learner whose columns are known: it takes batches through the kernel."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import learn_rows
from streamreg.kernels.online_layout import PREDICT
from streamreg.online import classes, prior
from streamreg.online.cells import as_chunk
from streamreg.online.history import History
from streamreg.online.levels import NEW, Arrival, Levels
from streamreg.online.reader import Batch, Labelled, Purpose, Reader
from streamreg.online.records import Record, RecordSchema
from streamreg.online.state import State
from streamreg.passes.accumulators.statistics import Tally
from streamreg.settings import Settings
from streamreg.sources.cleaning import Notation
from streamreg.terms.columns import Schema
from streamreg.terms.design import Design
from streamreg.terms.recipe import Recipe


@dataclass
class Unlearned:
    """The records that were seen but taught nothing."""

    skipped: int = 0
    weightless: int = 0
    unlabelled: int = 0
    missing: dict[str, int] = field(default_factory=dict)

    def add(self, batch: Batch) -> None:
        predicted = batch.weights == PREDICT
        unlabelled = int(np.count_nonzero(predicted & batch.unlabelled))
        self.skipped += len(batch.skipped)
        self.unlabelled += unlabelled
        self.weightless += int(np.count_nonzero(predicted)) - unlabelled
        lacking = {name: int(np.count_nonzero(rows)) for name, rows in batch.missing.items()}
        self.missing = dict(Counter(self.missing) + Counter(lacking))

    def tally(self, learned: int) -> Tally:
        tally = Tally()
        tally.rows, tally.weightless = learned + self.weightless, self.weightless
        tally.skipped, tally.missing = self.skipped, dict(sorted(self.missing.items()))
        return tally


class Learner:
    def __init__(self, recipe: Recipe, settings: Settings) -> None:
        self.settings = settings
        self.design = Design.plan(recipe, settings)
        self.levels = Levels(self.design)
        self.state = State(self.design, settings, self.levels)
        self.classes = list(recipe.classes)  # Those seen so far.
        exact = settings.solver == "exact"
        self.history = History(self.state, self.levels, settings.half_life) if exact else None
        self._record_readers: dict[Purpose, Reader] = {}

    @classmethod
    def plan(cls, data: Schema, settings: Settings) -> Self:
        recipe = Recipe.plan(data, settings)
        if settings.features is None and not (recipe.numbers or recipe.categories):
            raise DataError(f"{data.name} has no features to learn {recipe.target!r} from.")
        return cls(recipe, settings)

    def reader(self, data: Schema, purpose: Purpose) -> Reader:
        return Reader(data, self.design, self.settings, purpose, self.state.limit)

    def record_reader(self, purpose: Purpose) -> Reader:
        if purpose not in self._record_readers:
            recipe = self.design.recipe
            stored = {n: kind for n, kind in recipe.kinds.items() if n not in recipe.derive}
            self._record_readers[purpose] = self.reader(RecordSchema(stored), purpose)
        return self._record_readers[purpose]

    def read(self, records: Sequence[Record], purpose: Purpose) -> Batch:
        reader = self.record_reader(purpose)
        chunk = as_chunk(records, reader.needs, Notation.of(self.settings))
        return reader.read(chunk, self.state.rows > 0)

    def run(self, batch: Batch) -> Array:
        """Predict each record, and then learn from it. An error comes before any change."""
        table, seen, swap = batch.table, self.classes, None
        if batch.classes:
            seen, swap = classes.encode(batch, seen, self.design.recipe.target)
        self._place_levels(batch)
        self.classes = seen
        if swap is None:
            return self._learn(table)
        before = self._learn(table[:, :swap].copy())
        self.state.swap_classes()
        return np.append(before, self._learn(table[:, swap:].copy()))

    def rebuild(self) -> None:
        assert self.history
        prior.rebuild(self.state, self.history, self.levels, self.settings.half_life)

    def _learn(self, table: Array) -> Array:
        start = 0
        while start < table.shape[1]:
            stop = learn_rows(table, self.state.array, self.state.layout, start)
            assert stop != start, "the reader lets through only what the kernel accepts"
            if self.history:
                self.history.add(table[:, start : abs(stop)])
            if stop < 0:
                self.rebuild()
            start = abs(stop)
        predictions: Array = table[-1]
        return predictions

    def _place_levels(self, batch: Batch) -> None:
        """Write the levels' places into the table, after admitting those about to be learned."""
        if not batch.factors:
            return
        learned, arrivals = np.flatnonzero(batch.weights > 0), []
        for factor, column in enumerate(batch.factors):
            met = Labelled(column.positions.take(learned), column.labels)
            new = self.levels.find(factor, column.labels) == NEW
            firsts = met.firsts(among=new.take(met.positions)).items()
            arrivals += [Arrival(self.state.rows + 1 + k, factor, label) for label, k in firsts]
        self.levels.admit(sorted(arrivals), self.settings)
        self.state.reserve(self.levels.end)
        for factor, (positions, labels) in enumerate(batch.factors):
            batch.places[factor] = self.levels.find(factor, labels).take(positions)
