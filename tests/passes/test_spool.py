import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.spool import Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.transfer import from_bytes, to_bytes
from streamreg.terms.rows import Rows

COUNT = 700


def some_rows(weighted, with_offset):
    rng, counts = np.random.default_rng(0), np.arange(COUNT) % 4
    return Rows.of(
        rng.normal(size=(3, COUNT)),
        rng.integers(0, 9, (2, COUNT), np.int32),
        rng.uniform(1, 2, COUNT * weighted),
        np.arange(COUNT, dtype=np.uint64),
        rng.normal(size=COUNT * with_offset),
        counts,
        rng.integers(0, 50, counts.sum(), np.int32),
        rng.normal(size=counts.sum()),
    )


def shuffled(spool):
    spool.flush()
    return Rows.concatenate([spool.read_range(buckets, 0) for buckets in spool.ranges()])


def in_order(spool):
    spool.flush()
    return Rows.concatenate([spool.read_run(run) for run in spool.runs])


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("with_offset", [False, True])
@pytest.mark.parametrize(
    ("start", "read"),
    [
        (lambda: Spool(SpoolFile(), 0), shuffled),
        (lambda: Spool(SpoolFile(), None), in_order),
        (lambda: Sample(Lottery(COUNT, 0)), Sample.rows),
    ],
)
def test_rows_come_back_whole(start, read, weighted, with_offset, monkeypatch):
    monkeypatch.setattr("streamreg.passes.spool._RUN_BYTES", 15_000)
    monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 10_000)
    rows, sent, received = some_rows(weighted, with_offset), start(), start()
    for chosen in np.array_split(np.arange(COUNT), 7):
        sent.update(rows.take(chosen))
    received.restore(from_bytes(to_bytes(sent.state())))
    found = read(received)
    for array, expected in zip(
        found.take(found.identity.argsort()).arrays, rows.arrays, strict=True
    ):
        assert_array_equal(array, expected)
