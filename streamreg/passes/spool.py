"""Encoded rows kept on disk: to be read again without parsing, shuffled, or grouped by a key."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from streamreg.kernels import shuffle
from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import scramble
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.accumulators.sample import MOST_BYTES
from streamreg.passes.budget import size_of
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.spool_layout import Layout
from streamreg.terms.entries import Entries
from streamreg.terms.rows import Draw, Rows

BUCKET_BITS = 12
_BUCKETS = 1 << BUCKET_BITS
_RUN_BYTES = 3 << 20
_RANGE_BYTES = 12 << 20
_MEASURED_ROWS = 1000


class Extent(NamedTuple):
    """Items of `size` bytes in the file. Bucket b is from item bounds[b] to bounds[b + 1]."""

    start: int
    size: int
    bounds: Array
    checksum: int

    def span(self, low: int, high: int) -> tuple[int, int]:
        """Where these buckets start, and how many bytes they have."""
        first, end = self.bounds.item(low), self.bounds.item(high)
        return self.start + self.size * first, self.size * (end - first)


Run = list[Extent]
"""Rows that were written together: their words, then each bag's codes and its values."""


@dataclass
class Quota:
    """Lets the spools of one pass drop the buckets beyond about `rows` rows' worth of them."""

    rows: int
    offered: int = 0


def buckets_for(wanted: int | None, rows: int) -> int:
    """How many buckets hold about `wanted` of this many rows."""
    return _BUCKETS if wanted is None else min(_BUCKETS, -(-_BUCKETS * wanted // max(rows, 1)))


class Spool(Accumulator):
    """Keeps each row with its first key. The spools of one pass share a file.

    With a `seed`, each run is sorted into buckets by a hash of the key. A range of buckets is
    then a random part of all the data, which depends neither on chunks nor on files' formats.
    """

    def __init__(self, file: SpoolFile, seed: int | None, quota: Quota | None = None) -> None:
        self._file, self._seed, self.quota = file, seed, quota
        self.offered = 0
        self.runs: list[Run] = []
        self._waiting: list[Rows] = []
        self._layout = Layout()
        self._maps: Sequence[Array] = ()

    def count(self, wanted: int | None = None) -> int:
        """The rows in `ranges(wanted)`."""
        end = -1 if wanted is None else buckets_for(wanted, self.offered)
        return sum(int(run[0].bounds[end]) for run in self.runs)

    @property
    def complete(self) -> bool:
        """Whether it is sure to have every row. What a quota leaves depends on the threads."""
        if self.quota and buckets_for(self.quota.rows, self.offered) < _BUCKETS:
            return False
        return self.count() + sum(map(len, self._waiting)) == self.offered  # It may be restored.

    def update(self, rows: Rows) -> None:
        self.offered += len(rows)
        if self.quota and not self.quota.rows:
            return
        if quota := self.quota:  # More rows can only lower the count, so none is dropped too soon.
            quota.offered += len(rows)
            buckets = self._hashes(rows) >> np.uint64(64 - BUCKET_BITS)
            rows = rows.take(np.flatnonzero(buckets < buckets_for(quota.rows, quota.offered)))
        self._keep(rows)

    def _hashes(self, rows: Rows) -> Array:
        return scramble(rows.identity, self._seed or 0, Draw.SHUFFLE)

    def _keep(self, rows: Rows) -> None:
        if len(rows):
            self._waiting.append(rows)
            if size_of(self._waiting) >= _RUN_BYTES:
                self.flush()
            else:
                self._waiting[-1] = rows.copied()

    def merge(self, other: Self) -> None:
        if other.runs:
            self.flush()
            self._layout = other._layout
            self.runs += other.runs
        for rows in other._waiting:
            self._keep(rows)
        self.offered += other.offered

    def recode(self, maps: Sequence[Array]) -> None:
        """A bag's many codes are written anew, so that no later pass has to look them up."""
        self.flush()
        for run in self.runs:
            first_bag = self._layout.codes - len(run) // 2
            self._maps = maps[:first_bag]
            for part, mapping in zip(range(1, len(run), 2), maps[first_bag:], strict=False):
                codes = self._file.read([run[part].span(0, -1)]).view(np.int32)
                run[part] = self._write(mapping.take(codes).astype(np.int32), run[part].bounds)

    def flush(self) -> None:
        if not self._waiting:
            return
        rows = self._waiting[0] if len(self._waiting) == 1 else Rows.concatenate(self._waiting)
        self._waiting = []
        self._layout = Layout.of(rows)
        if self._seed is None:
            words, bounds = self._layout.as_columns(rows), np.array([0, len(rows)])
        else:
            order, bounds = shuffle.order_by_top_bits(self._hashes(rows), BUCKET_BITS)
            words = self._layout.as_records(rows, order)
        run = [self._write(words.reshape(len(rows), -1), bounds)]
        for bag in rows.bags:
            starts, *arrays = bag if self._seed is None else bag.at(order)
            ends = starts[bounds].astype(np.uint32)
            run += [self._write(array, ends) for array in arrays]
        self.runs.append(run)

    def _write(self, items: Array, bounds: Array) -> Extent:
        size = items.itemsize * math.prod(items.shape[1:])
        return Extent(self._file.append(items), size, bounds, self._file.checksum(items))

    def state(self) -> State:
        """A durable file is only referred to. Any other's content travels with the state."""

        def saved(extent: Extent) -> list[Any]:
            if self._file.durable:
                return list(extent)
            return [self._file.read([extent.span(0, -1)]).reshape(-1, extent.size), extent.bounds]

        runs = [list(map(saved, run)) for run in self.runs]
        waiting = [rows.arrays for rows in self._waiting]
        return {"layout": self._layout, "offered": self.offered, "runs": runs, "waiting": waiting}

    def restore(self, state: State) -> None:
        def restored(saved: list[Any]) -> Extent:
            if not isinstance(saved[0], int):
                return self._write(*saved)
            extent = Extent(*saved)
            self._file.verify(*extent.span(0, -1), extent.checksum)
            return extent

        self._layout, self.offered = Layout(*state["layout"]), state["offered"]
        self.runs = [list(map(restored, run)) for run in state["runs"]]
        self._waiting = [Rows.of(*arrays) for arrays in state["waiting"]]

    def read_run(self, run: Run) -> Rows:
        return self._rows([self._file.mapped(*extent.span(0, -1)) for extent in run])

    def ranges(self, wanted: int | None = None) -> list[tuple[int, int]]:
        """Ranges of buckets that each fit in memory: all, or those of about `wanted` rows."""
        has_bags = any(len(run) > 1 for run in self.runs)  # Shuffling copies their entries.
        size = self._row_bytes * self.offered * (1 + has_bags)
        step = max(1, _BUCKETS >> (size // _RANGE_BYTES).bit_length())
        end = buckets_for(wanted, self.offered)
        return [(low, min(low + step, end)) for low in range(0, end, step)]

    def sample(self, wanted: int) -> Rows:
        """About this many random rows, or as many as a sample's memory holds."""
        wanted = min(wanted, MOST_BYTES // self._row_bytes + 1)
        return self.read_range((0, buckets_for(wanted, self.offered)), 0).copied()

    @property
    def _row_bytes(self) -> int:
        """The mean over the first buckets, which no quota drops, so chunks do not change it."""
        end = buckets_for(_MEASURED_ROWS, self.offered)
        size = sum(extent.span(0, end)[1] for run in self.runs for extent in run)
        return max(1, size // max(1, self.count(_MEASURED_ROWS)))

    def read_range(self, buckets: tuple[int, int], draw: int) -> Rows:
        """The rows of these buckets in a random order, in which equal keys are adjacent."""
        spans = (
            [extent.span(*buckets) for extent in part] for part in zip(*self.runs, strict=True)
        )
        rows = self._rows(list(map(self._file.read, spans)))
        hashes = scramble(rows.identity, self._seed or 0, Draw.SHUFFLE + 1 + draw)
        order, _ = shuffle.order_by_top_bits(hashes, max(1, len(rows).bit_length()))
        shuffle.finish_sorting(hashes, order)
        return rows.at(order)

    def _rows(self, parts: Sequence[Array]) -> Rows:
        """From the bytes of the words, and of each bag's codes and values."""
        (words, *entries), layout = parts, self._layout
        rows = layout.from_columns(words) if self._seed is None else layout.from_records(words)
        if not layout.codes:
            return rows
        factors = layout.codes - len(entries) // 2
        rows, lengths = replace(rows, codes=rows.codes[:factors]), rows.codes[factors:]
        bags = tuple(
            Entries.of_counts(counts, own.view(np.int32), values.view(np.float64))
            for counts, own, values in zip(lengths, entries[::2], entries[1::2], strict=True)
        )
        return replace(rows.recoded(self._maps) if self._maps else rows, bags=bags)
