import re
from types import SimpleNamespace

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.errors import UsageError
from streamreg.passes import budget, checkpoint, driver
from streamreg.passes.accumulators.base import Accumulator, Bundle
from streamreg.passes.budget import Budget, Gauge, Need, cgroup_limits, size_of
from streamreg.passes.workers import Job, on_threads
from streamreg.terms.rows import UNWEIGHTED, Rows

RNG = np.random.default_rng(0)
ROWS = Rows.of(np.zeros((3, 10)), np.zeros((1, 10), np.int32), UNWEIGHTED, np.zeros(10, np.uint64))


class Heavy(Accumulator):
    def __init__(self):
        self.sums = [np.broadcast_to(0.0, 10**7)]  # It counts as 80 MB, and takes none.

    def update(self, rows):
        pass

    def merge(self, other):
        pass


@pytest.mark.parametrize(
    ("text", "size"), [("2GB", 2e9), ("800 mb", 8e8), ("1.5GiB", 1.5 * 2**30), ("4.1G", 4.1e9)]
)
def test_sizes(text, size):
    assert Budget(text).size == size


@pytest.mark.parametrize("memory", ["lots", "2", 2, "", "-1GB", "GB", "1e400GB", "0GB", "100MB"])
def test_a_bad_size_is_refused(memory):
    with pytest.raises(UsageError, match=r"memory cannot be|at least 440MB") as caught:
        streamreg.fit({"x": [1, 2, 4], "y": [1, 2, 3]}, target="y", memory=memory)
    assert caught.value.setting == "memory"


@pytest.mark.parametrize(("allowed", "size"), [(8e9, 4e9), (6e8, 5.12e8)])
def test_the_default_is_half_of_what_is_allowed(allowed, size, monkeypatch):
    monkeypatch.setattr(budget, "allowed_bytes", lambda: int(allowed))
    assert Budget(None).size == size


def test_the_limits_of_control_groups(tmp_path):
    limits = {
        "a/b/memory.max": "max",
        "a/memory.max": "3000",
        "other/memory.max": "1",
        "memory/memory.limit_in_bytes": "5000",
    }
    for name, text in limits.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    (tmp_path / "own").write_text("4:memory:/docker/c\n1:cpu:/other\n0::/a/b\n")
    assert list(cgroup_limits(tmp_path / "own", tmp_path)) == [5000, 3000]
    assert not list(cgroup_limits(tmp_path / "absent", tmp_path))


def test_what_is_measured():
    assert size_of(ROWS) == 240 + 40 + 80
    assert size_of({0: Bundle({"a": Heavy, "b": Heavy})}) == 16 * 10**7


@pytest.mark.parametrize(
    ("memory", "need", "most"), [("450MB", 0, 1), ("1GB", 0, 3), ("1GB", 3e8, 2), ("99GB", 0, 10)]
)
def test_only_the_pieces_that_fit_are_in_flight(memory, need, most):
    made, in_flight = [], []

    def pieces():
        for _ in range(20):
            made.append(None)
            yield SimpleNamespace(chunks=lambda: iter([ROWS]))

    gauge = Gauge(Budget(memory), [lambda: Need(int(need), "A fit")])
    for done, _ in enumerate(on_threads(pieces(), [Job(None, Heavy)], 8, int, gauge)):
        in_flight.append(len(made) - done)
    assert (len(in_flight), max(in_flight)) == (20, most)


def test_large_results_have_a_shorter_backlog():
    gauge = Gauge(Budget("8GB"))
    assert [gauge.backlog(bytes(size), 26) for size in (10**3, 10**7, 10**8)] == [26, 3, 1]


@pytest.mark.parametrize("options", [{}, {"loss": "huber"}])
def test_a_refusal_names_what_would_do(options):
    levels = pl.Series(np.arange(3000) % 600).cast(pl.String)
    table = pl.DataFrame({"g": levels, "y": RNG.normal(size=3000)})
    with pytest.raises(UsageError, match=r"exact fit of 601 terms .* is 450MB.* sgd") as caught:
        streamreg.fit(table, target="y", memory="450MB", **options)
    enough = re.search(r"at least (\w+)", str(caught.value))[1]
    assert streamreg.fit(table, target="y", memory=enough, **options).rows == 3000
    assert streamreg.fit(table, target="y", memory="450MB", solver="sgd", **options).rows == 3000


def test_too_many_terms_are_refused_before_a_row_is_read(monkeypatch):
    monkeypatch.delattr(driver, "alone")
    table = pl.DataFrame(RNG.normal(size=(9, 100)))
    with pytest.raises(UsageError, match=r"5,050 terms needs at least 1\.9GB"):
        streamreg.fit(table, target="column_0", degree=2, memory="1GB")


@pytest.mark.parametrize("later", ["450MB", "2GB", "8GB"])
def test_a_checkpoint_resumes_under_another_budget(later, tmp_path, monkeypatch):
    """The pieces of a lone row group are cut by the bytes of its texts, and so by the budget."""
    count, path = 300_000, tmp_path / "data.parquet"
    notes = pl.select(pl.int_range(count).cast(pl.String).str.zfill(60)).to_series()
    x = RNG.normal(size=count)
    table = pl.DataFrame({"x": x, "note": notes, "y": x + RNG.normal(size=count)})
    table.write_parquet(path, row_group_size=count)
    options = {"target": "y", "features": "x", "where": "note <> ''", "threads": 2}
    merge, merged = driver._merge, []

    def interrupted(totals, piece, first):
        if len(merged) == 3:
            raise KeyboardInterrupt
        merged.append(merge(totals, piece, first))

    with monkeypatch.context() as patch:
        patch.setattr(checkpoint, "SAVE_SECONDS", 0)
        patch.setattr(driver, "_merge", interrupted)
        with pytest.raises(KeyboardInterrupt):
            streamreg.fit(path, memory="8GB", checkpoint=tmp_path / "saved", **options)
    assert (tmp_path / "saved/streamreg-pass-1").exists()
    model = streamreg.fit(path, memory=later, checkpoint=tmp_path / "saved", **options)
    assert model.rows == count
    assert model.coef["x"] == pytest.approx(np.polyfit(x, table["y"], 1)[0], rel=1e-12)
