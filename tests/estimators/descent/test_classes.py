import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import sparse, special
from sklearn.linear_model import LogisticRegression

import streamreg
from tests.estimators.descent.test_ids import tagged
from tests.tables import values

SOLVERS = ["batch", "minibatch", "sgd"]
OPTIONS = {"target": "y", "loss": "multinomial"}


def labelled(rows, classes, levels=3):
    """A table, and its terms: the constant, correlated numbers, and the levels but the first."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=(rows, 2)) @ [[1, 1], [0, 0.3]], rng.integers(levels, size=rows)
    scores = x @ rng.normal(0, 0.7, (2, classes)) + rng.normal(0, 0.8, (levels, classes))[g]
    y = (scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    table = pl.DataFrame({"a": x[:, 0], "b": x[:, 1], "g": g.astype(str), "y": y})
    return table, np.column_stack([np.ones(rows), x, g == 1, g == 2])


@pytest.fixture(params=["whole", "by class"])
def either_hessian(request, monkeypatch):
    if request.param == "by class":
        monkeypatch.setattr("streamreg.estimators.descent.classes._WHOLE", 0)


@pytest.mark.parametrize("solver", SOLVERS)
def test_equals_statsmodels(solver, either_hessian, as_if_large):
    table, x = labelled(5000, 4)
    model = streamreg.fit(table.sort("y"), solver=solver, tol=1e-13, **OPTIONS)
    expected = sm.MNLogit(table["y"].to_numpy(), x).fit(disp=False).params
    assert model.converged
    assert list(model.coef)[:2] == ["1:(intercept)", "1:a"]
    assert_allclose(values(model.coef), expected.T.ravel(), atol=1e-4)


@pytest.mark.parametrize("solver", ["minibatch", "sgd"])
def test_one_epoch_lands_near_the_optimum(solver, as_if_large):
    table = labelled(30_000, 4)[0].sort("y")
    model, exact = (
        streamreg.fit(table, solver=solver, epochs=1, **OPTIONS),
        streamreg.fit(table, **OPTIONS),
    )
    assert model.metrics["log_loss"] == pytest.approx(exact.metrics["log_loss"], rel=2e-4)


@pytest.mark.parametrize(("solver", "size"), [("batch", 300), ("minibatch", 64), ("sgd", 1)])
@pytest.mark.parametrize("optimizer", ["plain", "adagrad"])
def test_equals_the_textbook_loop(solver, size, optimizer):
    table, x = labelled(300, 3)
    options = {"solver": solver, "optimizer": optimizer, "learning_rate": 0.05, "scale": "none"}
    options |= {"shuffle": False} if size < 300 else {}
    options |= {"batch_size": size} if solver == "minibatch" else {}
    model = streamreg.fit(table, epochs=2, chunk_rows=37, **options, **OPTIONS)
    theta, squares, actual = np.zeros((5, 3)), np.full((5, 3), 1e-300), np.eye(3)[table["y"]]
    for start in 2 * [*range(0, 300, size)]:
        rows, wanted = x[start : start + size], actual[start : start + size]
        gradient = rows.T @ (special.softmax(rows @ theta, axis=1) - wanted) / len(rows)
        squares += gradient**2
        theta -= 0.05 * gradient / (np.sqrt(squares) if optimizer == "adagrad" else 1)
    assert_allclose(model.predict(table), special.softmax(x @ theta, axis=1), rtol=1e-9)


@pytest.mark.parametrize(("penalty", "alpha"), [("ridge", 0.01), ("lasso", 0.01), ("ridge", "cv")])
def test_a_penalty_equals_the_exact_one(penalty, alpha, either_hessian):
    table, options = labelled(1500, 3)[0], OPTIONS | {"penalty": penalty}
    model = streamreg.fit(table, solver="minibatch", alpha=alpha, tol=1e-11, **options)
    exact = streamreg.fit(table, alpha=model.record.alpha, **options)
    assert model.converged
    assert model.record.alpha <= 0.01
    assert_allclose(model.predict(table), exact.predict(table), atol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_ridge_on_a_bag_equals_scikit_learn(solver):
    table, x = tagged(2000, 900)
    table = table.with_columns(y=(pl.col("y") // 2).clip(-1, 2).cast(pl.Int64) + 1)
    options = {"features": "tags", "penalty": "ridge", "alpha": 1e-3, "tol": 1e-11}
    model = streamreg.fit(table, solver=solver, **options, **OPTIONS)
    peer = LogisticRegression(C=0.5, tol=1e-10, max_iter=1000).fit(sparse.csr_matrix(x), table["y"])
    assert model.converged
    assert_allclose(model.predict(table), peer.predict_proba(x), atol=2e-4)


def test_a_thousand_classes():
    table, _ = labelled(3000, 1)
    table = table.select("a", y=pl.col("b").rank("ordinal") % 1000)
    model = streamreg.fit(table, solver="minibatch", penalty="ridge", alpha=1e-3, **OPTIONS)
    assert model.converged
    # At the minimum, a class's slope cancels that of its ridge.
    a, errors = table["a"].to_numpy(), model.predict(table) - np.eye(1000)[table["y"]]
    slopes = np.array([model.coef[f"{k}:a"] for k in range(1000)])
    assert_allclose(a @ errors / 3000, -1e-3 * a.var() * slopes, atol=3e-5)
    assert slopes.std() > 0.01


def test_rare_ids_are_shrunk():
    table, _ = labelled(10_000, 3, levels=2000)
    train, test = table[:8000], table[8000:]
    model = streamreg.fit(train, solver="sgd", **OPTIONS)
    without = streamreg.fit(train, exclude="g", **OPTIONS)
    assert "shrunk" in model.notes[-1]
    assert model.evaluate(test)["log_loss"] < 0.98 * without.evaluate(test)["log_loss"]
