"""Alarms of drift, and the history of a learner's error."""

import numpy as np
import polars as pl
import pytest

from streamreg import OnlineRegressor
from streamreg.model import file
from streamreg.online.intake.drift import Detector

NOISES = {
    "normal": lambda rng, rows: rng.normal(size=rows),
    "t(3)": lambda rng, rows: rng.standard_t(3, rows),
    "Cauchy": lambda rng, rows: rng.standard_cauchy(rows),
    "mostly zero": lambda rng, rows: (rng.random(rows) < 0.02) * rng.exponential(100, rows),
}


def noisy(noise, seed=0):
    x = np.random.default_rng(seed).normal(size=len(noise))
    return pl.DataFrame({"x": x, "y": 2 * x + noise})


@pytest.mark.parametrize("noise", NOISES)
def test_a_million_steady_rows_raise_at_most_one_alarm(noise, solver):
    learner = OnlineRegressor(target="y", solver=solver)
    learner.learn_many(noisy(NOISES[noise](np.random.default_rng(1), 10**6)))
    assert learner.rows == 10**6
    assert len(learner.drifts) <= 1


@pytest.mark.parametrize("share", [0.003, 0.01])
def test_the_harm_that_wild_rows_do_to_a_forgetful_learner_is_no_drift(share):
    rng, rows = np.random.default_rng(1), 10**6
    x, scales = rng.normal(size=(5, rows)), np.where(rng.random(rows) < share, 100, 1)
    learner = OnlineRegressor(target="y", solver="sgd", half_life=1000)
    features = dict(zip("abcde", x, strict=True))
    learner.learn_many(features | {"y": x.sum(axis=0) + scales * rng.normal(size=rows)})
    assert learner.rows == rows
    assert len(learner.drifts) <= 1


def test_an_old_wild_row_hides_no_jump():
    errors = np.random.default_rng(9).normal(size=4100) * np.repeat([1, 3], [4000, 100])
    errors[1000] = 1000
    (row,) = Detector(capped=0.01).rises(errors**2)
    assert row > 4000


@pytest.mark.parametrize(("base", "half_life"), [(0, None), (-4.5, None), (-4.5, 2000)])
def test_steady_clicks_raise_at_most_one_alarm(base, half_life):
    rng = np.random.default_rng(2)
    x = rng.normal(size=10**6)
    learner = OnlineRegressor(target="y", loss="logistic", half_life=half_life)
    learner.learn_many({"x": x, "y": rng.logistic(size=10**6) < base + x})
    assert learner.rows == 10**6
    assert len(learner.drifts) <= 1


@pytest.mark.parametrize("noise", ["normal", "t(3)"])
@pytest.mark.parametrize("seed", range(5))
def test_each_jump_is_found_within_100_rows(noise, seed, solver):
    scales = np.repeat([1, 3, 1, 3], [500, 3000, 3000, 1000])
    learner = OnlineRegressor(target="y", solver=solver)
    learner.learn_many(noisy(scales * NOISES[noise](np.random.default_rng(seed), 7500), seed + 9))
    first, second = learner.drifts
    assert 500 < first <= 600
    assert 6500 < second <= 6600


def test_a_classifier_that_goes_wrong_is_found():
    rng = np.random.default_rng(3)
    x = rng.normal(size=6000)
    y = rng.logistic(size=6000) < 3 * x * np.repeat([1, 0], [5000, 1000])
    learner = OnlineRegressor(target="y", loss="logistic")
    learner.learn_many({"x": x, "y": y})
    assert 5000 < learner.drifts[0] <= 5100


def test_a_rare_class_that_becomes_common_is_found():
    rng = np.random.default_rng(7)
    y = rng.random(32_000) < np.repeat([0.005, 0.05], [30_000, 2000])
    learner = OnlineRegressor(target="y", loss="logistic")
    learner.learn_many({"x": rng.normal(size=32_000), "y": y})
    assert 30_000 < learner.drifts[0] <= 31_000


@pytest.mark.parametrize("before", [0.0, 1e-6, 0.1])
def test_a_vast_jump_is_not_taken_for_an_outlier(before):
    errors = np.random.default_rng(8).normal(size=1100) * np.repeat([before, 1], [1000, 100])
    (row,) = Detector(capped=0.01).rises(errors**2)
    assert 1000 < row <= 1030


def test_a_slow_rise_is_found():
    errors = np.random.default_rng(4).normal(size=50_000) * np.linspace(1, 2, 50_000)
    assert list(Detector(capped=0.01).rises(errors**2))


def test_batching_and_saving_change_nothing(tmp_path):
    table = noisy(np.random.default_rng(5).normal(size=3000) * np.repeat([1, 3, 9], 1000))
    whole, parts = OnlineRegressor(target="y"), OnlineRegressor(target="y")
    whole.learn_many(table)
    for record in table[:1010].iter_rows(named=True):
        parts.learn_one(record)
    parts.save(tmp_path / "live.json")
    parts = OnlineRegressor.load(tmp_path / "live.json")
    for part in table[1010:].iter_slices(333):
        parts.learn_many(part)
    assert parts.drifts == whole.drifts
    assert len(whole.drifts) == 2
    for name, learner in ("whole", whole), ("parts", parts):
        learner.save(tmp_path / f"{name}.json")
    whole, parts = (file.load(tmp_path / f"{name}.json").live for name in ("whole", "parts"))
    assert parts.history.errors == pytest.approx(whole.history.errors)


def test_the_history_is_bounded_and_has_the_served_errors(tmp_path):
    table = noisy(np.random.default_rng(6).normal(size=20_000))
    learner, errors = OnlineRegressor(target="y", solver="sgd"), []
    for record in table.iter_rows(named=True):
        errors.append(learner.predict_one(record) - record["y"])
        learner.learn_one(record)
    learner.save(tmp_path / "live.json")
    live = file.load(tmp_path / "live.json", with_state=False).live
    assert live.history.rows == list(range(64, 20_000, 64))
    stretches = np.reshape(errors[: live.history.rows[-1]], (-1, 64))
    assert live.history.errors == pytest.approx(np.sqrt(np.mean(stretches**2, axis=1)))
    assert (live.records, live.recent["rmse"]) == (20_000, learner.metrics["recent_rmse"])
