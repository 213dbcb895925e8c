import json

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.cli import main
from streamreg.passes.driver import Driver

pytestmark = pytest.mark.usefixtures("frame")

MIXED = {
    "plain": {},
    "reversed": {"features": ["b", "a"]},
    "cubic": {"degree": 3},
    "gaps": {"features": ["a", "gappy"]},
    "filled": {"features": ["a", "gappy"], "missing": "mean"},
    "levels": {"features": ["a", "group"], "interact": ["a*group"], "se": "robust"},
    "unseen": {"features": ["a", "rare"]},
    "averaged": {"features": ["a", "rare"], "unseen": "average"},
    "month": {"features": ["month"]},
    "months": {"features": ["month"], "categorical": ["month"]},
    "lasso": {"penalty": "lasso", "degree": 2},
    "ridge": {"penalty": "ridge", "alpha": 0.1, "features": ["b"]},
    "descent": {"solver": "minibatch", "learning_rate": 0.01, "epochs": 2},
}
DIVERGING = {"solver": "batch", "learning_rate": 50, "scale": "none"}


def assert_as_alone(results, data):
    assert results.failures == {}
    for name, model in results.models.items():
        saved = streamreg.load(f"{results.output}/{name}/model.json")
        alone = streamreg.fit(data, **model.settings.record())
        for field in ("coef", "std_error", "metrics", "holdout_metrics", "alpha"):
            expected = getattr(alone, field)
            assert getattr(saved, field) == (expected and pytest.approx(expected, rel=1e-9)), name
        for field in ("rows", "rows_skipped", "missing", "holdout_rows", "dropped", "notes"):
            assert getattr(saved, field) == getattr(alone, field), name


@pytest.mark.parametrize("more", [{}, {"weighted": {"weights": "w"}}, {"other": {"seed": 3}}])
def test_each_result_equals_the_run_alone(config, tmp_path, more):
    results = streamreg.run(config(holdout=0.3, experiments=MIXED | more))
    assert_as_alone(results, tmp_path / "rows.parquet")


def test_a_gap_met_only_in_the_holdout_costs_other_runs_nothing(config, frame, tmp_path):
    late = pl.when((pl.col("month") < 11) | (pl.col("a") < 0)).then("b")
    frame.with_columns(late).write_parquet(tmp_path / "rows.parquet")
    experiments = {"both": {}, "one": {"features": ["a"]}}
    results = streamreg.run(config(holdout_where="month = 11", experiments=experiments))
    assert_as_alone(results, tmp_path / "rows.parquet")
    assert results.models["one"].holdout_rows == 250 > results.models["both"].holdout_rows


def test_scoring_runs_together_loses_no_digits_on_timestamps(config, frame, tmp_path):
    frame.with_columns(pl.col("a") + 1.7e12).write_parquet(tmp_path / "rows.parquet")
    experiments = {"both": {}, "one": {"features": ["a"]}, "median": {"loss": "absolute"}}
    results = streamreg.run(config(holdout=0.3, experiments=experiments))
    for model in results.models.values():
        alone = streamreg.fit(tmp_path / "rows.parquet", **model.settings.record())
        assert model.holdout_metrics == pytest.approx(alone.holdout_metrics, rel=1e-9)


def test_a_sweep_shares_one_accumulator_and_two_passes(config, monkeypatch):
    served, serve = [], Driver._pass
    monkeypatch.setattr(Driver, "_pass", lambda d, asks: served.append(len(asks)) or serve(d, asks))
    sweep = {"features": [["a"], ["a", "b", "group"]], "degree": [1, 2], "alpha": [0.1, 1, "cv"]}
    path = config(
        features=None, holdout=0.2, experiments={"e": {"penalty": "lasso", "sweep": sweep}}
    )
    assert streamreg.run(path, dry_run=True).passes == 2
    assert served == []
    assert len(streamreg.run(path).models) == 12
    assert served == [1, 1]


def test_the_ranking_uses_rows_that_all_runs_hold_out_and_can_predict(config, frame, tmp_path):
    experiments = {name: MIXED[name] for name in ("plain", "gaps", "unseen", "cubic")}
    experiments["later"] = {"holdout_where": "month >= 8 OR month = 0", "weights": "w"}
    results = streamreg.run(config(holdout_where="month >= 6", experiments=experiments))
    held = frame.filter(pl.col("month") >= 8)
    errors = np.array([m.predict(held) - held["y"].to_numpy() for m in results.models.values()])
    errors = errors[:, ~np.isnan(errors).any(axis=0)]
    table = pl.read_csv(tmp_path / "out/results.csv")
    assert table["rmse"].to_list() == pytest.approx(np.sqrt((errors**2).mean(axis=1)))
    assert table["rmse"].is_sorted()
    assert table["rank"].to_list() == [1, 2, 3, 4, 5]
    assert set(table["scored_rows"]) == {errors.shape[1]}
    assert "unweighted" in results.summary()


def test_runs_with_no_held_out_row_in_common_are_not_ranked(config):
    results = streamreg.run(config(sweep={"holdout_where": ["month = 1", "month = 2"]}))
    assert results.table()["rank"].to_list() == [None, None]
    assert "Not ranked" in results.summary()


def test_other_targets_and_runs_without_a_holdout_are_ranked_apart(config):
    experiments = {
        "y": {},
        "all": {"holdout": 0},
        "twice": {"target": "z", "derive": {"z": "2 * y"}},
        "thrice": {"target": "z", "derive": {"z": "3 * y"}},
        "sign": {"target": "z", "derive": {"z": "y > 2"}, "loss": "logistic"},
    }
    results = streamreg.run(config(holdout=0.2, experiments=experiments))
    table = results.table()
    assert table["rank"].to_list() == [1] * 5
    assert table.select("run", "ranked_on").row(-1) == ("all", "training")
    assert table["log_loss"][3] == pytest.approx(results.models["sign"].holdout_metrics["log_loss"])
    assert "Nothing was held out" in results.summary()


def test_test_data(config, frame, tmp_path):
    test = frame.head(600).with_columns(pl.col("y") + 1)
    test.write_csv(tmp_path / "test.csv")
    model = streamreg.run(config(test="test.csv", where="month < 6")).best
    assert (model.rows, model.holdout_rows) == (1500, 300)
    assert model.holdout_metrics == pytest.approx(model.evaluate(test, where="month < 6").metrics)
    with pytest.raises(streamreg.UsageError, match="both data and test"):
        streamreg.run(config(test="*.parquet"))


def test_failed_runs_are_shown_and_the_others_finish(config, tmp_path, capsys):
    assert main(["run", str(config(experiments={"wild": {}}))]) == 0
    (tmp_path / "out/wild/notes.txt").write_text("mine")
    experiments = {
        "wild": DIVERGING,
        "typo": {"features": ["gapy"]},
        "late": {"features": ["c"], "derive": {"c": "1 / month"}},
        "fine": {},
    }
    assert main(["run", str(config(holdout_where="month = 0", experiments=experiments))]) == 1
    printed = capsys.readouterr().out
    for part in ("wild failed: The descent diverged", "line 1, features", "'gappy'?", "infinite"):
        assert part in printed
    assert pl.read_csv(tmp_path / "out/results.csv")["status"].to_list() == ["ok", *["failed"] * 3]
    assert [path.name for path in (tmp_path / "out/wild").iterdir()] == ["notes.txt"]
    assert "diverged" in (tmp_path / "out/report.html").read_text("utf-8")


def test_the_table_keeps_settings_apart_from_results_of_the_same_name(config):
    experiments = {
        "ridge": {"penalty": "ridge", "alpha": 0.1},
        "precise": {"precision": "high"},
        "sign": {"target": "z", "derive": {"z": "y > 2"}, "loss": "logistic"},
        "wild": DIVERGING,
    }
    table = streamreg.run(config(experiments=experiments)).table().sort("run")
    assert table["alpha"].to_list() == [None, 0.1, None, None]
    assert table["precision_setting"].to_list() == ["high", "auto", "auto", "auto"]
    assert table["precision"].is_not_null().to_list() == [False, False, True, False]


def test_results_csv_is_the_table_and_its_text_stays_text(config, tmp_path):
    experiments = {"odd": {"where": '-"a" < 9\r\nOR a IN (1, 2)'}, "wild": DIVERGING, "plain": {}}
    table = streamreg.run(config(experiments=experiments)).table()
    written = pl.read_csv(tmp_path / "out/results.csv", schema=table.schema)
    assert written.equals(table.with_columns(where="'" + pl.col("where")))


def test_an_unwritable_output_is_noticed_before_training(config, monkeypatch):
    monkeypatch.delattr(Driver, "_fold")
    with pytest.raises(streamreg.StorageError, match="Cannot write"):
        streamreg.run(config(output="rows.parquet/out"))


def test_nothing_is_written_by_a_dry_run_or_if_every_run_fails(config, tmp_path, capsys):
    path = config(**DIVERGING)
    assert main(["run", str(path), "--dry-run", "--set", "sweep.degree=1,2"]) == 0
    assert "model-degree=2" in capsys.readouterr().out
    with pytest.raises(streamreg.FitError, match="diverged"):
        streamreg.run(path)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("name", ["results.csv", "report.html", "model/model.json"])
def test_a_users_file_is_not_replaced(config, tmp_path, name):
    (tmp_path / "out/model").mkdir(parents=True)
    (tmp_path / "out" / name).write_text("mine")
    with pytest.raises(streamreg.UsageError, match="would be replaced"):
        streamreg.run(config())
    assert (tmp_path / "out" / name).read_text() == "mine"


def test_the_record_repeats_the_run(config, tmp_path):
    derive = {"z": "a + 1", "c": "z * b"}
    path = config(derive=derive, features=["c", "group"], sweep={"degree": [1, 2]})
    streamreg.run(path, {"holdout": 0.25})
    first, out = streamreg.run(path, {"holdout": 0.3}), tmp_path / "out"
    record = json.loads((out / "run.json").read_text())
    assert record["inputs"]["data"][0]["bytes"] == (tmp_path / "rows.parquet").stat().st_size
    assert record["settings"]["model-degree=2"]["holdout"] == 0.3
    assert record["versions"]["polars"] == pl.__version__
    assert record["seconds"]["training"] > 0
    assert streamreg.run(out / "resolved.yaml").table().equals(first.table())


def test_a_run_resumes_from_its_checkpoint(config, tmp_path, monkeypatch):
    path = config(holdout=0.3, experiments={name: MIXED[name] for name in ("plain", "gaps")})
    whole = streamreg.run(path).table()
    saving = {"checkpoint": tmp_path / "saved"}
    with monkeypatch.context() as patch:
        patch.setattr("streamreg.experiments.folder.Folder.save", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            streamreg.run(path, saving)
    monkeypatch.delattr(Driver, "_fold")  # Every pass must come from the checkpoint.
    assert streamreg.run(path, saving).table().equals(whole)


def test_each_runs_points_are_its_own(config, frame):
    experiments = {"one": {"features": ["b"], "degree": 2}, "both": {}, "levels": MIXED["levels"]}
    results = streamreg.run(config(holdout_where="month = 3", weights="w", experiments=experiments))
    held = frame.filter(month=3)
    for name, ((score, y, weights, features, *_), _) in results.rankings[0].evidence.items():
        assert score == pytest.approx(results.models[name].predict(held))
        assert (y.tolist(), weights.tolist()) == (held["y"].to_list(), held["w"].to_list())
        assert list(features) == [*results.models[name].settings.features]
        for column, values in features.items():
            expected = held[column].rank("dense") - 1 if column == "group" else held[column]
            assert values.tolist() == expected.to_list()


def test_without_a_holdout_the_ranking_is_exact_though_the_plots_are_sampled(config, tmp_path):
    a, b, noise = np.random.default_rng(1).normal(size=(3, 70_000))
    pl.DataFrame({"a": a, "b": b, "y": a + b + noise}).write_parquet(tmp_path / "rows.parquet")
    table = streamreg.run(config(features=None, sweep={"features": [["a"], ["a", "b"]]})).table()
    assert table["run"].to_list() == ["model-features=a+b", "model-features=a"]
    squares = np.polyfit(a, a + b + noise, 1, full=True)[1][0]
    assert table["mse"][1] == pytest.approx(squares / 70_000)
    assert "sample of 50,000 of 70,000 training rows" in (tmp_path / "out/report.html").read_text()
