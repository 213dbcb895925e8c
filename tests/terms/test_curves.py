"""Splines, bins, one column's powers, and products of many columns."""

from datetime import date

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

import streamreg
from streamreg import DataError, UsageError
from streamreg.estimators import knots
from streamreg.terms.factors import Spline

CURVED = {
    "target": "y",
    "features": ["x", "z", "w", "g", "h"],
    "spline": {"x": [0, 2, 5, 10]},
    "bins": {"z": [3, 6.5]},
    "degree": {"w": 2},
    "interact": ["x*g", "g*h", "z*g", "z*h", "z*g*h", "w*x", "w*g", "w*x*g", "w*w*h"],
}


def curved(rows=3000, seed=0):
    random = np.random.default_rng(seed)
    x, z, w = random.uniform(0, 10, (3, rows))
    g, h = random.choice(list("abc"), rows), random.choice(list("uv"), rows)
    y = np.sin(x) + (z > 3) * (g == "b") + 0.02 * w * w + random.normal(0, 0.3, rows)
    return pl.DataFrame({"x": x, "z": z, "w": w, "g": g, "h": h, "y": y})


TABLE = curved()


def cuts_of(model):
    (factor,) = model.record.predictor.recipe.factors
    return factor.knots if isinstance(factor, Spline) else factor.edges


@given(st.lists(st.floats(0.01, 100), min_size=1, max_size=7), st.sampled_from([0, 1.7e9]))
def test_the_basis_is_the_natural_cubic_spline_through_each_knot(gaps, origin):
    places = origin + np.cumsum([0, *gaps])
    x = np.concatenate([places, np.linspace(places[0] - 50, places[-1] + 50, 99)])
    curve = CubicSpline(places, np.eye(len(places))[:, 1:], bc_type="natural")
    inside = np.clip(x, places[0], places[-1])
    expected = curve(inside) + (x - inside)[:, None] * curve(inside, 1)
    basis = Spline("x", tuple(places)).basis(x)
    assert_allclose(basis.T, expected, atol=1e-9 * np.abs(expected).max())


def test_knots_are_the_quantiles_of_the_training_rows():
    table = TABLE.with_columns(pl.when(pl.col("w") > 1).then("x"), weight=pl.col("w").floor() % 3)
    options = {"where": "z > 2", "holdout_where": "h = 'u'", "weights": "weight"}
    model = streamreg.fit(table, target="y", features="x", spline={"x": 4}, **options)
    used = table.filter(pl.col("z") > 2, pl.col("weight") > 0, h="v")["x"].drop_nulls()
    assert_allclose(cuts_of(model), np.quantile(used, np.linspace(0, 1, 5)))
    assert list(model.coef)[1:] == [f"ns(x)[{at}]" for at in (1, 2, 3, 4)]


def test_a_sample_covers_a_sorted_file_in_any_chunks(monkeypatch, tmp_path):
    monkeypatch.setattr(knots, "SAMPLE_ROWS", 2000)
    curved(40_000).sort("x").write_parquet(path := tmp_path / "t.parquet", row_group_size=10_000)
    options = {"target": "y", "features": "x", "spline": {"x": 5}}
    found = cuts_of(streamreg.fit(path, **options))
    assert_allclose(found, np.linspace(0, 10, 6), atol=0.35)
    assert cuts_of(streamreg.fit(path, chunk_rows=777, threads=1, **options)) == found
    assert cuts_of(streamreg.fit(path, seed=1, **options)) != found


def test_bins_give_each_interval_its_mean():
    table = pl.DataFrame({"age": [5.0, 17.9, 18, 64, 65, 100, 120, None], "y": range(8)})
    model = streamreg.fit(table, target="y", bins={"age": [18, 65, 100]}, intercept=False)
    means = {"[-inf, 18)": 0.5, "[18, 65)": 2.5, "[65, 100)": 4, "[100, inf)": 5.5}
    assert list(model.coef) == [f"age={name}" for name in means]
    assert list(model.coef.values()) == pytest.approx(list(means.values()))
    assert_allclose(model.predict({"age": [-3, 1e9, None]}), [0.5, 5.5, np.nan])
    model = streamreg.fit(table, target="y", bins={"age": [18, 65]}, reference={"age": 18})
    assert "Reference levels: age=[18, 65)" in model.summary()


def test_bins_of_dates_are_given_and_named_as_dates():
    table = {"day": [date(2025, month, 1) for month in range(1, 7)], "y": range(6)}
    model = streamreg.fit(table, target="y", bins={"day": ["2025-03-01", "2025-05-01T06:00"]})
    assert model.coef["day=[2025-03-01, 2025-05-01 06:00:00)"] == pytest.approx(2.5)


def test_counted_bins_hold_equal_shares():
    model = streamreg.fit(TABLE, target="y", features="x", bins={"x": 8})
    assert set(np.bincount(np.digitize(TABLE["x"], cuts_of(model)))) == {375}


@pytest.mark.parametrize(("setting", "size"), [("spline", 1), ("bins", 2)])
def test_tied_values_merge_knots(setting, size):
    table = TABLE.select("y", x=(pl.col("x") > 9.5).cast(pl.Int8))
    model = streamreg.fit(table, target="y", **{setting: {"x": 4}})
    assert len(model.coef) == 2
    assert f"are {size}, not 4" in model.notes[0]


@pytest.mark.parametrize(
    "options",
    [
        {"solver": "batch", "tol": 1e-13, "epochs": 500},
        {"precision": "high", "chunk_rows": 211},
        {"loss": "huber", "huber_delta": 100},
        {"penalty": "ridge", "alpha": 1e-13},
        {"cluster": "h"},
    ],
)
def test_every_solver_fits_them_alike(options):
    expected = streamreg.fit(TABLE, **CURVED)
    model = streamreg.fit(TABLE, **CURVED, **options)
    assert_allclose(model.predict(TABLE), expected.predict(TABLE), atol=1e-4)
    if "penalty" not in options:
        assert model.coef == pytest.approx(expected.coef, abs=1e-3)


def test_parts_merge_and_update_and_reload(tmp_path):
    whole, (first, second) = streamreg.fit(TABLE, **CURVED), TABLE.sort("w").iter_slices(1500)
    streamreg.fit(first, **CURVED, output=tmp_path / "a.json")
    turned = CURVED | {"features": CURVED["features"][::-1]}
    merged = streamreg.merge([tmp_path / "a.json", streamreg.fit(second, **turned)])
    assert merged.coef == pytest.approx(whole.coef, abs=1e-9)
    updated = streamreg.load(tmp_path / "a.json").update(second)
    assert updated.coef == pytest.approx(whole.coef, abs=1e-9)


@pytest.mark.parametrize("setting", ["spline", "bins"])
def test_merge_says_how_to_share_knots(setting):
    options = {"target": "y", "features": "x"}
    a, b = (
        streamreg.fit(part, **options, **{setting: {"x": 3}}) for part in TABLE.iter_slices(1500)
    )
    with pytest.raises(DataError, match="Fit every part with the same ones") as error:
        streamreg.merge([a, b])
    shared = {setting: {"x": str(error.value).split("'x=")[1].split("'")[0]}}
    merged = streamreg.merge([a, streamreg.fit(TABLE[1500:], **options, **shared)])
    assert merged.coef == pytest.approx(streamreg.fit(TABLE, **options, **shared).coef)


def test_a_gap_is_filled_with_the_average_effect():
    table = TABLE.select("y", x=pl.when(pl.col("w") > 1).then("x"))
    model = streamreg.fit(table, target="y", spline={"x": 3}, missing="mean")
    assert model.predict({"x": [None]})[0] == pytest.approx(table["y"].mean())
    assert f"Filled {table['x'].null_count()} missing values" in model.notes[0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"spline": {"g": 3}}, UsageError, "not used as a number"),
        ({"spline": {"x": 3}, "features": "z"}, UsageError, "no term uses"),
        ({"spline": {"x": 3}, "bins": {"x": 3}}, UsageError, "not both"),
        ({"spline": {"x": 3}, "degree": {"x": 2}}, UsageError, "not used as a number"),
        ({"spline": {"x": 3}, "interact": "x*x"}, UsageError, "spline 'x' cannot interact"),
        ({"spline": {"x": [3, 1]}}, UsageError, "rising knots"),
        ({"bins": {"x": 1}}, UsageError, "from 2 to 1,000"),
        ({"spline": dict.fromkeys("xzw", 30), "interact": "x*z*w"}, UsageError, "27,092 terms"),
        ({"derive": {"c": "1"}, "spline": {"c": 3}}, DataError, "only the value 1"),
        ({"where": "x < 0", "bins": {"x": 3}}, DataError, "no values"),
        ({"derive": {"c": "1 / floor(x)"}, "spline": {"c": [0, 1]}}, DataError, "inf is infinite"),
    ],
)
def test_mistakes(options, error, message):
    with pytest.raises(error, match=message):
        streamreg.fit(TABLE, target="y", **options)
