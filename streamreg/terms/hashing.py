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
from streamreg.sources.values import as_labels, as_series, nulls_of
from streamreg.terms.bags import Bagged
from streamreg.terms.entries import Entries
from streamreg.terms.levels import BLANK, distinct_unless_text, is_text, text_of
from streamreg.terms.marks import Marks
from streamreg.terms.numbers import Numbers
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
        hashes = {name: self._labels(name, inputs[name], marks) for name in recipe.inputs("labels")}
        bags = {name: Bagged.read(name, inputs[name], marks) for name in recipe.inputs("entries")}
        starts = len(self.products) * np.arange(count + 1) + sum(b.starts for b in bags.values())
        codes, values = np.empty(starts[-1], np.int32), np.ones(starts[-1])
        for at, names in enumerate(self.products):
            first, *others = (hashes.get(name, self.salts[name]) for name in names)
            kernels.put_slots(sum(others, first), self.bits, starts[:-1], codes[at:])
            for name in names:
                if name not in hashes:
                    values[starts[:-1] + at] = numbers[recipe.numbers.index(name)]
                elif name in marks.gaps:
                    values[starts[:-1][marks.gaps[name]] + at] = np.nan
        filled = starts[:-1] + len(self.products)
        for name, bag in bags.items():
            keys, counts = label_hashes(bag.keys, self.salts[name]), np.diff(bag.starts)
            places = np.arange(len(keys)) + (filled - bag.starts[:-1]).repeat(counts)
            kernels.put_slots(keys, self.bits, places, codes)
            codes[places[(keys == 0) | (bag.values == 0)]] = -1
            values[places], filled = bag.values, filled + counts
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
    positions, values = distinct_unless_text(column)
    hashes = np.zeros(len(values), np.int64)
    if is_text(values):
        kernels.hash_labels(text_of(values), salt, True, hashes)
    if not hashes.all():
        odd = np.flatnonzero(hashes == 0)
        hashes[odd] = _hashed(as_labels(as_series(values).gather(odd)), salt)
    if (nulls := nulls_of(values)) is not None:
        hashes[nulls] = 0
    return hashes if positions is None else np.append(hashes, 0).take(positions, mode="clip")


def _hashed(labels: pl.Series, salt: int) -> Array:
    hashes = np.zeros(len(labels), np.int64)
    text = labels.fill_null("").to_arrow()
    kernels.hash_labels(text_of(text), salt, False, hashes)
    return hashes
