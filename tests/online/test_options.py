"""The kinds of model that a learner takes, from nothing or from a batch fit."""

import pytest

import streamreg
from streamreg import OnlineRegressor
from streamreg.errors import UsageError


@pytest.mark.parametrize(
    "settings",
    [
        {"formula": "y ~ log(a) + b * g"},
        {"formula": "y ~ . - w"},
        {"target": "y", "spline": {"a": [47, 50, 53]}, "bins": {"b": [-3.5, -2.5]}},
    ],
)
@pytest.mark.parametrize("cut", [0, 500])
def test_it_equals_the_batch_fit_and_resumes(settings, cut, table, tmp_path):
    learner = OnlineRegressor(**settings)
    learner.learn_many(table[:cut].to_dicts())
    learner.save(tmp_path / "live.json")
    learner = OnlineRegressor.load(tmp_path / "live.json", **settings)
    learner.learn_many(table[cut:-5])
    for record in table[-5:].iter_rows(named=True):
        learner.learn_one(record)
    assert learner.coef == pytest.approx(streamreg.fit(table, **settings).coef, rel=1e-6)


def test_knots_are_given_or_come_from_a_batch_model(table, tmp_path):
    settings = {"target": "y", "spline": {"a": 3}}
    with pytest.raises(UsageError, match="start from a batch model"):
        OnlineRegressor(**settings)
    (model := streamreg.fit(table, **settings)).save(tmp_path / "model.json")
    learner = OnlineRegressor.load(tmp_path / "model.json", **settings, id="event")
    record = table.row(0, named=True)
    assert learner.serve(record | {"event": 1}) == pytest.approx(model.predict(table)[0], rel=1e-2)
    assert learner.label(1, record["y"])


@pytest.mark.parametrize("formula", ["y ~ a | g", "y ~ a | b ~ w"])
def test_a_panel_formula_is_refused(formula):
    with pytest.raises(UsageError, match="cannot be learned online"):
        OnlineRegressor(formula=formula)


def test_a_model_for_each_group_is_refused(table, tmp_path):
    streamreg.fit(table, target="y", features=["a"], by="g").save(tmp_path / "model.json")
    with pytest.raises(UsageError, match="has by"):
        OnlineRegressor.load(tmp_path / "model.json")
