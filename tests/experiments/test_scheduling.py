"""What a nightly job relies on: best.json, --json, and saved models as contenders."""

import json

import polars as pl
import pytest

import streamreg
from streamreg.cli import main

pytestmark = pytest.mark.usefixtures("frame")

RUNS = {"line": {}, "curve": {"degree": 2}}


def test_the_winner_is_saved_and_the_ranking_printed(config, tmp_path, capsys):
    path = config(holdout=0.2, experiments=RUNS | {"typo": {"features": ["c"]}})
    assert main(["run", str(path), "--json"]) == 1
    printed = json.loads(capsys.readouterr().out)
    assert printed["best"] == "curve"
    assert printed["ranking"] == pl.read_csv(tmp_path / "out/results.csv").to_dicts()
    assert list(printed["failures"]) == ["typo"]
    best, curve = map(streamreg.load, (printed["best_model"], tmp_path / "out/curve/model.json"))
    assert best.coef == curve.coef
    assert (best.covariance == curve.covariance).all()  # So its state came too.
    assert main(["run", str(path), "--json", "--dry-run"]) == 1
    assert json.loads(capsys.readouterr().out)["runs"]["curve"]["degree"] == 2


def test_without_a_winner_no_earlier_one_is_left(config, tmp_path):
    streamreg.run(config(experiments=RUNS))
    assert (tmp_path / "out/best.json").exists()
    results = streamreg.run(config(experiments=RUNS | {"other": {"target": "w"}}))
    assert results.result()["best"] is results.result()["best_model"] is None
    assert not list((tmp_path / "out").glob("best*"))


@pytest.mark.parametrize(
    "rows",
    [
        {"holdout_where": "late", "derive": {"late": "month >= 9"}, "where": "b > 5"},
        {"test": "test.parquet", "where": "b > 5"},
    ],
)
def test_a_saved_model_is_ranked_on_the_same_rows(config, frame, tmp_path, rows):
    frame.filter(pl.col("month") >= 9).write_parquet(tmp_path / "test.parquet")
    settings = {"features": ["a", "b", "group", "c"], "derive": {"c": "a * a"}, "holdout": 0.5}
    shipped = streamreg.fit(frame, target="y", where="month < 6", cluster="month", **settings)
    shipped.save(tmp_path / "shipped.json")
    before = (tmp_path / "shipped.json").read_bytes()
    results = streamreg.run(config(**rows, experiments=RUNS | {"ours": {"model": "shipped.json"}}))
    table, held = results.table(), frame.filter(pl.col("month") >= 9, pl.col("b") > 5)
    assert table["run"].to_list() == ["ours", "curve", "line"]
    expected = [model.evaluate(held)["rmse"] for model in results.models.values()]
    assert table["rmse"].to_list() == pytest.approx(expected)
    assert set(table["scored_rows"]) == {len(held)}
    assert (tmp_path / "out/best.json").read_bytes() == before
    assert not (tmp_path / "out/ours").exists()
    assert streamreg.run(tmp_path / "out/resolved.yaml").table().equals(table)


def test_saved_models_alone_are_ranked_on_all_the_data(config, frame, tmp_path):
    for degree in (1, 2):
        streamreg.fit(frame, target="y", features="a", degree=degree, output=tmp_path / f"{degree}")
    text = "{data: rows.parquet, output: out, experiments: {old: {model: 1}, new: {model: 2}}}"
    results = streamreg.run(config(text))
    assert results.winner == "new"
    assert results.table()["rmse"].to_list() == pytest.approx(results.table()["training_rmse"])
    assert streamreg.run(tmp_path / "out/resolved.yaml").table().equals(results.table())
    with pytest.raises(streamreg.UsageError, match="degree has no effect"):
        streamreg.run(config(text), {"degree": 2})


def test_the_best_so_far_is_replaced_only_when_it_is_beaten(config, frame, tmp_path):
    def night(**run):
        experiments = {"new": run, "champion": {"model": "out/best.json"}}
        return streamreg.run(config(holdout=0.2, experiments=experiments))

    first = night()
    assert (first.winner, list(first.failures)) == ("new", ["champion"])
    assert night().winner == "champion"
    assert night(degree=2).winner == "new"
    kept = (tmp_path / "out/best.json").read_bytes()
    assert night().winner == "champion"
    assert night(target="w").winner is None
    frame.drop("b").write_parquet(tmp_path / "rows.parquet")
    assert "no column 'b'" in night(features=["a"]).failures["champion"]
    assert (tmp_path / "out/best.json").read_bytes() == kept


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"experiments": {"a": {}, "b": {"model": "m.json"}}}, "Set test, holdout"),
        ({"holdout": 0.2, "experiments": {"b": {"model": "m.json", "degree": 2}}}, "not trained"),
        ({"holdout": 0.2, "experiments": {"b": {"model": ["m", "n"]}}}, "one model file"),
        ({"holdout": 0.2, "experiments": {"a": {}, "A": {"model": "m.json"}}}, "Two runs"),
        ({"experiments": {"best.json": {}}}, "cannot name"),
    ],
)
def test_mistakes_are_refused_with_their_line(config, keys, message):
    with pytest.raises(streamreg.UsageError, match=f"line 1: .*{message}"):
        streamreg.run(config(**keys))
