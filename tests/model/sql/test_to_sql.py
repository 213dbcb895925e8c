"""Exported SQL gives what `predict` gives, and is null in the same rows."""

import math
import random
import unicodedata
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import cache

import numpy as np
import polars as pl
import pytest
import sqlglot
from numpy.testing import assert_allclose

import streamreg
from streamreg import UsageError
from streamreg.model.sql.dialects import WAREHOUSES

START = datetime(2025, 3, 1, tzinfo=UTC)
ODD_NAME = 'it\'s "a" `name` $0 %s; --'
ODD_LABELS = ["O'Hare", 'say "x"', "a\\", "\\'); DROP TABLE data; --", "$0 {1} %s", "two\nlines"]
# For each column: its type, the levels in training, and what else later data holds.
CATEGORIES = {
    "city": (
        pl.String,
        ["São Paulo", "Köln", "NA", "(missing)"],
        [" Köln\t", "köln", unicodedata.normalize("NFD", "Köln"), "São\u2003Paulo\u00a0", "", " "],
    ),
    ODD_NAME: (pl.String, ODD_LABELS, ["a", "O''Hare"]),
    "zone": (pl.Int32, [-1, 0, 7], [70]),
    "account": (pl.Int64, [2**53 + 1, 2**53 + 2, 5], [2**53, 2**53 + 3]),
    "dose": (pl.Float64, [0.0, 1.0, 0.1 + 0.2, 1e-5, 1e16], [-0.0, 0.3, math.nan]),
    "single": (pl.Float32, [0.1, 2.0, 2.7], [0.2, math.nan]),
    "price": (pl.Decimal(9, 2), [Decimal("2.50"), Decimal("3.00")], [Decimal("2.51")]),
    "member": (pl.Boolean, [True, False], []),
    "day": (pl.Date, [date(2025, 1, 31), date(1969, 7, 20)], [date(2025, 2, 1)]),
    "shift": (
        pl.Datetime("us", "UTC"),
        [START, START + timedelta(hours=6.5, microseconds=250)],
        [START + timedelta(microseconds=1)],
    ),
}
NUMBERS = ["x", "count", "far", "narrow", "flag", "at", "ratio", "logged"]
DERIVED_CATEGORIES = ["weekday", "band", "large", "date"]
DERIVE = {
    "ratio": "count / nullif(zone, 0)",
    "logged": "ln(X + 1)",
    "weekday": "extract(dow from at)",
    "band": "CASE WHEN logged > 0 THEN ' high ' WHEN x < 0 THEN 'low' || flag ELSE '' END",
    "large": "x > 0.5",
    "date": "CASE WHEN flag THEN DATE '2025-01-01' ELSE day::DATE END",
}


def random_table(rows, seed, later=False):
    draw, random_ = random.Random(seed), np.random.default_rng(seed)
    spread = 1 + 2 * later
    x = random_.normal(0, spread, rows)
    columns = {
        "x": np.where(random_.random(rows) < 0.03, np.nan, x),
        "count": random_.integers(0, 9, rows, np.int32) * 200_000_000,
        "far": 1e9 + random_.normal(0, spread, rows),
        "narrow": random_.random(rows, np.float32),
        "flag": random_.random(rows) < 0.5,
        "at": [START + timedelta(days=draw.uniform(0, 9 * spread)) for _ in range(rows)],
        "exposure": random_.uniform(0.5, 2, rows),
    }
    for name, (dtype, levels, others) in CATEGORIES.items():
        columns[name] = pl.Series(draw.choices(levels * 4 + others * later, k=rows), dtype=dtype)
    table = pl.DataFrame(columns)
    table = table.with_columns(
        each.set(pl.Series(random_.random(rows) < 0.03), None) for each in table
    )
    noisy = 0.3 * x + random_.normal(size=rows)
    labels = np.array(["it's", "b\\", "7"])[np.digitize(noisy, [-0.4, 0.4])]
    return table.with_columns(amount=np.exp(noisy / 2), yes=noisy > 0, label=labels)


def random_settings(draw):
    numbers = draw.sample(NUMBERS, draw.randint(1, 3))
    categories = draw.sample([*CATEGORIES, *DERIVED_CATEGORIES], draw.randint(1, 3))
    features = numbers + categories
    sizes = [min(draw.choice([2, 2, 3]), len(features)) for _ in range(draw.randint(0, 2))]
    loss = draw.choice(
        ["squared", "squared", "logistic", "poisson", "gamma", "tweedie", "multinomial"]
    )
    settings = {
        "target": {"logistic": "yes", "multinomial": "label"}.get(loss, "amount"),
        "loss": loss,
        "features": features,
        "categorical": categories,
        "derive": DERIVE,
        "interact": ["*".join(draw.sample(features, size)) for size in sizes],
        "missing": draw.choice(["drop", "mean"]),
        "unseen": draw.choice(["skip", "average"]),
        "degree": draw.choice([1, 1, 2]),
    }
    if numbers[0] != "flag" and (cut := draw.choice([None, "spline", "bins"])):
        settings |= {cut: {numbers[0]: draw.randint(2, 4)}, "degree": 1}
    if loss != "squared" or draw.random() < 0.5:
        settings |= {"penalty": draw.choice(["ridge", "lasso"]), "alpha": 0.01}
    if loss != "multinomial" and draw.random() < 0.4:
        settings["offset"] = "ln(exposure)"
    return settings


def assert_predicts(sql, expected, database):
    found = database.select(sql)
    assert [each is None for each in found] == np.isnan(expected).tolist()
    assert_allclose(np.array(found, float), expected, rtol=1e-10, atol=1e-300)


def assert_exports(model, table, database, **options):
    """Returns the share of the rows that have a prediction."""
    database.load(table)
    expected = model.predict(table, **options)
    if expected.ndim == 1:
        assert_predicts(model.to_sql(database.dialect, **options), expected, database)
        return np.mean(~np.isnan(expected))
    for label, column in zip(model.classes, expected.T, strict=True):
        sql = model.to_sql(database.dialect, probability_of=label, **options)
        assert_predicts(sql, column, database)
    likeliest = [None if np.isnan(row[0]) else model.classes[row.argmax()] for row in expected]
    assert database.select(model.to_sql(database.dialect, **options)) == likeliest
    return np.mean(~np.isnan(expected))


TRAINING, LATER = random_table(600, 0), random_table(150, 1, later=True)


@cache
def random_model(seed):
    return streamreg.fit(TRAINING, **random_settings(random.Random(seed)))


@pytest.mark.parametrize("seed", range(24))
def test_random_models(seed, database):
    assert assert_exports(random_model(seed), LATER, database) > 0.1


@cache
def model_of_category(name, missing):
    settings = {"features": [name], "categorical": [name], "missing": missing}
    return streamreg.fit(TRAINING, target="amount", derive=DERIVE, **settings)


@pytest.mark.parametrize("name", [*CATEGORIES, *DERIVED_CATEGORIES])
def test_each_type_of_label(name, database):
    for missing in ("drop", "mean"):
        model = model_of_category(name, missing)
        for unseen in ("skip", "average"):
            assert assert_exports(model, LATER, database, unseen=unseen) > 0.5


@pytest.mark.parametrize("missing", ["drop", "mean"])
@pytest.mark.parametrize(
    "cut", [{"bins": {"x": [-1, 0.1, 50]}}, {"spline": {"x": [-1, 0.1, 1, 2]}}]
)
def test_values_at_and_beyond_the_edges(cut, missing, database):
    model = streamreg.fit(TRAINING, target="amount", features=["x"], missing=missing, **cut)
    x = [-1e6, -1.0, math.nextafter(0.1, 0), 0.1, 1.5, 2.0, 50.0, 1e6, math.nan, None]
    for unseen in ("skip", "average") if "bins" in cut else [None]:
        assert assert_exports(model, pl.DataFrame({"x": x}), database, unseen=unseen) >= 0.6


def test_three_categories_crossed_with_a_number(database):
    settings = {"features": ["x"], "interact": ["zone*city*member*far"], "categorical": ["zone"]}
    model = streamreg.fit(TRAINING, target="amount", **settings)
    for unseen in ("skip", "average"):
        assert assert_exports(model, LATER, database, unseen=unseen) > 0.4


@cache
def many_classes():
    table = pl.DataFrame({"x": np.linspace(-1, 1, 390), "y": np.arange(390) // 3})
    return table, streamreg.fit(table, target="y", loss="multinomial", penalty="ridge", alpha=1e-3)


def test_more_classes_than_a_function_takes_arguments(database):
    table, model = many_classes()
    database.load(table := table.gather_every(13))
    expected = model.predict(table)
    assert_predicts(model.to_sql(database.dialect, probability_of=9), expected[:, 9], database)
    likeliest = [model.classes[code] for code in expected.argmax(axis=1)]
    assert database.select(model.to_sql(database.dialect)) == likeliest


def test_a_curve_far_from_zero_keeps_its_digits(database):
    model = streamreg.fit(TRAINING, target="amount", features=["far", "at"], degree=4)
    assert assert_exports(model, LATER, database) > 0.9


@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial"])
def test_scores_too_large_for_exp(loss, database):
    target = {"logistic": "yes", "multinomial": "label"}.get(loss, "amount")
    model = streamreg.fit(TRAINING, target=target, features=["x"], loss=loss)
    table = pl.DataFrame({"x": [-1e9, -1e4, -500.0, 0.0, 500.0, 1e4, 1e9]})
    assert assert_exports(model, table, database) == 1


def test_products_too_small_for_a_float(database):
    settings = {"derive": {"decay": "0.01 * exp(-x)"}, "features": ["decay"], "degree": 3}
    model = streamreg.fit(TRAINING, target="amount", penalty="ridge", alpha=0.1, **settings)
    table = pl.DataFrame({"x": [0.0, 100.0, 300.0, 699.0, 744.0, 1e4]})
    assert assert_exports(model, table, database) == 1


@pytest.mark.parametrize(
    "settings",
    [
        {"by": ["zone"], "features": ["x", "far"], "degree": 2, "offset": "exposure"},
        {"by": ["city", "member"], "features": ["x", "zone"], "categorical": ["zone"]},
        {"by": ["dose", "day"], "features": ["x", "city"], "missing": "mean"},
        {"by": [ODD_NAME], "features": ["x", "city"], "interact": ["x*city"], "intercept": False},
        {"by": ["account"], "features": ["x", "city"], "penalty": "ridge", "alpha": 0.1},
    ],
)
def test_a_model_for_each_group(settings, database):
    """In few rows, some groups get no model, and others lack a level."""
    model = streamreg.fit(TRAINING.head(90), target="amount", **settings)
    assert 0.2 < assert_exports(model, LATER, database) < 1


@pytest.mark.parametrize("unseen", ["skip", "average"])
@pytest.mark.parametrize(
    "settings",
    [
        {"absorb": ["city", "zone"]},
        {"absorb": ["city*member", "dose"], "endogenous": "exposure", "instruments": "narrow"},
        {"absorb": "city", "target": "exposure", "loss": "poisson"},
    ],
)
def test_absorbed_effects(settings, unseen, database):
    model = streamreg.fit(TRAINING, **{"target": "amount", "features": "x"} | settings)
    assert 0.2 < assert_exports(model, LATER, database, unseen=unseen) < 1


def test_too_many_effects_are_refused():
    rows = np.arange(200_002.0)
    model = streamreg.fit({"g": rows // 2, "y": np.sin(rows)}, target="y", absorb="g")
    with pytest.raises(UsageError, match="effects have 100,001 levels"):
        model.to_sql("duckdb")


def test_the_model_of_one_group(database):
    table = TRAINING.filter((pl.col("zone") != 7) | (pl.col("city") != "Köln"))
    models = streamreg.fit(table, target="amount", features=["x", "city"], by="zone")
    assert 0.2 < assert_exports(models[7], LATER, database) < 0.8


def test_too_many_groups_are_refused():
    rows = np.arange(180_000.0)
    model = streamreg.fit({"g": rows // 3, "x": rows, "y": np.sin(rows)}, target="y", by="g")
    with pytest.raises(UsageError, match="60,000 groups have 120,000 coefficients"):
        model.to_sql("duckdb")


def test_a_formula(database):
    formula = "amount ~ log(exposure) * city + I(x^2) + sqrt(narrow) + ns(far, 3) + C(zone) - 1"
    assert assert_exports(streamreg.fit(TRAINING, formula=formula), LATER, database) > 0.3


def test_a_model_that_was_learned_online(database):
    learner = streamreg.OnlineRegressor(target="yes", features=["x", "city"], loss="logistic")
    learner.learn_many(TRAINING)
    assert assert_exports(learner.to_model(), LATER, database) > 0.5


@pytest.mark.parametrize("missing", ["drop", "mean"])
def test_a_row_that_predict_refuses_is_null(missing, database):
    settings = {"features": ["x", "v"], "derive": {"v": "1 / z"}, "offset": "ln(e)"}
    table = TRAINING.select("amount", "x", z="far", e="exposure")
    model = streamreg.fit(table, target="amount", missing=missing, **settings)
    database.load(
        pl.DataFrame({"x": [math.inf, 1, 1, 1], "z": [1, 0, 1, 1], "e": [1, 1, 0, 1]}, strict=False)
    )
    found = database.select(model.to_sql(database.dialect))
    assert [each is None for each in found] == [True, True, True, False]


def test_the_probability_of_either_class(database):
    model = streamreg.fit(TRAINING, target="yes", features=["x"], loss="logistic")
    database.load(LATER)
    chance = model.predict(LATER)
    assert_predicts(model.to_sql(database.dialect, probability_of=True), chance, database)
    assert_predicts(model.to_sql(database.dialect, probability_of="false"), 1 - chance, database)


@cache
def many_terms():
    table = pl.DataFrame(np.random.default_rng(0).normal(size=(50, 46)))
    return table, streamreg.fit(table, target="column_0", degree=2, penalty="ridge", alpha=1)


def test_more_terms_than_an_expression_has_levels(database):
    table, model = many_terms()
    assert len(model.coef) > 1000
    assert assert_exports(model, table, database) == 1


def test_thousands_of_levels(database):
    ids = np.arange(6000) % 3000
    labels = [f'it\'s \\ "{each}"' for each in ids]
    table = pl.DataFrame({"id": ids, "name": labels, "y": np.sin(ids) + 9})
    settings = {"categorical": ["id", "name"], "solver": "sgd", "epochs": 1}
    model = streamreg.fit(table.filter(ids < 2900), target="y", **settings)
    assert 0.9 < assert_exports(model, table.gather_every(31), database, unseen="skip") < 1


def test_codes_and_missing_values_of_a_text_file(tmp_path, database):
    table = pl.DataFrame(
        {
            "zip": ["007", "7", "0070", "007", "7", "0070", "7", "007"],
            "x": [1, 2, 3, 5, -999, 8, 13, 4],
            "shop": ["a", "b", "a", "b", "a", "b", "unknown", "a"],
            "y": [3, 1, 4, 1, 5, 9, 2, 6],
        }
    )
    table.write_csv(path := tmp_path / "data.csv")
    model = streamreg.fit(
        path, target="y", categorical=["zip"], na_values=["-999", "unknown"], unseen="average"
    )
    database.load(table)
    expected = model.predict(path)
    assert np.isnan(expected).sum() == 2
    assert_predicts(model.to_sql(database.dialect), expected, database)


def test_a_column_that_the_table_lacks_is_an_error(database):
    model = streamreg.fit(TRAINING, target="amount", features=["city"], unseen="average")
    database.load(LATER.drop("city"))
    with pytest.raises(Exception, match="city"):
        database.select(model.to_sql(database.dialect))


def test_a_model_without_features(database):
    assert (
        assert_exports(streamreg.fit(TRAINING, target="amount", features=[]), LATER, database) == 1
    )


@pytest.mark.parametrize("dialect", WAREHOUSES)
def test_a_warehouse_gets_sql_with_every_name_and_label_intact(dialect, caplog):
    settings = {"features": [ODD_NAME, "logged", "at", "weekday", "flag"], "derive": DERIVE}
    model = streamreg.fit(TRAINING, target="yes", loss="logistic", **settings)
    with caplog.at_level("INFO", "streamreg"):
        tree = sqlglot.parse_one(model.to_sql(dialect), read=dialect)
    assert {each.name for each in tree.find_all(sqlglot.exp.Column)} == {
        ODD_NAME,
        "x",
        "at",
        "flag",
    }
    texts = {each.this for each in tree.find_all(sqlglot.exp.Literal) if each.is_string}
    assert {part for label in ODD_LABELS for part in label.split("\n")} <= texts
    assert "untested" in caplog.text


@pytest.mark.parametrize(
    ("settings", "request_", "message"),
    [
        ({"hash_bits": 4}, {}, "cannot compute the hashes"),
        ({"features": ["tags"]}, {}, "'tags' is a bag"),
        ({}, {"dialect": "postgress"}, "Did you mean 'postgres'"),
        ({}, {"dialect": "mysql"}, "but not for 'mysql'"),
        ({}, {"unseen": "zero"}, "unseen"),
        ({}, {"probability_of": "a"}, "is for a classifier"),
        ({"target": "yes", "loss": "logistic"}, {"probability_of": "True"}, "Did you mean 'true'"),
        ({"features": ["nul"]}, {"dialect": "postgres"}, "cannot hold a NUL"),
    ],
)
def test_refusals(settings, request_, message):
    table = TRAINING.with_columns(tags=pl.concat_list("label"), nul=pl.col("label") + "\0")
    model = streamreg.fit(table, **{"target": "amount", "features": ["city"]} | settings)
    with pytest.raises(UsageError, match=message):
        model.to_sql(**{"dialect": "duckdb"} | request_)
