import json

import numpy as np
import polars as pl
import pytest
import scipy.optimize
import scipy.sparse
import statsmodels.api as sm
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, QuantileRegressor

import streamreg
from tests.tables import matrix, trips, values

FEATURES = ["x", "z", "g"]


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"se": "robust"}, {"cluster": "firm"}])
def test_logistic_matches_statsmodels(options, as_if_large):
    table = trips(10_000)
    model = streamreg.fit(
        table, target="won", features=FEATURES, loss="logistic", degree=2, **options
    )
    x, y = matrix(table, model.coef), (table["won"] == "yes").to_numpy().astype(float)
    weights = table["w"].to_numpy() if "weights" in options else np.ones(len(y))
    fitting, correction = {}, 1.0
    if "se" in options:  # statsmodels leaves out HC1's factor for this model.
        fitting, correction = {"cov_type": "HC0"}, np.sqrt(len(y) / (len(y) - x.shape[1]))
    if "cluster" in options:
        fitting = {"cov_type": "cluster", "cov_kwds": {"groups": table["firm"].to_numpy()}}
    glm = sm.GLM(y, x, sm.families.Binomial(), var_weights=weights)
    expected = glm.fit(tol=1e-14, **fitting)
    assert model.converged
    assert model.passes <= 7
    assert_allclose(values(model.coef), expected.params, rtol=1e-7)
    assert_allclose(values(model.std_error), expected.bse * correction, rtol=1e-7)
    chance = model.predict(table)
    assert_allclose(chance, expected.fittedvalues, rtol=1e-7)
    scores = {"log_loss": metrics.log_loss(y, chance, sample_weight=weights)}
    for name in ("accuracy", "precision", "recall", "f1"):
        scores[name] = getattr(metrics, f"{name}_score")(y, chance > 0.5, sample_weight=weights)
    scores |= {"auc": metrics.roc_auc_score(y, chance, sample_weight=weights), "bias": 0}
    assert model.metrics == pytest.approx(scores)
    assert model.evaluate(table) == pytest.approx(scores)


@pytest.mark.parametrize(("no", "yes"), [(False, True), (2, 10), (-1.5, 0.5), ("cat", "dog")])
def test_the_positive_class_sorts_last(table, no, yes):
    options = {"target": "won", "features": "x", "loss": "logistic"}
    recoded = table.with_columns(
        won=pl.when(pl.col("won") == "yes").then(pl.lit(yes)).otherwise(pl.lit(no))
    )
    model = streamreg.fit(recoded.sort("won", descending=True), chunk_rows=100, **options)
    assert model.coef == pytest.approx(streamreg.fit(table, **options).coef)
    assert model.coef["x"] > 0


def test_a_logistic_target_has_two_values(table):
    with pytest.raises(streamreg.DataError, match="two values, but 'h' has 'u', 'v', 'w'"):
        streamreg.fit(table, target="h", features="x", loss="logistic")
    with pytest.raises(streamreg.DataError, match=r"row \S+, column 'h'.*neither 'u' nor 'v'"):
        streamreg.fit(table.sort("h"), target="h", features="x", loss="logistic", chunk_rows=100)


def test_penalized_logistic(table):
    options = {"loss": "logistic", "penalty": "elasticnet", "alpha": 0.02}
    model = streamreg.fit(table, target="won", features=FEATURES, **options)
    x = matrix(table, list(model.coef)[1:])
    peer = LogisticRegression(
        C=1 / (0.02 * len(x)), l1_ratio=0.5, solver="saga", tol=1e-12, max_iter=10**4
    )
    peer.fit((x - x.mean(axis=0)) / x.std(axis=0), table["won"].to_numpy())
    assert_allclose(values(model.coef)[1:], peer.coef_[0] / x.std(axis=0), rtol=1e-6)


def test_engel(reference):
    published = json.loads((reference / "published/expected.json").read_text())["engel"]
    for quantile, coef in published["quantile_coef"].items():
        path = reference / "published/engel.csv"
        model = streamreg.fit(path, target="foodexp", loss="quantile", quantile=quantile)
        assert [f"{value:.5f}" for value in model.coef.values()] == coef


@pytest.mark.parametrize(("quantile", "tied"), [(0.5, False), (0.95, False), (0.3, True)])
def test_quantile_cost_is_the_linear_programs(quantile, tied, as_if_large):
    table = trips(20_000)
    if tied:
        table = table.with_columns(pl.col("x", "z").round(), (pl.col("y") / 5).round())
    model = streamreg.fit(
        table, target="y", features=FEATURES, loss="quantile", quantile=quantile, weights="w"
    )
    x, y, w = matrix(table, model.coef), table["y"].to_numpy(), table["w"].to_numpy()
    bounds = np.column_stack([(quantile - 1) * w, quantile * w])
    dual = scipy.optimize.linprog(-y, A_eq=x.T, b_eq=np.zeros(x.shape[1]), bounds=bounds)
    cost = metrics.mean_pinball_loss(y, model.predict(table), alpha=quantile, sample_weight=w)
    assert model.converged
    assert model.passes <= 8
    assert model.metrics["quantile_loss"] == pytest.approx(cost)
    assert cost == pytest.approx(-dual.fun / w.sum(), rel=1e-6)


def test_median_with_a_lasso():
    table = trips(400)
    features = ["x", "z", "w", "firm"]
    model = streamreg.fit(
        table, target="y", features=features, loss="absolute", penalty="lasso", alpha=0.2
    )
    x = table.select(features).to_numpy()
    peer = QuantileRegressor(alpha=0.1).fit(x / x.std(axis=0), table["y"])  # Its cost is half ours.
    assert_allclose(values(model.coef)[1:], peer.coef_ / x.std(axis=0), rtol=1e-6)


@pytest.mark.parametrize("delta", [None, 0.05, 3.0])
def test_huber(delta, as_if_large):
    table = trips(10_000).with_columns(y=pl.col("y") + 1e4 * (pl.int_range(pl.len()) % 50 == 0))
    model = streamreg.fit(table, target="y", features=FEATURES, loss="huber", huber_delta=delta)
    x, y = matrix(table, model.coef), table["y"].to_numpy()
    threshold = model.record.predictor.loss.parameter
    residuals = y - x @ values(model.coef)
    assert threshold == pytest.approx(delta or 1.345 * sm.robust.mad(residuals, center=0), rel=0.1)
    assert model.converged
    assert_allclose(x.T @ np.clip(residuals, -threshold, threshold) / len(y), 0, atol=1e-8)


@pytest.mark.parametrize("solver", ["batch", "minibatch", "sgd"])
@pytest.mark.parametrize(
    ("options", "cost"),
    [
        ({"loss": "logistic", "target": "won"}, "log_loss"),
        ({"loss": "huber", "target": "y", "huber_delta": 1.0}, "huber_loss"),
        ({"loss": "absolute", "target": "y"}, "mae"),
        ({"loss": "quantile", "target": "y", "quantile": 0.9}, "quantile_loss"),
    ],
)
def test_descent_reaches_the_same_cost(solver, options, cost, as_if_large):
    table = trips(20_000)
    best = streamreg.fit(table, features=FEATURES, **options).metrics[cost]
    model = streamreg.fit(table, features=FEATURES, solver=solver, **options)
    assert model.converged
    assert model.metrics[cost] == pytest.approx(best, rel=1e-4)
    textbook = streamreg.fit(
        table,
        features=FEATURES,
        solver=solver,
        optimizer="adagrad",
        schedule="inverse_sqrt",
        epochs=60,
        **options,
    )
    assert textbook.metrics[cost] == pytest.approx(best, rel=0.2)
