"""Learning from many ids, from bags, and with hashing."""

import logging
import pickle

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.preprocessing import OneHotEncoder

import streamreg
from streamreg import DataError, OnlineRegressor, UsageError
from streamreg.online.live import LiveModel
from tests.tables import tagged

FEATURES = ["x", "g", "firm", "tags", "amounts"]


def clicks(count, sd, seed=0):
    rng = np.random.default_rng(seed)
    ids = {name: rng.zipf(1.3, count) % size for name, size in (("user", 20_000), ("ad", 300))}
    score = sum(rng.normal(0, sd, 20_000)[codes] for codes in ids.values())
    table = pl.DataFrame(ids).cast(pl.String)
    return table.with_columns(y=rng.logistic(size=count) < score - 1)


def as_records(table):
    records = table.to_dicts()
    for record in records:
        record["amounts"] = {entry["key"]: entry["value"] for entry in record["amounts"]}
        record["tags"] = record["tags"] or []
    return records


@pytest.mark.parametrize("hash_bits", [None, 18])
@pytest.mark.parametrize("sd", [0.1, 0.5, 2.0])
def test_untuned_it_nears_ridge_at_its_best_penalty(sd, hash_bits):
    train, test = (table := clicks(40_000, sd))[:30_000], table[30_000:]
    learner = OnlineRegressor(target="y", loss="logistic", hash_bits=hash_bits)
    learner.learn_many(train)
    encoder = OneHotEncoder(handle_unknown="ignore").fit(train.drop("y").to_numpy())
    x, later = (encoder.transform(part.drop("y").to_numpy()) for part in (train, test))
    best = LogisticRegression(C=sd**2, solver="liblinear", intercept_scaling=10).fit(x, train["y"])
    bar = log_loss(test["y"], best.predict_proba(later))
    assert log_loss(test["y"], learner.predict_many(test)) < 1.02 * bar


@pytest.mark.parametrize("hash_bits", [None, 3, 16])
def test_one_at_a_time_is_the_same_as_many(hash_bits, monkeypatch, tmp_path):
    table = tagged(1500)
    settings = {"target": "y", "features": FEATURES, "categorical": "firm", "hash_bits": hash_bits}
    many, single, slow = OnlineRegressor(**settings), OnlineRegressor(**settings), []
    many.learn_many(table)
    general = LiveModel._learn_line
    monkeypatch.setattr(LiveModel, "_learn_line", lambda *own: slow.append(general(*own)))
    for at, record in enumerate(records := as_records(table)):
        single.learn_one(record)
        if at == 700:
            single.save(tmp_path / "a.json")
            single = pickle.loads(pickle.dumps(OnlineRegressor.load(tmp_path / "a.json")))
    assert len(slow) < 40
    assert (single.coef, single.metrics) == (many.coef, many.metrics)
    predictions = many.predict_many(table)
    assert [single.predict_one(record) for record in records] == predictions.tolist()
    assert_allclose(many.to_model().predict(table), predictions, atol=1e-9)


def test_a_bag_is_learned():
    table = tagged(20_000)
    learner = OnlineRegressor(target="y", features=FEATURES[:2] + FEATURES[3:])
    learner.learn_many(table)
    exact = streamreg.fit(table, target="y", features=learner.settings.features)
    assert learner.to_model().evaluate(table)["mse"] < 1.02 * exact.metrics["mse"]


@pytest.mark.parametrize("bad", [{"amounts": {"new": 1e60}}, {"amounts": {"a": "b"}}, {"x": 1e99}])
def test_a_bad_record_leaves_no_level(bad):
    learner = OnlineRegressor(target="y", features=["x", "g", "tags", "amounts"])
    learner.learn_many(records := as_records(tagged(50)))
    before = learner.coef
    with pytest.raises(DataError):
        learner.learn_one(records[0] | {"g": "new", "tags": ["new"]} | bad)
    assert learner.coef == before


def test_hashed_memory_is_constant_and_keeps_no_label(tmp_path):
    learner, sizes = OnlineRegressor(target="y", hash_bits=6), []
    for start in (0, 5000):
        users = pl.select(user=pl.format("person{}", pl.int_range(start, start + 5000)), y=1.0)
        learner.learn_many(users)
        sizes.append(len(saved := pickle.dumps(learner)))
    assert sizes[1] < sizes[0] + 5000  # Only its history of errors grows, and that is bounded.
    assert b"person" not in saved


def test_a_batch_model_with_a_bag_goes_on_by_sgd(tmp_path):
    table, path = tagged(500), tmp_path / "a.json"
    model = streamreg.fit(table, target="y", features=["x", "tags"], output=path)
    learner = OnlineRegressor.load(path)
    assert learner.settings.solver == "sgd"
    assert_allclose(learner.predict_many(table), model.predict(table), rtol=0.01, atol=0.05)


def test_without_a_solver_it_goes_on_by_sgd(caplog, tmp_path):
    table = clicks(6000, 1.0).cast({"y": pl.Float64})
    learner, sgd = OnlineRegressor(target="y"), OnlineRegressor(target="y", solver="sgd")
    learner.learn_many(table[:100])
    assert learner.settings.solver == "exact"
    with caplog.at_level(logging.INFO, "streamreg"):
        learner.learn_many(table[100:])
    sgd.learn_many(table)
    assert "went on by sgd" in caplog.text
    assert learner.metrics["recent_mse"] < 1.02 * sgd.metrics["recent_mse"]
    learner.save(tmp_path / "a.json")
    assert OnlineRegressor.load(tmp_path / "a.json").coef == learner.coef
    assert (tmp_path / "a.state").stat().st_size < 100 * len(learner.coef)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"solver": "exact"}, "need solver: sgd"),
        ({"hash_bits": 8, "missing": "mean", "interact": "x*g"}, "cannot fill"),
    ],
)
def test_what_cannot_be_learned_online(settings, message):
    with pytest.raises(UsageError, match=message):
        OnlineRegressor(target="y", features=FEATURES, **settings).learn_many(tagged(20))


@pytest.mark.parametrize("column", ["tags", "g"])
@pytest.mark.parametrize("hash_bits", [None, 10])
def test_half_life_forgets_a_sparse_term_at_its_rate(column, hash_bits):
    """An effect of one is followed by h rows without it, which leave half of the weight to it."""
    half_life, count = 2000, 40_000
    present = np.arange(count) % 10 == 0
    noise = np.random.default_rng(0).normal(0, 0.1, count)
    table = pl.DataFrame(
        {
            "tags": [["a"] if own else [] for own in present],
            "g": np.where(present, "a", "b"),
            "y": present * (np.arange(count) < count - half_life) + noise,
        }
    )
    settings = {"features": column, "hash_bits": hash_bits, "half_life": half_life}
    (learner := OnlineRegressor(target="y", solver="sgd", **settings)).learn_many(table)
    with_it, without = learner.predict_many(table[:2])
    assert with_it - without == pytest.approx(0.5, abs=0.08)
