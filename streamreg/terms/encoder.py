"""From a chunk's cells to encoded rows: for fits, predictions, comparisons and streams alike."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Literal, NamedTuple

import numpy as np
import polars as pl

from streamreg.errors import DataError
from streamreg.families import Family, family_for
from streamreg.kernels.compiler import Array
from streamreg.kernels.levels import MISSING, UNSEEN
from streamreg.settings import Settings
from streamreg.sources.base import Chunk, Column, Kind
from streamreg.sources.values import as_floats, as_group_keys, as_labels, as_series, bits_of
from streamreg.terms.bags import Bagged
from streamreg.terms.columns import Catalog, Cells, Columns, Schema
from streamreg.terms.design import Design
from streamreg.terms.expressions import Expression
from streamreg.terms.groups import Grouping
from streamreg.terms.hashing import Hasher
from streamreg.terms.levels import BLANK, Levels, Lookup, cross
from streamreg.terms.marks import Marks, Preview
from streamreg.terms.numbers import readable
from streamreg.terms.rows import (
    NO_OFFSET,
    UNWEIGHTED,
    Draw,
    LeftOut,
    Rows,
    consecutive,
    identities_at,
    uniform,
)

Part = Literal["training", "holdout", "all", "unlabelled"]

_UNGROUPED = Grouping()
OFFSET = "(offset)"  # What messages call it.
FILE_BIT = 40  # A row's identity is its file's position above this bit, and its number below.


class Marked(NamedTuple):
    """Every row of a part, complete or not. `Encoder.coded` gives the rows their codes and bags."""

    rows: Rows
    marks: Marks
    categories: list[Lookup]
    bags: list[tuple[Bagged, Lookup]]
    classes: Lookup | None  # Of a classifier's target.
    groups: Sequence[list[Lookup]]  # For each grouping.


class Encoder:
    """Encodes one part of the rows of some data by a design.

    Without `levels` it discovers them, until `settle` is called. The part "unlabelled" is for
    predicting: it needs no target, and keeps every row, with NaN or MISSING for what is missing.
    `classes` stands in for the recipe's, while those are still arriving. After the design's
    levels come those of the recipe's grouping, and last those of any further `grouping`.
    """

    def __init__(
        self,
        data: Schema,
        design: Design,
        settings: Settings,
        part: Part,
        levels: Sequence[Levels] | None = None,
        keep: Sequence[str] = (),
        classes: Levels | None = None,
        grouping: Grouping = _UNGROUPED,
    ) -> None:
        self.design, self.part, recipe = design, part, design.recipe
        self.settings = settings.replace(scheduler=None)  # An encoder is sent to workers.
        self._family = family_for(settings)
        self.gapless = False  # Set once a pass has found no gap, so that later ones need not look.
        self.hasher = Hasher(recipe) if recipe.hash_bits else None
        self.levels, self._groupings = list(levels or ()), (recipe.grouping, grouping)
        self._settled = len(self.levels)  # How many of `levels` are complete.
        self._of_terms = 0 if recipe.hash_bits else len(design.factors)
        self._ends = list(accumulate((own.size for own in self._groupings), initial=self._of_terms))
        self.discovering = self._settled < self._ends[-1]
        self.levels += [Levels() for _ in range(self._ends[-1] - self._settled)]
        catalog = Catalog(data, recipe.derive, recipe.kinds)
        splits = part in ("training", "holdout")
        self._where = catalog.condition(settings.where, "where")
        self._held = catalog.condition(settings.holdout_where if splits else None, "holdout_where")
        self._offset = catalog.offset(recipe.offset)
        # With the identity link, a solver can fit what the offset leaves of the target.
        self._takes_offset_off = part == "training" and self._family.score_name is None
        self._groups = [name for name in (*settings.cluster, settings.split_by) if name and splits]
        outcome = [] if part == "unlabelled" else [recipe.target]
        self._weights = recipe.weights if outcome else None
        self._classes = Levels(recipe.classes) if recipe.classes else classes
        self._keep = {name: (catalog.stored(name), Kind.RAW) for name in keep}

        labels = [factor.column for factor in recipe.factors if factor.reads_labels]
        labels += [*self._groups, *recipe.grouping.columns, *grouping.columns]
        plain = [factor.column for factor in recipe.factors if not factor.reads_labels]
        plain += filter(None, [self._weights])
        (plain if self._classes is None else labels).extend(outcome)
        expressions = filter(None, (self._where, self._held, self._offset))
        plain += [name for expression in expressions for name in expression.columns]
        self._columns = Columns(catalog, plain, labels)
        self.needs = tuple(dict.fromkeys([*self._columns.needs, *self._keep.values()]))

    def adopt(self, levels: Sequence[Levels]) -> list[Array]:
        """Learn the levels that another process numbered, and map its codes to ours."""
        return list(map(Levels.add, self.levels, levels))

    def settle(self) -> list[Array]:
        """End discovery: sort the levels, and map the codes used so far to the final ones."""
        arrived, self.discovering = self.levels, False
        pairs = [(own, np.arange(len(own), dtype=np.int32)) for own in arrived[: self._settled]]
        pairs += [own.renumbered() for own in arrived[self._settled :]]
        self.levels = [own for own, _ in pairs]
        return [codes for _, codes in pairs]

    def encode(self, chunk: Chunk, preview: Preview | None = None) -> Rows:
        """The complete rows that weigh something; for predicting, all the rows."""
        marked = self.mark(chunk, preview)
        marks, (usable, skipped, weightless) = marked.marks, self._judge(marked)
        finds_terms = self.discovering and self._settled < self._of_terms
        rows = self.coded(marked, finds_terms, usable)
        if finds_terms:
            self.design.check_size(list(map(len, self.levels[: self._of_terms])), self.settings)
        for grouping, end, lookups in zip(
            self._groupings, self._ends[1:], marked.groups, strict=True
        ):
            if lookups:
                discover = self.discovering and self._settled < end
                codes = grouping.codes(lookups, marks, self.levels[:end], discover, usable)
                rows = replace(rows, group_codes=rows.group_codes + codes)
        rows = rows if usable is None else rows.at(np.flatnonzero(usable))
        left_out = LeftOut(skipped, marks.missing, marks.unseen, weightless, chunk.notes)
        return replace(rows, left_out=left_out, kept=self._kept(chunk, marks.chosen))

    def _judge(self, marked: Marked) -> tuple[Array | None, int, int]:
        """Which rows to keep (None for all), how many are incomplete, and how many weigh zero."""
        marks, weights, labelled = marked.marks, marked.rows.weights, self.part != "unlabelled"
        has_new_class = self.design.recipe.target in marks.unseen
        if not (marks.gaps or has_new_class or len(weights)):
            return None, 0, 0
        incomplete = marks.lacking(marks.gaps)
        if marks.gaps and labelled and self.settings.missing == "error":
            about = marks.about_gap(int(incomplete.argmax()))
            raise DataError(f"{about}, and missing is set to error.")
        if marked.classes and has_new_class:
            incomplete |= marks.pick(marked.classes.codes) == UNSEEN
        unusable = incomplete | (weights == 0) if len(weights) else incomplete
        skipped, lost = int(np.count_nonzero(incomplete)), int(np.count_nonzero(unusable))
        return ~unusable if lost and labelled else None, skipped, lost - skipped

    def mark(self, chunk: Chunk, preview: Preview | None = None) -> Marked:
        """Read the rows of this part, and mark their gaps. This changes nothing."""
        recipe, cells = self.design.recipe, Cells(self._columns, chunk)
        first = int((chunk.file << FILE_BIT) + chunk.first_row)
        groups = {name: as_group_keys(cells.get(name, as_label=True)) for name in self._groups}
        chosen = self._choose(cells, groups, first, chunk.rows)
        marks = Marks(chunk, chosen, recipe.column_of)

        inputs = {
            name: values
            for factor in recipe.factors
            for name, values in zip(factor.inputs, factor.read(cells), strict=True)
        }
        weights, (y, classes) = self._weigh(cells, marks), self._target(cells, marks, chunk.rows)
        offset = NO_OFFSET
        if self._offset:
            added = as_floats(cells.evaluate(self._offset))
            _refuse_infinite_offset(recipe.offset, added, chunk, marks)
            offset = marks.numbers({OFFSET: readable(added)}, {}, blank=True)[0]
            if self._takes_offset_off:
                y, offset = as_floats(y) - np.nan_to_num(added), NO_OFFSET
        columns = {name: readable(inputs[name]) for name in recipe.numbers} | {recipe.target: y}
        if self.gapless:
            numbers = marks.unchecked_numbers(columns)
        else:
            fill, keep_gaps = recipe.fill or {}, self.part == "unlabelled"
            numbers = marks.numbers(columns, fill, keep_gaps, weights, preview)
        if self.part != "unlabelled" and self._family.targets != Family.targets:
            wrong = ~(self._family.accepts(numbers[-1]) | marks.lacking([recipe.target]))
            marks.refuse(recipe.target, wrong, f"is not {self._family.targets}", numbers[-1])
        blank = None if recipe.fill is None else BLANK
        categories = [
            levels.look_up(inputs[name], blank, marks.chosen)
            for name, levels in zip(recipe.categories, self.levels, strict=False)
        ]
        for name, lookup in zip(recipe.categories, categories, strict=True):
            if not lookup.complete:
                marks.mark_gaps(name, lookup.codes == MISSING)
        groups = {name: marks.pick(keys) for name, keys in groups.items()}
        for name, keys in groups.items():
            marks.mark_gaps(name, keys == 0)
        codes = np.empty((self.design.first_bag, len(marks)), np.int32)
        hashed = (self.hasher.entries(inputs, numbers, marks),) if self.hasher else ()
        bags, of_bags = [], self.levels[len(codes) : self._of_terms]  # Hashed terms have none.
        for name, levels in zip(recipe.bags, of_bags, strict=False):
            bag = Bagged.read(name, inputs[name], marks)
            bags.append((bag, levels.look_up(bag.keys)))
        identities = first if chosen is None else identities_at(first, chosen)
        rows = Rows(numbers, codes, weights, identities, hashed, groups, offset=offset)
        ends = zip(self._groupings, self._ends[1:], strict=True)
        grouped = [grouping.look_up(cells, marks, self.levels[:end]) for grouping, end in ends]
        return Marked(rows, marks, categories, bags, classes, grouped)

    def coded(self, marked: Marked, discover: bool, usable: Array | None = None) -> Rows:
        """The rows with their codes. New levels are added, if asked, from the `usable` rows."""
        codes, levels = marked.rows.codes, self.levels
        for f, parts in enumerate(self.design.factors[: len(codes)]):
            if len(parts) == 1:
                lookup = marked.categories[f]
            else:
                lookup = cross(levels[f], [levels[part] for part in parts], codes[[*parts]])
            if discover:
                lookup.discover(usable)
            elif not lookup.complete:
                self._count_unseen(marked, f, lookup.codes)
            codes[f] = lookup.codes
        if not marked.bags:
            return marked.rows
        for bag, lookup in marked.bags if discover else ():
            lookup.discover(bag.counting(usable))
        return replace(marked.rows, bags=tuple(bag.entries(own.codes) for bag, own in marked.bags))

    def _count_unseen(self, marked: Marked, factor: int, codes: Array) -> None:
        """A combination of levels counts only if each of them is known."""
        unseen, parts = codes == UNSEEN, self.design.factors[factor]
        if len(parts) > 1:
            unseen &= marked.rows.codes[[*parts]].min(axis=0) >= 0
        if count := int(np.count_nonzero(unseen)):
            marked.marks.unseen["*".join(self.design.categories(factor))] = count

    def _choose(
        self, cells: Cells, groups: dict[str, Array], first: int, rows: int
    ) -> Array | None:
        """The positions of the rows that belong to this part, or None for all.

        A holdout is drawn by the keys of `split_by`, or else by identities, from the `first` on.
        """
        wanted = _holds(cells, self._where) if self._where else None
        if self.settings.holds_out and self.part in ("training", "holdout"):
            if self._held:
                held = _holds(cells, self._held)
            else:
                split_by = self.settings.split_by
                keys = groups[split_by] if split_by else consecutive(first, rows)
                held = uniform(keys, self.settings.seed, Draw.HOLDOUT) < self.settings.holdout
            own = held if self.part == "holdout" else ~held
            wanted = own if wanted is None else wanted & own
        return None if wanted is None or wanted.all() else np.flatnonzero(wanted)

    def _weigh(self, cells: Cells, marks: Marks) -> Array:
        if (name := self._weights) is None:
            return UNWEIGHTED
        weights = marks.numbers({name: readable(cells.get(name))}, {}, blank=True)[0]
        marks.refuse(name, weights < 0, "is negative, which a weight cannot be", weights)
        return weights

    def _target(self, cells: Cells, marks: Marks, rows: int) -> tuple[Column, Lookup | None]:
        """The target as numbers. A class is its code, or zero while it has none."""
        name, classes = self.design.recipe.target, self._classes
        if self.part == "unlabelled":
            return np.zeros(rows), None
        if classes is None:
            return readable(cells.get(name)), None
        lookup = classes.look_up(column := cells.get(name, as_label=True))
        if not lookup.complete:
            codes = marks.pick(lookup.codes)
            marks.mark_gaps(name, codes == MISSING)
            unseen = (codes == UNSEEN) & bool(self.design.recipe.classes)
            if not self._family.per_class and unseen.any():
                row = marks.pick(np.arange(rows))[unseen.argmax()]
                third = repr(as_labels(as_series(column)[row : row + 1]).item())
                refuse_third_class(marks, name, unseen, classes, third)
            elif unseen.any():  # The model gives that class no probability, so `encode` skips them.
                marks.unseen[name] = int(np.count_nonzero(unseen))
        return np.maximum(lookup.codes, 0), lookup

    def _kept(self, chunk: Chunk, chosen: Array | None) -> pl.DataFrame | None:
        if not self._keep:
            return None
        kept = pl.DataFrame({name: as_series(chunk.columns[at]) for name, at in self._keep.items()})
        return kept if chosen is None else kept[chosen]


def refuse_third_class(
    marks: Marks, target: str, faulty: Array, classes: Iterable[str], third: str = "this"
) -> None:
    first, second = classes
    reason = f"the target can have two values, and {third} is neither {first!r} nor {second!r}"
    marks.refuse(target, faulty, f"{reason}. For more classes, use loss: multinomial")


def _refuse_infinite_offset(sql: str | None, values: Array, chunk: Chunk, marks: Marks) -> None:
    """Such as ln(exposure), where the exposure is zero."""
    if (infinite := marks.pick(np.isinf(values))).any():
        row = int(marks.pick(np.arange(chunk.rows))[infinite.argmax()])
        raise DataError(
            f"{chunk.place(row)}: the offset {sql} is {values[row]:g}. "
            "Leave such rows out with where."
        )


def _holds(cells: Cells, condition: Expression) -> Array:
    truths = cells.evaluate(condition)
    truths = (truths.fill_null(False) if truths.has_nulls() else truths).to_arrow()
    return bits_of(truths, buffer=1)
