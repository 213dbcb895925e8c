import json

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streamreg
from tests.tables import least_squares, matrix, values

FEATURES = ["x", "g", "z"]


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("ols", {}),
        ("white", {"se": "robust"}),
        ("cluster_firm", {"cluster": "firm"}),
        ("cluster_year", {"cluster": "year"}),
        ("cluster_firm_year", {"cluster": ["firm", "year"]}),
    ],
)
def test_petersen(reference, name, options):
    published = json.loads((reference / "published/expected.json").read_text())["petersen"]
    model = streamreg.fit(reference / "published/petersen.csv", target="y", features="x", **options)
    assert [f"{value:.8f}" for value in model.coef.values()] == published["coef"]
    assert [f"{value:.8f}" for value in model.std_error.values()] == published["std_error"][name]


@pytest.mark.parametrize("weights", [None, "w"])
def test_robust(table, weights):
    model = streamreg.fit(table, target="y", features=FEATURES, weights=weights, se="robust")
    expected = least_squares(table, model, cov_type="HC1", use_t=True)
    assert_allclose(model.covariance, expected.cov_params(), rtol=1e-8)
    assert model.record.inference.overall.f == pytest.approx(float(expected.fvalue))
    assert model.passes == 2


@pytest.mark.parametrize("spill", [False, True])
@pytest.mark.parametrize("cluster", [["firm"], ["firm", "day"]])
def test_clustered(table, cluster, spill, monkeypatch, tmp_path):
    if spill:
        monkeypatch.setattr("streamreg.estimators.covariance.TABLE_BYTES", 500)
        monkeypatch.setattr("streamreg.passes.accumulators.clusters.TABLE_BYTES", 500)
        monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 20_000)
    table = table.with_columns(day=pl.int_range(pl.len()) % 31)
    options = {"features": FEATURES, "interact": "x*g", "weights": "w", "chunk_rows": 300}
    model = streamreg.fit(table, target="y", cluster=cluster, **options)
    groups = table.select(cluster).to_numpy().squeeze()
    expected = least_squares(
        table, model, cov_type="cluster", cov_kwds={"groups": groups}, use_t=True
    )
    assert_allclose(values(model.std_error), expected.bse, rtol=1e-9)
    assert_allclose(model.table()["p"], expected.pvalues, rtol=1e-6)
    model.save(tmp_path / "model.json")
    assert_allclose(streamreg.load(tmp_path / "model.json").covariance, expected.cov_params(), 1e-7)


@pytest.mark.parametrize("options", [{"se": "robust"}, {"cluster": "firm"}])
@pytest.mark.parametrize("gap", [1e-4, 1e-8])
def test_errors_of_nearly_equal_features(table, options, gap):
    """With b = a + d, the coefficient of b beside a is that of d beside a, which is easy."""
    a, noise = table["x"], np.random.default_rng(1).standard_normal(len(table))
    table = table.with_columns(a=a, b=a + gap * noise).with_columns(d=pl.col("b") - a)
    hard, easy = (streamreg.fit(table, target="y", features=["a", n], **options) for n in "bd")
    assert hard.std_error["b"] == pytest.approx(easy.std_error["d"], rel=1e-14 / gap)
    tests = [model.record.inference.overall.f for model in (hard, easy)]
    assert tests[0] == pytest.approx(tests[1], rel=1e-13 / gap)
    assert easy.passes == 2


@pytest.mark.parametrize("options", [{"se": "robust"}, {"cluster": "firm"}])
@pytest.mark.parametrize("gap", [1e-4, 1e-8])
def test_errors_of_nearly_equal_features_for_each_class(table, options, gap):
    a, noise = table["x"], np.random.default_rng(1).standard_normal(len(table))
    table = table.with_columns(a=a, b=a + gap * noise).with_columns(d=pl.col("b") - a)
    options = options | {"target": "g", "loss": "multinomial"}
    hard, easy = (streamreg.fit(table, features=["a", n, "h"], **options) for n in "bd")
    same = [not name.endswith(":a") for name in hard.coef]
    assert_allclose(values(hard.std_error)[same], values(easy.std_error)[same], rtol=1e-13 / gap)


def test_one_cluster_is_refused(table):
    with pytest.raises(streamreg.DataError, match="two clusters or more, and 'one' has one"):
        streamreg.fit(table.with_columns(one=1), target="y", features="x", cluster="one")


def test_joint_test_of_a_category(table):
    model = streamreg.fit(table, target="y", features=FEATURES)
    expected = least_squares(table, model).f_test(np.eye(6)[2:5])
    assert f"Levels of g: F(3, 1994) = {float(expected.fvalue):.6g}" in model.summary()


def test_prediction_interval(table):
    model = streamreg.fit(table, target="y", features=FEATURES, degree=2)
    new = table.head(20).with_columns(pl.col("x") * 4)
    expected = least_squares(table, model).get_prediction(matrix(new, model.coef))
    assert_allclose(
        model.predict(new, interval=0.9)[:, 1:], expected.conf_int(True, 0.1), rtol=1e-9
    )


def test_a_penalized_fit_has_no_errors(table):
    model = streamreg.fit(table, target="y", features=FEATURES, penalty="ridge", alpha=1)
    assert model.std_error is model.covariance is None
    assert "std error" not in model.summary()
    with pytest.raises(streamreg.UsageError, match="prediction interval needs"):
        model.predict(table, interval=0.95)
