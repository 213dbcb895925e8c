import os
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import streamreg
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.passes.spool import Spool
from streamreg.passes.spool_file import SpoolFile
from streamreg.passes.transfer import from_bytes, to_bytes
from streamreg.sources.files.parquet import RowGroups
from streamreg.terms.rows import Rows
from tests.tables import trips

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


@pytest.mark.parametrize("read", [lambda file, span: file.read([span]), lambda f, s: f.mapped(*s)])
def test_a_file_that_was_cut_short_is_an_error(read, tmp_path):
    file, data = SpoolFile(str(tmp_path / "spool")), np.arange(5000.0)
    file.append(np.zeros(3, np.int32))
    span = file.append(data), data.nbytes
    assert_array_equal(read(file, span).view(np.float64), data)
    os.truncate(tmp_path / "spool-0", 1000)
    with pytest.raises(streamreg.StorageError, match="cut short"):
        read(file, span)


@pytest.mark.parametrize("has_room", [False, True])
def test_parquet_is_decoded_once_if_its_rows_have_room(has_room, tmp_path, monkeypatch):
    (table := trips(500)).write_parquet(path := tmp_path / "trips.parquet")
    options, reads, chunks = {"target": "y", "features": ["x", "g"]}, [], RowGroups.decoded
    monkeypatch.setattr(RowGroups, "decoded", lambda *given: reads.append(1) or chunks(*given))
    monkeypatch.setattr("shutil.disk_usage", lambda _: SimpleNamespace(free=10**9 * has_room))
    model = streamreg.fit(path, solver="batch", **options)
    assert len(reads) == (1 if has_room else model.passes)
    assert model.coef == pytest.approx(streamreg.fit(table, **options).coef, rel=1e-5)
