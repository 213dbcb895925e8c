import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler

import streamreg
from tests.estimators.descent.test_ids import tagged
from tests.tables import values


def noisy(rows, seed=0):
    """Thirty correlated features, of which five matter a little."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, 30)) + 0.5 * rng.normal(size=(rows, 1))
    y = x[:, :5] @ [0.3, -0.3, 0.2, -0.2, 0.1] + rng.normal(size=rows)
    return pl.DataFrame(x * np.geomspace(0.01, 100, 30)).with_columns(y=y)


def assert_chooses_as(model, exact):
    errors = np.interp(-np.log(model.path.alphas), -np.log(exact.path.alphas), exact.path.errors)
    assert_allclose(model.path.errors, errors, rtol=3e-3)
    assert errors[model.path.alphas.index(model.alpha)] < 1.002 * min(exact.path.errors)


@pytest.mark.parametrize("solver", ["batch", "minibatch", "sgd"])
@pytest.mark.parametrize("penalty", ["ridge", "lasso", "elasticnet"])
def test_the_path_is_the_exact_solvers(solver, penalty):
    table, options = noisy(400), {"target": "y", "penalty": penalty}
    model = streamreg.fit(table, solver=solver, tol=1e-12, **options)
    assert_chooses_as(model, streamreg.fit(table, **options))
    on_all_rows = streamreg.fit(table, alpha=model.alpha, **options)
    assert_allclose(values(model.coef), values(on_all_rows.coef), rtol=1e-3, atol=1e-5)


@pytest.mark.parametrize("options", [{}, {"split_by": "firm", "weights": "w", "folds": 3}])
def test_folds_and_alphas_share_their_passes(options, as_if_large):
    table = noisy(3000).with_columns(firm=pl.int_range(3000) // 50, w=1 + pl.int_range(3000) % 3)
    options = options | {"target": "y", "penalty": "ridge", "features": table.columns[:30]}
    model = streamreg.fit(table, solver="batch", **options)
    assert_chooses_as(model, streamreg.fit(table, **options))
    assert model.passes < len(model.path.alphas) + 10


def test_textbook_descent_takes_the_same_alpha():
    table, options = noisy(400), {"target": "y", "penalty": "ridge", "solver": "batch"}
    model = streamreg.fit(table, optimizer="plain", epochs=500, **options)
    assert model.alpha == pytest.approx(streamreg.fit(table, **options).alpha)
    assert model.converged


@pytest.mark.parametrize("solver", ["exact", "sgd"])
def test_a_logistic_ridge_is_as_good_as_scikit_learns_best(solver):
    table = noisy(5600).with_columns(y=(pl.col("y") > 0).cast(pl.Int8))
    train, test = table[:600], table[600:]
    model = streamreg.fit(train, target="y", loss="logistic", penalty="ridge", solver=solver)
    x = StandardScaler().fit(train.drop("y")).transform(table.drop("y"))
    peers = [LogisticRegression(C=c).fit(x[:600], train["y"]) for c in np.geomspace(1e-3, 10, 9)]
    best = min(log_loss(test["y"], peer.predict_proba(x[600:])) for peer in peers)
    assert model.evaluate(test)["log_loss"] < 1.01 * best


@pytest.mark.parametrize("solver", ["exact", "batch"])
@pytest.mark.parametrize("loss", ["huber", "absolute"])
def test_a_lasso_helps_other_losses(solver, loss):
    train, test = noisy(200), noisy(3000, seed=1)
    options = {"target": "y", "loss": loss, "solver": solver}
    model = streamreg.fit(train, penalty="lasso", **options)
    assert model.path.alphas[0] > model.alpha > model.path.alphas[-1]
    plain = streamreg.fit(train, **options)
    assert model.evaluate(test)["mae"] < 0.98 * plain.evaluate(test)["mae"]


def test_too_few_rows_for_the_folds():
    with pytest.raises(streamreg.DataError, match="too few rows for 5 folds"):
        streamreg.fit(noisy(3), target="y", penalty="ridge", solver="batch")


@pytest.mark.parametrize("loss", ["squared", "absolute"])
def test_a_ridge_on_a_bag_needs_no_tuning(loss):
    table, x = tagged(3000, 1500)
    options = {"features": "tags", "penalty": "ridge", "solver": "sgd", "loss": loss}
    model, y = streamreg.fit(table[:2400], target="y", **options), table["y"].to_numpy()
    peers = [Ridge(alpha).fit(x[:2400], y[:2400]) for alpha in np.geomspace(0.3, 30, 7)]
    best = min(np.mean((peer.predict(x[2400:]) - y[2400:]) ** 2) for peer in peers)
    assert model.evaluate(table[2400:])["mse"] < (1.02 if loss == "squared" else 1.15) * best
