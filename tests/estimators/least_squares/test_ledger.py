import io
import os
import shutil
import sys
from pathlib import Path

import polars as pl
import pytest

import streamreg
from streamreg import storage
from streamreg.sources.file import File
from tests.sources.conftest import bucket  # noqa: F401
from tests.tables import assert_same_fit, trips

OPTIONS = {"target": "y", "features": ["x", "g"]}
DAYS = [trips(200, seed) for seed in range(3)]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def put(path, table):
    with storage.atomic_output(path) as file:
        getattr(table, f"write_{path.rpartition('.')[2]}")(file)
    return path


def fit(data, **more):
    return streamreg.fit(data, **OPTIONS | more)


@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_known_files_are_passed_over_wherever_they_are(format):
    fit([put(f"old/{day}.{format}", DAYS[day]) for day in (0, 1)], output="model.json")
    shutil.move("old", "new")
    shutil.move(f"new/0.{format}", f"new/renamed.{format}")
    os.utime(f"new/1.{format}", (0, 0))
    put(f"new/2.{format}", DAYS[2])
    model = streamreg.load("model.json").update("new")
    assert_same_fit(model, fit(DAYS))
    assert model.update("new").coef == model.coef


def test_a_pipe_is_known_by_its_content(monkeypatch):
    model = fit(put("0.csv", DAYS[0]))
    for day, rows in [(0, 200), (1, 400), (1, 400), (2, 600)]:
        monkeypatch.setattr(
            sys, "stdin", io.TextIOWrapper(io.BytesIO(DAYS[day].write_csv().encode()))
        )
        assert (model := model.update("-")).rows == rows


def test_tables_are_not_remembered():
    assert fit(iter(DAYS[:1])).update(iter(DAYS[:1])).rows == 400


@pytest.mark.parametrize("moved", [False, True])
@pytest.mark.parametrize("format", ["csv", "parquet"])
def test_a_changed_file_is_an_error(format, moved):
    model = fit([put(f"old/{day}.{format}", DAYS[day]) for day in (0, 1)])
    put(f"old/1.{format}", DAYS[1][1:])
    with pytest.raises(streamreg.DataError, match=rf"1\.{format} has changed"):
        model.update(shutil.move("old", "new") if moved else "old")


def test_an_edit_that_keeps_the_size_and_time_is_noticed():
    model, status = fit(put("a.csv", DAYS[0])), os.stat("a.csv")
    Path("a.csv").write_text(Path("a.csv").read_text().replace(",b,", ",c,", 1))
    os.utime("a.csv", ns=(status.st_atime_ns, status.st_mtime_ns))
    with pytest.raises(streamreg.DataError, match="has changed"):
        model.update("a.csv")


def test_a_sampled_parquet_file_is_told_by_its_footer():
    large = trips(5000)
    large.write_parquet("a.parquet", compression="uncompressed")
    model, size = fit("a.parquet"), os.path.getsize("a.parquet")
    large.with_columns(pl.col("y") + 1).write_parquet("b.parquet", compression="uncompressed")
    assert os.path.getsize("b.parquet") == size > 2**17
    assert model.update("*.parquet").rows == 10_000


def test_a_file_that_grew_elsewhere_is_an_error():
    large = trips(5000)  # Large enough to be sampled.
    model = fit(put("monday/log.csv", large[:4000]))
    with pytest.raises(streamreg.DataError, match="has changed"):
        model.update(put("tuesday/log.csv", large))


def test_namesakes_in_other_folders_are_new():
    for day, table in enumerate(DAYS):
        put(f"{day}/a.csv", table)
        put(f"{day}/b.csv", table[:0] if day < 2 else table[:7])
    assert fit("0").update("1").update("2").rows == 607


def test_identical_files_in_different_partitions_are_different_data():
    paths = [put(f"trips/month={month}/part.parquet", DAYS[0]) for month in (1, 2, 3)]
    model = fit(paths[0]).update("trips/month=2")
    assert (model.rows, model.update("trips").rows) == (400, 600)
    assert model.update(shutil.copy(paths[0], "copy.parquet")).rows == 400
    assert streamreg.merge(map(fit, paths)).rows == 600


def test_a_file_is_known_with_its_condition():
    model = fit(put("a.csv", DAYS[0]), where="firm < 20")
    assert model.update("a.csv", where="FIRM<20").rows == model.rows < 200
    assert_same_fit(model.update("a.csv", where="firm >= 20"), fit("a.csv"))
    assert fit("a.csv").update("a.csv", where="firm < 20").rows == 200
    with pytest.raises(streamreg.DataError, match=r"rows of a\.csv where firm < 20"):
        model.update("a.csv", where="true")


def test_a_merge_carries_the_files_and_refuses_a_shared_one():
    a, b, c = (put(f"{day}.csv", table) for day, table in enumerate(DAYS))
    assert_same_fit(streamreg.merge([fit(a), fit(b)]).update([a, b, c]), fit(DAYS))
    for first, second in [(None, None), ("x > 1", "x>1"), (None, "x > 1")]:
        with pytest.raises(streamreg.DataError, match=r"same rows of 1\.csv"):
            streamreg.merge([fit([a, b], where=first), fit([b, c], where=second)])


def test_the_models_of_an_experiment_know_their_files():
    Path("runs.yaml").write_text(f"data: {put('a.csv', DAYS[0])}\ntarget: y\nfeatures: [x]")
    assert streamreg.run("runs.yaml").best.update("a.csv").rows == 200


def test_a_model_of_format_1_remembers_from_its_first_update():
    model = streamreg.load(Path(__file__).parents[2] / "model/formats/1-exact.json")
    assert model.update(put("a.parquet", DAYS[1])).update("a.parquet").rows == 500


def test_a_model_holds_no_path_or_credentials(bucket, tmp_path):  # noqa: F811
    remote = put(f"{bucket}/a.csv".replace("//", "//key:hunter2@"), DAYS[0])
    fit([remote, put(f"{tmp_path}/b.csv", DAYS[1])], output="model.json")
    text = Path("model.json").read_text() + repr(streamreg.load("model.json").record.state)
    assert ["a.csv" in text, "hunter2" in text, tmp_path.name in text] == [True, False, False]


def test_known_objects_are_not_fetched_again(bucket, monkeypatch):  # noqa: F811
    monkeypatch.setattr("streamreg.estimators.least_squares.ledger._SETTLED_NS", 0)
    model = fit([put(f"{bucket}/days/{day}.parquet", DAYS[day]) for day in (0, 1)])
    assert model.update(put("downloaded.parquet", DAYS[0])).rows == 400
    put(f"{bucket}/days/2.parquet", DAYS[2])
    sampled, read_ranges = [], File.read_ranges
    monkeypatch.setattr(
        File, "read_ranges", lambda f, r: sampled.append(f.name) or read_ranges(f, r)
    )
    assert_same_fit(model.update(f"{bucket}/days"), fit(pl.concat(DAYS)))
    assert sampled == [f"{bucket}/days/2.parquet"]
