import contextlib
import itertools
import json
import os
import pickle
import stat
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.model import file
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
    assert (document["format_version"], document["coef"]) == (2, model.coef)
    assert "threads" not in document["settings"]
    for loaded in (streamreg.load(path), pickle.loads(pickle.dumps(model))):
        assert loaded.summary() == model.summary()
        assert (loaded.predict(table) == model.predict(table)).all()
        loaded.save(tmp_path / "again.json")
        assert (tmp_path / "again.json").read_bytes() == path.read_bytes()


def test_a_wide_model_is_small(tmp_path):
    level = np.arange(6000) % 500
    table = trips(6000).select("y", a=level, b=(level + np.arange(6000) // 500) % 500)
    options = {"categorical": ["a", "b"], "se": "robust"}
    model = streamreg.fit(table, target="y", output=tmp_path / "model.json", **options)
    assert (tmp_path / "model.json").stat().st_size < 150 * len(model.coef)
    assert (streamreg.load(tmp_path / "model.json").covariance == model.covariance).all()


def test_a_model_of_very_many_terms_is_packed(tmp_path, monkeypatch):
    monkeypatch.setattr(file, "MOST_NAMED", 100)
    table = trips(9000).select("y", "x", user=pl.format("ü{}", pl.int_range(9000) % 1500))
    learner = streamreg.OnlineRegressor(target="y", features=["x", "user"], solver="sgd")
    learner.learn_many(table)
    learner.save(path := tmp_path / "model.json")
    assert "coef" not in json.loads(path.read_text())
    assert streamreg.load(path).coef == learner.coef
    assert (streamreg.load(path).predict(table) == learner.to_model().predict(table)).all()


def numbers_in(plain):
    if isinstance(plain, dict | list):
        for entry in plain.values() if isinstance(plain, dict) else plain:
            yield from numbers_in(entry)
    elif isinstance(plain, float):
        yield plain


@pytest.mark.parametrize("solver", ["exact", "sgd"])
@pytest.mark.parametrize("online", [False, True])
def test_no_row_can_be_read_from_the_json(solver, online, tmp_path):
    table = trips(301).select("y", "x", g=pl.Series(["once", *"ab" * 150]))
    if online:
        (model := streamreg.OnlineRegressor(target="y", solver=solver)).learn_many(table)
    else:
        model = streamreg.fit(table, target="y", solver=solver)
    model.save(path := tmp_path / "model.json")
    shown = np.array([*numbers_in(json.loads(path.read_text()))])
    cells = table.select("x", "y").to_numpy().ravel()
    shifts = streamreg.load(path).record.predictor.shift
    for shift in (0, *shifts):
        assert np.abs((shown + shift)[:, None] - cells).min() > 1e-9
    assert stat.S_IMODE((tmp_path / "model.state").stat().st_mode) == 0o600


@pytest.mark.parametrize("fault", ["is missing", "belongs to another model"])
def test_without_its_state_a_model_predicts_but_does_not_go_on(table, fault, tmp_path):
    path, state = tmp_path / "model.json", tmp_path / "model.state"
    model = streamreg.fit(table, target="y", features=["x", "g"], output=path)
    streamreg.fit(table, target="y", features="x", output=tmp_path / "other.json")
    state.rename(tmp_path / "moved")
    if fault != "is missing":
        (tmp_path / "other.state").rename(state)
    alone = streamreg.load(path)
    assert (alone.summary(), alone.evaluate(table)) == (model.summary(), model.evaluate(table))
    streamreg.write_report(alone, table, tmp_path / "report.html")
    for use in (
        lambda: alone.update(table),
        lambda: alone.covariance,
        lambda: alone.predict(table, interval=0.9),
        lambda: streamreg.merge([alone, model]),
        lambda: streamreg.OnlineRegressor.load(path),
    ):
        with pytest.raises(streamreg.DataError, match=rf"model\.state .*{fault}"):
            use()
    alone.save(tmp_path / "copy.json")
    (tmp_path / "moved").rename(tmp_path / "copy.state")
    assert (streamreg.load(tmp_path / "copy.json").covariance == model.covariance).all()


class Crash(BaseException):
    pass


@pytest.mark.parametrize("steps", [*itertools.product(range(4), repeat=2)])
def test_crashes_during_saves_leave_a_pair_that_works(steps, tmp_path, monkeypatch):
    path, replace = tmp_path / "model.json", os.replace
    models = {n: streamreg.fit(trips(n), target="y", features="x") for n in (10, 20, 30)}
    models[10].save(path)
    for rows, last in zip((20, 30), steps, strict=True):

        def crashing(*paths, count=itertools.count(), last=last):  # noqa: B008
            if next(count) >= last:
                raise Crash
            replace(*paths)

        with monkeypatch.context() as patch, contextlib.suppress(Crash):
            patch.setattr(os, "replace", crashing)
            models[rows].save(path)
        found = streamreg.load(path)
        assert (found.covariance == models[found.rows].covariance).all()
    models[10].save(path)
    assert sorted(os.listdir(tmp_path)) == ["model.json", "model.state"]


def test_a_state_replaces_no_other_file(table, tmp_path):
    model = streamreg.fit(table, target="y", features="x", output=tmp_path / "a.json")
    (tmp_path / "b.state").write_text("mine")
    for name, message in (("a", "would share"), ("b.json", "is not a model's state")):
        with pytest.raises(streamreg.UsageError, match=message):
            model.save(tmp_path / name)
    assert (tmp_path / "b.state").read_text() == "mine"


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda text: text[:200], "not a streamreg model file"),
        (lambda text: "[1, 2]", "not a streamreg model file"),
        (lambda text: text.replace('"format_version": 2', '"format_version": 3'), "newer"),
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
