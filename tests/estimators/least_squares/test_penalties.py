import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.preprocessing import StandardScaler

import streamreg
from streamreg.terms.rows import Draw, uniform
from tests.tables import correlated, matrix, trips, values

SHARES = {"ridge": 0.0, "lasso": 1.0, "elasticnet": 0.5}


def scikit_learn(table, model, alpha):
    """Raw coefficients for the model's terms, the intercept first if there is one."""
    chosen = model.settings
    x = matrix(table, list(model.coef)[chosen.intercept :])
    weights = table["w"].to_numpy() if chosen.weights else np.ones(len(table))
    scaler = StandardScaler(with_mean=chosen.intercept).fit(x, sample_weight=weights)
    if chosen.penalty == "ridge":
        peer = Ridge(alpha * weights.sum(), fit_intercept=chosen.intercept)
    else:
        options = {"tol": 1e-14, "max_iter": 10**6, "fit_intercept": chosen.intercept}
        peer = ElasticNet(alpha, l1_ratio=SHARES[chosen.penalty], **options)
    peer.fit(scaler.transform(x), table["y"].to_numpy(), sample_weight=weights)
    coef = peer.coef_ / scaler.scale_
    return np.append(peer.intercept_ - coef @ scaler.mean_, coef) if chosen.intercept else coef


@pytest.mark.parametrize("penalty", SHARES)
@pytest.mark.parametrize(
    "options", [{}, {"degree": 2, "weights": "w", "interact": "x*g"}, {"intercept": False}]
)
def test_matches_scikit_learn(table, penalty, options):
    model = streamreg.fit(
        table, target="y", features=["x", "z", "g"], penalty=penalty, alpha=0.1, **options
    )
    assert "g=a" in model.coef
    expected = scikit_learn(table, model, 0.1)
    assert_allclose(values(model.coef), expected, rtol=1e-7)
    assert_allclose(model.predict(table), matrix(table, model.coef) @ expected, atol=1e-6)
    assert model.metrics["mse"] == pytest.approx(model.evaluate(table)["mse"], rel=1e-10)


@pytest.mark.parametrize("penalty", SHARES)
def test_more_terms_than_rows(penalty):
    table = correlated(40, 100, 100).with_columns(flat=0.1)
    model = streamreg.fit(table, target="y", penalty=penalty, alpha=0.05)
    assert (model.dropped, model.converged) == (["flat"], True)
    assert_allclose(values(model.coef), scikit_learn(table, model, 0.05), rtol=1e-6)


@pytest.mark.parametrize("penalty", SHARES)
def test_cross_validation_in_one_pass(penalty, as_if_large):
    table = correlated(300, 12, 100)
    model = streamreg.fit(table, target="y", penalty=penalty, folds=4, seed=3, chunk_rows=70)
    path = model.path
    assert (model.passes, len(path.alphas)) == (1, 100)
    assert model.alpha == path.alphas[np.argmin(path.errors)]
    assert_allclose(values(model.coef), scikit_learn(table, model, model.alpha), rtol=1e-6)
    folds = (uniform(np.arange(300, dtype=np.uint64), 3, Draw.FOLD) * 4).astype(int)
    for at in (5, 40, 70):
        squares = 0
        for fold in range(4):
            coef = scikit_learn(table.filter(folds != fold), model, path.alphas[at])
            held = table.filter(folds == fold)
            squares += ((held["y"].to_numpy() - matrix(held, model.coef) @ coef) ** 2).sum()
        assert path.errors[at] == pytest.approx(squares / 300, rel=1e-5)


@pytest.mark.parametrize("solver", ["batch", "minibatch", "sgd"])
@pytest.mark.parametrize("penalty", SHARES)
def test_descent_minimizes_the_same_objective(table, solver, penalty):
    options = {"features": ["x", "z", "g"], "degree": 2, "penalty": penalty, "alpha": 0.05}
    exact = streamreg.fit(table, target="y", **options)
    model = streamreg.fit(table, target="y", solver=solver, tol=1e-12, **options)
    assert model.converged
    assert_allclose(model.predict(table), exact.predict(table), atol=1e-3)


@pytest.mark.parametrize(
    ("solver", "rate", "slack"), [("batch", 0.3, 1e-4), ("minibatch", 0.03, 0.1)]
)
@pytest.mark.parametrize(
    "options",
    [
        {"features": ["x", "z", "g"], "penalty": "ridge"},
        {"features": ["x", "z"], "penalty": "elasticnet"},
    ],
)
def test_textbook_descent_minimizes_it_too(table, solver, rate, slack, options):
    options = options | {"alpha": 1}
    exact = streamreg.fit(table, target="y", **options)
    model = streamreg.fit(
        table, target="y", solver=solver, learning_rate=rate, epochs=500, **options
    )
    assert_allclose(model.predict(table), exact.predict(table), atol=slack)


@pytest.mark.parametrize("solver", ["exact", "batch", "minibatch", "sgd"])
def test_holdout(solver):
    table = trips(3000)
    held = uniform(np.arange(3000, dtype=np.uint64), 7, Draw.HOLDOUT) < 0.25
    options = {"target": "y", "features": ["x", "g"]}
    model = streamreg.fit(table, holdout=0.25, seed=7, solver=solver, **options)
    assert (model.rows, model.holdout_rows) == ((~held).sum(), held.sum())
    assert held.mean() == pytest.approx(0.25, abs=0.03)
    assert model.holdout_metrics == pytest.approx(dict(model.evaluate(table.filter(held))))
    assert model.metrics["mse"] == pytest.approx(
        streamreg.fit(table.filter(~held), **options).metrics["mse"], 1e-4
    )


def test_holdout_by_condition_and_by_group(table):
    model = streamreg.fit(table, target="y", features="x", holdout_where="firm >= 30")
    assert model.coef == pytest.approx(
        streamreg.fit(table.filter(pl.col("firm") < 30), target="y", features="x").coef
    )
    options = {"features": "firm", "categorical": "firm", "unseen": "average"}
    model = streamreg.fit(table, target="y", holdout=0.3, split_by="firm", **options)
    trained_on = [int(label) for label in model.record.predictor.levels[0]]
    assert 15 < len(trained_on) < 40
    assert model.rows == table["firm"].is_in(trained_on).sum() == len(table) - model.holdout_rows
