import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.linear_model import ElasticNet, LogisticRegression, Ridge
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

import streamreg
from streamreg.passes.accumulators.sample import Lottery, Sample
from streamreg.terms.rows import NO_OFFSET, UNWEIGHTED, Rows

SOLVERS = ["batch", "minibatch", "sgd"]


def tagged(rows, tags, seed=0):
    """A table with a number, a category and a bag, and the bag as a matrix."""
    rng = np.random.default_rng(seed)
    x = sparse.random_array((rows, tags), density=4 / tags, rng=rng, format="csr") * 3
    names = [
        [{"key": f"t{j:05}", "value": v} for j, v in zip(x.indices[a:b], x.data[a:b], strict=True)]
        for a, b in zip(x.indptr, x.indptr[1:], strict=False)
    ]
    z, g = rng.normal(size=rows), rng.integers(3, size=rows)
    y = x @ rng.normal(size=tags) + z + g + rng.normal(size=rows)
    return pl.DataFrame({"z": z, "g": g.astype(str), "tags": names, "y": y}), x


@pytest.fixture
def small_runs(monkeypatch):
    monkeypatch.setattr("streamreg.passes.spool._RUN_BYTES", 20_000)
    monkeypatch.setattr("streamreg.passes.spool._RANGE_BYTES", 50_000)
    monkeypatch.setattr("streamreg.passes.accumulators.sample.MOST_BYTES", 30_000)
    monkeypatch.setattr("streamreg.passes.spool.MOST_BYTES", 100_000)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize("options", [{}, {"hash_bits": 5}, {"interact": "z*g", "weights": "w"}])
def test_a_bag_gives_the_exact_fit(solver, options, small_runs):
    table = tagged(2000, 30)[0].with_columns(w=1 + pl.col("z").abs())
    options = options | {"target": "y", "features": ["z", "g", "tags"]}
    model = streamreg.fit(table, solver=solver, tol=1e-13, chunk_rows=150, **options)
    assert model.converged
    assert_allclose(model.predict(table), streamreg.fit(table, **options).predict(table), atol=1e-4)


@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("penalty", "share"), [("ridge", 0.0), ("elasticnet", 0.5)])
def test_a_penalty_leaves_a_bag_unstandardized(solver, penalty, share):
    table, x = tagged(3000, 1500)
    options = {"penalty": penalty, "alpha": 2e-3, "tol": 1e-10, "epochs": 300}
    model = streamreg.fit(table, target="y", features="tags", solver=solver, **options)
    peer = ElasticNet(2e-3, l1_ratio=share, tol=1e-10) if share else Ridge(2e-3 * 3000, tol=1e-10)
    peer.fit(x.tocsc(), table["y"])
    assert model.converged
    assert_allclose(model.predict(table), peer.predict(x), atol=2e-3)


@pytest.mark.parametrize("optimizer", ["plain", "adagrad"])
def test_textbook_steps_on_a_bag(optimizer):
    table, x = tagged(300, 20)
    options = {"learning_rate": 0.01, "optimizer": optimizer, "epochs": 1, "shuffle": False}
    model = streamreg.fit(table, target="y", features="tags", solver="sgd", **options)
    theta, squares, rows = np.zeros(21), np.full(21, 1e-300), np.c_[np.ones(300), x.toarray()]
    for row, y in zip(rows, table["y"], strict=True):
        gradient = (row @ theta - y) * row
        squares += gradient**2
        theta -= 0.01 * gradient / (np.sqrt(squares) if optimizer == "adagrad" else 1)
    assert_allclose(model.predict(table), rows @ theta, rtol=1e-9)


@pytest.fixture(scope="module")
def clicks():
    """Training rows, test rows, and the test loss of scikit-learn's ridge at its best."""
    rng = np.random.default_rng(0)
    ids = {
        name: rng.zipf(1.15, 30_000) % size
        for name, size in zip("abc", (30, 3000, 10**5), strict=True)
    }
    score = sum(rng.normal(0, 0.7, 10**5)[codes] for codes in ids.values()) - 1
    table = pl.DataFrame({name: codes.astype(str) for name, codes in ids.items()})
    x, y = OneHotEncoder().fit_transform(table), (rng.logistic(size=30_000) < score).astype(int)
    peers = (
        LogisticRegression(C=c, solver="liblinear").fit(x[:24_000], y[:24_000])
        for c in (0.2, 0.5, 1.0)
    )
    best = min(log_loss(y[24_000:], peer.predict_proba(x[24_000:])) for peer in peers)
    table = table.with_columns(y=y)
    return table[:24_000].sort("y"), table[24_000:], best


@pytest.mark.parametrize("solver", ["minibatch", "sgd"])
@pytest.mark.parametrize("options", [{}, {"hash_bits": 17}])
def test_rare_ids_are_shrunk_with_no_tuning(clicks, solver, options):
    train, test, best = clicks
    model = streamreg.fit(train, target="y", loss="logistic", solver=solver, **options)
    assert model.converged
    assert model.passes <= 7
    assert "shrunk" in model.notes[-1]
    assert log_loss(test["y"], model.predict(test)) < 1.01 * best


@pytest.mark.parametrize("loss", ["squared", "huber", "absolute"])
def test_shrinking_has_no_unit(loss):
    table, _ = tagged(8000, 2500)
    fits = [
        streamreg.fit(
            table[:6000].with_columns(y=pl.col("y") * unit), target="y", solver="sgd", loss=loss
        )
        for unit in (1, 1e6)
    ]
    small, large = (fit.predict(table[6000:]) for fit in fits)
    assert_allclose(large / 1e6, small, atol=0.05)
    assert np.mean((small - table["y"][6000:].to_numpy()) ** 2) < 0.3 * table["y"].var()


def test_chunks_and_threads_change_nothing(small_runs):
    table, _ = tagged(3000, 1500)
    model = streamreg.fit(table, target="y", solver="sgd")
    other = streamreg.fit(table, target="y", solver="sgd", chunk_rows=77, threads=1)
    assert_allclose(other.record.values, model.record.values, atol=1e-9)


def test_a_sample_is_bounded_by_its_entries(small_runs):
    counts, keys = np.full(1000, 50), np.arange(1000, dtype=np.uint64)
    bag = counts, np.tile(np.arange(50, dtype=np.int32), 1000), np.ones(50_000)
    rows = Rows.of(
        np.zeros((1, 1000)), np.empty((0, 1000), np.int32), UNWEIGHTED, keys, NO_OFFSET, *bag
    )
    sample = Sample(Lottery(1000, 0))
    for chosen in np.array_split(np.arange(1000), 9):
        sample.update(rows.take(chosen))
    assert len(sample.rows()) == 30_000 // (12 * 50)
    assert sample.rows().weight == pytest.approx(1000, rel=0.4)


@pytest.mark.parametrize(("unseen", "predicted"), [(None, True), ("skip", False)])
def test_a_new_id_is_averaged_unless_that_was_declined(clicks, unseen, predicted):
    train, test, _ = clicks
    model = streamreg.fit(train, target="y", loss="logistic", solver="sgd", unseen=unseen)
    assert np.isfinite(model.predict(test)).all() == predicted


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_penalized_median_on_many_ids_stops_at_its_minimum(solver):
    rng = np.random.default_rng(0)
    ids = rng.integers(3000, size=8000)
    y = rng.normal(size=3000)[ids] + rng.laplace(size=8000)
    table, alpha = pl.DataFrame({"id": ids[:, None].astype(str).tolist(), "y": y}), 2e-4
    options = {"loss": "absolute", "penalty": "ridge", "alpha": alpha, "intercept": False}
    model = streamreg.fit(table, target="y", solver=solver, **options)
    # Each id's effect is a problem of its own, which a grid solves.
    grid = np.linspace(-4, 4, 801)
    by_id = np.tile(4000 * alpha * grid**2, (3000, 1))
    np.add.at(by_id, ids, np.abs(y[:, None] - grid))
    assert model.converged
    assert model.passes < 60
    assert model.descent.costs[-1] == pytest.approx(by_id.min(axis=1).sum() / 8000, rel=3.5e-3)
