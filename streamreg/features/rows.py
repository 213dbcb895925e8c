"""Encoded rows: what accumulators are fed."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.kernels.columns import deal, pick
from streamreg.kernels.compiler import Array
from streamreg.kernels.rows import scramble

UNWEIGHTED = np.empty(0)


class Draw(IntEnum):
    """The uses of randomness. Each has its own stream, so that none depends on another."""

    HOLDOUT = 0
    FOLD = 1
    SAMPLE = 2
    CLUSTER = 3
    SHUFFLE = 4  # And on from here, one for each epoch.


def uniform(keys: Array, seed: int, stream: int) -> Array:
    """A number in (0, 1) for each key."""
    return ((scramble(keys, seed, stream) >> np.uint64(12)).view(np.int64) + 0.5) * 2.0**-52


def allocate(width: int, count: int) -> Array:
    """An uninitialized matrix from Arrow's pool, which reuses a chunk's memory for the next.

    numpy would hand it back to the system, and faulting it in again costs more than filling it.
    """
    return np.frombuffer(pa.allocate_buffer(8 * width * count)).reshape(width, count)


@dataclass(frozen=True)
class LeftOut:
    """The rows of a chunk that were asked for but are not among the encoded ones."""

    skipped: int = 0
    missing: dict[str, int] = field(default_factory=dict)
    unseen: dict[str, int] = field(default_factory=dict)
    weightless: int = 0


@dataclass(frozen=True)
class Rows:
    """Arrays whose last axis is the row, all C-contiguous."""

    numbers: Array  # float64: the recipe's numbers, then the target.
    codes: Array  # int32: a row for each of the design's factors.
    weights: Array  # Empty when every row weighs one.
    keys: Array  # uint64: the row's identity, then a hash of each grouping column.
    left_out: LeftOut = field(default_factory=LeftOut)
    kept: pl.DataFrame | None = None  # Columns that are only copied to an output.

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    @property
    def y(self) -> Array:
        target: Array = self.numbers[-1]
        return target

    @property
    def identity(self) -> Array:
        identity: Array = self.keys[0]
        return identity

    @property
    def weight(self) -> float:
        return float(self.weights.sum()) if len(self.weights) else float(len(self))

    @property
    def full_weights(self) -> Array:
        return self.weights if len(self.weights) else np.ones(len(self))

    @property
    def arrays(self) -> list[Array]:
        return [self.numbers, self.codes, self.weights, self.keys]

    def take(self, chosen: Array) -> Self:
        """The rows at these positions."""
        pick(self.numbers, chosen, numbers := allocate(len(self.numbers), len(chosen)))
        return self._beside(numbers, chosen)

    def shrunk_to(self, chosen: Array) -> Self:
        """As `take` for rising positions, but in these rows' own memory, which spoils them."""
        width = len(self.numbers)
        numbers = self.numbers.ravel()[: width * len(chosen)].reshape(width, len(chosen))
        pick(self.numbers, chosen, numbers)
        return self._beside(numbers, chosen)

    def split(self, hands: Sequence[Array]) -> list[Self]:
        """As `take` for each of several sets of positions, reading the numbers only once."""
        width, starts = len(self.numbers), np.cumsum([0, *map(len, hands)])
        flat = allocate(width, starts[-1]).ravel()
        deal(self.numbers, np.concatenate(hands), starts, flat)
        parts = (part.reshape(width, -1) for part in np.split(flat, width * starts[1:-1]))
        return list(map(self._beside, parts, hands))

    def _beside(self, numbers: Array, chosen: Array) -> Self:
        # "clip" skips numpy's bounds check, which would double the time.
        codes, keys = (array.take(chosen, axis=1, mode="clip") for array in (self.codes, self.keys))
        weights = self.weights.take(chosen) if len(self.weights) else UNWEIGHTED
        return type(self)(numbers, codes, weights, keys)

    def weighted(self, weights: Array) -> Self:
        return type(self)(self.numbers, self.codes, weights, self.keys)

    def recoded(self, maps: Sequence[Array]) -> Self:
        codes = np.empty_like(self.codes)
        for new, old, mapping in zip(codes, self.codes, maps, strict=True):
            mapping.take(old, out=new)
        return type(self)(self.numbers, codes, self.weights, self.keys)

    @classmethod
    def concatenate(cls, parts: Sequence[Self]) -> Self:
        columns = zip(*(part.arrays for part in parts), strict=True)
        numbers, codes, weights, keys = (np.concatenate(arrays, axis=-1) for arrays in columns)
        return cls(numbers, codes, weights, keys)
