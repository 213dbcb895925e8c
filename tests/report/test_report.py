import re

import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.cli import main
from streamreg.model.comparison.features import units
from streamreg.report.axis import Axis
from streamreg.report.chart import Chart
from tests.report.pages import Page


def rows(count=400):
    x, z, noise = np.random.default_rng(0).normal(size=(3, count))
    return pl.DataFrame({"x": x, "z": 3 * z, "y": x + z + noise, "yes": x + noise > 0})


@pytest.fixture
def report(tmp_path):
    def make(data, **settings):
        model = streamreg.fit(data, **{"target": "y"} | settings)
        streamreg.write_report(model, data, tmp_path / "report.html")
        page = Page((tmp_path / "report.html").read_text("utf-8"))
        assert not re.search(r"\b(nan|inf)\b", "".join(re.findall("<svg.*?</figure>", page.html)))
        return page

    return make


@pytest.mark.parametrize(
    ("settings", "parts"),
    [
        ({}, ["97.5%", "Predicted against actual", "Residuals against", "Histogram", "Effects"]),
        ({"features": ["x"], "degree": 3}, ["Fitted curve"]),
        ({"solver": "batch"}, ["Cost during descent"]),
        ({"penalty": "lasso"}, ["Cross-validation path"]),
        ({"target": "yes", "features": ["x"], "loss": "logistic"}, ["by class", "Fitted curve"]),
        ({"derive": {"x2": "2 * x"}}, ["Dropped", "x2"]),
    ],
)
def test_the_report_has_what_suits_the_model(report, settings, parts):
    page = report(rows(), **settings)
    assert [part for part in parts if part not in page] == []
    assert ("Fitted curve" in page) == ("features" in settings)


@pytest.mark.parametrize("y", [[0.0] * 5, [3.0] * 5, [1.7e12 + at for at in range(5)]])
def test_perfect_and_constant_fits_can_be_drawn(report, y):
    assert "Histogram" in report({"x": [1.7e12 + at for at in range(5)], "y": y})


def test_names_stay_text_and_nothing_is_loaded(report):
    name, level = '<script src="x">$a$', '"><img onerror=x>\x1b[31m'
    data = rows().select("y", pl.col("x").alias(name), g=pl.Series(["!", level] * 200))
    for page in (report(data), Page(streamreg.fit(data, target="y")._repr_html_())):
        assert name in page
        assert 'g="><img onerror=x>\\x1b[31m' in page
        assert not page.tags & {"script", "img", "link"}
        assert not page.attributes & {"src", "onerror", "href"}


def test_many_rows_are_sampled_but_measured_in_full(report):
    data = rows(120_000)
    page = report(data, features=["x"])
    residual = data["y"] - np.polyval(np.polyfit(data["x"], data["y"], 1), data["x"].to_numpy())
    assert f"{residual.abs().mean():.4g}" in page.texts
    assert "a random sample of 50,000 of 120,000 rows" in page
    assert len(page.html) < 150_000


def test_many_terms_are_all_listed_and_the_largest_drawn(report):
    page = report(rows(5000).with_columns(g=pl.int_range(5000) % 498), categorical=["g"])
    assert "g=497" in page.texts
    assert "The 18 largest of 500 effects" in page


def test_effects_are_in_standard_deviations():
    data = rows().with_columns(g=pl.Series(["a", "b"] * 200))
    model = streamreg.fit(data, target="y", features=["z", "g"], degree=2, interact=["z*g"])
    spread = data["z"].std(ddof=0)
    expected = {"(intercept)": 1, "z": spread, "g=b": 1, "z^2": spread**2, "z*g=b": spread}
    assert dict(zip(model.coef, units(model.record), strict=True)) == pytest.approx(expected)


@pytest.mark.parametrize("span", [(0, 1), (-3e-9, 1e-9), (1.7e12, 1.7e12 + 9), (0, 4e10), (5, 5)])
def test_tick_labels_say_their_values(span):
    axis = Axis.around("", span)
    values, labels = zip(*axis.ticks(), strict=True)
    read = [float(label.replace(",", "").replace("−", "-")) for label in labels]
    assert len(read) > 1
    assert read == pytest.approx(values, abs=1e-6 * (axis.high - axis.low), rel=0)


def test_a_density_is_darkest_where_the_rows_are():
    chart = Chart(Axis("", 0, 1), Axis("", 0, 1))
    x = np.append(np.full(3000, 0.001), 0.999)
    chart.cloud(x, 1 - x, np.ones(len(x)))
    assert 'd="M0 0h1v1h-1z" class="shade6"' in chart.svg("")


def test_the_command(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows().with_columns(x=pl.when(pl.int_range(400) >= 7).then("x")).write_csv("rows.csv")
    streamreg.fit("rows.csv", target="y", output="model.json")
    assert main(["report", "model.json", "rows.csv", "-o", "on.html"]) == 0
    assert "Skipped 7 rows: missing values (x 7)" in Page((tmp_path / "on.html").read_text("utf-8"))
    assert main(["report", "model.json"]) == 0
    assert "Coefficients" in Page((tmp_path / "report.html").read_text("utf-8"))
    assert main(["report", "model.json", "rows.csv", "--where", "x > 99"]) == 1
    for victim in ("rows.csv", "model.json"):
        assert main(["report", "model.json", "rows.csv", "-o", victim]) == 2
