import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import streamreg
from streamreg.estimators.notes import label_notes
from tests.tables import matrix


@pytest.mark.parametrize("solver", ["exact", "batch"])
def test_labels_that_differ_only_in_case_or_width(solver):
    sites = ["north", "north", "North", "south", "south", "ｓouth", "east", "east"]
    model = streamreg.fit({"site": sites, "y": np.arange(8.0)}, target="y", solver=solver)
    (note,) = model.notes
    assert "'site'" in note
    assert "'North' and 'north'; 'south' and 'ｓouth'." in note


def test_only_the_first_lookalikes_are_listed():
    (note,) = label_notes("id", [f"{letter}{n}" for n in range(1000) for letter in "aA"])
    assert "'a4' and 'A4'; and 995 more." in note
    assert not [*label_notes("id", []), *label_notes("id", ["a", "b", "nah"])]


def test_a_level_spelled_like_a_missing_value(tmp_path):
    (path := tmp_path / "trees.csv").write_text(
        "kind,y\noak,1\nNA,2\noak,2\nNA,5\npine,3\npine,6\n"
    )
    (note,) = streamreg.fit(path, target="y").notes
    assert "'NA'" in note
    assert "na_values" in note
    assert streamreg.fit(path, target="y", na_values="NA").notes == []


def test_a_negative_two_way_variance():
    table = pl.DataFrame({"x": [8, 6, 5, 2, 3, 0, 0, 0, 1], "y": [8, 6, 9, 5, 6, 9, 7, 6, 5]})
    table = table.with_columns(firm=np.arange(9) // 3, year=np.arange(9) % 3)
    model = streamreg.fit(table, target="y", cluster=["firm", "year"])
    peer = sm.OLS(table["y"].to_numpy(), matrix(table, model.coef)).fit()
    variance = sm.stats.sandwich_covariance.cov_cluster_2groups(
        peer, table["firm"].to_numpy(), table["year"].to_numpy()
    )[0].diagonal()
    negative = [name for name, value in zip(model.coef, variance, strict=True) if value < 0]
    (note,) = model.notes
    assert f"negative variance, and so no standard error, for: {', '.join(negative)}." in note


def test_how_many_values_were_filled(table):
    row = pl.int_range(pl.len())
    table = table.with_columns(
        x=pl.when(row >= 30).then("x"),
        z=pl.when(row >= 12).then("z"),
        y=pl.when(row >= 2).then("y"),
    )
    model = streamreg.fit(table, target="y", features=["x", "z", "w"], missing="mean")
    assert model.notes == ["Filled 38 missing values with the column's mean: x 28, z 10."]


@pytest.mark.parametrize("options", [{}, {"se": "robust"}])
@pytest.mark.parametrize("unit", [1, 0.01])
def test_an_exact_fit_has_no_tests(options, unit, tmp_path):
    rng = np.random.default_rng(0)
    a, b = rng.integers(1, 900, (2, 20)) * unit
    table = pl.DataFrame({"a": a, "b": b, "other": rng.uniform(size=20).round(2), "total": a + b})
    streamreg.fit(table, target="total", **options).save(tmp_path / "model.json")
    model = streamreg.load(tmp_path / "model.json")
    assert (model.coef["a"], model.coef["other"]) == pytest.approx((1, 0), abs=1e-12)
    assert model.table().select("t", "p").null_count().row(0) == (4, 4)
    assert "The fit is exact" in model.summary()
    assert "1e-16" not in model.summary().partition("Standard errors")[2]
    noisy = table.with_columns(pl.col("total") + 1e-9 * rng.normal(size=20))
    assert streamreg.fit(noisy, target="total", **options).table()["p"].null_count() == 0


@pytest.mark.parametrize("features", [["x", "g"], ["x", "one"], ["x", "z"]])
@pytest.mark.parametrize(
    "options", [{}, {"solver": "batch"}, {"solver": "sgd"}, {"loss": "huber", "huber_delta": 1e6}]
)
def test_one_r2_without_an_intercept(table, features, options):
    table = table.with_columns(pl.col("y") + 100, one=1.0)
    model = streamreg.fit(table, target="y", features=features, intercept=False, **options)
    expected = sm.OLS(table["y"].to_numpy(), matrix(table, model.coef)).fit()
    assert model.metrics["r2"] == pytest.approx(expected.rsquared, abs=1e-4)
