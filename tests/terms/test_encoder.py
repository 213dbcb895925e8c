"""Rows mean the same to every solver and command."""

import json
from string import ascii_lowercase

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import streamreg
from tests.tables import trips


def with_zero_weights():
    table = trips(60).select("x", "y", w=pl.int_range(60) % 3 // 2)
    return table, table.filter(pl.col("w") > 0)


def test_rows_of_weight_zero_are_no_degrees_of_freedom():
    table, weighed = with_zero_weights()
    model = streamreg.fit(table, target="y", weights="w")
    expected = sm.OLS(weighed["y"].to_numpy(), sm.add_constant(weighed["x"].to_numpy())).fit()
    assert list(model.std_error.values()) == pytest.approx(expected.bse)


@pytest.mark.parametrize(
    "options",
    [
        *({"solver": solver} for solver in ("exact", "batch", "minibatch", "sgd")),
        {"loss": "huber"},
        {"loss": "absolute"},
        {"penalty": "ridge", "alpha": 0.1},
    ],
    ids=str,
)
def test_every_solver_counts_the_rows_that_weigh_something(options):
    table, weighed = with_zero_weights()
    model = streamreg.fit(table, target="y", weights="w", **options)
    assert (model.rows, model.rows_skipped) == (len(weighed), 0)
    assert model.evaluate(table).rows == len(weighed)


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_a_learner_counts_them_too(solver):
    table, weighed = with_zero_weights()
    learner = streamreg.OnlineRegressor(target="y", weights="w", solver=solver)
    learner.learn_many(table)
    assert (learner.rows, learner.rows_skipped) == (len(weighed), 0)


def test_an_unseen_pair_of_levels_is_skipped_and_counted(tmp_path):
    pair = (pl.col("g") == "d") & (pl.col("h") == "w")
    train, test = trips(600).filter(~pair), trips(300, 1)
    unseen = len(test.filter(pair))
    train.write_parquet(tmp_path / "train.parquet")
    test.write_parquet(tmp_path / "test.parquet")
    config = {"data": "train.parquet", "test": "test.parquet", "target": "y"}
    config |= {"features": ["x", "g", "h"], "experiments": {"a": {}, "b": {"interact": "g*h"}}}
    (tmp_path / "runs.yaml").write_text(json.dumps(config))
    results = streamreg.run(tmp_path / "runs.yaml")
    assert results.table()["scored_rows"].to_list() == [300 - unseen] * 2
    assert f"levels unseen in training (g*h {unseen})" in results.summary()

    streamreg.write_report(results.models["b"], test, tmp_path / "b.html")
    assert f"Skipped {unseen} rows: levels unseen" in (tmp_path / "b.html").read_text("utf-8")


@pytest.mark.parametrize("features", [["x"], ["x", "g", "h"]])
def test_a_missing_level_of_a_pair_is_not_averaged(table, features):
    model = streamreg.fit(table, target="y", features=features, interact="g*h", unseen="average")
    rows = {"x": [1.0] * 5, "g": [None, None, "a", "new", "a"], "h": ["u", "new", None, "u", "u"]}
    assert np.isnan(model.predict(rows)).tolist() == [True, True, True, False, False]


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_parquet_text_of_digits_is_a_category_for_a_learner_too(solver, tmp_path):
    table = trips(300).select("y", store=pl.col("g").replace(list("abcd"), ["1", "2", "30", "4"]))
    table.write_parquet(path := tmp_path / "stores.parquet")
    learner = streamreg.OnlineRegressor(target="y", solver=solver)
    learner.learn_many(path)
    expected = ["(intercept)", "store=2", "store=4", "store=30"]
    assert list(learner.coef) == list(streamreg.fit(path, target="y").coef) == expected


@pytest.mark.parametrize("levels", [2, 20])
@pytest.mark.parametrize("half_life", [2000, 8000])
def test_sgd_on_categories_alone_forgets_at_its_half_life(half_life, levels):
    rng = np.random.default_rng(0)

    def rows(count, effect):
        g = rng.choice([*ascii_lowercase[:levels]], count)
        return {"g": g, "y": effect * (g == "b") + rng.normal(0, 0.1, count)}

    learner = streamreg.OnlineRegressor(target="y", solver="sgd", half_life=half_life)
    learner.learn_many(rows(30 * half_life, 1.0))
    for remaining in (0.5, 0.25, 0.125):
        learner.learn_many(rows(half_life, 0.0))
        assert learner.coef["g=b"] == pytest.approx(remaining, abs=0.08)


def test_a_grouping_is_no_bag_of_a_hashed_model(table):
    model = streamreg.fit(table, target="y", features=["x", "g"], hash_bits=4)
    mse = model.evaluate(table, by="h").filter(h="u")["mse"].item()
    assert mse == pytest.approx(model.evaluate(table, where="h = 'u'")["mse"])
