import json

import mpmath
import numpy as np
import polars as pl
import pytest
import statsmodels.formula.api as smf
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg
from tests.tables import assert_same_fit, correlated, least_squares, matrix, trips, values

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley"]
NIST += [f"Wampler{n}" for n in range(1, 6)]


@pytest.fixture(params=["small", "large"])
def either_size(request):
    if request.param == "large":
        request.getfixturevalue("as_if_large")


@pytest.mark.parametrize("name", NIST)
def test_nist(reference, name):
    certified = json.loads((reference / "nist/certified.json").read_text())[name]
    path = reference / f"nist/{name}.csv"
    options = {key: certified[key] for key in ("intercept", "degree", "features")}
    coef, errors = (np.array(certified[key], float) for key in ("coef", "std_error"))
    model = streamreg.fit(path, target="y", **options)
    assert_allclose(values(model.coef), coef, rtol=1e-12)
    assert_allclose(values(model.std_error), errors, rtol=1e-10, atol=0 if errors.any() else 1e-13)
    assert model.metrics["r2"] == pytest.approx(float(certified["r2"]), rel=1e-11)

    table = pl.read_csv(path, infer_schema_length=None)
    repeated = table[np.arange(300_000 // len(table) * len(table)) % len(table)]
    assert_allclose(values(streamreg.fit(repeated, target="y", **options).coef), coef, rtol=1e-10)


@pytest.mark.parametrize(
    ("options", "formula"),
    [
        ({"features": ["x", "z"], "degree": 2}, "x + z + I(x**2) + x:z + I(z**2)"),
        ({"features": ["x", "g", "h"], "weights": "w"}, "x + g + h"),
        ({"features": ["g", "x"], "intercept": False}, "0 + g + x"),
        ({"features": ["x", "z"], "intercept": False, "degree": 2}, "0 + x*z + I(x**2) + I(z**2)"),
        ({"features": ["x", "g", "h"], "interact": ["x*g", "g*h"]}, "x*g + g*h"),
        (
            {"features": ["z", "x", "g", "h"], "interact": ["x*g", "z*h", "z*g"], "weights": "w"},
            "x*g + z*h + z*g",
        ),
        ({"features": ["g"], "interact": ["x*g"]}, "g + x:g"),
        ({"features": ["x"], "interact": ["x*g", "x*z"]}, "x + x:g + x:z"),
        ({"features": ["x", "firm"], "categorical": ["firm"]}, "x + C(firm)"),
        ({"features": []}, "1"),
    ],
)
def test_matches_a_statsmodels_formula(table, options, formula, either_size):
    model = streamreg.fit(table, target="y", chunk_rows=300, **options)
    weights = table["w"].to_numpy() if "weights" in options else 1.0
    by_formula = smf.wls(f"y ~ {formula}", table.to_pandas(), weights=weights).fit()
    assert len(model.coef) == len(by_formula.params)
    assert_allclose(model.predict(table), by_formula.fittedvalues, rtol=1e-9, atol=1e-9)

    expected = least_squares(table, model)
    assert_allclose(values(model.coef), expected.params, rtol=1e-9)
    assert_allclose(model.covariance, expected.cov_params(), rtol=1e-7, atol=1e-14)
    shown = model.table()
    assert_allclose(shown["std_error"], expected.bse, rtol=1e-9)
    assert_allclose(shown["p"], expected.pvalues, rtol=1e-6, atol=1e-300)
    assert_allclose(shown.select("lower", "upper"), expected.conf_int(), rtol=1e-7)
    figures = [model.statistics[key] for key in ("adjusted_r2", "log_likelihood", "aic", "bic")]
    assert_allclose(
        figures, [expected.rsquared_adj, expected.llf, expected.aic, expected.bic], 1e-10, 1e-12
    )
    if len(model.coef) > 1:
        assert model.record.inference.overall.f == pytest.approx(expected.fvalue)


def test_terms_are_ordered_by_degree_and_column(table):
    model = streamreg.fit(table, target="y", features=["x", "h", "z"], degree=2, interact="h*x")
    expected = "(intercept) x h=v h=w z x^2 x*h=v x*h=w x*z z^2"
    assert list(model.coef) == expected.split()


def test_flights(flights, flights_table, tmp_path):
    features = ["dep_delay", "distance", "air_time", "hour", "carrier", "origin", "dest"]
    (tmp_path / "flights.csv").write_bytes(flights)
    flights_table.write_parquet(tmp_path / "flights.parquet")
    models = [
        streamreg.fit(path, target="arr_delay", features=features) for path in tmp_path.iterdir()
    ]
    assert_same_fit(*models)
    complete = flights_table.drop_nulls(["arr_delay", *features])
    expected = least_squares(complete, models[0], method="qr")
    assert_allclose(values(models[0].coef), expected.params, rtol=1e-9)
    assert_allclose(values(models[0].std_error), expected.bse, rtol=1e-9)
    assert (models[0].passes, models[0].rows_skipped) == (1, 9430)


@pytest.mark.usefixtures("either_size")
class TestHardNumbers:
    i = np.arange(1000.0)
    noise = np.random.default_rng(0).normal(size=(4, 1000))

    def test_timestamp(self):
        model = streamreg.fit({"x": 1.7e12 + self.i, "y": 2 * self.i}, target="y")
        assert model.coef["x"] == pytest.approx(2, rel=1e-12)

    def test_quadratic_in_a_timestamp(self):
        data = {"x": 1.7e12 + self.i, "y": self.i**2}
        assert_allclose(
            streamreg.fit(data, target="y", degree=2).predict(data), data["y"], atol=1e-8
        )

    def test_units_do_not_change_t(self):
        x, y = self.noise[:2, :100]
        t = [streamreg.fit({"x": x * s, "y": y}, target="y").table()["t"][1] for s in (1, 1e-8)]
        assert t[0] == pytest.approx(t[1], rel=1e-11)

    def test_constant_is_dropped_and_a_tiny_signal_kept(self):
        data = {"flat": np.full(1000, 0.1), "tiny": 1e-12 * self.noise[0], "y": self.noise[0]}
        model = streamreg.fit(data, target="y")
        assert model.dropped == ["flat"]
        assert model.coef["tiny"] == pytest.approx(1e12)

    @pytest.mark.parametrize("degree", [1, 2])
    @pytest.mark.parametrize("dtype", [np.float64, np.float32])
    def test_combination_is_dropped(self, degree, dtype):
        x1, x2, y, _ = (self.noise + 3).astype(dtype)
        data = {"x1": x1, "x2": x2, "x3": 2 * x1 - x2, "y": y}
        model = streamreg.fit(data, target="y", degree=degree)
        without = streamreg.fit(data, target="y", degree=degree, exclude="x3")
        assert model.dropped == ["x3", "x1*x3", "x2*x3", "x3^2"][: degree**2]
        assert_allclose(model.predict(data), without.predict(data), rtol=1e-11)

    def test_product_of_a_dropped_column(self):
        x1, z, y, _ = self.noise + 3
        table = pl.DataFrame({"x1": x1, "x2": 2 * x1 + 1, "z": z, "y": y})
        model = streamreg.fit(table, target="y", interact="x2*z")
        assert model.dropped == ["x2"]
        assert_allclose(values(model.coef), least_squares(table, model).params, rtol=1e-9)

    def test_duration_is_dropped(self):
        start, duration = 1.7e9 + 1e5 * self.noise[0], 600 + 100 * self.noise[1]
        data = {"start": start, "end": start + duration, "duration": duration, "y": self.noise[2]}
        assert streamreg.fit(data, target="y").dropped == ["duration"]

    def test_without_intercept_a_constant_stays(self):
        data = {"zero": 0 * self.i, "two": 2 + 0 * self.i, "x": self.i, "y": 6 + 3 * self.i}
        model = streamreg.fit(data, target="y", intercept=False)
        assert model.coef == pytest.approx({"two": 3, "x": 3})

    def test_more_terms_than_rows(self):
        model = streamreg.fit(correlated(4, 6, 1), target="y")
        assert (model.dropped, model.std_error) == (["x3", "x4", "x5"], None)

    @pytest.mark.parametrize("size", [1e200, 1e-200])
    def test_extreme_values_are_refused(self, size):
        with pytest.raises(streamreg.DataError, match=r"'x' reaches .* Rescale"):
            streamreg.fit({"x": size * self.noise[0], "y": self.noise[1]}, target="y")


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(0, 18), st.booleans(), st.booleans())
def test_ten_digits_whatever_the_conditioning(seed, exponent, intercept, weighted):
    table = correlated(150, 4, 10.0**exponent, seed)
    weights = np.random.default_rng(seed).uniform(0.1, 5, 150) if weighted else np.ones(150)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamreg.estimators.least_squares.fit._SMALL_ROWS", 0)
        options = {"weights": "w"} if weighted else {"exclude": "w"}
        model = streamreg.fit(
            table.with_columns(w=weights), target="y", intercept=intercept, **options
        )
    with mpmath.workdps(80):
        x, y = mpmath.matrix(matrix(table, model.coef)), mpmath.matrix(table["y"].to_list())
        xw = mpmath.matrix([[x[i, j] * weights[i] for i in range(150)] for j in range(x.cols)])
        expected = np.array(mpmath.lu_solve(xw * x, xw * y).tolist(), float).ravel()
    assert not model.dropped
    assert_allclose(values(model.coef), expected, rtol=1e-10)


def test_second_pass_runs_only_when_needed(as_if_large):
    easy, hard = correlated(5000, 8, 10), correlated(5000, 8, 1e10)
    assert streamreg.fit(easy, target="y").passes == 1
    assert streamreg.fit(easy, target="y", precision="high").passes == 2
    assert streamreg.fit(hard, target="y").passes == 2
    once = streamreg.fit(hard.iter_slices(700), target="y")
    assert_same_fit(once, streamreg.fit(hard, target="y"), digits=13)


@pytest.mark.parametrize("condition", [10, 1e12])
def test_many_terms(condition, as_if_large):
    table = correlated(1500, 320, condition).with_columns(twin=pl.col("x5") * 3, flat=1.0)
    model = streamreg.fit(table, target="y")
    assert model.dropped == ["twin", "flat"]
    x = matrix(table, model.coef)
    scale = np.abs(x).max(axis=0)
    expected = np.linalg.lstsq(x / scale, table["y"].to_numpy(), rcond=1e-15)[0] / scale
    assert_allclose(values(model.coef), expected, rtol=1e-13 * condition**0.5 * 1e4)


def test_nested_categories_with_many_levels_need_one_pass(as_if_large):
    city = np.random.default_rng(0).integers(0, 400, 8000)
    table = trips(8000).with_columns(city=city, state=city // 100)
    names = ["city", "state"]
    model = streamreg.fit(table, target="y", features=[*names, "x"], categorical=names)
    assert (model.dropped, model.passes) == (["state=1", "state=2", "state=3"], 1)
    expected = least_squares(table, model)
    assert_allclose(values(model.coef), expected.params, rtol=1e-8)
    assert_allclose(values(model.std_error), expected.bse, rtol=1e-9)


def test_too_many_terms_are_refused():
    wide = {f"x{j}": np.zeros(3) for j in range(200)}
    with pytest.raises(streamreg.UsageError, match=r"20,100 terms.*10,000"):
        streamreg.fit(wide, target="x0", degree=2)
    names = {"name": np.arange(30_000).astype(str), "y": np.zeros(30_000)}
    with pytest.raises(streamreg.DataError, match=r"'name' has .* exclude.*categorical"):
        streamreg.fit(names, target="y")
