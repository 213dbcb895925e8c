"""Panels on a cluster, and from a checkpoint."""

import pytest

import streamreg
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
    monkeypatch.setattr("streamreg.estimators.absorbed.storage.RUN_BYTES", 3000)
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
