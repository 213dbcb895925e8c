"""The hashing trick (Weinberger and others, 2009): every sparse term in one table of fixed size.

Each label is hashed with its column's name as salt. A term's slot is the top bits of the mixed sum
of its inputs' hashes. Saved models depend on this, so it can never change.
"""

from collections.abc import Mapping

import numpy as np
import polars as pl

from streamreg.kernels import hashes as kernels
from streamreg.kernels.compiler import Array
from streamreg.sources.base import Column
from streamreg.terms.bags import Bagged
from streamreg.terms.entries import Entries
from streamreg.terms.levels import BLANK, Distinct, is_text, normalized, text_of
from streamreg.terms.marks import Marks
from streamreg.terms.numbers import Numbers, allocate
from streamreg.terms.recipe import Recipe


class Hasher:
    def __init__(self, recipe: Recipe) -> None:
        self.bits, self._recipe = recipe.hash_bits or 0, recipe
        labels = recipe.inputs("labels")
        self.products = [names for names in recipe.products() if {*names} & {*labels}]
        names = [*recipe.numbers, *labels, *recipe.inputs("entries")]
        self.salts = dict(zip(names, _hashed(pl.Series(names), 0).tolist(), strict=True))

    def entries(self, inputs: Mapping[str, Column], numbers: Numbers, marks: Marks) -> Entries:
        """The chosen rows' hashed terms. A missing label is marked as a gap, and has value NaN."""
        recipe, count = self._recipe, len(marks)
        bags = {name: Bagged.read(name, inputs[name], marks) for name in recipe.inputs("entries")}
        starts = len(self.products) * np.arange(count + 1) + sum(b.starts for b in bags.values())
        codes, values = np.empty(starts[-1], np.int32), allocate(1, starts[-1])[0]
        slots, labels = np.empty((len(self.products), count), np.int32), recipe.inputs("labels")
        for own, names in zip(slots, self.products, strict=True):
            first, *others = (self._labels(n, inputs[n], marks) for n in names if n in labels)
            # The salts are added to an array one by one, so that the sum wraps round.
            others += [self.salts[name] for name in names if name not in labels]
            kernels.find_slots(sum(others, first), self.bits, own)
        kernels.put_slots(slots, starts, codes, values)
        for at, names in enumerate(self.products):
            for name in names:
                if name not in labels:
                    values[starts[:-1] + at] *= numbers[recipe.numbers.index(name)]
                elif name in marks.gaps:
                    values[starts[:-1][marks.gaps[name]] + at] = np.nan
        filled = starts[:-1] + len(self.products)
        for name, bag in bags.items():
            keys, counts = label_hashes(bag.keys, self.salts[name]), np.diff(bag.starts)
            places = np.arange(len(keys)) + (filled - bag.starts[:-1]).repeat(counts)
            kernels.find_slots(keys, self.bits, own := np.empty(len(keys), np.int32))
            own[(keys == 0) | (bag.values == 0)] = -1
            codes[places], values[places], filled = own, bag.values, filled + counts
        return Entries(starts, codes, values).merged()

    def _labels(self, name: str, column: Column, marks: Marks) -> Array:
        hashes = marks.pick(label_hashes(column, self.salts[name]))
        if hashes.all():
            return hashes
        if self._recipe.fill is None:
            marks.mark_gaps(name, hashes == 0)
            return hashes
        return np.where(hashes == 0, _hashed(pl.Series([BLANK]), self.salts[name]), hashes)


def label_hashes(column: "Column | pl.Series", salt: int) -> Array:
    """A hash of each row's label, as a level would spell it; zero where there is none."""
    cells = Distinct.of(column)
    hashes = np.zeros(cells.size, np.int64)
    complete = is_text(cells.values) and kernels.hash_labels(
        text_of(cells.values), cells.chosen, salt, False, hashes
    )
    if cells.nulls is not None:
        hashes[cells.nulls] = 0
    if not complete:
        odd = np.flatnonzero(hashes == 0 if cells.nulls is None else (hashes == 0) & ~cells.nulls)
        which, labels = normalized(cells.values, cells.positions(odd))
        hashes[odd] = _hashed(pl.Series(labels), salt).take(which)
    return cells.by_row(hashes, 0)


def _hashed(labels: pl.Series, salt: int) -> Array:
    hashes = np.empty(len(labels), np.int64)
    text = text_of(labels.cast(pl.String).fill_null("").to_arrow())
    kernels.hash_labels(text, np.empty(0, np.int32), salt, True, hashes)
    return hashes
