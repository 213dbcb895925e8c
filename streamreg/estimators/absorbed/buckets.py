"""The first half of sorting rows on disk: dealing them into buckets that each fit in memory."""

from collections.abc import Iterator
from concurrent.futures import Executor

import numpy as np

from streamreg.estimators.absorbed.reading import Copy
from streamreg.estimators.absorbed.singletons import Census
from streamreg.kernels import panels
from streamreg.kernels.compiler import Array
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.spool_layout import Layout
from streamreg.terms.rows import Rows

_BUCKETS_PER_RUN, _MOST_RUNS = 256, 16  # Many buckets take larger batches, or reads would be tiny.
_IN_PLACE = -1


class Buckets:
    """Each batch of the copy's runs is sorted by bucket, and written to a scratch file.

    A batch that is in order already and has few buckets, as in a sorted file, stays in place.
    `bucket_of` gives the bucket of each level in the row of codes `key`.
    """

    def __init__(
        self, copy: Copy, census: Census, key: int, bucket_of: Array, layout: Layout, pool: Executor
    ) -> None:
        self._spool, self._census, self._layout = copy.spool, census, layout
        self._file, count = SpoolFile(), int(bucket_of[-1]) + 1
        self._step = min(count // _BUCKETS_PER_RUN + 1, _MOST_RUNS)

        def deal(batch: int) -> tuple[int, Array]:
            rows = self._batch(batch)
            buckets = bucket_of.take(rows.codes[key])
            order, starts = panels.order_by(buckets, count)
            if (buckets[1:] >= buckets[:-1]).all() and np.count_nonzero(np.diff(starts)) <= 2:
                return _IN_PLACE, starts
            return self._file.append(layout.as_records(rows, order)), starts

        dealt = pool.map(deal, range(-(-len(copy.spool.runs) // self._step)))
        self._positions, self._starts = map(np.array, zip(*dealt, strict=True))

    def read(self, bucket: int, limit: int | None) -> Iterator[Rows]:
        """A bucket's rows: all at once, or about `limit` at a time."""
        first, end = self._starts[:, bucket : bucket + 2].T
        size, counts, in_place = 8 * self._layout.words, end - first, self._positions == _IN_PLACE
        spans = np.column_stack([self._positions + size * first, size * counts])
        shares = counts.cumsum() // (limit or counts.sum() + 1)
        for share in np.unique(shares[counts > 0]):
            chosen = (shares == share) & (counts > 0)
            parts = [
                self._batch(batch).at(np.arange(first[batch], end[batch]))
                for batch in np.flatnonzero(chosen & in_place).tolist()
            ]
            if written := spans[chosen & ~in_place].tolist():
                parts.append(self._layout.from_records(self._file.read(written)))
            yield _joined(parts)

    def _batch(self, batch: int) -> Rows:
        runs = self._spool.runs[batch * self._step : (batch + 1) * self._step]
        return _joined([self._census.kept(self._spool.read_run(run)) for run in runs])


def _joined(parts: list[Rows]) -> Rows:
    return parts[0] if len(parts) == 1 else Rows.concatenate(parts)
