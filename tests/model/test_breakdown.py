"""`evaluate` for each group, against scikit-learn and against `evaluate` on the group alone."""

import json
from datetime import date, datetime

import numpy as np
import polars as pl
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import streamreg
from streamreg import DataError, UsageError
from streamreg.cli import main
from streamreg.passes.accumulators import grouped


def rows_of(count, seed):
    random = np.random.default_rng(seed)
    x, month = random.normal(size=count), random.integers(1, 13, count)
    y = np.exp(0.3 * x + 0.05 * month + random.normal(0, 0.2, count))
    columns = {"x": x, "month": month, "shop": random.choice(["a", "b", None], count).tolist()}
    table = pl.DataFrame(columns | {"w": random.uniform(1, 2, count), "y": y})
    return table.with_columns(high=pl.col("y") > 1.4, band=pl.col("y").clip(0, 2).cast(int))


TRAIN, TEST = rows_of(500, 0), rows_of(5000, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"target": "y", "offset": "w"},
        {"target": "y", "loss": "gamma", "weights": "w"},
        {"target": "high", "loss": "logistic"},
        {"target": "band", "loss": "multinomial"},
    ],
)
def test_each_group_has_the_metrics_of_its_own_rows(options):
    model = streamreg.fit(TRAIN, features="x", **options)
    test = TEST.with_columns(pl.when(pl.col("w") > 1.1).then("x"))
    found = model.evaluate(test, by=["shop", "month"], chunk_rows=700)
    assert found.columns[:3] == ["shop", "month", "rows"]
    assert found[:, :2].equals(test["shop", "month"].unique().sort(pl.all(), nulls_last=True))
    for group in found[::7].to_dicts():
        own = test.filter(pl.col("shop").eq_missing(group.pop("shop")), month=group.pop("month"))
        expected = model.evaluate(own)
        assert group == pytest.approx({"rows": expected.rows, **expected})


def test_against_scikit_learn():
    own = TEST.filter(month=3)
    far = streamreg.fit(TRAIN.with_columns(pl.col("y") + 1e9), target="y", features="x")
    row = far.evaluate(TEST.with_columns(pl.col("y") + 1e9), by="month").row(2, named=True)
    assert row["r2"] == pytest.approx(r2_score(own["y"] + 1e9, far.predict(own)))
    assert row["bias"] == pytest.approx(np.mean(own["y"].to_numpy() + 1e9 - far.predict(own)), 1e-4)
    model = streamreg.fit(TRAIN, target="high", features="x", loss="logistic")
    auc = model.evaluate(TEST, by="month")["auc"][2]
    assert auc == pytest.approx(roc_auc_score(own["high"], model.predict(own)))


def test_too_many_groups_get_no_auc(monkeypatch):
    monkeypatch.setattr(grouped, "MOST_RANKED", 11)
    model = streamreg.fit(TRAIN, target="high", features="x", loss="logistic")
    found = model.evaluate(TEST.sort("month"), by="month", chunk_rows=100)
    assert len(found) == 12
    assert "auc" not in found.columns


@pytest.mark.parametrize(
    "keys",
    [
        [2, 10],
        [0.5, 2.0],
        ["01", "1"],
        [False, True],
        [date(2025, 1, 1), date(2025, 2, 1)],
        [datetime(2025, 1, 1), datetime(2025, 1, 1, 6, 30)],
    ],
)
def test_groups_keep_their_type(keys):
    model = streamreg.fit(TRAIN, target="y", features="x")
    found = model.evaluate(TEST[:4].with_columns(key=pl.Series(keys[::-1] * 2)), by="key")
    assert found["key"].to_list() == keys
    assert found["key"].dtype == pl.Series(keys).dtype


def test_the_command_groups_by_partition_or_by_sql(tmp_path, capsys):
    TEST.write_parquet(tmp_path / "test", partition_by="month")
    streamreg.fit(TRAIN, target="y", features=["x", "month"], output=tmp_path / "m.json")
    command = ["evaluate", str(tmp_path / "m.json"), str(tmp_path / "test")]
    assert main([*command, "--by", "month"]) == 0
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].split() == ["month", "rows", "MSE", "RMSE", "R²", "MAE", "bias"]
    assert lines[12].split()[:2] == ["12", str(len(TEST.filter(month=12)))]
    assert main([*command, "--by", "floor(month / 12)", "--json"]) == 0
    last = json.loads(capsys.readouterr().out)[1]
    assert (last["floor(month / 12)"], last["rows"]) == (1, len(TEST.filter(month=12)))


def test_mistakes():
    model = streamreg.fit(TRAIN, target="y", features="x")
    with pytest.raises(DataError, match="Did you mean 'month'"):
        model.evaluate(TEST, by="mnth")
    with pytest.raises(DataError, match="no rows to evaluate"):
        model.evaluate(TEST, by="month", where="x > 99")
    with pytest.raises(UsageError, match="own column 'bias'"):
        model.evaluate(TEST.with_columns(bias=1), by="bias")
