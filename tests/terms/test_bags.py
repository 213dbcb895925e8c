"""Bags and hashed terms in exact fits, against the same terms as plain columns."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg
from streamreg.terms.entries import Entries
from tests.tables import assert_same_fit, tagged, values

WORDS = [f"w{at}" for at in range(12)]


def spread_out(table):
    """With a column for each key of the two bags, named as its term is."""
    tags = {
        f"tags={word}": [(row or []).count(word) for row in table["tags"].to_list()]
        for word in WORDS
    }
    amounts = {
        f"amounts={key}": [
            sum(entry["value"] for entry in row if entry["key"] == key)
            for row in table["amounts"].to_list()
        ]
        for key in "abc"
    }
    return table.drop("tags", "amounts").hstack(pl.DataFrame(tags | amounts, strict=False))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"weights": "w", "interact": "x*g", "chunk_rows": 97, "where": "x > 3"},
        {"intercept": False, "precision": "high"},
        {"se": "robust", "holdout": 0.2},
        {"cluster": "firm", "unseen": "average"},
        {"target": "won", "loss": "logistic"},
        {"loss": "quantile"},
    ],
)
def test_a_bag_is_its_keys_as_columns(options):
    table, options = tagged(900), {"target": "y"} | options
    wide = spread_out(table)
    keys = [name for name in wide.columns if "=" in name]
    model = streamreg.fit(table, features=["x", "g", "tags", "amounts"], **options)
    plain = streamreg.fit(wide, features=["x", "g", *keys], **options)
    assert model.coef == pytest.approx(plain.coef, rel=1e-6)
    assert (model.std_error or {}) == pytest.approx(plain.std_error or {}, rel=1e-6)
    assert model.metrics == pytest.approx(plain.metrics, rel=1e-8)
    assert_allclose(model.predict(table), plain.predict(wide), rtol=1e-6)


def test_a_bag_against_statsmodels():
    table = tagged(500)
    model = streamreg.fit(table, target="y", features="tags")
    x = spread_out(table).select(list(model.coef)[1:]).to_numpy()
    expected = sm.OLS(table["y"].to_numpy(), sm.add_constant(x)).fit()
    assert_allclose(values(model.coef), expected.params, rtol=1e-10)
    assert_allclose(values(model.std_error), expected.bse, rtol=1e-10)


def test_a_new_key_adds_nothing_and_keys_are_spelled_as_labels_are():
    model = streamreg.fit(tagged(300), target="y", features="tags")
    new = pl.DataFrame({"tags": [["w1"], [" w1 ", "new", None, ""], [], None]})
    start = model.coef["(intercept)"]
    assert_allclose(model.predict(new), [start + model.coef["tags=w1"]] * 2 + [start] * 2)


@pytest.mark.parametrize("hash_bits", [None, 9])
def test_updating_merging_and_saving(hash_bits, tmp_path):
    parts = [tagged(40), tagged(300, 1)]
    options = {"target": "y", "features": ["x", "g", "tags", "amounts"], "hash_bits": hash_bits}
    whole = streamreg.fit(parts, **options)
    streamreg.fit(parts[0], output=tmp_path / "a.json", **options)
    first = streamreg.load(tmp_path / "a.json")
    assert_same_fit(first.update(parts[1]), whole)
    turned = options | {"features": ["amounts", "tags", "g", "x"]}
    assert_same_fit(streamreg.merge([first, streamreg.fit(parts[1], **turned)]), whole)


def test_without_collisions_hashing_changes_no_prediction(tmp_path):
    table = tagged(900).with_columns(pl.col("g").replace("b", "café"))
    options = {"target": "y", "features": ["x", "g", "amounts"], "interact": ["x*g", "g*h"]}
    hashed = streamreg.fit(table, hash_bits=10, output=tmp_path / "a.json", **options)
    respelled = table.with_columns(pl.col("g").replace("café", " cafe\u0301").cast(pl.Categorical))
    assert_allclose(hashed.predict(respelled), streamreg.fit(table, **options).predict(table), 1e-8)
    assert np.isnan(hashed.predict(table.with_columns(h=None))).all()
    assert "café" not in (tmp_path / "a.json").read_text() + repr(hashed.record.state)
    assert len(hashed.summary()) < 6000


def test_slots_never_change():
    """Saved models depend on them."""
    table = pl.DataFrame({"g": ["a", "a long label"], "n": [1, 2], "y": [1.0, 2.0]})
    options = {"target": "y", "intercept": False, "hash_bits": 10, "categorical": "n"}
    slots = [
        list(streamreg.fit(table, **options | terms).coef)
        for terms in ({"features": ["n"]}, {"features": [], "interact": "g*n"})
    ]
    assert slots == [["hash=263", "hash=532"], ["hash=368", "hash=512"]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"interact": "x*tags"}, "is a bag, which cannot interact"),
        ({"target": "tags", "features": "x"}, "can only be a feature"),
        ({"cluster": "tags"}, "can only be a feature"),
        ({"where": "tags IS NULL"}, "can only be a feature"),
        ({"reference": {"tags": "w1"}}, "is a bag"),
        ({"hash_bits": 20}, "hash_bits gives 1,048,576 terms.*minibatch"),
        ({"hash_bits": 8, "features": "x"}, "has no effect"),
    ],
)
def test_what_a_bag_cannot_do(options, message):
    with pytest.raises(streamreg.StreamregError, match=message):
        streamreg.fit(tagged(50), **{"target": "y", "features": ["x", "tags"]} | options)


def test_an_infinite_value_names_its_row():
    rows = [[{"key": "a", "value": value}] for value in (1.0, None, np.inf)]
    with pytest.raises(streamreg.DataError, match="row 3, column 'm': a value is out of range"):
        streamreg.fit(pl.DataFrame({"m": rows, "y": [1, 2, 3]}), target="y")


@given(st.lists(st.lists(st.integers(-2, 5) | st.integers(0, 2**31 - 1)), min_size=1))
def test_merging_repeats(rows):
    codes = np.array([code for row in rows for code in row], np.int32)
    merged = Entries.of_counts(list(map(len, rows)), codes, np.ones(len(codes))).merged()
    for at, row in enumerate(rows):
        own = merged.at(np.array([at]))
        found = list(zip(own.codes, own.values, strict=True))
        assert found == [(code, row.count(code)) for code in dict.fromkeys(row) if code >= 0]


def test_runs_with_bags_and_hashing_equal_their_own_fits(tmp_path):
    (table := tagged(600)).write_parquet(tmp_path / "data.parquet")
    runs = {
        "tags": {"features": ["x", "tags"]},
        "both": {"features": ["x", "g", "tags", "amounts"]},
        "hashed-tags": {"features": ["x", "tags"], "hash_bits": 5},
        "hashed-g": {"features": ["x", "g"], "hash_bits": 5},
    }
    config = {"data": "data.parquet", "target": "y", "holdout": 0.2, "output": "out"}
    (tmp_path / "runs.yaml").write_text(json.dumps(config | {"experiments": runs}))
    models = streamreg.run(tmp_path / "runs.yaml").models
    for name, settings in runs.items():
        alone = streamreg.fit(table, target="y", holdout=0.2, **settings)
        assert_same_fit(models[name], alone)
        assert models[name].holdout_metrics == pytest.approx(alone.holdout_metrics)


def test_a_key_that_is_the_rounded_sum_of_others_is_dropped():
    rows = np.random.default_rng(0).normal(size=(200, 3))
    records = [{"m": {"a": a, "b": b, "c": a + b}, "y": y} for a, b, y in rows.tolist()]
    assert streamreg.fit(records, target="y").dropped == ["m=c"]
