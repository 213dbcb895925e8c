"""Counts, amounts, offsets and two classes, against statsmodels and scikit-learn."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from sklearn.metrics import mean_tweedie_deviance, roc_auc_score

import streamreg
from streamreg import DataError, OnlineRegressor

POWERS = {"poisson": 1.0, "tweedie": 1.5, "gamma": 2.0}
RATES = {"target": "y", "offset": "ln(exposure)"}


def claims(loss, count=20_000, base=-1.0):
    rng = np.random.default_rng(0)
    x, z = rng.normal(size=(2, count))
    exposure, g = rng.uniform(0.1, 2, count), rng.choice(["a", "b"], count)
    mean = exposure * np.exp(base + 0.5 * x - 0.3 * z + 0.4 * (g == "b"))
    y = {
        "poisson": rng.poisson(mean) * 1.0,
        "tweedie": rng.gamma(rng.poisson(2 * mean**0.5), mean**0.5 / 2),
        "gamma": rng.gamma(2, mean / 2),
    }[loss]
    return pl.DataFrame({"x": x, "z": z, "g": g, "exposure": exposure, "y": y})


def fed(table, **settings):
    (learner := OnlineRegressor(**settings)).learn_many(table)
    return learner


def progressive(learner, records):
    predictions = []
    for record in records:
        predictions.append(learner.predict_one(record))
        learner.learn_one(record)
    return np.array(predictions)


@pytest.mark.parametrize("unit", [1e-6, 1, 1e6])
@pytest.mark.parametrize("loss", POWERS)
def test_a_log_link_matches_statsmodels_in_any_unit(loss, unit):
    table = claims(loss)
    X = sm.add_constant(table.select("x", "z", pl.col("g") == "b").to_numpy().astype(float))
    family = sm.families.Poisson() if loss == "poisson" else sm.families.Tweedie(None, POWERS[loss])
    expected = sm.GLM(table["y"].to_numpy(), X, family, exposure=table["exposure"].to_numpy()).fit()
    learner = fed(table.with_columns(pl.col("y") * unit), loss=loss, **RATES)
    coef = np.array([*learner.coef.values()]) - [np.log(unit), 0, 0, 0]
    assert coef == pytest.approx(expected.params, abs=0.04)
    assert learner.predict_many(table) / unit == pytest.approx(expected.predict(), rel=0.1)


@pytest.mark.parametrize("base", [-12, -3, 0, 12])
@pytest.mark.parametrize("loss", POWERS)
def test_a_log_link_is_stable_from_the_first_rows(loss, base):
    table = claims(loss, 1000, -2.0).with_columns(pl.col("y") * np.exp(base))
    y = table["y"].to_numpy()
    learner = OnlineRegressor(target="y", loss=loss, features=["x", "z", "g"])
    predictions, start = progressive(learner, table.to_dicts()), (y > 0).argmax() + 1
    assert predictions[start:].max() < 100 * y.mean()
    deviances = [
        mean_tweedie_deviance(y[200:], guess[200:], power=POWERS[loss])
        for guess in (predictions, np.full(len(y), y.mean()))
    ]
    assert deviances[0] < 1.05 * deviances[1]
    expected = mean_tweedie_deviance(y, predictions, power=POWERS[loss]), np.mean(y - predictions)
    assert (learner.metrics["deviance"], learner.metrics["bias"]) == pytest.approx(expected)


@pytest.mark.parametrize("loss", POWERS)
def test_a_log_link_outlives_a_wild_target(loss):
    table = claims(loss)
    wild = table.with_columns(y=table["y"].clone().scatter(1000, 1e9))
    clean = fed(table, loss=loss, **RATES).coef
    assert fed(wild, loss=loss, **RATES).coef == pytest.approx(clean, abs=0.1)


def test_a_log_link_finds_its_level_without_an_intercept():
    table = claims("poisson", base=10.0)
    learner = fed(table, loss="poisson", intercept=False, **RATES)
    assert [*learner.coef.values()] == pytest.approx([0.5, -0.3, 10, 10.4], abs=0.02)


@pytest.mark.parametrize("loss", [*POWERS, "squared", "huber"])
def test_a_batch_model_with_an_offset_goes_on(loss, tmp_path):
    table = claims(loss if loss in POWERS else "gamma", 4000)
    batch = streamreg.fit(table[:3000], loss=loss, output=tmp_path / "a.json", **RATES)
    learner = OnlineRegressor.load(tmp_path / "a.json")
    assert learner.predict_many(table) == pytest.approx(batch.predict(table), abs=0.01)
    learner.learn_many(table[3000:])
    whole = streamreg.fit(table, loss=loss, **RATES)
    assert learner.coef == pytest.approx(whole.coef, abs=1e-9 if loss == "squared" else 0.1)


def test_an_offset_is_taken_off_the_target(table, solver):
    model = {"target": "y", "features": ["a", "g"], "solver": solver}
    with_it = fed(table, offset="3 * b", **model)
    without = fed(table.with_columns(pl.col("y") - 3 * pl.col("b")), **model)
    assert (with_it.coef, with_it.metrics) == (without.coef, without.metrics)
    expected = without.predict_many(table) + 3 * table["b"].to_numpy()
    assert with_it.predict_many(table) == pytest.approx(expected)
    assert with_it.predict_one(table.row(0, named=True)) == pytest.approx(expected[0])


@pytest.mark.parametrize(("fault", "message"), [({"y": -1}, "at least 0"), ({"e": 1e3}, "range")])
def test_what_a_log_link_cannot_take_is_refused(fault, message):
    offset = {"offset": "e"} if "e" in fault else {}
    learner = fed([{"x": 1, "e": 0, "y": 1}] * 3, target="y", loss="poisson", **offset)
    with pytest.raises(DataError, match=message):
        learner.learn_one({"x": 1, "e": 0, "y": 1} | fault)
    assert learner.rows == 3


@pytest.mark.parametrize("base", [0, -5])
@pytest.mark.parametrize("strength", [0.05, 3])
def test_auc_is_that_of_the_progressive_predictions(base, strength):
    rng = np.random.default_rng(0)
    x = rng.normal(size=10_000)
    y = rng.logistic(size=len(x)) < base + strength * x
    learner = OnlineRegressor(target="y", loss="logistic")
    predictions = progressive(learner, pl.DataFrame({"x": x, "y": y}).to_dicts())
    assert learner.metrics["auc"] == pytest.approx(roc_auc_score(y, predictions), abs=1e-4)
    weights = 0.5 ** (np.arange(len(x))[::-1] / 1000)
    recent = roc_auc_score(y, predictions, sample_weight=weights)
    assert learner.metrics["recent_auc"] == pytest.approx(recent, abs=1e-3)


def test_a_file_with_half_as_many_bins_keeps_its_auc(table, tmp_path):
    learner = fed(table.select("a", y=table["y"] > 111), target="y", loss="logistic")
    saved = (model := learner.to_model()).record.state["online"]["learner"]
    saved["counts"] = saved["counts"].reshape(-1, 2, 2, 2).sum(axis=1).reshape(-1, 2)
    model.save(tmp_path / "old.json")
    assert OnlineRegressor.load(tmp_path / "old.json").metrics == pytest.approx(
        learner.metrics, abs=1e-4
    )


@pytest.mark.parametrize("first", ["ham", "spam"])
def test_positive_chooses_the_class(table, first, tmp_path):
    labels = np.where(table["y"] > table["y"].median(), "ham", "spam")
    labels[:5] = first
    table = table.select("a", "b", y=labels)
    usual = fed(table, target="y", loss="logistic")
    fed(table[:3], target="y", loss="logistic", positive="ham").save(tmp_path / "a.json")
    (chosen := OnlineRegressor.load(tmp_path / "a.json")).learn_many(table[3:])
    assert list(chosen.to_model().classes) == ["spam", "ham"]
    assert chosen.predict_many(table) == pytest.approx(1 - usual.predict_many(table))
    for name in ("log_loss", "auc"):
        assert chosen.metrics[name] == pytest.approx(usual.metrics[name], abs=1e-4)
    with pytest.raises(DataError, match="positive is 'eggs'"):
        fed(table, target="y", loss="logistic", positive="eggs")
