"""Panels on disk, on a cluster, and from a checkpoint."""

import os

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.estimators.absorbed import buckets, panel, storage
from tests.passes.test_cluster import client  # noqa: F401
from tests.passes.test_driver import Crash, crash_every
from tests.tables import assert_same_fit
from tests.wages import wages

MODELS = [
    {"formula": "y ~ x + batch | worker + industry^year | d ~ z", "cluster": ["firm", "year"]},
    {"formula": "count ~ x | worker + firm", "loss": "poisson", "holdout": 0.1},
    {"formula": "y ~ x | d ~ z + batch", "cluster": "firm"},
]


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "RUN_BYTES", 3000)
    (folder := tmp_path / "wages").mkdir()
    for at, part in enumerate(wages(300, 20).iter_slices(200)):
        part.write_parquet(folder / f"{at}.parquet")
    return folder


@pytest.mark.parametrize("model", MODELS)
def test_on_a_cluster(client, files, model):  # noqa: F811
    assert_same_fit(streamreg.fit(files, **model, scheduler=client), streamreg.fit(files, **model))


@pytest.mark.parametrize("model", MODELS)
def test_resuming_from_any_point(files, model, tmp_path, monkeypatch):
    expected, crashes = streamreg.fit(files, **model), 0
    crash_every(2, monkeypatch)
    while crashes < 100:
        try:
            found = streamreg.fit(files, **model, checkpoint=tmp_path / "checkpoint")
            break
        except Crash:
            crashes += 1
    assert crashes > 2
    assert found.record.result() == expected.record.result()


@pytest.mark.parametrize("order", [["worker"], ["year", "worker"], ["x"]])
@pytest.mark.parametrize("block_rows", [5, 30])
def test_rows_left_in_place_equal_rows_dealt(monkeypatch, order, block_rows):
    """The smaller blocks leave some workers too large for one. Some rows are singletons."""
    monkeypatch.setattr(panel, "BLOCK_ROWS", block_rows)
    monkeypatch.setattr(storage, "RUN_BYTES", 1000)
    table, fits = wages(40, 8), []
    table = pl.concat([table, table[:1].with_columns(firm=pl.lit("alone"))]).sort(order)
    model = {"formula": "y ~ x + batch | worker + firm", "weights": "w", "cluster": "year"}
    for stretches, chunk_rows in ((0, 1000), (0, 17), (1000, 20)):
        monkeypatch.setattr(buckets, "MOST_STRETCHES", stretches)
        fits.append(streamreg.fit(table, **model, chunk_rows=chunk_rows))
    assert fits[0].statistics["singletons"] > 0
    for fit in fits[1:]:
        assert fit.coef == pytest.approx(fits[0].coef, rel=1e-11 if block_rows == 5 else 0, abs=0)
        assert fit.std_error == pytest.approx(fits[0].std_error, rel=1e-8)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="It counts open files in /proc.")
def test_a_bucket_in_many_runs_opens_few_files(monkeypatch):
    monkeypatch.setattr(storage, "RUN_BYTES", 0)
    load, counts = storage.Run.load, []

    def counting(run):
        counts.append(len(os.listdir("/proc/self/fd")))
        return load(run)

    monkeypatch.setattr(storage.Run, "load", counting)
    streamreg.fit(wages(300, 10), formula="y ~ x | worker", chunk_rows=10)
    assert len(counts) > 100
    assert max(counts) - min(counts) < 30


def test_the_memory_needed_includes_the_factor_of_a_badly_connected_panel():
    row = np.arange(40_000)
    ring = {"x": np.sin(row), "worker": row // 2, "firm": (row + 1) // 2 % 20_000}
    with pytest.raises(streamreg.UsageError, match="40,000 levels needs at least 480MB"):
        streamreg.fit(ring, np.cos(row), absorb=["worker", "firm"], memory="460MB")
