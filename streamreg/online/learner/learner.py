"""A learner whose columns are known: it takes batches through the kernel."""

import copy
import logging
import math
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.families import family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.online import layout as at
from streamreg.kernels.online.records import put_codes
from streamreg.online.learner import checks
from streamreg.online.learner.batch import Batch, Purpose
from streamreg.online.learner.classes import Classes, TwoClasses, arrivals, swap_classes
from streamreg.online.learner.least_squares import LeastSquares
from streamreg.online.learner.multinomial import ClassStates
from streamreg.online.learner.state import MOST_EXACT_TERMS, State
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.records import Record, RecordSchema, as_chunk
from streamreg.terms.columns import Schema
from streamreg.terms.design import Design
from streamreg.terms.encoder import Encoder
from streamreg.terms.levels import Levels
from streamreg.terms.recipe import Recipe

_log = logging.getLogger("streamreg")


class Learner:
    """If `automatic`, least squares hands over to sgd once its terms are too many.

    `guessed` says that the columns' kinds are those of a single record.
    """

    def __init__(
        self,
        recipe: Recipe,
        settings: Settings,
        automatic: bool,
        guessed: bool = False,
        levels: Sequence[Levels] | None = None,
    ) -> None:
        # The kernel fills gaps, with the means so far; and the classes may still be arriving.
        fill = dict.fromkeys(recipe.numbers, np.nan) if settings.missing == "mean" else None
        self.design = design = Design(recipe.replace(fill=fill, classes=()))
        if automatic and (recipe.bags or (design.width > MOST_EXACT_TERMS and levels is None)):
            settings = _by_sgd(settings)
        _refuse_unlearnable(design.recipe, settings)
        self.settings, self.automatic, self.guessed = settings, automatic, guessed
        self.levels = list(map(Levels, levels)) if levels else design.empty_levels()
        family = family_for(settings)
        self.state = (
            ClassStates(design, settings)
            if family.per_class
            else State(design, settings, automatic)
        )
        self.classes: Classes | None = None
        if family.classifies:
            kind = Classes if family.per_class else TwoClasses
            self.classes = kind(recipe.classes, recipe.target, settings.positive)
        self.state.reserve(self.levels)
        self._reserve_classes()
        self.least_squares = LeastSquares(self.state) if self.state.exact else None
        self.switched_at: int | None = None  # The row count at which sgd took over.
        self.runs = 0  # Any run may move the level indexes in memory, which the fast path watches.
        guessable = {factor.column for factor in recipe.factors if factor.reads_labels}
        self.inferred = [  # The factors that are categories without the user's saying so.
            factor
            for factor, name in enumerate(recipe.categories)
            if name in guessable and not find_column(name, settings.categorical)
        ]
        self._record_encoders: dict[Purpose, Encoder] = {}

    @classmethod
    def plan(cls, data: Schema, settings: Settings, automatic: bool) -> Self:
        recipe = Recipe.plan(data, settings.replace(solver="sgd") if automatic else settings)
        if settings.features is None and not recipe.terms:
            raise DataError(f"{data.name} has no features to learn {recipe.target!r} from.")
        return cls(recipe, settings, automatic, guessed=isinstance(data, RecordSchema))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_record_encoders": {}}

    def copy(self, spare: Sequence[Array] = ()) -> Self:
        """A copy to read while this one goes on learning. The two share their level indexes."""
        other = copy.copy(self)
        other.state = self.state.copy(self.sizes, iter(spare))
        other.classes = copy.copy(self.classes)
        other.least_squares = self.least_squares and self.least_squares.copy(other.state)
        return other

    def spare_tables(self) -> list[Array]:
        """Memory for `copy`, with room to grow. Another thread may make it while this one learns.

        It is written to now, as the first write to a page takes ten times as long as a copy.
        """
        sizes = [self.sizes[block.factor] for block in self.state.blocks] * len(self.state.members)
        return [np.ones((size + size // 32, at.FIELDS)) for size in sizes]

    @property
    def rows(self) -> int:
        return self.state.rows

    @property
    def class_names(self) -> tuple[str, ...]:
        """Those of a multinomial learner's columns, or two with the positive one last."""
        return self.classes.names if self.classes else ()

    @property
    def members(self) -> list[State]:
        """The state of each score: one, or one for each class so far, in order of arrival."""
        return self.state.members[: max(1, int(self.state.scalars[at.CLASSES]))]

    @property
    def sizes(self) -> list[int]:
        return self.design.sizes(self.levels)

    def encoder(self, data: Schema, purpose: Purpose) -> Encoder:
        part: Any = "unlabelled" if purpose == "predict" else "all"
        classes = self.classes.index if self.classes else None
        return Encoder(data, self.design, self.settings, part, self.levels, classes=classes)

    def record_encoder(self, purpose: Purpose) -> Encoder:
        if purpose not in self._record_encoders:
            recipe = self.design.recipe
            stored = {n: kind for n, kind in recipe.kinds.items() if n not in recipe.derive}
            self._record_encoders[purpose] = self.encoder(RecordSchema(stored), purpose)
        return self._record_encoders[purpose]

    def read(
        self, records: Sequence[Record], purpose: Purpose, notation: Notation | None = None
    ) -> Batch:
        encoder = self.record_encoder(purpose)
        chunk = as_chunk(records, encoder.needs, notation or Notation.of(self.settings))
        return Batch(encoder, chunk, purpose, self.state)

    def run(self, batch: Batch) -> Array:
        """Predict each record, and then learn from it. An error comes before any change.

        A multinomial learner gives a column for each class, which is NaN before its arrival.
        """
        self.runs += 1
        sizes, swap = list(map(len, self.levels)), None
        known = len(self.classes.arrived) if self.classes else 0
        try:
            if self.classes and batch.marked.classes:
                swap = self.classes.code(batch, batch.marked.classes, batch.weights > 0)
            self._code_levels(batch)
            self._reserve_classes()
        except DataError:
            for levels, size in zip(self.levels, sizes, strict=True):
                levels.truncate(size)
            if self.classes:
                self.classes.truncate(known)
            raise
        if self.classes and isinstance(self.state, ClassStates):
            batch.make_room(self.state.class_room)
            self.state.run_classes(batch.records, batch.scores)
            return np.take(batch.scores, self.classes.order, axis=1)
        self._learn(batch.records[:swap])
        if swap is not None:
            swap_classes(self.state)
            self._learn(batch.records[swap:])
        return batch.predictions

    def check_arrivals(self, factor: int, known: int, codes: Array, rows: Array) -> None:
        """Check a category's new levels, which came in this order at these row counts."""
        name, levels = self.design.recipe.categories[factor], self.levels[factor]
        if self.guessed and known < checks.FIRST_LEVELS:
            new = map(levels.label, codes[: checks.FIRST_LEVELS - known])
            checks.refuse_numbers(name, map(levels.label, range(known)), new)
        if not self.settings.features:
            checks.refuse_identifier(name, known + 1 + np.arange(len(codes)), rows)

    def safe_codes(self) -> tuple[int, float]:
        """The range of new levels' codes that `check_arrivals` is now sure to accept."""
        most = math.inf if self.settings.features else checks.MOST_LEVELS_A_ROW * self.state.rows
        return checks.FIRST_LEVELS * self.guessed, most

    def make_room(self) -> None:
        """Grow the state for the levels that have been added, or refuse them if too many."""
        settings = self.settings.replace(solver="sgd") if self.automatic else self.settings
        self.design.check_size(list(map(len, self.levels)), settings)
        self.state.reserve(self.levels)

    def rebuild(self) -> None:
        """Rebuild least squares when the kernel asks, and switch to sgd if it is too large."""
        assert self.least_squares
        self.least_squares.rebuild()
        if self.state.is_full:
            self.least_squares.hand_over()
            self.settings = _by_sgd(self.settings)
            self.least_squares, self.switched_at = None, self.state.rows
            _log.info("%s", self.about_switch)

    @property
    def about_switch(self) -> str:
        return (
            f"After {self.switched_at:,} rows it had over {MOST_EXACT_TERMS} terms, and went on by "
            "sgd, which is far faster with so many. Set solver to exact to prevent that."
        )

    def _learn(self, records: Array) -> None:
        while len(records):
            stop = self.state.run(records)
            assert stop, "a batch lets through only what the kernel accepts"
            if self.least_squares:
                self.least_squares.add(records[: abs(stop)])
            if stop < 0:
                self.rebuild()
            records = records[abs(stop) :]

    def _code_levels(self, batch: Batch) -> None:
        if not self.state.blocks:
            return
        sizes, learned = list(map(len, self.levels)), batch.weights > 0
        batch.rows = batch.encoder.coded(batch.marked, discover=True, usable=learned)
        codes = batch.rows.codes
        least, most = self.safe_codes()
        for factor in self.inferred:
            known, size = sizes[factor], len(self.levels[factor])
            if size > known and (known < least or size > most):
                new, firsts = arrivals(codes[factor][learned], known)
                self.check_arrivals(factor, known, new, self.state.rows + 1 + firsts)
        self.make_room()
        put_codes(codes, batch.records, self.state.codes.start)
        self.state.attach(batch.records, batch.rows.bags)

    def _reserve_classes(self) -> None:
        if self.classes and isinstance(self.state, ClassStates):
            self.state.reserve_classes(len(self.classes.arrived), self.levels)


def _by_sgd(settings: Settings) -> Settings:
    return settings.replace(solver="sgd", se="classical", cluster=())


def _refuse_unlearnable(recipe: Recipe, settings: Settings) -> None:
    if recipe.bags and settings.solver == "exact":
        raise UsageError("Online, bags and hash_bits need solver: sgd.", "solver")
    for names in recipe.products() if recipe.hash_bits and recipe.fill else ():
        if {*names} & {*recipe.numbers} and {*names} - {*recipe.numbers}:
            raise UsageError(
                f"Online, missing: mean cannot fill a gap in the hashed term {'*'.join(names)}. "
                "Fill it with derive and coalesce.",
                "missing",
            )
