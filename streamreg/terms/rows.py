"""Encoded rows: what accumulators are fed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import scramble
from streamreg.terms.entries import Entries
from streamreg.terms.numbers import Numbers

UNWEIGHTED = NO_OFFSET = np.empty(0)


class Draw:
    """The uses of randomness. Each has its own stream, so that none depends on another.

    They are plain integers, as numba takes 30 µs to look at an enum.
    """

    HOLDOUT = 0
    FOLD = 1
    SAMPLE = 2
    CLUSTER = 3
    SHUFFLE = 4  # And on from here, one for each epoch.


def uniform(keys: Array, seed: int, stream: int) -> Array:
    """A number in (0, 1) for each key."""
    return ((scramble(keys, seed, stream) >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def consecutive(first: int, count: int) -> Array:
    """The identities of rows that follow each other."""
    return np.arange(first, first + count, dtype=np.uint64)


def identities_at(identities: Array | int, chosen: Array) -> Array:
    if isinstance(identities, int):
        return np.asarray(chosen, np.int64).view(np.uint64) + np.uint64(identities)
    return identities.take(chosen, mode="clip")


@dataclass(frozen=True)
class LeftOut:
    """The rows of a chunk that were asked for but are not among the encoded ones."""

    skipped: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    weightless: int = 0  # Rows of weight zero, which count for nothing.
    notes: tuple[str, ...] = ()  # The reader's, on what it passed over.


@dataclass(frozen=True)
class Rows:
    """In each array the last axis is the row, and all are C-contiguous."""

    numbers: Numbers  # The recipe's numbers, then the target.
    codes: Array  # int32: a row for each of the design's factors, up to the first bag.
    weights: Array  # Empty when every row weighs one.
    identities: Array | int  # See `identity`. Of consecutive rows, it may be only the first's.
    bags: tuple[Entries, ...] = ()
    groups: Mapping[str, Array] = field(default_factory=dict)  # By column: its labels' hashes.
    left_out: LeftOut = field(default_factory=LeftOut)
    kept: pl.DataFrame | None = None  # Columns that are only copied to an output.
    offset: Array = field(default_factory=lambda: NO_OFFSET)  # To add to the score, unless empty.
    group_codes: tuple[Array, ...] = ()  # For each product of the encoder's `Grouping`.

    @classmethod
    def of(
        cls,
        numbers: Array,
        codes: Array,
        weights: Array,
        identity: Array,
        offset: Array = NO_OFFSET,
        *bags: Array,
    ) -> Self:
        """The inverse of `arrays`."""
        entries = map(Entries.of_counts, bags[::3], bags[1::3], bags[2::3])
        return cls(Numbers.of(numbers), codes, weights, identity, tuple(entries), offset=offset)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.arrays for part in parts), strict=True)
        return cls.of(*(np.concatenate(arrays, axis=-1) for arrays in columns))

    def __len__(self) -> int:
        return self.numbers.rows

    @cached_property
    def identity(self) -> Array:
        """A uint64 for each row: what samples, holdouts and shuffling are drawn from."""
        first = self.identities
        return consecutive(first, len(self)) if isinstance(first, int) else first

    @property
    def y(self) -> Array:
        return self.numbers[-1]

    @property
    def weight(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else float(len(self))

    @property
    def full_weights(self) -> Array:
        return self.weights if len(self.weights) else np.ones(len(self))

    @property
    def arrays(self) -> list[Array]:
        """What is stored of rows that are kept for later. Their groups are not."""
        bags = [array for bag in self.bags for array in (bag.counts, bag.codes, bag.values)]
        return [self.numbers.matrix, self.codes, self.weights, self.identity, self.offset, *bags]

    def at(self, chosen: Array) -> Self:
        """The rows at these positions. Their numbers hold on to the memory of all the rows."""
        return self._beside(self.numbers.at(chosen), chosen)

    def copied(self) -> Self:
        """The same rows, fit to be kept after their chunk."""
        return replace(self, numbers=self.numbers.copied(), kept=None)

    def take(self, chosen: Array) -> Self:
        return self.at(chosen).copied()

    def split(self, hands: Sequence[Array]) -> list[Self]:
        """As `take` for each of several sets of positions, reading the numbers only once."""
        return list(map(self._beside, self.numbers.split(hands), hands))

    def _beside(self, numbers: Numbers, chosen: Array) -> Self:
        """These numbers, with all else that belongs to the `chosen` rows."""

        def pick(array: Array) -> Array:  # "clip" skips a bounds check that would double the time.
            return array.take(chosen, axis=-1, mode="clip")

        return type(self)(
            numbers,
            pick(self.codes),
            pick(self.weights) if len(self.weights) else UNWEIGHTED,
            identities_at(self.identities, chosen),
            tuple(bag.at(chosen) for bag in self.bags),
            {name: pick(keys) for name, keys in self.groups.items()},
            offset=pick(self.offset) if len(self.offset) else NO_OFFSET,
            group_codes=tuple(map(pick, self.group_codes)),
        )

    def with_offset(self, score: Array) -> Array:
        """X·beta with the rows' offset added to it, in place."""
        if len(self.offset):
            score += self.offset
        return score

    def weighted(self, weights: Array) -> Self:
        return replace(self, weights=weights)

    def recoded(self, maps: Sequence[Array]) -> Self:
        codes = np.empty_like(self.codes)
        for new, old, mapping in zip(codes, self.codes, maps, strict=False):
            mapping.take(old, out=new)
        pairs = zip(self.bags, maps[len(codes) :], strict=False)
        bags = tuple(bag._replace(codes=to.take(bag.codes).astype(np.int32)) for bag, to in pairs)
        return replace(self, codes=codes, bags=bags)
