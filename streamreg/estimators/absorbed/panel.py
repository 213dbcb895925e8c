"""The rows on disk, in blocks that are sorted by the absorbed factor with the most levels.

A level of that factor is a *group*, and its effect is eliminated exactly, as its rows' mean. The
other factors' levels are the unknowns, and each has a *slot*. So has a level that is too large for
a block: its rows fill blocks of their own, which have no groups.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate, pairwise, starmap
from typing import NamedTuple, Self, TypeVar

import numpy as np

from streamreg.estimators.absorbed.buckets import Buckets
from streamreg.estimators.absorbed.reading import Copy
from streamreg.estimators.absorbed.singletons import Census
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.spool_layout import Layout
from streamreg.terms.numbers import allocate
from streamreg.terms.rows import Rows

Result = TypeVar("Result")

BLOCK_ROWS = 1 << 17
_BLOCK_VALUES, _FEWEST_ROWS = 1 << 20, 1 << 11  # A block of many columns has fewer rows.
_AT_ONCE = 32  # Blocks whose results wait to be used.
_ROWS_PER_SUM = 16  # Each share of the blocks has its own sums, and this many rows to repay each.
_NO_GROUPS = np.zeros(1, np.int64)


class Stored(NamedTuple):
    """An array in a scratch file. The file goes when the last of its arrays does."""

    file: SpoolFile
    position: int
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Array, file: SpoolFile) -> Self:
        return cls(file, file.append(array), array.shape)

    def load(self) -> Array:
        content = self.file.mapped(self.position, 8 * self.shape[0] * self.shape[1])
        return content.view(np.float64).reshape(self.shape)


class Block(NamedTuple):
    """`kernels.panels` explains `starts`. `first` is the level of the first group."""

    rows: Rows
    factors: tuple[panels.Factor, ...]  # Those that have slots.
    starts: Array
    first: int
    working: Array | None = None  # In one of Newton's steps: the weights, the target and the score.

    @property
    def weights(self) -> Array:
        return self.rows.weights if self.working is None else self.working[0]

    @property
    def groups(self) -> int:
        return len(self.starts) - 1

    def subtract(self, values: Array, effects: Array | None) -> Array:
        """Take the slots' effects, and then the groups' means, off each column of `values`.

        Returns the last column's means.
        """
        if effects is not None:
            for factor in self.factors:
                panels.subtract_effects(values, factor, effects)
        panels.subtract_means(values, self.starts, self.weights, means := np.empty(self.groups))
        return means


class _Shelved(NamedTuple):
    """A block as it is between uses."""

    rows: Stored
    first_slots: dict[int, int]  # By row of codes.
    starts: Array
    first: int
    working: Stored | None = None


@dataclass(frozen=True)
class Panel:
    copy: Copy
    census: Census
    pool: Executor
    largest: int  # The factor that is eliminated, among those absorbed.
    spans: dict[int, slice]  # The slots of each other factor, by its row of codes.
    oversized: Array  # The levels of the largest factor that have the last slots.
    slots: int
    layout: Layout
    blocks: Sequence[_Shelved] = ()

    def map(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """On all threads, with the results in the blocks' order."""
        for at in range(0, len(self.blocks), _AT_ONCE):
            some = self.blocks[at : at + _AT_ONCE]
            yield from self.pool.map(lambda block: function(self._load(block)), some)

    def total(self, add: Callable[[Block, Array], None], *shape: int) -> Array:
        """What the blocks `add` to an array of zeros. The number of threads does not change it."""

        def share(blocks: Sequence[_Shelved]) -> Array:
            (sums := allocate(*shape)).fill(0.0)  # Its rows do not straddle cache lines.
            for block in blocks:
                add(self._load(block), sums)
            return sums

        repaid = self.census.rows // (_ROWS_PER_SUM * shape[0] + 1)
        count = min(1 << max(1, repaid.bit_length() - 1), _AT_ONCE, len(self.blocks))
        shares = self.pool.map(share, [self.blocks[at::count] for at in range(count)])
        return reduce(np.ndarray.__iadd__, shares)

    def with_working(self, make: Callable[[Block], tuple[Array, Array]]) -> tuple[Self, Array]:
        """The panel with the `working` values that are made of each block, and its figures."""
        file = SpoolFile()

        def store(block: Block) -> tuple[Stored, Array]:
            working, figures = make(block)
            return Stored.of(working, file), figures

        stored, figures = zip(*self.map(store), strict=True)
        blocks = [own._replace(working=new) for own, new in zip(self.blocks, stored, strict=True)]
        return replace(self, blocks=blocks), np.array(figures)

    def by_factor(self, of_groups: Array, of_slots: Array) -> list[Array]:
        """A value for each level of each absorbed factor."""
        of_groups[self.oversized] = of_slots[self.slots - len(self.oversized) :]
        spans = map(self.spans.get, self.copy.absorbed)
        return [of_groups if span is None else of_slots[span] for span in spans]

    def _load(self, block: _Shelved) -> Block:
        rows, working = self.layout.from_columns(block.rows.load()), block.working
        factors = tuple((rows.codes[row], slot) for row, slot in block.first_slots.items())
        return Block(rows, factors, block.starts, block.first, working and working.load())


def arrange(copy: Copy, census: Census, columns: int, pool: Executor) -> Panel:
    """Sort the rows that the census keeps: first into buckets of levels, and then each bucket."""
    limit = min(BLOCK_ROWS, max(_BLOCK_VALUES // columns, _FEWEST_ROWS))
    largest = int(np.argmax(list(map(np.count_nonzero, census.by_level))))
    counts, key = census.by_level[largest], copy.absorbed[largest]
    others = [row for row in copy.absorbed if row != key]
    ends = list(accumulate((copy.sizes[row] for row in others), initial=0))
    first_slots = dict(zip(others, ends, strict=False))

    is_oversized = counts > limit
    oversized = np.flatnonzero(is_oversized)
    opens = np.diff((counts.cumsum() - counts) // limit, prepend=-1).astype(bool) | is_oversized
    firsts = [*np.flatnonzero(opens).tolist(), len(counts)]
    layout, file = Layout.of(next(iter(copy.spool))), SpoolFile()
    buckets = Buckets(copy, census, key, opens.cumsum(dtype=np.int32) - 1, layout, pool)

    def shelve(bucket: int) -> list[_Shelved]:
        first, end = firsts[bucket : bucket + 2]
        shelved = []
        for rows in buckets.read(bucket, limit if is_oversized[first] else None):
            if is_oversized[first]:
                slot = ends[-1] + int(np.searchsorted(oversized, first))
                own, starts = first_slots | {key: slot - first}, _NO_GROUPS
            else:
                order, starts = panels.order_by(rows.codes[key] - np.int32(first), end - first)
                rows, own = rows.at(order), first_slots
            shelved.append(_Shelved(Stored.of(layout.as_columns(rows), file), own, starts, first))
        return shelved

    blocks = [block for some in pool.map(shelve, range(len(firsts) - 1)) for block in some]
    spans = dict(zip(others, starmap(slice, pairwise(ends)), strict=True))
    slots = ends[-1] + len(oversized)
    return Panel(copy, census, pool, largest, spans, oversized, slots, layout, blocks)
