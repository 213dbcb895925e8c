"""The first half of sorting rows on disk: dividing them into buckets that each fit in memory."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import chain, pairwise, takewhile

import numpy as np

from streamreg.estimators.absorbed.storage import Run, Stored, Stretch, Table, load_together
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.passes.spool_file import SpoolFile

_BUCKETS_PER_RUN, _MOST_RUNS = 256, 16  # Many buckets take larger batches, or reads would be tiny.
MOST_STRETCHES = 16  # Of a run that is left in place.


class Buckets(ABC):
    @abstractmethod
    def read(self, bucket: int, limit: int | None) -> Iterator[Table]:
        """A bucket's rows in order, whole or about `limit` at a time. It is read only once."""


def divide(runs: list[Run], key: int, bucket_of: Array, pool: Executor) -> Buckets:
    """`bucket_of` gives the bucket of each level in the row of codes `key`. It empties `runs`."""

    def buckets_in(codes: Array) -> Array:
        buckets: Array = bucket_of.take(codes[key], mode="clip")
        return buckets

    def stretches_in(run: Run) -> list[tuple[int, Stretch]]:
        """Each stretch of one bucket's rows, after its bucket; or none, if they are too many."""
        buckets = buckets_in(run.codes.load())
        ends = np.flatnonzero(buckets[1:] != buckets[:-1]) + 1
        if len(ends) >= MOST_STRETCHES:
            return []
        spans = pairwise([0, *ends.tolist(), len(buckets)])
        return [(int(buckets[start]), Stretch(run, start, end)) for start, end in spans]

    stretches = list(takewhile(len, pool.map(stretches_in, runs)))
    if len(stretches) == len(runs):
        runs.clear()
        return _InPlace(chain.from_iterable(stretches))
    del stretches  # They would keep their files open.
    return _Dealt(runs, buckets_in, int(bucket_of.max()) + 1, pool)


class _InPlace(Buckets):
    """Rows that lie together by bucket already, as in a sorted file, stay where they are."""

    def __init__(self, stretches: Iterable[tuple[int, Stretch]]) -> None:
        self._stretches = defaultdict[int, list[Stretch]](list)
        for bucket, stretch in stretches:
            self._stretches[bucket].append(stretch)

    def read(self, bucket: int, limit: int | None) -> Iterator[Table]:
        own = self._stretches.pop(bucket, [])
        for share in _shares(np.array([one.end - one.start for one in own], int), limit):
            yield load_together([own[at] for at in share])


class _Dealt(Buckets):
    """Each batch of runs is sorted by bucket, and written with each row's values together."""

    def __init__(
        self, runs: list[Run], buckets_in: Callable[[Array], Array], count: int, pool: Executor
    ) -> None:
        step, file = min(count // _BUCKETS_PER_RUN + 1, _MOST_RUNS), SpoolFile()
        batches = {at: runs[at : at + step] for at in range(0, len(runs), step)}
        runs.clear()

        def deal(batch: int) -> tuple[Stored, Stored, Array]:
            table = load_together([*map(Stretch.whole, batches.pop(batch))])
            order, starts = panels.order_by(buckets_in(table.codes), count)
            floats, codes = (Stored.of(own.T, file) for own in table.take(order, "F"))
            return floats, codes, starts.astype(np.int32)

        *matrices, starts = zip(*pool.map(deal, list(batches)), strict=True)
        self._starts = np.array(starts)
        # For the floats and for the codes: the first batch's, and where each batch's are.
        self._stored = [(own[0], np.array([one.position for one in own])) for own in matrices]

    def read(self, bucket: int, limit: int | None) -> Iterator[Table]:
        first, end = self._starts[:, bucket : bucket + 2].T.astype(np.int64)

        def matrix(like: Stored, positions: Array, batches: Array) -> Array:
            size = like.row_bytes
            spans = np.column_stack([positions + size * first, size * (end - first)])[batches]
            return like.file.read(spans.tolist()).view(like.dtype).reshape(-1, like.shape[1]).T

        for batches in _shares(end - first, limit):
            floats, codes = (matrix(*own, batches) for own in self._stored)
            yield Table(floats, np.ascontiguousarray(codes))


def _shares(counts: Array, limit: int | None) -> list[Array]:
    """The positions of the parts that have rows, in shares of about `limit` rows or else in one."""
    filled = np.flatnonzero(counts)
    shares = counts[filled].cumsum() // (limit or counts.sum() + 1)
    return [filled[shares == share] for share in np.unique(shares)]
