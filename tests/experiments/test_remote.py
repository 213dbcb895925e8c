"""Runs on a Dask cluster and an S3 server, both on the loopback interface."""

import json

import polars as pl
import pytest
from polars.testing import assert_frame_equal

import streamreg
from streamreg import storage
from streamreg.cli import main
from streamreg.passes.driver import Driver
from tests.experiments.test_run import DIVERGING, MIXED
from tests.passes.test_cluster import client  # noqa: F401
from tests.sources.conftest import bucket  # noqa: F401

pytestmark = pytest.mark.usefixtures("frame")

FOLDED = {name: keys for name, keys in MIXED.items() if name != "descent"} | {
    "batch": {"solver": "batch"},
    "weighted": {"weights": "w"},
}


@pytest.mark.parametrize("rows", [{"holdout": 0.3}, {"test": "test.csv"}, {}])
def test_a_cluster_gives_the_local_results(client, config, frame, tmp_path, monkeypatch, rows):  # noqa: F811
    frame.head(500).write_csv(tmp_path / "test.csv")
    path = config(experiments=FOLDED, **rows)
    local = streamreg.run(path)
    monkeypatch.delattr("streamreg.passes.driver.on_threads")
    remote = streamreg.run(path, {"scheduler": client if rows else client.scheduler.address})
    assert remote.failures == {}
    assert_frame_equal(remote.table(), local.table(), rel_tol=1e-10)
    for name, (points, _) in remote.rankings[0].evidence.items():
        assert points.predicted == pytest.approx(local.rankings[0].evidence[name].points.predicted)


def test_a_run_that_fails_on_a_worker_spares_the_others(client, config, capsys):  # noqa: F811
    experiments = {"late": {"features": ["c"], "derive": {"c": "1 / month"}}, "fine": {}}
    path = config(
        holdout_where="month = 0", experiments=experiments, scheduler=client.scheduler.address
    )
    assert main(["run", str(path)]) == 1
    assert "late failed" in capsys.readouterr().out
    assert streamreg.load(path.parent / "out/fine/model.json").holdout_rows == 250


def test_an_output_on_s3(bucket, config):  # noqa: F811
    output = f"{bucket}/out/?region=us-east-1"
    streamreg.run(config(output=output, experiments={"fine": {}, "wild": {}}))
    results = streamreg.run(config(output=output, experiments={"fine": {}, "wild": DIVERGING}))
    assert results.report == f"{bucket}/out/report.html"
    assert b"diverged" in storage.read_bytes(results.report)
    assert pl.read_csv(storage.read_bytes(f"{bucket}/out/results.csv")).height == 2
    assert streamreg.load(f"{bucket}/out/fine/model.json").coef == results.best.coef
    assert not storage.exists(f"{bucket}/out/wild/model.json")
    assert streamreg.run(f"{bucket}/out/resolved.yaml").output == f"{bucket}/out/repeated"

    storage.write_bytes(f"{bucket}/out/results.csv", b"mine")
    with pytest.raises(streamreg.UsageError, match="would be replaced"):
        streamreg.run(config(output=output))


def test_paths_are_relative_to_a_file_on_s3(bucket, tmp_path):  # noqa: F811
    storage.write_bytes(f"{bucket}/tables/rows.parquet", (tmp_path / "rows.parquet").read_bytes())
    text = json.dumps({"data": "../tables/*.parquet", "target": "y", "features": ["a"]})
    storage.write_bytes(f"{bucket}/configs/first.yaml", text.encode())
    assert streamreg.run(f"{bucket}/configs/first.yaml?region=us-east-1").best.rows == 3000
    record = json.loads(storage.read_bytes(f"{bucket}/configs/runs/first/run.json"))
    assert record["inputs"]["data"][0]["path"] == f"{bucket}/tables/rows.parquet"


def test_a_missing_bucket_is_noticed_before_training(bucket, config, monkeypatch):  # noqa: F811
    monkeypatch.delattr(Driver, "_fold")
    with pytest.raises(streamreg.StorageError, match="no such bucket"):
        streamreg.run(config(output=f"{bucket}-absent/out"))
