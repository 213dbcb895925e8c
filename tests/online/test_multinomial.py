"""A learner of many classes, which arrive as it goes."""

import pickle

import numpy as np
import polars as pl
import pytest
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, log_loss

import streamreg
from streamreg import DataError, OnlineRegressor

MODEL = {"target": "y", "loss": "multinomial"}


def drawn(count, classes):
    """The table, and each row's true probabilities."""
    rng = np.random.default_rng(0)
    X, g = rng.normal(size=(count, 3)), rng.integers(0, 4, count)
    scores = X @ rng.normal(size=(3, classes)) + rng.normal(size=(4, classes))[g]
    shares = softmax(scores, axis=1)
    y = (shares.cumsum(axis=1) < rng.random((count, 1))).sum(axis=1)
    table = pl.DataFrame(X, ["a", "b", "c"]).with_columns(g=np.array([*"pqrs"])[g], y=y)
    return table, shares


def fed(table, **settings):
    (learner := OnlineRegressor(**MODEL, **settings)).learn_many(table)
    return learner


def test_it_nears_scikit_learn_and_its_model_predicts_alike():
    table, _ = drawn(20_000, 5)
    X = table.drop("y").to_dummies("g").to_numpy()
    expected = LogisticRegression(C=1e6, tol=1e-8).fit(X, table["y"]).predict_proba(X)
    learner = fed(table)
    found = learner.predict_many(table)
    assert np.abs(found - expected).mean() < 0.005
    np.testing.assert_allclose(learner.to_model().predict(table), found, atol=1e-12)
    assert learner.coef == pytest.approx(streamreg.fit(table, **MODEL).coef, abs=0.15)


def test_rare_classes_are_learned_too():
    table, shares = drawn(6000, 300)
    best = -np.log(shares[np.arange(len(table)), table["y"]])[-1000:].mean()
    assert fed(table).metrics["recent_log_loss"] < best + 0.4


@pytest.mark.parametrize("settings", [{}, {"hash_bits": 6, "half_life": 300}])
def test_many_equals_a_loop_and_saving_changes_nothing(settings, tmp_path):
    table, _ = drawn(600, 12)
    table = table.filter((pl.col("y") > 0) | (pl.int_range(600) > 400))  # The first class is late.
    many, single = fed(table, **settings), OnlineRegressor(**MODEL, **settings)
    for row, record in enumerate(records := table.to_dicts()):
        single.learn_one(record)
        if row in (0, 300):
            single.save(tmp_path / "a.json")
            single = pickle.loads(pickle.dumps(OnlineRegressor.load(tmp_path / "a.json")))
    assert (single.coef, single.metrics) == (many.coef, many.metrics)
    expected = dict(zip(map(str, range(12)), many.predict_many(table)[0], strict=True))
    assert single.predict_one(records[0]) == expected


def test_metrics_are_progressive():
    table, _ = drawn(500, 3)
    learner, costs, guesses = fed(table[:1]), [np.log(2)], ["none"]
    for row, record in enumerate(table[1:].to_dicts(), start=1):
        shares = learner.predict_one(record)
        costs.append(-np.log(shares.get(str(record["y"]), 1 / (row + 2))))
        guesses.append(max(shares, key=shares.get))
        learner.learn_one(record)
    y = table["y"].cast(pl.String).to_list()
    macro = f1_score(y, guesses, labels=["0", "1", "2"], average="macro")
    found = [learner.metrics[name] for name in ("log_loss", "accuracy", "f1")]
    assert found == pytest.approx([np.mean(costs), accuracy_score(y, guesses), macro])


def test_a_batch_model_goes_on_and_meets_a_new_class(tmp_path):
    table, shares = drawn(9000, 4)
    early = table[:3000].filter(pl.col("y") != 1)
    batch = streamreg.fit(early, output=tmp_path / "a.json", **MODEL)
    learner = OnlineRegressor.load(tmp_path / "a.json")
    np.testing.assert_allclose(learner.predict_many(table), batch.predict(table), atol=1e-9)
    learner.learn_many(table[3000:])
    assert log_loss(table["y"], learner.predict_many(table)) < log_loss(table["y"], shares) + 0.02


def test_too_many_classes_are_refused_and_change_nothing():
    learner = fed({"x": [1.0, 2.0], "y": [0, 1]})
    with pytest.raises(DataError, match=r"row 1001.*1,000 classes"):
        learner.learn_many({"x": np.arange(1001.0), "y": np.arange(1001)})
    assert [*learner.predict_one({"x": 1})] == ["0", "1"]
    with pytest.raises(DataError, match="fewer classes"):
        fed({"g": ["a"] * 999, "y": np.arange(999)}, hash_bits=26)
