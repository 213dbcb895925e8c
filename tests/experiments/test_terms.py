"""Formulas, splines, bins and the other losses in an experiment file."""

import jsonschema
import polars as pl
import pytest
from ruamel.yaml import YAML

import streamreg
from streamreg.experiments.schema import config_schema

pytestmark = pytest.mark.usefixtures("frame")

TERMS = """
data: rows.parquet
output: out
target: y
features: [a, b]
spline: {b: 2}
holdout: 0.2
experiments:
  alone: {features: [a], degree: {a: 2}}
  smooth: {sweep: {spline: [{a: 2}, {a: 5}]}}
  steps: {bins: {a: [-1, 0, 1.5]}}
  written:
    sweep:
      formula:
        - y ~ poly(a, 2) + b + group
        - y ~ ns(a, 3) * group
  other: {formula: log(w) ~ a}
"""


def test_each_run_equals_the_fit_with_its_settings(config, frame, tmp_path):
    jsonschema.validate(YAML().load(TERMS), config_schema())
    results = streamreg.run(config(TERMS))
    usual = {"target": "y", "features": ["a", "b"]}
    expected = {
        "alone": usual | {"features": ["a"], "degree": 2},
        "smooth-spline=a=2": usual | {"spline": {"a": 2}},
        "smooth-spline=a=5": usual | {"spline": {"a": 5}},
        "steps": usual | {"spline": {"b": 2}, "bins": {"a": [-1, 0, 1.5]}},
        "written-formula=no1": {"formula": "y ~ poly(a, 2) + b + group"},
        "written-formula=no2": {"formula": "y ~ ns(a, 3) * group"},
        "other": {"formula": "log(w) ~ a"},
    }
    assert results.models.keys() == expected.keys()
    for name, settings in expected.items():
        alone = streamreg.fit(tmp_path / "rows.parquet", holdout=0.2, **settings)
        assert results.models[name].coef == pytest.approx(alone.coef), name
        assert results.models[name].holdout_metrics == pytest.approx(alone.holdout_metrics), name
    assert "Error against spline of a" in (tmp_path / "out/report.html").read_text("utf-8")
    assert streamreg.run(tmp_path / "out/resolved.yaml").table().equals(results.table())


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("experiments: {e: {formula: y ~ ns(a, 3)}}", "line 2: .*has a comma in quotes"),
        ("sweep: {formula: [y ~ ns(a, 3), y ~ a]}", "line 2: .*has a comma in quotes"),
        ("experiments: {e: {formula: y ~ a, degree: 2}}", "line 2: .*contradicts the formula"),
        ("formula: y ~ a + gapy", "line 2, formula: .*Did you mean 'gappy'"),
        ("target: y\nspline: {aa: 3}", "line 3, spline: .*no column 'aa'"),
        ("target: y\nspline: {a: [3, 1]}", "line 3: .*rising knots"),
    ],
)
def test_mistakes_are_refused_with_their_line(config, line, message):
    with pytest.raises(streamreg.StreamregError, match=message):
        streamreg.run(config(f"data: rows.parquet\n{line}"))


def test_deviance_ranks_one_loss_and_rmse_ranks_several(config, frame):
    keys = {"target": "n", "derive": {"n": "round(abs(y))"}, "offset": "ln(w)"}
    keys["holdout_where"] = "month > 8"
    held = frame.filter(pl.col("month") > 8)
    for more, figure in [
        ({"loss": "poisson", "sweep": {"degree": [1, 2]}}, "deviance"),
        ({"loss": "tweedie", "sweep": {"tweedie_power": [1.1, 1.9]}}, "rmse"),
    ]:
        results = streamreg.run(config(**keys | more))
        expected = [model.evaluate(held)[figure] for model in results.models.values()]
        assert results.table()[figure].to_list() == pytest.approx(sorted(expected))
        assert set(results.table()["ranked_by"]) == {figure}
        assert ("deviance" in results.rankings[0].cells()[0]) == (figure == "deviance")


def test_classes_are_ranked_by_log_loss(config, frame):
    sweep = {"features": [["b"], ["a", "b", "y"]]}
    keys = {"target": "group", "loss": "multinomial", "holdout_where": "month > 8"}
    results = streamreg.run(config(features=None, sweep=sweep, **keys))
    expected = results.best.evaluate(frame.filter(pl.col("month") > 8))["log_loss"]
    assert results.winner == "model-features=a+b+y"
    assert results.table()["log_loss"][0] == pytest.approx(expected)


def test_a_model_for_each_group_is_ranked_and_saved(config, frame, tmp_path):
    experiments = {"pooled": {}, "each": {"by": "group"}}
    results = streamreg.run(config(holdout_where="month > 8", experiments=experiments))
    best, table = streamreg.load(tmp_path / "out/best.json"), results.table()
    assert best["q"].coef == results.best["q"].coef
    assert table.select("run", "terms").rows() == [("each", 9), ("pooled", 3)]
    expected = best.evaluate(frame.filter(pl.col("month") > 8))["rmse"]
    assert table["rmse"][0] == pytest.approx(expected)
    assert "3 groups of group" in (tmp_path / "out/report.html").read_text("utf-8")
    assert "ropped" not in results.summary() + best.summary()
