import os
import signal
import socket

import pytest
from distributed import Client, LocalCluster

import streamreg
from streamreg.passes.cluster import Cluster
from tests.passes.test_driver import BASE, FOLDED, files  # noqa: F401
from tests.tables import assert_same_fit


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "silence_logs": 50}
    options |= {"dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with LocalCluster(**options) as cluster, Client(cluster, set_as_default=False) as client:
        yield client


@pytest.mark.parametrize("options", FOLDED)
def test_equals_the_local_fit(client, files, options, as_if_large):  # noqa: F811
    model = streamreg.fit(files, **BASE | options, scheduler=client)
    assert_same_fit(model, streamreg.fit(files, **BASE | options), digits=12)
    assert model.evaluate(files, scheduler=client) == pytest.approx(model.evaluate(files), 1e-12)


def test_text_files_and_spilled_clusters(client, table, tmp_path, monkeypatch):
    monkeypatch.setattr("streamreg.estimators.covariance.TABLE_BYTES", 500)
    table.write_csv(tmp_path / "data.csv")
    model = streamreg.fit(
        tmp_path / "data.csv", **BASE, cluster="firm", scheduler=client.scheduler.address
    )
    assert_same_fit(model, streamreg.fit(table, **BASE, cluster="firm"))
    with pytest.raises(streamreg.DataError, match=r"data.csv, line \d+, column 'd'"):
        streamreg.fit(tmp_path / "data.csv", target="y", derive={"d": "ln(firm)"}, scheduler=client)


def test_a_worker_is_killed_in_mid_pass(client, files, monkeypatch):  # noqa: F811
    victims, result = list(client.run(os.getpid).values())[:1], Cluster._result

    def result_then_kill(self, future):
        outcome = result(self, future)
        if victims:
            os.kill(victims.pop(), signal.SIGKILL)
        return outcome

    monkeypatch.setattr(Cluster, "_result", result_then_kill)
    assert streamreg.fit(files, **BASE, scheduler=client).coef == streamreg.fit(files, **BASE).coef
    assert not victims


def test_an_unreachable_scheduler(table, monkeypatch):
    monkeypatch.setattr("streamreg.passes.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(streamreg.StorageError, match="No Dask scheduler answers"):
            streamreg.fit(table, **BASE, scheduler=address)
        with pytest.raises(streamreg.UsageError, match="run on one machine"):
            streamreg.fit(table, **BASE, scheduler=address, solver="sgd")
