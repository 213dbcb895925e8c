"""The levels that a learner has met, and their places in its state."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.simd import LANES
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.cleaning import is_number
from streamreg.terms.design import Design, identifier_advice
from streamreg.terms.levels import sorted_labels

NEW = -1  # The place of a level that has not been learned.
# An unnamed column with this many levels, in hardly more rows, is taken for an identifier.
_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE = 1000, 0.9
_FEWEST_LEVELS = 3  # Two levels fit as well as a number would.


class Arrival(NamedTuple):
    rows: int  # How many the learner will have learned, with the level's first.
    factor: int
    label: str


class Located(NamedTuple):
    """A block's terms."""

    multiplier: int
    places: Array  # In the learner's state.
    basis: Array  # In the design's basis.


class Levels:
    """A level has consecutive places, one for each of the model's blocks of its factor.

    Places go by first appearance, so that no sum's order depends on how records were batched.
    """

    def __init__(self, design: Design) -> None:
        self._design = design
        self.blocks = sorted(design.wanted_blocks)
        factors = [block.factor for block in self.blocks]
        self.offsets = [factors[:k].count(factor) for k, factor in enumerate(factors)]
        self._spans = [max(1, factors.count(factor)) for factor in range(len(design.factors))]
        self.places: list[dict[str, int]] = [{} for _ in design.factors]
        self._numbers = [0] * len(design.factors)  # How many of the levels are numbers.
        self.first = self.end = -(-design.width // LANES) * LANES

    @property
    def sizes(self) -> list[int]:
        return [len(places) for places in self.places]

    def find(self, factor: int, labels: Sequence[str | None]) -> Array:
        known = self.places[factor]
        return np.array([known.get(label or "", NEW) for label in labels], np.int64)

    def add(self, factor: int, label: str) -> None:
        self.places[factor][label] = self.end
        self.end += self._spans[factor]
        self._numbers[factor] += is_number(label)

    def admit(self, arrivals: Sequence[Arrival], settings: Settings) -> None:
        """Add these levels; or none, if one of them shows that its column is no category."""
        sizes, numbers = self.sizes, list(self._numbers)
        firsts = [next(iter(places), "") for places in self.places]
        for rows, factor, label in arrivals:
            accepted = _mostly_numbers(numbers[factor], sizes[factor])  # By a batch fit.
            sizes[factor] += 1
            numbers[factor] += is_number(label)
            firsts[factor] = firsts[factor] or label
            name, *crossed = self._design.categories(factor)
            unnamed = not (crossed or find_column(name, settings.categorical))
            odd_first = sizes[factor] == 2 and not is_number(firsts[factor])
            if unnamed and odd_first and is_number(label) and "." in label:
                raise DataError(
                    f"Column {name!r} has the number {label}, but its first value, "
                    f"{firsts[factor]!r}, made it a category. Start a new model, with that value "
                    "in na_values or the column in categorical."
                )
            if unnamed and not accepted and _mostly_numbers(numbers[factor], sizes[factor]):
                raise DataError(
                    f"Column {name!r} is mostly numbers, such as {label}, but its first value, "
                    f"the text {firsts[factor]!r}, made it a category. Start a new model, with "
                    "numbers as numbers and other text in na_values, or the column in categorical."
                )
            self._design.check_size(sizes, settings)
            too_many = sizes[factor] > max(_IDENTIFIER_LEVELS, _IDENTIFIER_SHARE * rows)
            if unnamed and too_many and not settings.features:
                raise DataError(
                    f"Column {name!r} has {sizes[factor]:,} different values in {rows:,} rows. "
                    + identifier_advice(name)
                )
        for _, factor, label in arrivals:
            self.add(factor, label)

    def codes(self, places: Array) -> Array:
        """Rows of places, one for each factor, as the levels' numbers in order of appearance."""
        codes = np.empty(places.shape, np.int32)
        for factor, known in enumerate(self.places):
            codes[factor] = np.searchsorted(list(known.values()), places[factor])
        return codes

    def sorted(self) -> list[list[str]]:
        return [sorted_labels(list(places)) for places in self.places]

    def locate(self, labels: Sequence[Sequence[str]]) -> list[Located]:
        """Each block's terms, in a basis that has the levels in the order of `labels`."""
        starts = dict(zip(self._design.blocks, self._design.offsets(self.sizes), strict=False))
        located = []
        for block, offset in zip(self.blocks, self.offsets, strict=True):
            known = self.places[block.factor]
            places = np.array([known[label] for label in labels[block.factor]], np.int64) + offset
            located.append(Located(block.multiplier, places, starts[block] + np.arange(len(known))))
        return located


def _mostly_numbers(numbers: int, levels: int) -> bool:
    return levels >= _FEWEST_LEVELS and 2 * numbers > levels
