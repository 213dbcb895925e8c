"""How well a learner learns: scales, forgetting and the other losses."""

import numpy as np
import pytest
import statsmodels.api as sm

from streamreg import DataError, OnlineRegressor


def columns(X):
    return {f"x{j}": column for j, column in enumerate(X.T)}


def learned(X, y, **settings):
    learner = OnlineRegressor(**settings)
    learner.learn_many(columns(X), y)
    return learner


def errors(learner, records, y):
    found = []
    for record, value in zip(records, y, strict=True):
        found.append(abs(learner.predict_one(record) - value))
        learner.learn_one(record, value)
    return np.array(found)


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_no_scale_needs_a_learning_rate(rng, solver):
    Z, scales = rng.normal(size=(20_000, 3)), np.array([1e-8, 1, 1e6])
    y = 1e4 + Z @ [1, 2, 3] + rng.normal(size=len(Z))
    coef = learned(Z * scales + [0, 0, 1.7e12], y, solver=solver).coef
    assert [*coef.values()][1:] * scales == pytest.approx([1, 2, 3], abs=0.04)


def test_forgetting_is_weighted_least_squares(rng):
    X, y = rng.normal(size=(3000, 3)), rng.normal(size=3000)
    expected = sm.WLS(y, sm.add_constant(X), 0.5 ** (np.arange(3000)[::-1] / 100)).fit().params
    assert [*learned(X, y, half_life=100).coef.values()] == pytest.approx(expected, rel=1e-9)


def test_forgetting_follows_a_jump(rng, solver):
    X = rng.normal(size=(8000, 5))
    y = X.sum(axis=1) * np.where(np.arange(8000) < 5000, 1, -1) + rng.normal(size=8000)
    learner = learned(X, y, solver=solver, half_life=300)
    assert [*learner.coef.values()][1:] == pytest.approx([-1] * 5, abs=0.2)
    assert learner.metrics["mae"] < 0.9  # The noise alone gives 0.8.


@pytest.mark.parametrize("jitter", [0, 1e-9])
def test_quiet_features_stay_finite_and_recover(rng, solver, jitter, tmp_path):
    X = rng.normal(size=(402_000, 3))
    X[1000:401_000] *= jitter
    y = X @ [1, 2, 3] + 0.1 * rng.normal(size=len(X))
    learned(X[:401_000], y[:401_000], solver=solver, half_life=200).save(tmp_path / "quiet.json")
    learner = OnlineRegressor.load(tmp_path / "quiet.json")
    found = errors(learner, [columns(x) for x in X[401_000:]], y[401_000:])
    assert found.max() < 20
    assert found[-200:].mean() < 0.15


def test_rare_categories_that_occur_together_get_no_wild_answers(rng, solver):
    x, rare = rng.normal(size=20_000), rng.random(20_000) < 0.002
    codes = np.where(rare, rng.integers(1, 6, len(x)), 0)
    records = [{"x": v, "a": f"a{c}", "b": f"b{c}"} for v, c in zip(x, codes, strict=True)]
    learner = OnlineRegressor(solver=solver, half_life=100)
    assert errors(learner, records, x + rare + rng.normal(size=len(x))).max() < 6


def test_forgetting_keeps_a_trend_and_outlives_a_wild_value(rng):
    X = np.column_stack([1.7e12 + np.arange(50_000.0), rng.normal(size=50_000)])
    y = 2 * (X[:, 0] - 1.7e12) + 3 * X[:, 1] + 0.1 * rng.normal(size=50_000)
    X[100, 1] = 1e9
    assert learned(X, y, half_life=200).metrics["recent_mae"] < 0.1


@pytest.mark.parametrize("unit", [1e-6, 1e6])
@pytest.mark.parametrize("loss", ["absolute", "quantile", "huber"])
def test_robust_losses_match_statsmodels(rng, loss, unit):
    X = rng.normal(size=(30_000, 2))
    y = 5 + X @ [1, -2] + rng.standard_t(2, len(X))
    given = {"quantile": 0.9} if loss == "quantile" else {}
    if loss == "huber":
        expected = sm.RLM(y, sm.add_constant(X)).fit().params
    else:
        expected = sm.QuantReg(y, sm.add_constant(X)).fit(given.get("quantile", 0.5)).params
    coef = learned(X, y * unit, solver="sgd", loss=loss, **given).coef
    assert np.array([*coef.values()]) / unit == pytest.approx(expected, abs=0.1)


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("ham", "spam"), (1, 2)])
@pytest.mark.parametrize("first", [0, 1])
def test_logistic_matches_statsmodels_whichever_class_comes_first(rng, labels, first, tmp_path):
    X = rng.normal(size=(20_000, 2))
    y = (X @ [1, -2] + 0.5 + rng.logistic(size=len(X)) > 0).astype(int)
    y[:3] = first
    named = [labels[value] for value in y]
    learned(X[:2], named[:2], solver="sgd", loss="logistic").save(tmp_path / "one.json")
    learner = OnlineRegressor.load(tmp_path / "one.json")
    for x, label in zip(X[2:50], named[2:50], strict=True):
        learner.learn_one(columns(x), label)
    learner.learn_many(columns(X[50:]), named[50:])
    expected = sm.Logit(y, sm.add_constant(X)).fit(disp=False)
    assert learner.coef == learned(X, named, solver="sgd", loss="logistic").coef
    assert [*learner.coef.values()] == pytest.approx(expected.params, abs=0.06)
    assert learner.predict_many(columns(X)) == pytest.approx(expected.predict(), abs=0.03)
    assert learner.metrics["log_loss"] == pytest.approx(-expected.llf / len(y), abs=0.01)
    with pytest.raises(DataError):
        learner.learn_one({"x0": 0, "x1": 0}, "third")


@pytest.mark.parametrize("half_life", [None, 50])
@pytest.mark.parametrize("row", [10, 400, 4900])
def test_sgd_outlives_a_wild_value(rng, half_life, row):
    X = rng.normal(size=(5000, 2))
    y = X @ [2, 1] + rng.normal(size=len(X))
    X[row, 0] = 9999
    assert learned(X, y, solver="sgd", half_life=half_life).coef["x0"] == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("wild", [9999, 1e12])
@pytest.mark.parametrize("rows", [[0], [1], [0, 1], [10, 15], [400, 500], range(5, 50, 5)])
def test_sgd_outlives_wild_values_that_it_believed(rng, rows, wild, intercept):
    X = rng.normal(size=(5000, 2))
    y = X @ [2, 1] + rng.normal(size=len(X))
    X[rows, 0] = wild
    coef = learned(X, y, solver="sgd", intercept=intercept).coef
    assert [coef["x0"], coef["x1"]] == pytest.approx([2, 1], abs=0.15)


def test_sgd_does_not_fit_the_jitter_of_a_quiet_feature(rng):
    X = rng.normal(size=(50_000, 2))
    X[1000:, 0] *= 1e-6
    y = X @ [2, 1] + rng.normal(size=len(X))
    assert learned(X, y, solver="sgd").coef["x0"] == pytest.approx(2, abs=0.5)


def test_a_half_life_given_on_loading_holds_scales_at_once(rng, tmp_path):
    X = rng.normal(size=(36_000, 2))
    X[30_000:, 0] *= 1e-6
    y = X @ [2, 1] + rng.normal(size=len(X))
    learned(X[:30_000], y[:30_000], solver="sgd").save(tmp_path / "part.json")
    learner = OnlineRegressor.load(tmp_path / "part.json", half_life=50)
    learner.learn_many(columns(X[30_000:]), y[30_000:])
    assert learner.coef["x0"] == pytest.approx(2, abs=0.5)


@pytest.mark.parametrize("half_life", [None, 50])
@pytest.mark.parametrize("unit", [1e-3, 30, 1e3, 1e6])
def test_sgd_forgets_an_old_unit(rng, unit, half_life, tmp_path):
    X = rng.normal(size=(8000, 2))
    y = X @ [2, 1] + rng.normal(size=len(X))
    X[:400, 0] *= unit
    learned(X[:1500], y[:1500], solver="sgd", half_life=half_life).save(tmp_path / "part.json")
    learner = OnlineRegressor.load(tmp_path / "part.json")
    learner.learn_many(columns(X[1500:]), y[1500:])
    assert learner.coef["x0"] == pytest.approx(2, abs=0.25)
    assert learner.coef == learned(X, y, solver="sgd", half_life=half_life).coef


def test_forgetting_keeps_a_rare_number(rng):
    X = np.column_stack([rng.random(60_000) < 0.001, rng.normal(size=60_000)])
    y = X @ [5, 1] + 0.1 * rng.normal(size=len(X))
    assert learned(X, y, solver="sgd", half_life=100).coef["x0"] == pytest.approx(5, abs=0.3)


def test_forgetting_is_not_upset_by_long_tails(rng):
    X = np.exp(1.5 * rng.normal(size=(50_000, 5)))
    y = X.sum(axis=1) + rng.normal(size=len(X))
    assert learned(X, y, solver="sgd", half_life=50).metrics["mae"] < 0.87  # The noise gives 0.8.
