"""The plots hold the right numbers. Each test reads the marks that a chart was given."""

import re
from collections import defaultdict
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics

import streamreg
from streamreg.model.record import History, Live
from streamreg.report.axis import Axis
from streamreg.report.chart import Chart
from tests.report.pages import Page

ROWS = 2000


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, noise = rng.normal(size=(3, ROWS))
    day = [date(2024, 1, 1) + timedelta(at // 5) for at in range(ROWS)]
    columns = {
        "y": x + z + x * x + np.linspace(0, 2, ROWS) + noise,
        "count": rng.poisson(np.exp(x / 2 - 1)),
        "yes": x + noise > 1,
        "kind": np.array(["<i>", "b", "c"])[np.digitize(x + noise, [-1, 1])],
    }
    return pl.DataFrame({"x": x, "z": z, "g": rng.choice([*"pqr"], ROWS), "day": day, **columns})


@pytest.fixture
def marks(monkeypatch):
    """By a plot's title, and then by the kind and style of mark: the coordinates of each."""
    drawn, titled = defaultdict(lambda: defaultdict(list)), {}

    def spy(kind):
        draw = getattr(Chart, kind)

        def record(chart, *arguments):
            drawn[chart][f"{kind} {arguments[-1]}"].append(np.array(arguments[:-1], float))
            draw(chart, *arguments)

        monkeypatch.setattr(Chart, kind, record)

    for kind in ("line", "dots", "band"):
        spy(kind)
    svg = Chart.svg

    def finish(chart, title):
        titled.setdefault(title, drawn[chart] | {"axes": (chart.x, chart.y)})
        return svg(chart, title)

    monkeypatch.setattr(Chart, "svg", finish)
    return titled


@pytest.fixture
def report(tmp_path):
    def write(model, data=None):
        streamreg.write_report(model, data, tmp_path / "report.html")
        return Page((tmp_path / "report.html").read_text("utf-8"))

    return write


@pytest.fixture
def run(data, tmp_path):
    def run(text):
        data.write_parquet(tmp_path / "rows.parquet")
        (tmp_path / "e.yaml").write_text(f"data: rows.parquet\ntarget: y\nfeatures: [x, z]\n{text}")
        return streamreg.run(tmp_path / "e.yaml")

    return run


def in_groups(values, by, count):
    return np.asarray(values)[np.argsort(by, kind="stable")].reshape(count, -1).mean(axis=1)


def test_residuals_by_feature_level_and_date(data, marks, report):
    model = streamreg.fit(data.head(500), formula="y ~ ns(x, 1) + z + g")
    report(model, data)
    residual = data["y"].to_numpy() - model.predict(data)
    expected = [in_groups(values, data["x"], 20) for values in (data["x"], residual)]
    assert_allclose(marks["Residuals against x"]["dots c0"][0], expected)
    by_level = [residual[data["g"] == level].mean() for level in "rqp"]
    assert_allclose(marks["Residuals by g"]["dots c0"][0][0], by_level)
    days, means = marks["Residuals over time"]["dots c0"][0]
    assert np.polyfit(days, means, 1)[0] == pytest.approx(2 / 400, rel=0.2)
    assert "2024-05" in dict(marks["Residuals over time"]["axes"][0].ticks(8)).values()


@pytest.mark.parametrize("settings", [{}, {"loss": "quantile", "quantile": 0.9}])
def test_a_right_model_stays_within_the_band(data, marks, report, settings):
    data = data.drop("day").sample(fraction=1, shuffle=True, seed=0)
    report(streamreg.fit(data, formula="y ~ poly(x, 2) + z + g", **settings), data)
    plot = marks["Residuals over time, in the order of the rows"]
    strays = np.abs(plot["dots c0"][0][1]) / plot["band c7"][0][2]
    assert (strays < 1).mean() > 0.85
    assert strays.max() > 0.7  # So the band is not too wide either.


def test_the_main_features_are_those_with_the_largest_effects(marks, report):
    x = np.random.default_rng(1).normal(size=(300, 12))
    columns = {f"x{j}": x[:, j] / (j + 1) ** 2 for j in range(12)} | {"y": x @ np.arange(12)}
    report(streamreg.fit(columns, target="y"), columns)
    drawn = {title.split()[-1] for title in marks if title.startswith("Residuals against x")}
    assert drawn == {f"x{j}" for j in range(4, 12)}


def test_a_date_that_cannot_be_read_costs_only_its_plot(data, marks, report, tmp_path):
    long = pl.concat([data.select("day", "x", "y")] * 20).write_csv() + "soon,1,2\n"
    (path := tmp_path / "rows.csv").write_text(long)
    page = report(streamreg.fit(data, target="y", features="x"), path)
    assert "On 40,001 rows" in page
    assert "Residuals over time, in the order of the rows" in marks


def test_counts_by_decile(data, marks, report):
    model = streamreg.fit(data, formula="count ~ x + offset(z / 9)", loss="poisson")
    report(model, data)
    plot, predicted = marks["Actual against predicted by decile"], model.predict(data)
    assert_allclose(plot["dots c0"][0][1], in_groups(data["count"], predicted, 10))
    assert_allclose(plot["line c1"][0][1], in_groups(predicted, predicted, 10))
    lower_half = data["count"].filter(predicted < np.median(predicted)).sum() / data["count"].sum()
    assert marks["Lorenz curve"]["line c0"][0][:, 50] == pytest.approx([50, 100 * lower_half])


def test_roc_and_precision_recall_curves(data, marks, report):
    model = streamreg.fit(data, formula="yes ~ x", loss="logistic", positive="false")
    assert "The positive class is 'false'" in report(model, data)
    actual, probability = ~data["yes"], model.predict(data)
    for title, expected in [
        ("ROC curve", metrics.roc_auc_score(actual, probability)),
        ("Precision-recall curve", metrics.average_precision_score(actual, probability)),
    ]:
        x, y = marks[title]["line c0"][0]
        assert np.trapezoid(y, x) == pytest.approx(expected, abs=2e-3)


@pytest.mark.parametrize(("target", "loss"), [("yes", "logistic"), ("kind", "multinomial")])
def test_the_confusion_table(data, report, target, loss):
    model = streamreg.fit(data, target=target, features="x", loss=loss)
    page, probability = report(model, data), model.predict(data)
    predicted = probability > 0.5 if loss == "logistic" else probability.argmax(axis=1)
    counts = metrics.confusion_matrix(data[target].rank("dense") - 1, predicted)
    cells = "|".join(page.texts)
    for label, row in zip(model.record.predictor.recipe.classes, counts, strict=True):
        assert "|".join([label, *(f"{count:,}" for count in row)]) in cells
    assert "i" not in page.tags


def test_a_curved_effect_is_drawn_with_its_interval(data, marks, report):
    model = streamreg.fit(data, formula="count ~ ns(x, 3)", loss="poisson")
    report(model)
    x, low, high = marks["Effect of x"]["band c0"][0]
    assert_allclose(marks["Effect of x"]["line c0"][0][1], model.predict({"x": x}))
    assert_allclose(np.log(high / low)[0] / 2, 1.959964 * model.std_error["(intercept)"], rtol=1e-6)


def test_the_cost_chart_has_the_best_known_and_the_run_that_diverged(run, marks):
    results = run(
        "experiments: {exact: {}, fewer: {features: [x]}, more: {degree: 2},"
        " gd: {solver: batch, epochs: 6, sweep: {learning_rate: [0.2, 1e9]}}}"
    )
    plot = marks["Cost during descent"]
    assert_allclose(plot["line guide"][0][1], results.models["exact"].metrics["mse"] / 2)
    costs = results.models["gd-learning_rate=0.2"].descent.costs
    assert_allclose(plot["dots c0"][0], [range(1, 7), costs])
    first, *_, last = plot["line c1"][0][1]
    assert first < plot["axes"][1].high < 1000 < last


def test_descents_with_different_penalties_have_no_common_best(run, marks):
    run("solver: batch\npenalty: ridge\nsweep: {alpha: [0.01, 1]}")
    assert "line c1" in marks["Cost during descent"]
    assert "line guide" not in marks["Cost during descent"]


def test_the_residuals_of_a_quantile_have_no_local_mean(data, marks, report):
    report(streamreg.fit(data, formula="y ~ x + z", loss="quantile", quantile=0.9), data)
    assert marks["Residuals against fitted"].keys() == {"dots rows", "line guide", "axes"}


def test_a_sweep_is_plotted_against_its_number(run, marks):
    results = run("holdout: 0.5\nsweep: {degree: [3, 1, 2], intercept: [true]}")
    models = [results.models[f"model-degree={degree}-intercept=true"] for degree in (1, 2, 3)]
    plot = marks["Error against degree"]
    assert_allclose(plot["line c0"][0], [[1, 2, 3], [m.metrics["rmse"] for m in models]])
    assert_allclose(plot["line c1"][0][1], [m.holdout_metrics["rmse"] for m in models])


def test_a_learner_shows_its_recent_figures_and_its_drifts(data, marks, report):
    fit = streamreg.fit(data, target="y", features="x").record
    history = History("rmse", [100, 200, 3000], [9.0, 1.0, 3.0])
    live = Live(records=3100, recent={"rmse": 3.5}, history=history, drifts=[2050], held=100)
    model = streamreg.Model(fit.replace(live=live, settings=fit.settings.replace(id="event")))
    for line in ("Recent: RMSE 3.5", "the errors rose at row 2,050.", "Late labels: 100 held"):
        assert line in model.summary()
    report(model)
    assert_allclose(marks["Error over time"]["line c0"][0], [history.rows, history.errors])
    assert_allclose(marks["Error over time"]["line thin c1"][0][0], 2050)


def test_a_long_history_is_averaged_and_starts_where_it_began(data, marks, report):
    fit = streamreg.fit(data, target="y", features="x").record
    history = History("rmse", [*range(50_000, 50_128)], [1.0, 3.0] * 64)
    report(
        streamreg.Model(fit.replace(live=Live(records=1, recent={}, history=history, drifts=[])))
    )
    assert_allclose(marks["Error over time"]["line c0"][0][1], 2)
    assert marks["Error over time"]["axes"][0].low > 49_000


def test_a_panel_shows_its_effects_and_no_residuals_by_an_endogenous_feature(data, marks, report):
    model = streamreg.fit(data, formula="y ~ z | day + g | x ~ count")
    assert "There is no plot for x" in report(model, data)
    assert "Residuals against z" in marks
    assert "Residuals against x" not in marks
    values = model.effects().filter(effect="day")["value"]
    few = model.effects().filter(effect="g")["value"]
    assert_allclose(marks["Absorbed: g"]["dots c0"][0][0], few.reverse())
    edges, _, heights = marks["Absorbed: day"]["band solid c0"][0]
    assert heights.sum() / 2 == len(values)
    assert np.average(edges, weights=heights) == pytest.approx(0, abs=0.1)


def test_the_slots_of_a_hash_table_are_neither_listed_nor_counted_as_dropped(run):
    results = run(
        "categorical: day\nsolver: batch\nexperiments: {a: {features: [x, day], hash_bits: 12}}"
    )
    page = Page(Path(results.report).read_text("utf-8"))
    assert [text for text in page.texts if re.match(r"hash=\d", text)] == []
    assert "hash=…" in page
    assert "terms dropped" not in page


@pytest.mark.parametrize("days", [1e-4, 0.01, 0.5, 4, 70, 900, 40_000])
def test_date_labels_say_their_values(days):
    values, labels = zip(*Axis("", 20_000.3, 20_000.3 + days, dates=True).ticks(), strict=True)
    seconds = np.array(labels, "M8[s]").astype(np.int64)
    assert 2 <= len(labels) <= 6
    assert seconds / 86_400 == pytest.approx(values, abs=1e-9, rel=0)
