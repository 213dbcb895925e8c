"""Encoded rows kept on disk: to be read again without parsing, shuffled, or grouped by a key."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from streamreg.kernels import shuffle
from streamreg.kernels.compiler import Array
from streamreg.kernels.hashes import scramble
from streamreg.passes.accumulators.base import Accumulator, State
from streamreg.passes.spool_file import SpoolFile
from streamreg.terms.rows import Draw, Rows

BUCKET_BITS = 12
_BUCKETS = 1 << BUCKET_BITS
_RUN_BYTES = 4 << 20
_RANGE_BYTES = 6 << 20


class Run(NamedTuple):
    """Records that were written together. Bucket b is from bounds[b] to bounds[b + 1]."""

    start: int
    bounds: Array
    checksum: int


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
        self._shape = [0, 0, 0]  # A record's numbers, codes and weights.
        self._maps: Sequence[Array] = ()

    def count(self, wanted: int | None = None) -> int:
        """The rows in `ranges(wanted)`."""
        end = -1 if wanted is None else buckets_for(wanted, self.offered)
        return sum(int(run.bounds[end]) for run in self.runs)

    @property
    def _words(self) -> int:
        return sum(self._shape) + 1

    def update(self, rows: Rows) -> None:
        self.offered += len(rows)
        if quota := self.quota:  # More rows can only lower the count, so none is dropped too soon.
            quota.offered += len(rows)
            buckets = self._hashes(rows) >> np.uint64(64 - BUCKET_BITS)
            rows = rows.take(np.flatnonzero(buckets < buckets_for(quota.rows, quota.offered)))
        self._keep(rows)

    def _hashes(self, rows: Rows) -> Array:
        return scramble(rows.identity, self._seed or 0, Draw.SHUFFLE)

    def _keep(self, rows: Rows) -> None:
        if len(rows):
            self._shape = [len(rows.numbers), len(rows.codes), min(1, len(rows.weights))]
            self._waiting.append(rows.copied())
            if 8 * self._words * sum(map(len, self._waiting)) >= _RUN_BYTES:
                self.flush()

    def merge(self, other: Self) -> None:
        if other.runs:
            self.flush()
            self._shape = other._shape
            self.runs += other.runs
        for rows in other._waiting:
            self._keep(rows)
        self.offered += other.offered

    def recode(self, maps: Sequence[Array]) -> None:
        self.flush()
        self._maps = maps

    def flush(self) -> None:
        if not self._waiting:
            return
        rows = self._waiting[0] if len(self._waiting) == 1 else Rows.concatenate(self._waiting)
        self._waiting = []
        if self._seed is None:
            order, bounds = np.arange(len(rows), dtype=np.uint32), np.array([0, len(rows)])
        else:
            order, bounds = shuffle.order_by_top_bits(self._hashes(rows), BUCKET_BITS)
        records = np.empty((len(rows), self._words), np.int64)
        shuffle.pack(*_as_words(rows), order, records)
        self._append(records, bounds)

    def _append(self, records: Array, bounds: Array) -> None:
        self.runs.append(Run(self._file.append(records), bounds, self._file.checksum(records)))

    def state(self) -> State:
        """A durable file is only referred to. Any other's records travel with the state."""
        runs = [
            list(run) if self._file.durable else [self._records([run], 0, -1), run.bounds]
            for run in self.runs
        ]
        waiting = [rows.arrays for rows in self._waiting]
        return {"shape": self._shape, "offered": self.offered, "runs": runs, "waiting": waiting}

    def restore(self, state: State) -> None:
        self._shape, self.offered = state["shape"], state["offered"]
        for saved in state["runs"]:
            if isinstance(saved[0], int):
                self.runs.append(run := Run(*saved))
                self._file.verify(run.start, 8 * self._words * int(run.bounds[-1]), run.checksum)
            else:
                self._append(*saved)
        self._waiting = [Rows.of(*arrays) for arrays in state["waiting"]]

    def read_run(self, run: Run) -> Rows:
        records = self._records([run], 0, -1)
        return self._rows(records, np.arange(len(records), dtype=np.uint32))

    def ranges(self, wanted: int | None = None) -> list[tuple[int, int]]:
        """Ranges of buckets that each fit in memory: all, or those of about `wanted` rows."""
        step = max(1, _BUCKETS >> (8 * self._words * self.offered // _RANGE_BYTES).bit_length())
        end = buckets_for(wanted, self.offered)
        return [(low, min(low + step, end)) for low in range(0, end, step)]

    def read_range(self, buckets: tuple[int, int], draw: int) -> Rows:
        """The rows of these buckets in a random order, in which equal keys are adjacent."""
        records = self._records(self.runs, *buckets)
        hashes = scramble(
            records[:, -1].astype(np.uint64), self._seed or 0, Draw.SHUFFLE + 1 + draw
        )
        order, _ = shuffle.order_by_top_bits(hashes, max(1, len(records).bit_length()))
        shuffle.finish_sorting(hashes, order)
        return self._rows(records, order)

    def _records(self, runs: Sequence[Run], low: int, high: int) -> Array:
        spans = [(run.start, int(run.bounds[low]), int(run.bounds[high])) for run in runs]
        records = np.empty((sum(end - first for _, first, end in spans), self._words), np.int64)
        filled = 0
        for start, first, end in spans:
            part = records[filled : filled + end - first]
            self._file.read_into(part, start + 8 * self._words * first)
            filled += len(part)
        return records

    def _rows(self, records: Array, order: Array) -> Rows:
        count, (numbers, codes, weighted) = len(records), self._shape
        rows = Rows.of(
            np.empty((numbers, count)),
            np.empty((codes, count), np.int32),
            np.empty(count * weighted),
            np.empty(count, np.uint64),
        )
        shuffle.unpack(records, order, *_as_words(rows))
        return rows.recoded(self._maps) if self._maps else rows


def _as_words(rows: Rows) -> tuple[Array, Array, Array, Array]:
    numbers, words = rows.numbers.matrix, np.int64
    return numbers.view(words), rows.codes, rows.weights.view(words), rows.identity.view(words)
