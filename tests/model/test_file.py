import json
import pickle
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streamreg
from tests.tables import assert_same_fit, matrix, trips, values

FORMATS = Path(__file__).parent / "formats"


def refuse(constant):
    raise AssertionError(f"{constant} is not strict JSON")


@pytest.mark.parametrize(
    "options",
    [
        {"degree": 2, "interact": ["x*g", "g*h"], "weights": "w", "missing": "mean"},
        {"penalty": "lasso", "holdout": 0.2},
        {"cluster": ["firm", "h"]},
        {"solver": "sgd"},
        {"target": "won", "loss": "logistic"},
        {"target": "one", "derive": {"one": "1"}},
    ],
)
def test_a_saved_model_is_the_same_model(table, options, tmp_path):
    model = streamreg.fit(
        table, **{"target": "y", "features": ["x", "g", "h"], "threads": 1} | options
    )
    model.save(path := tmp_path / "model.json")
    document = json.loads(path.read_text(), parse_constant=refuse)
    assert (document["format_version"], document["coef"]) == (1, model.coef)
    assert document["settings"]["threads"] is None
    for loaded in (streamreg.load(path), pickle.loads(pickle.dumps(model))):
        assert loaded.summary() == model.summary()
        assert (loaded.predict(table) == model.predict(table)).all()
        loaded.save(tmp_path / "again.json")
        assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


def test_category_blocks_are_sparse(tmp_path):
    level = np.arange(3000) % 300
    table = trips(3000).select("y", a=level, b=(level + np.arange(3000) // 1500) % 300)
    streamreg.fit(table, target="y", categorical=["a", "b"], output=tmp_path / "model.json")
    (cross,) = json.loads((tmp_path / "model.json").read_text())["state"]["gram"]["cross"]
    assert (cross["array"], len(cross["values"])) == ([2, 300, 300], 600)


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "not a streamreg model file"),
        (lambda text: "[1, 2]", "not a streamreg model file"),
        (lambda text: text.replace('"format_version": 1', '"format_version": 2'), "newer"),
        (lambda text: text.replace('"rows": ', '"lines": '), "damaged"),
        (lambda text: text.replace('["a","b"', '["a","new","b"'), "do not match"),
    ],
)
def test_a_bad_file(table, edit, message, tmp_path):
    streamreg.fit(table, target="y", features="g", output=(path := tmp_path / "model.json"))
    path.write_text(edit(path.read_text()))
    with pytest.raises(streamreg.DataError, match=message):
        streamreg.load(path)


def test_a_model_is_immutable(table):
    model = streamreg.fit(table, target="y", features="x")
    model.coef["x"] = 0
    assert model.coef["x"] > 1
    with pytest.raises(AttributeError):
        model.rows = 0


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("a.csv", pl.read_csv),
        ("a.csv.gz", pl.read_csv),
        ("a.parquet", pl.read_parquet),
        ("a.ndjson", pl.read_ndjson),
        ("a.arrow", pl.read_ipc),
    ],
)
def test_predictions_in_each_format(table, name, read, tmp_path):
    model = streamreg.fit(table, target="y", features=["x", "g"])
    new = table.with_columns(pl.col("g").replace("b", "new").cast(pl.Categorical))
    assert model.predict_to(new, tmp_path / name, keep=["firm", "g"], chunk_rows=99) == len(new)
    expected = new.select("firm", pl.col("g").cast(pl.String), prediction=model.predict(new))
    assert read(tmp_path / name).equals(expected.fill_nan(None))


def test_kept_text_stays_text_in_a_spreadsheet(tmp_path):
    table = pl.DataFrame({"=id": ["=1+1", "-5", "@a", "007"], "x": [1, 2, 3, 4], "y": [1, 2, 3, 5]})
    streamreg.fit(table, target="y", features="x").predict_to(table, tmp_path / "a.csv", keep="=id")
    written = pl.read_csv(tmp_path / "a.csv", infer_schema=False)
    assert written["'=id"].to_list() == ["'=1+1", "-5", "'@a", "007"]


@pytest.mark.parametrize("path", sorted(FORMATS.glob("*.json")), ids=lambda path: path.name)
def test_files_of_every_released_version_open_whole(path):
    """They were made from trips(300), and are never made again."""
    table, stored = trips(300), json.loads(path.read_text())
    model = streamreg.load(path)
    assert (model.coef, model.std_error) == (stored["coef"], stored["std_error"])
    score = matrix(table, model.coef) @ values(model.coef)
    expected = 1 / (1 + np.exp(-score)) if "logistic" in path.name else score
    np.testing.assert_allclose(model.predict(table), expected, rtol=1e-9)
    if path.name.endswith("-exact.json"):
        both = streamreg.fit([table, trips(100, 1)], **model.settings.record())
        assert_same_fit(model.update(trips(100, 1)), both)
    if "online" in path.name:
        learner = streamreg.OnlineRegressor.load(path)
        learner.learn_one({"x": 5.0, "g": "a"}, 11.0)
        assert learner.to_model().rows == 301
