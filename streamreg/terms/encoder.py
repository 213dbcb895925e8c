"""From a chunk's cells to encoded rows."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.kernels.terms import MISSING, UNSEEN
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Column, Kind
from streamreg.terms.columns import Catalog, Cells, Columns, Schema
from streamreg.terms.design import Design
from streamreg.terms.expressions import Expression
from streamreg.terms.levels import BLANK, Lookup, Vocabulary, cross
from streamreg.terms.numbers import readable
from streamreg.terms.rows import UNWEIGHTED, Draw, Rows, uniform
from streamreg.terms.selection import Selection
from streamreg.terms.values import as_group_keys, as_series

Part = Literal["training", "holdout", "all", "unlabelled"]
Levels = Sequence[Sequence[str]]

FILE_BIT = 40  # A row's identity is its file's position above this bit, and its number below.


class Encoder:
    """Encodes one part of the rows of some data by a design.

    Without `levels` it discovers them, until `settle` is called. The part "unlabelled" is for
    predicting: it needs no target, and keeps every row, with NaN or MISSING for what is missing.
    """

    def __init__(
        self,
        data: Schema,
        design: Design,
        settings: Settings,
        part: Part,
        levels: Levels | None = None,
        keep: Sequence[str] = (),
    ) -> None:
        self.design, self.part = design, part
        self.settings = settings.replace(scheduler=None)  # An encoder is sent to workers.
        self.discovering = levels is None
        self.vocabularies = [Vocabulary(labels) for labels in levels or [()] * len(design.factors)]
        recipe = design.recipe
        catalog = Catalog(data, recipe.derive, recipe.kinds)
        splits = part in ("training", "holdout")
        self._where = catalog.condition(settings.where, "where")
        self._held = catalog.condition(settings.holdout_where if splits else None, "holdout_where")
        self._split_by = settings.split_by if splits else None
        self._groups = [name for name in (*settings.cluster, self._split_by) if name and splits]
        self._outcome = [] if part == "unlabelled" else [recipe.target]
        self._weights = [recipe.weights] if recipe.weights and self._outcome else []
        self._classes = Vocabulary(recipe.classes)
        self._keep = {name: (catalog.stored(name), Kind.RAW) for name in keep}

        labels = [*recipe.categories, *self._groups, *(self._outcome if recipe.classes else [])]
        plain = [*recipe.numbers, *self._weights, *([] if recipe.classes else self._outcome)]
        plain += [name for test in (self._where, self._held) if test for name in test.columns]
        self._columns = Columns(catalog, plain, labels)
        self.needs = tuple(dict.fromkeys([*self._columns.needs, *self._keep.values()]))

    @property
    def levels(self) -> list[list[str]]:
        return [list(vocabulary.labels) for vocabulary in self.vocabularies]

    def adopt(self, levels: Levels) -> list[Array]:
        """Learn the levels that another process numbered, and map its codes to ours."""
        return [own.add(labels) for own, labels in zip(self.vocabularies, levels, strict=True)]

    def settle(self) -> list[Array]:
        """End discovery: sort the levels, and map the codes used so far to the final ones."""
        self.discovering = False
        return [vocabulary.sort() for vocabulary in self.vocabularies]

    def encode(self, chunk: Chunk) -> Rows:
        recipe, labelled = self.design.recipe, self.part != "unlabelled"
        cells = Cells(self._columns, chunk)
        keys = self._keys(cells, chunk)
        strict = self.settings.missing == "error" and labelled
        selection = Selection(chunk, self._choose(cells, keys), strict)
        keys = selection.pick(keys)

        weights = self._weigh(cells, selection)
        columns = {name: readable(cells.get(name)) for name in recipe.numbers}
        columns[recipe.target] = (
            self._target(cells, selection) if labelled else np.zeros(chunk.rows)
        )
        numbers = selection.numbers(columns, recipe.fill or {}, not labelled, weights)
        lookups = [self._look_up(cells, selection, f) for f in range(len(recipe.categories))]
        for name, hashes in zip(self._groups, keys[1:], strict=True):
            selection.note_missing(name, hashes == 0)

        usable, left_out = selection.usable(weights)
        usable = usable if labelled else None
        codes = np.empty((len(self.vocabularies), len(selection)), np.int32)
        for f, lookup in enumerate(lookups):
            if self.discovering:
                lookup.discover(usable)
            codes[f] = lookup.codes
        rows = Rows(numbers, codes, weights, keys)
        rows = rows if usable is None else rows.at(usable)
        self._cross(rows.codes)
        kept = self._kept(chunk, selection.chosen)
        return Rows(rows.numbers, rows.codes, rows.weights, rows.keys, left_out, kept)

    def _keys(self, cells: Cells, chunk: Chunk) -> Array:
        first = (chunk.file << FILE_BIT) + chunk.first_row
        identity = np.arange(first, first + chunk.rows, dtype=np.uint64)
        groups = [as_group_keys(cells.get(name, as_label=True)) for name in self._groups]
        return np.stack([identity, *groups]) if groups else identity[None]

    def _weigh(self, cells: Cells, selection: Selection) -> Array:
        if not self._weights:
            return UNWEIGHTED
        (name,) = self._weights
        weights = selection.numbers({name: readable(cells.get(name))}, {}, blank=True)[0]
        selection.refuse(name, weights < 0, "a weight cannot be negative", weights)
        return weights

    def _kept(self, chunk: Chunk, chosen: Array | None) -> pl.DataFrame | None:
        if not self._keep:
            return None
        kept = pl.DataFrame({name: as_series(chunk.columns[at]) for name, at in self._keep.items()})
        return kept if chosen is None else kept[chosen]

    def _choose(self, cells: Cells, keys: Array) -> Array | None:
        """The positions of the rows that belong to this part, or None for all."""
        wanted = _holds(cells, self._where) if self._where else None
        if self.settings.holds_out and self.part in ("training", "holdout"):
            if self._held:
                held = _holds(cells, self._held)
            else:
                draws = uniform(keys[-1 if self._split_by else 0], self.settings.seed, Draw.HOLDOUT)
                held = draws < self.settings.holdout
            own = held if self.part == "holdout" else ~held
            wanted = own if wanted is None else wanted & own
        return None if wanted is None or wanted.all() else np.flatnonzero(wanted)

    def _target(self, cells: Cells, selection: Selection) -> Column:
        recipe = self.design.recipe
        if not recipe.classes:
            return readable(cells.get(recipe.target))
        codes = self._classes.look_up(cells.get(recipe.target, as_label=True)).codes
        reason = "a logistic target has two values, and this is neither {!r} nor {!r}"
        selection.refuse(
            recipe.target, selection.pick(codes) == UNSEEN, reason.format(*recipe.classes)
        )
        return np.where(codes < 0, np.nan, codes)

    def _look_up(self, cells: Cells, selection: Selection, factor: int) -> Lookup:
        recipe = self.design.recipe
        name = recipe.categories[factor]
        blank = None if recipe.fill is None else BLANK
        column = cells.get(name, as_label=True)
        lookup = self.vocabularies[factor].look_up(column, blank, selection.chosen)
        if not lookup.complete:
            codes = lookup.codes
            selection.note_missing(name, codes == MISSING)
            if not self.discovering and (count := int(np.count_nonzero(codes == UNSEEN))):
                selection.unseen[name] = count
        return lookup

    def _cross(self, codes: Array) -> None:
        """Fill in the codes of the factors that are pairs of categories."""
        vocabularies = self.vocabularies
        for f, parts in enumerate(self.design.factors):
            if len(parts) == 2:
                both = [vocabularies[part] for part in parts]
                codes[f] = cross(
                    vocabularies[f], both, codes[parts[0]], codes[parts[1]], self.discovering
                )
        if self.discovering:
            self.design.check_size([len(labels) for labels in vocabularies], self.settings)


def _holds(cells: Cells, condition: Expression) -> Array:
    truths = cells.evaluate(condition)
    return (truths.fill_null(False) if truths.has_nulls() else truths).to_numpy()
