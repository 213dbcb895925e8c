"""The rows on disk, in blocks that are sorted by the absorbed factor with the most levels.

A level of that factor is a *group*, and its effect is eliminated exactly, as its rows' mean. The
other factors' levels are the unknowns, and each has a *slot*. So has a level that is too large for
a block: its rows fill blocks of their own, which have no groups.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple, Self, TypeVar

import numpy as np

from streamreg.estimators.absorbed.buckets import divide
from streamreg.estimators.absorbed.reading import Copy
from streamreg.estimators.absorbed.singletons import Census
from streamreg.estimators.absorbed.storage import Run, Stored, Table
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.spool_layout import Layout
from streamreg.sources.files.download import ahead
from streamreg.terms.numbers import allocate
from streamreg.terms.rows import UNWEIGHTED, Rows

Result = TypeVar("Result")

BLOCK_ROWS = 1 << 17
_BLOCK_VALUES, _FEWEST_ROWS = 1 << 20, 1 << 11  # A block of many columns has fewer rows.
# A sum over the blocks is made in shares. Each has sums of its own, and many rows to repay each.
_MOST_SHARES, _ROWS_PER_SUM = 32, 16
_NO_GROUPS = np.zeros(1, np.int64)


class Pool(ThreadPoolExecutor):
    def __init__(self, threads: int) -> None:
        super().__init__(threads)
        self._lead = 2 * threads

    def in_order(self, function: Callable[[Any], Result], items: Iterable[Any]) -> Iterator[Result]:
        """As `map`, but only a few results are made before they are asked for."""
        started = (self.submit(function, item) for item in items)
        return (future.result() for future in ahead(started, self._lead))


class _Shelved(NamedTuple):
    """A block as it is between uses."""

    run: Run
    first_slots: dict[int, int]  # By row of codes.
    starts: Array
    first: int
    working: Stored | None = None


class Block:
    """`kernels.panels` explains `starts`. `first` is the level of the first group.

    `factors` are those that have slots. In one of Newton's steps, the `working` values are the
    weights, the target and the score.
    """

    def __init__(self, shelved: _Shelved, layout: Layout) -> None:
        self._floats, self._layout = shelved.run.floats, layout
        self.codes, self.starts, self.first = (
            shelved.run.codes.load(),
            shelved.starts,
            shelved.first,
        )
        self.factors = tuple((self.codes[row], slot) for row, slot in shelved.first_slots.items())
        self.working = shelved.working.load() if shelved.working else None

    def __len__(self) -> int:
        return int(self.codes.shape[1])

    @cached_property
    def rows(self) -> Rows:
        """Most passes need only the codes and the weights."""
        return Table(self._floats.load(), self.codes).rows(self._layout)

    @property
    def weights(self) -> Array:
        if self.working is not None:
            return np.asarray(self.working[0])
        return self.rows.weights if self._layout.weights else UNWEIGHTED

    @property
    def groups(self) -> int:
        return len(self.starts) - 1

    def subtract(self, values: Array, effects: Array | None) -> Array:
        """Take the slots' effects, and then the groups' means, off each column of `values`.

        Returns the last column's means.
        """
        if effects is not None and self.factors:
            panels.subtract_effects(values, self.factors, effects)
        panels.subtract_means(values, self.starts, self.weights, means := np.empty(self.groups))
        return means


@dataclass(frozen=True)
class Panel:
    copy: Copy
    census: Census
    pool: Pool
    largest: int  # The factor that is eliminated, among those absorbed.
    spans: dict[int, slice]  # The slots of each other factor, by its row of codes.
    oversized: Array  # The levels of the largest factor that have the last slots.
    slots: int
    blocks: Sequence[_Shelved] = ()

    def map(self, function: Callable[[Block], Result]) -> Iterator[Result]:
        """On all threads, with the results in the blocks' order."""
        return self.pool.in_order(lambda block: function(self._load(block)), self.blocks)

    def total(self, add: Callable[[Block, Array], None], *shape: int) -> Array:
        """What the blocks `add` to an array of zeros. The number of threads does not change it."""

        def share(blocks: Sequence[_Shelved]) -> Array:
            (sums := allocate(*shape)).fill(0.0)  # Its rows do not straddle cache lines.
            for block in blocks:
                add(self._load(block), sums)
            return sums

        rows = sum(block.run.codes.shape[1] for block in self.blocks)
        repaid = rows // (_ROWS_PER_SUM * shape[0] + 1)
        count = min(1 << max(1, repaid.bit_length() - 1), _MOST_SHARES, len(self.blocks))
        shares = self.pool.in_order(share, [self.blocks[at::count] for at in range(count)])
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

    def condensed(
        self, cells_of: Callable[[Block], tuple[Array, Array, Array]], without: Sequence[int]
    ) -> Self:
        """Just some rows of each block, with new weights and starts, and `without` some factors."""
        file = SpoolFile()

        def condense(shelved: _Shelved) -> _Shelved:
            rows, weights, starts = cells_of(block := self._load(shelved))
            run = Table(weights[None], block.codes.take(rows, axis=1)).stored(file)
            slots = {row: slot for row, slot in shelved.first_slots.items() if row not in without}
            return _Shelved(run, slots, starts, shelved.first, working=run.floats)

        spans = {row: span for row, span in self.spans.items() if row not in without}
        return replace(self, spans=spans, blocks=list(self.pool.map(condense, self.blocks)))

    def by_factor(self, of_groups: Array, of_slots: Array) -> list[Array]:
        """A value for each level of each absorbed factor."""
        of_groups[self.oversized] = of_slots[self.slots - len(self.oversized) :]
        spans = map(self.spans.get, self.copy.absorbed)
        return [of_groups if span is None else of_slots[span] for span in spans]

    def _load(self, block: _Shelved) -> Block:
        return Block(block, self.copy.spool.layout)


def arrange(copy: Copy, census: Census, columns: int, pool: Pool) -> Panel:
    """Sort the rows that the census keeps: first into buckets of levels, and then each bucket.

    That empties the copy's spool.
    """
    limit = min(BLOCK_ROWS, max(_BLOCK_VALUES // columns, _FEWEST_ROWS))
    largest = int(np.argmax(list(map(np.count_nonzero, census.by_level))))
    counts, key = census.read[largest], copy.absorbed[largest]
    others = [row for row in copy.absorbed if row != key]
    ends = list(accumulate((copy.sizes[row] for row in others), initial=0))
    first_slots = dict(zip(others, ends, strict=False))

    is_oversized = counts > limit
    oversized = np.flatnonzero(is_oversized)
    opens = np.diff((counts.cumsum() - counts) // limit, prepend=-1).astype(bool) | is_oversized
    firsts = [*np.flatnonzero(opens).tolist(), len(counts)]
    bucket_of = (opens.cumsum(dtype=np.int32) - 1).take(copy.maps[key])
    buckets, file = divide(copy.spool.runs, key, bucket_of, pool), SpoolFile()

    def shelve(bucket: int) -> list[_Shelved]:
        first, end = firsts[bucket : bucket + 2]
        shelved = []
        for table in buckets.read(bucket, limit if is_oversized[first] else None):
            dropped, table = census.dropped(table.codes), table.recoded(copy.maps)
            groups = table.codes[key] - np.int32(first)
            groups[dropped] = end - first  # They are sorted to the end, and cut off.
            order, starts = panels.order_by(groups, end - first + 1)
            order, starts, own = order[: starts[-2]], starts[:-1], first_slots
            if is_oversized[first]:
                slot = ends[-1] + int(np.searchsorted(oversized, first))
                own, starts = first_slots | {key: slot - first}, _NO_GROUPS
            if len(order):
                shelved.append(_Shelved(table.take(order).stored(file), own, starts, first))
        return shelved

    blocks = [block for some in pool.map(shelve, range(len(firsts) - 1)) for block in some]
    spans = dict(zip(others, starmap(slice, pairwise(ends)), strict=True))
    slots = ends[-1] + len(oversized)
    return Panel(copy, census, pool, largest, spans, oversized, slots, blocks)
