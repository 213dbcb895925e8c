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
from streamreg.terms.numbers import Numbers, allocate
from streamreg.terms.rows import UNWEIGHTED, Draw, Rows

BUCKET_BITS = 12
_BUCKETS = 1 << BUCKET_BITS
_RUN_BYTES = 3 << 20
_RANGE_BYTES = 12 << 20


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
        numbers, codes, weights = self._shape
        return numbers + weights + (codes + 1) // 2 + 1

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
            self._waiting.append(rows)
            if 8 * self._words * sum(map(len, self._waiting)) >= _RUN_BYTES:
                self.flush()
            else:
                self._waiting[-1] = rows.copied()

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
        records = allocate(len(rows), self._words)
        shuffle.pack(rows.numbers.view, rows.codes, rows.weights, rows.identity, order, records)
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
        return self._rows(self._records([run], 0, -1))

    def ranges(self, wanted: int | None = None) -> list[tuple[int, int]]:
        """Ranges of buckets that each fit in memory: all, or those of about `wanted` rows."""
        step = max(1, _BUCKETS >> (8 * self._words * self.offered // _RANGE_BYTES).bit_length())
        end = buckets_for(wanted, self.offered)
        return [(low, min(low + step, end)) for low in range(0, end, step)]

    def read_range(self, buckets: tuple[int, int], draw: int) -> Rows:
        """The rows of these buckets in a random order, in which equal keys are adjacent."""
        records = self._records(self.runs, *buckets)
        hashes = scramble(
            records.view(np.uint64)[:, -1].copy(), self._seed or 0, Draw.SHUFFLE + 1 + draw
        )
        order, _ = shuffle.order_by_top_bits(hashes, max(1, len(records).bit_length()))
        shuffle.finish_sorting(hashes, order)
        return self._rows(records, order)

    def _records(self, runs: Sequence[Run], low: int, high: int) -> Array:
        size = 8 * self._words
        spans = [(run.start, run.bounds.item(low), run.bounds.item(high)) for run in runs]
        content = self._file.read([(at + size * a, size * (b - a)) for at, a, b in spans])
        return content.view(np.float64).reshape(-1, self._words)

    def _rows(self, records: Array, order: Array | None = None) -> Rows:
        """Their numbers stay in the records, as most readers need them only once."""
        width, factors, weighted = self._shape
        numbers = Numbers.of_records(records, width)
        if order is None:
            order = np.arange(len(records), dtype=np.uint32)
        else:
            numbers = numbers.at(order)
        codes = np.empty((factors, len(records)), np.int32)
        shuffle.unpack_codes(records.view(np.int32), 2 * (width + weighted), order, codes)
        weights = records[order, width] if weighted else UNWEIGHTED
        rows = Rows(numbers, codes, weights, records.view(np.uint64)[order, -1])
        return rows.recoded(self._maps) if self._maps else rows
