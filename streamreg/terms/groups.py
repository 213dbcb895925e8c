"""Columns that divide the rows into groups, and the codes of those groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.kernels.levels import MISSING, UNSEEN
from streamreg.sources.base import Kind
from streamreg.terms.columns import Cells
from streamreg.terms.levels import BLANK, Levels, Lookup, as_values, cross, split
from streamreg.terms.marks import Marks


@dataclass(frozen=True)
class Grouping:
    """Each of `products` is some columns, whose combinations of labels are its groups.

    It has `size` level indexes: one for each column, then one for each product of several.
    An encoder keeps them after its design's, so they are discovered, sorted and sent as those are.
    """

    products: tuple[tuple[str, ...], ...] = ()
    keeps_gaps: bool = False  # Whether a missing label is a group of its own, and not a gap.

    @cached_property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(name for product in self.products for name in product))

    @cached_property
    def _indexed(self) -> list[tuple[str, ...]]:
        return list(dict.fromkeys([*((name,) for name in self.columns), *self.products]))

    @property
    def size(self) -> int:
        return len(self._indexed)

    @cached_property
    def places(self) -> list[int]:
        """Where each product's levels are, counted from the end of an encoder's or of its maps."""
        return [self._indexed.index(product) - self.size for product in self.products]

    def look_up(self, cells: Cells, marks: Marks, levels: Sequence[Levels]) -> list[Lookup]:
        """Look up each of the columns in an encoder's `levels`, and mark their gaps."""
        lookups, blank = [], BLANK if self.keeps_gaps else None
        for at, name in enumerate(self.columns, -self.size):
            lookups.append(levels[at].look_up(cells.get(name, as_label=True), blank, marks.chosen))
            if not lookups[-1].complete:
                marks.mark_gaps(name, lookups[-1].codes == MISSING)
        return lookups

    def codes(
        self,
        lookups: Sequence[Lookup],
        marks: Marks,
        levels: Sequence[Levels],
        discover: bool,
        usable: Array | None,
    ) -> tuple[Array, ...]:
        """Each row's group in each product. New groups are added, if asked, from `usable` rows."""
        own, found = levels[-self.size :], list[Array]()
        for at, names in enumerate(self._indexed):
            if len(names) == 1:
                lookup = lookups[at]
            else:
                parts = [self.columns.index(name) for name in names]
                codes = np.stack([found[part] for part in parts])
                lookup = cross(own[at], [own[part] for part in parts], codes)
            if discover:
                lookup.discover(usable)
            elif names in self.products and (unseen := np.count_nonzero(lookup.codes == UNSEEN)):
                marks.unseen["*".join(names)] = int(unseen)
            found.append(lookup.codes)
        return tuple(found[place] for place in self.places)


def group_table(labels: pl.Series, kinds: dict[str, Kind]) -> pl.DataFrame:
    """A product's labels as a table of its columns, in the types that they came from."""
    parts = split(labels) if len(kinds) > 1 and len(labels) else [labels] * len(kinds)
    columns = zip(kinds.items(), parts, strict=True)
    return pl.DataFrame(
        {name: as_values(part.replace(BLANK, None), kind) for (name, kind), part in columns}
    )
