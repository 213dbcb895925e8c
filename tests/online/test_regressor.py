"""The laws of a learner, and its results against batch fits, statsmodels and numpy."""

import datetime as dt
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import streamreg
from streamreg import DataError, FitError, OnlineRegressor, UsageError

PLAIN = {"target": "y", "features": ["a", "b", "g", "h"]}
MODELS = [
    PLAIN,
    PLAIN | {"degree": 2, "weights": "w", "reference": {"g": "p"}},
    PLAIN | {"interact": ["a*g", "g*h"]},
    PLAIN | {"intercept": False},
    {"target": "y", "features": ["a", "g"], "interact": ["b*g", "a*b"]},
]


def fed(table, **given):
    learner = OnlineRegressor(**given)
    learner.learn_many(table)
    return learner


def looped(table, **given):
    learner = OnlineRegressor(**given)
    for record in table.to_dicts():
        learner.learn_one(record)
    return learner


def outcome(learner, table):
    return learner.rows, learner.metrics, learner.predict_many(table).tolist()


def saved(learner, folder):
    learner.save(folder / "model.json")
    return (folder / "model.json").read_text()


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("rows", [3, 40, 1000])
def test_exact_coefficients_are_the_batch_fits(table, model, rows):
    model = model | {"reference": {}} if rows < 1000 else model
    online = looped(table[:rows], **model).to_model()
    batch = streamreg.fit(table[:rows], **model)
    assert online.coef == pytest.approx(batch.coef, rel=1e-9, abs=1e-9)
    assert online.dropped == batch.dropped


def test_exact_matches_statsmodels_and_drops_dependent_terms(table):
    table = table.with_columns(c=2 * pl.col("a") - pl.col("b"), flat=0.1)
    model = fed(table, target="y", features=["a", "b", "c", "flat"], weights="w").to_model()
    X = sm.add_constant(table["a", "b"].to_numpy())
    expected = sm.WLS(table["y"].to_numpy(), X, table["w"].to_numpy()).fit()
    assert model.dropped == ["c", "flat"]
    assert [*model.coef.values()] == pytest.approx(expected.params, rel=1e-10)
    assert [*model.std_error.values()] == pytest.approx(expected.bse, rel=1e-9)


@pytest.mark.parametrize("model", MODELS)
def test_predictions_tend_to_those_of_the_model(table, model, solver):
    learner = fed(pl.concat([table] * 10), solver=solver, **model)
    assert learner.predict_many(table) == pytest.approx(learner.to_model().predict(table), abs=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_sgd_coefficients_reproduce_its_predictions(table, model):
    learner = fed(table, solver="sgd", **model)

    def term(name, record):
        if name == "(intercept)":
            return 1.0
        if "*" in name:
            return np.prod([term(part, record) for part in name.split("*")])
        if "=" in name:
            return float(record[name[0]] == name[2:])
        return record[name[0]] ** int(name[2:] or 1)

    coef, records = learner.coef, table[590:620].to_dicts()
    by_hand = [sum(value * term(name, x) for name, value in coef.items()) for x in records]
    assert [learner.predict_one(x) for x in records] == pytest.approx(by_hand)


@pytest.mark.parametrize("model", [*MODELS, PLAIN | {"half_life": 50}])
def test_many_equals_a_loop_and_saving_changes_nothing(table, model, solver, tmp_path):
    one, many = looped(table, solver=solver, **model), fed(table, solver=solver, **model)
    looped(table[:500], solver=solver, **model).save(tmp_path / "half.json")
    resumed = OnlineRegressor.load(tmp_path / "half.json")
    resumed.learn_many(table[500:].to_dicts())
    assert outcome(one, table) == outcome(many, table) == outcome(resumed, table)
    assert one.coef == pytest.approx(many.coef, rel=1e-13)
    assert one.coef == pytest.approx(resumed.coef, rel=1e-13)


VALUES = st.one_of(st.none(), st.floats(-1e6, 1e6), st.integers(-2, 2))
RECORDS = st.fixed_dictionaries({"x": VALUES, "g": st.sampled_from("abc"), "y": VALUES})


@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(st.lists(RECORDS, max_size=25), st.integers(0, 25), st.sampled_from(["exact", "sgd"]))
def test_any_records_give_one_finite_model_however_they_are_cut(records, cut, solver):
    one, many = (OnlineRegressor(target="y", solver=solver, missing="mean") for _ in range(2))
    for record in records:
        one.learn_one(record)
    many.learn_many(records[:cut])
    many = pickle.loads(pickle.dumps(many))
    many.learn_many(records[cut:])
    assert (one.rows, one.rows_skipped) == (many.rows, many.rows_skipped)
    assert one.rows + one.rows_skipped == len(records)
    assert one.predict_many(records) == pytest.approx(many.predict_many(records), abs=1e-6)


def test_predicting_changes_nothing(table, solver, tmp_path):
    learner = looped(table[:50], solver=solver, **PLAIN)
    before = saved(learner, tmp_path)
    assert np.isfinite(learner.predict_one({"a": 200_000, "b": 0, "g": "new", "h": "u"}))
    learner.predict_many(table)
    assert saved(learner, tmp_path) == before


@pytest.mark.parametrize(
    "fault",
    [{"a": v} for v in (None, np.nan, np.inf, 1e200, 10**400, "12 kg", [1])]
    + [{"g": None}, {"g": {}}, {"y": np.nan}, {"w": -1}, {"w": None}, {"g": "new", "b": "?!"}],
)
def test_a_bad_record_raises_and_changes_nothing(table, solver, fault, tmp_path):
    learner = looped(table[:20], solver=solver, weights="w", **PLAIN)
    before = saved(learner, tmp_path)
    with pytest.raises(DataError, match=f"column '{[*fault][-1]}'"):
        learner.learn_one(table.row(0, named=True) | fault)
    assert saved(learner, tmp_path) == before


def test_a_late_fault_undoes_a_long_table(solver):
    learner, x = OnlineRegressor(solver=solver), np.arange(300_000.0)
    learner.learn_one({"x": 1}, 2)
    with pytest.raises(DataError, match="row 300000"):
        learner.learn_many({"x": np.append(x[1:], np.inf)}, x)
    assert learner.rows == 1


def test_missing_values(solver):
    records = [{"x": 0}, {"x": 0}, {"x": 3}, {"x": None}, {"x": 5}]
    y = [1, 2, 3, 4, 5]
    filled, by_hand, dropping = (
        OnlineRegressor(solver=solver, missing=way) for way in ("mean", "error", "drop")
    )
    filled.learn_many(records, y)
    by_hand.learn_many({"x": [0, 0, 3, 1, 5]}, y)
    dropping.learn_many(records, y)
    assert filled.coef == pytest.approx(by_hand.coef)
    assert filled.predict_one({}) == pytest.approx(by_hand.predict_one({"x": 2}))
    assert (dropping.rows, dropping.rows_skipped) == (4, 1)
    assert np.isnan(dropping.predict_one({}))
    with pytest.raises(DataError, match="Record 4"):
        by_hand.learn_many(records, y)
    with pytest.raises(DataError, match="2 of 3 rows"):
        OnlineRegressor().learn_many({"x": [1.0, None, None]}, [1, 2, 3])


def test_dates_booleans_numpy_values_codes_and_derived_columns(table):
    start = dt.datetime(2025, 1, 1)
    table = table[:60].select(
        "y",
        "a",
        when=pl.Series([start + dt.timedelta(hours=i * i) for i in range(60)]),
        flag=pl.col("h") == "u",
        zone=pl.col("b").round(),
    )
    model = {"target": "z", "derive": {"z": "ln(y)", "root": "sqrt(a)"}, "categorical": "zone"}
    learner = OnlineRegressor(**model)
    for x in table.to_dicts():
        learner.learn_one(x | {"flag": np.bool_(x["flag"]), "zone": np.int64(x["zone"])})
    assert learner.coef == pytest.approx(streamreg.fit(table, **model).coef, rel=1e-8)


def test_metrics_are_progressive(table, solver):
    learner, y, guesses = OnlineRegressor(solver=solver, **PLAIN), table["y"].to_numpy(), []
    for record in table.to_dicts():
        guesses.append(learner.predict_one(record))
        learner.learn_one(record)
    errors = y - guesses
    for prefix, weights in {"": None, "recent_": 0.5 ** (np.arange(1000)[::-1] / 1000)}.items():
        mse = np.average(errors**2, weights=weights)
        spread = np.average((y - np.average(y, weights=weights)) ** 2, weights=weights)
        mae = np.average(abs(errors), weights=weights)
        found = [learner.metrics[prefix + name] for name in ("mse", "rmse", "mae", "r2")]
        assert found == pytest.approx([mse, mse**0.5, mae, 1 - mse / spread])
    assert abs(errors[1:]).max() < 4 * y.std()


def test_a_batch_model_starts_a_learner(table, tmp_path):
    path = tmp_path / "batch.json"
    streamreg.fit(table[:500], output=path, degree=2, **PLAIN)
    learner = OnlineRegressor.load(path)
    learner.learn_many(table[500:])
    assert learner.coef == pytest.approx(streamreg.fit(table, degree=2, **PLAIN).coef, rel=1e-8)

    ridge = streamreg.fit(table, output=path, penalty="ridge", alpha=0.5, interact="a*g", **PLAIN)
    learner = OnlineRegressor.load(path)
    assert learner.predict_many(table) == pytest.approx(ridge.predict(table))
    learner.learn_many(pl.concat([table] * 3))
    assert learner.to_model().evaluate(table)["mse"] < 1.2 < ridge.metrics["mse"]


def test_a_learner_without_rows_saves_and_loads(table, solver, tmp_path):
    learner = OnlineRegressor(solver=solver, **PLAIN)
    assert (learner.coef, learner.metrics["mae"], learner.predict_one({"a": 1})) == ({}, None, 0)
    with pytest.raises(FitError):
        learner.to_model()
    learner.save(tmp_path / "empty.json")
    assert "0 rows" in streamreg.load(tmp_path / "empty.json").summary()
    learner = OnlineRegressor.load(tmp_path / "empty.json")
    learner.learn_many(table)
    assert learner.coef == fed(table, solver=solver, **PLAIN).coef


def test_a_damaged_learner_is_refused(table, solver, tmp_path):
    model = fed(table, solver=solver, **PLAIN).to_model()
    model.record.state["online"]["learner"]["learned"] = [np.ones((1, 1))]
    model.save(tmp_path / "model.json")
    with pytest.raises(DataError, match="damaged"):
        OnlineRegressor.load(tmp_path / "model.json")


@pytest.mark.parametrize(
    "wrong", [{"holdout": 0.1}, {"solver": "batch"}, {"loss": "huber", "solver": "exact"}]
)
def test_settings_without_effect_are_refused(wrong):
    with pytest.raises(UsageError, match=next(iter(wrong))):
        OnlineRegressor(**wrong)


def test_an_identifier_is_refused():
    with pytest.raises(DataError, match="identifier"):
        OnlineRegressor().learn_many({"id": [f"n{i}" for i in range(2000)]}, np.arange(2000))


def test_threads_lose_no_record(table, tmp_path):
    learner = OnlineRegressor(**PLAIN)

    def work(part):
        for record in part.to_dicts():
            learner.predict_one(record)
            learner.learn_one(record)
        learner.save(tmp_path / "shared.json")

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, table.iter_slices(50)))
    expected = streamreg.fit(table, **PLAIN).coef
    assert streamreg.load(tmp_path / "shared.json").coef == pytest.approx(expected, rel=1e-9)


@pytest.mark.parametrize("loss", ["huber", "logistic"])
def test_a_batch_model_with_another_loss_goes_on_with_sgd(table, loss, tmp_path):
    table = (
        table.with_columns(y=pl.col("y") + 5 * pl.col("w") > 118) if loss == "logistic" else table
    )
    batch = streamreg.fit(table, output=tmp_path / "batch.json", loss=loss, **PLAIN)
    learner = OnlineRegressor.load(tmp_path / "batch.json")
    assert learner.coef == pytest.approx(batch.coef)
    learner.learn_many(table.drop("y").to_pandas(), table["y"].to_numpy())
    assert abs(learner.predict_many(table) - batch.predict(table)).mean() < 0.1


def test_half_life_can_change_on_loading(table, solver, tmp_path):
    fed(table, solver=solver, **PLAIN).save(tmp_path / "model.json")
    learner = OnlineRegressor.load(tmp_path / "model.json", half_life=50)
    learner.learn_many(table.with_columns(y=-pl.col("y")))
    assert learner.coef["b"] == pytest.approx(3, abs=0.5)


@pytest.mark.parametrize("half_life", [None, 1])
def test_extreme_values_leave_a_file_that_loads(solver, half_life, tmp_path):
    rng = np.random.default_rng(2)
    x, z, y = rng.normal(size=(3, 200)) * 10.0 ** rng.integers(-300, 89, (3, 200))
    learner = OnlineRegressor(solver=solver, half_life=half_life)
    learner.learn_many({"x": x, "z": z}, y)
    learner.save(tmp_path / "model.json")
    assert np.isfinite(OnlineRegressor.load(tmp_path / "model.json").predict_one({"x": 1, "z": 1}))


def test_the_file_holds_no_record(table, solver, tmp_path):
    text = saved(fed(table, solver=solver, **PLAIN), tmp_path)
    assert not [x for x in table[:2]["a", "b", "y"].to_numpy().flat if f"{x:.12f}"[:10] in text]


def test_numbers_as_text_do_not_go_on_as_a_category():
    records, y = [{"x": str(i / 8)} for i in range(60)], range(60)
    with pytest.raises(DataError, match="mostly numbers"):
        OnlineRegressor().learn_many(records, y)
    named = OnlineRegressor(categorical="x")
    named.learn_many(records, y)
    assert len(named.coef) == 60


@pytest.mark.parametrize("errors", [{"se": "robust"}, {"cluster": "h"}])
def test_a_batch_start_keeps_unseen_and_gives_no_other_errors(table, errors, tmp_path):
    path = tmp_path / "model.json"
    streamreg.fit(table[:500], output=path, unseen="average", **errors, **PLAIN)
    for part in (table[500:550], table[550:590]):
        learner = OnlineRegressor.load(path)
        learner.learn_many(part)
        learner.save(path)
    model = streamreg.load(path)
    assert not model.std_error
    assert "no standard errors" in model.summary()
    assert np.isfinite(model.predict(table)).all()


@pytest.mark.parametrize("first", [{"g": None}, {"g": None, "w": 0}, {"g": 1, "w": 0}])
def test_many_equals_a_loop_when_the_first_record_is_not_learned(table, first):
    records = table[:30].to_dicts()
    records[0] |= first
    one, many = (OnlineRegressor(missing="mean", weights="w", **PLAIN) for _ in range(2))
    for record in records:
        one.learn_one(record)
    many.learn_many(records)
    assert (many.rows, many.rows_skipped) == (one.rows, one.rows_skipped)
    assert many.coef == pytest.approx(one.coef)


def test_booleans_from_a_text_file_go_on_as_booleans(table, tmp_path):
    table = table.select("a", flag=pl.col("h") == "u", y=pl.col("w") > 1)
    table.write_csv(tmp_path / "rows.csv")
    model = {"target": "y", "loss": "logistic", "categorical": "flag"}
    batch = streamreg.fit(tmp_path / "rows.csv", output=tmp_path / "model.json", **model)
    learner = OnlineRegressor.load(tmp_path / "model.json")
    learner.learn_many(table.to_dicts())
    learner.learn_many(tmp_path / "rows.csv")
    assert [*learner.coef] == [*batch.coef]
