"""The public names: their types, their help, and the data that they take."""

import doctest
import pydoc
import re
from pathlib import Path

import mypy.api
import numpy as np
import pytest
from numpy.testing import assert_allclose

import streamreg
from scripts import write_keywords
from streamreg.settings import FIELDS, FITTING, LATER_DATA, ONLINE, keywords
from tests.tables import assert_same_fit, trips, values

ROOT = Path(__file__).parents[1]

PROGRAM = """\
from pathlib import Path
import numpy as np
import streamreg

names: list[str] = ["x", "g"]
model = streamreg.fit(Path("a.csv"), target="y", features=names, categorical="g", output=Path("m"))
streamreg.fit("a.csv", penalty="lasso", alpha=1, loss="logistic", checkpoint=Path("c"), seed=None)
streamreg.fit(np.eye(3), [1, 2, 3], interact=[("x0", "x1"), "x1*x2"], reference={"g": 3})
streamreg.fit("a.csv", alpha="cv", na_values=[-999, "M"], exclude={"id"}, derive={"a": "b + 1"})
model.predict_to("a.csv", Path("p.csv"), keep="id", unseen="average", threads=2)
model.update([{"x": 1}], [2.0], where="true").evaluate("a.csv", separator=";")
streamreg.write_report(model, "a.csv", Path("r.html"), where="x > 0")
streamreg.OnlineRegressor(target="y", solver="sgd", half_life=1000).learn_one({"x": 1})
streamreg.OnlineRegressor.load(Path("m"), half_life=1e6)
streamreg.fit("a.csv", target="y", by=["store", "week"])["north", 1].coef
streamreg.fit("a.csv", target="y", by="store").groups()
streamreg.fit("a.csv", target="y").groups()  # wrong
streamreg.fit("a.csv", by="store", targte="y")  # wrong
streamreg.fit("a.csv", targte="y")  # wrong
streamreg.fit("a.csv", penalty="laso")  # wrong
streamreg.fit("a.csv", loss="logistc")  # wrong
streamreg.fit("a.csv", degree="two")  # wrong
streamreg.fit("a.csv", half_life=10)  # wrong
model.predict("a.csv", penalty="lasso")  # wrong
model.predict_to("a.csv", None, unseen="mean")  # wrong
model.evaluate("a.csv", wehre="x > 0")  # wrong
model.update("a.csv", target="z")  # wrong
streamreg.write_report(model, "a.csv", degree=2)  # wrong
streamreg.OnlineRegressor(holdout=0.2)  # wrong
streamreg.OnlineRegressor.load("m", halflife=5)  # wrong
streamreg.fitt("a.csv")  # wrong
"""


def test_mypy_rejects_the_mistakes_and_nothing_else(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)  # For the project's configuration, and its cache.
    (tmp_path / "program.py").write_text(PROGRAM)
    report, errors, _ = mypy.api.run([str(tmp_path / "program.py")])
    rejected = {int(line) for line in re.findall(r"program\.py:(\d+): error", report)}
    wrong = {at for at, line in enumerate(PROGRAM.splitlines(), 1) if line.endswith("# wrong")}
    assert rejected == wrong, report + errors


def test_the_typed_keywords_are_current():
    remedy = "Run scripts/write_keywords.py."
    assert write_keywords.OUTPUT.read_text("utf-8") == write_keywords.source(), remedy
    assert {"by", *keywords.FitKeywords.__optional_keys__} == {*FITTING}
    assert keywords.OnlineKeywords.__optional_keys__ == {*ONLINE}
    assert keywords.LaterDataKeywords.__optional_keys__ == {*LATER_DATA}


@pytest.mark.parametrize(
    ("public", "names"),
    [
        (streamreg.fit, FITTING),
        (streamreg.OnlineRegressor, ONLINE),
        (streamreg.Model.predict, LATER_DATA),
        (streamreg.Model.predict_to, LATER_DATA),
        (streamreg.Model.evaluate, LATER_DATA),
        (streamreg.Model.update, LATER_DATA),
        (streamreg.write_report, LATER_DATA),
    ],
)
def test_help_lists_the_settings_that_are_taken(public, names):
    text = pydoc.render_doc(public, renderer=pydoc.plaintext)
    assert {*re.findall(r"^[ |]+(\w+)(?:=\S+)?: ", text, re.MULTILINE)} & {*FIELDS} == {*names}


@pytest.mark.parametrize("public", [streamreg.Model, streamreg.GroupModels])
def test_help_explains_every_attribute_of_a_model(public):
    names = [name for name in dir(public) if not name.startswith("_")]
    text = pydoc.render_doc(public, renderer=pydoc.plaintext)
    assert [name for name in names if re.search(rf"  {name}(\(.*)?\n[ |]*\n", text)] == []
    assert "The column that it predicts." in text


@pytest.mark.parametrize("name", [name for name in streamreg.__all__ if "Error" not in name])
def test_the_examples_in_help_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = getattr(streamreg, name).__doc__
    examples = doctest.DocTestParser().get_doctest(text, {}, name, None, 0)
    outcome = doctest.DocTestRunner().run(examples)
    assert outcome.attempted
    assert not outcome.failed


def numbered(rows, seed=0):
    """Named as the columns of a matrix are."""
    return trips(rows, seed).select(x0="x", x1="z", y="y")


FORMS = {
    "records": lambda t: (t.to_dicts(), None),
    "records and y": lambda t: (t.drop("y").to_dicts(), t["y"].to_list()),
    "records and a pandas y": lambda t: (t.drop("y").to_dicts(), t["y"].to_pandas()),
    "a matrix": lambda t: (t.drop("y").to_numpy(order="c"), t["y"].to_numpy()),
    "a matrix by columns": lambda t: (t.drop("y").to_numpy(order="fortran"), t["y"].to_list()),
    "a dict": lambda t: (t.drop("y").to_dict(as_series=False), tuple(t["y"])),
    "polars": lambda t: (t.drop("y"), t["y"]),
    "pandas": lambda t: (t.drop("y").to_pandas(), t["y"].to_pandas()),
    "arrow": lambda t: (t.drop("y").to_arrow(), t["y"].to_arrow()),
    "a stale target": lambda t: (t.with_columns(y=0), t["y"]),
}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_every_function_takes_the_same_data(form):
    first, later = numbered(300), numbered(100, 1)
    expected = streamreg.fit(first, target="y")
    model = streamreg.fit(*form(first), target="y")
    assert_same_fit(model, expected)
    assert_allclose(model.predict(form(later)[0]), expected.predict(later))
    assert model.evaluate(*form(later)) == pytest.approx(expected.evaluate(later))
    assert_same_fit(model.update(*form(later)), streamreg.fit([first, later], target="y"))
    learner = streamreg.OnlineRegressor(target="y")
    learner.learn_many(*form(first))
    assert_allclose(values(learner.coef), values(expected.coef))


def test_a_matrix_against_numpy():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, 3)), rng.normal(size=50)
    expected = np.linalg.lstsq(np.column_stack([np.ones(50), x]), y)[0]
    model = streamreg.fit(x, y)
    assert list(model.coef) == ["(intercept)", "x0", "x1", "x2"]
    assert_allclose(values(model.coef), expected)


def test_records_may_have_labels_and_gaps(table):
    table = table.select("x", "g", "won")
    records = table.drop("won").to_dicts()
    del records[5]["x"]
    model = streamreg.fit(records, table["won"], loss="logistic")
    rest = table[:5].vstack(table[6:])
    assert_same_fit(model, streamreg.fit(rest, target="won", loss="logistic"), digits=7)
    assert np.flatnonzero(np.isnan(model.predict(records))).tolist() == [5]


def test_y_beside_a_column_of_that_name_is_another_column(table):
    model = streamreg.fit(table["x", "y"], table["z"])
    assert_same_fit(model, streamreg.fit(table["x", "y", "z"], target="z"))
    rmse = model.evaluate(table["x", "y"], table["z"])["rmse"]
    assert rmse == pytest.approx(model.metrics["rmse"])


@pytest.mark.parametrize(
    ("data", "y", "message"),
    [
        (np.eye(3), [1, 2], "3.* 2|2.* 3"),
        ([{"x": 1}, {"x": 2}], [1], "2 records, but y has 1"),
        ("rows.csv", [1, 2], "name the target's column"),
        (np.eye(3), None, "Name the column to predict"),
    ],
)
def test_a_y_that_does_not_suit_the_data(data, y, message):
    with pytest.raises(streamreg.StreamregError, match=message):
        streamreg.fit(data, y)
