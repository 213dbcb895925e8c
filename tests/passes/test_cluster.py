import os
import signal
import socket
import sys

import pytest
from distributed import Client, LocalCluster

import streamreg
from streamreg.passes.cluster import Cluster
from tests.passes.test_driver import BASE, FOLDED, files  # noqa: F401
from tests.tables import assert_same_fit

LOOPBACK = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "silence_logs": 50,
    "dashboard_address": "127.0.0.1:0",
    "scheduler_kwargs": {"dashboard": False},
}


@pytest.fixture(scope="module")
def client():
    with (
        LocalCluster(n_workers=2, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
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


@pytest.mark.parametrize(("installed", "named"), [("0.0.1", "0.0.1"), (None, "none")])
def test_a_worker_needs_the_same_version(client, files, installed, named):  # noqa: F811
    def replace_the_package(version):
        import types

        sys.hidden = sys.modules.pop("streamreg", None)
        sys.modules["streamreg"] = version and types.SimpleNamespace(__version__=version)

    def put_it_back():
        del sys.modules["streamreg"]
        if sys.hidden:
            sys.modules["streamreg"] = sys.hidden

    client.run(replace_the_package, installed)
    try:
        with pytest.raises(streamreg.StorageError, match=f"needs streamreg .* one has {named}"):
            streamreg.fit(files, **BASE, scheduler=client)
    finally:
        client.run(put_it_back)


def test_a_closed_client(client, table):
    closed = Client(client.scheduler.address, set_as_default=False)
    closed.close()
    with pytest.raises(streamreg.StorageError, match="Client is closed"):
        streamreg.fit(table, **BASE, scheduler=closed)


def test_a_cluster_without_workers_must_be_adaptive(files, monkeypatch):  # noqa: F811
    monkeypatch.setattr("streamreg.passes.cluster.WORKER_SECONDS", 0.1)
    monkeypatch.setattr("streamreg.passes.cluster.POLL_SECONDS", 0.1)
    with (
        LocalCluster(n_workers=0, **LOOPBACK) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        with pytest.raises(streamreg.StorageError, match="no workers"):
            streamreg.fit(files, **BASE, scheduler=client)
        cluster.adapt(minimum=0, maximum=1, interval="100ms", wait_count=50)
        assert_same_fit(
            streamreg.fit(files, **BASE, scheduler=client), streamreg.fit(files, **BASE)
        )


def test_an_unreachable_scheduler(table, monkeypatch):
    monkeypatch.setattr("streamreg.passes.cluster.CONNECT_SECONDS", 0.3)
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unanswered.getsockname()[1]}"
        with pytest.raises(streamreg.StorageError, match="No Dask scheduler answers"):
            streamreg.fit(table, **BASE, scheduler=address)
        with pytest.raises(streamreg.UsageError, match="run on one machine"):
            streamreg.fit(table, **BASE, scheduler=address, solver="sgd")
