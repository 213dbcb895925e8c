import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose

import streamreg


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    x, z, g = rng.uniform(20, 70, 900), rng.normal(3, 1, 900), rng.choice([*"abbc"], 900)
    score = np.sin(x / 8) + 0.2 * z + 0.3 * (g == "b")
    columns = {"y": score + rng.normal(size=900), "count": rng.poisson(np.exp(score))}
    return pl.DataFrame({"x": x, "z": z, "g": g, **columns})


def averaged(result, data, x):
    """statsmodels' score and its error along x, with z at its mean and g by its shares."""
    rows = 0
    for level, share in data["g"].value_counts(normalize=True).iter_rows():
        table = pd.DataFrame({"x": x, "z": data["z"].mean(), "g": level})
        rows = rows + share * result._transform_predict_exog(table)[0]
    return rows @ result.params.to_numpy(), np.sqrt(
        np.diag(rows @ result.cov_params().to_numpy() @ rows.T)
    )


def natural(data, df):
    knots = np.quantile(data["x"], np.linspace(0, 1, df + 1)).tolist()
    bounds = f"lower_bound={knots[0]}, upper_bound={knots[-1]}"
    return f"cr(x, knots={knots[1:-1]}, {bounds}, constraints='center')"


def test_powers_hold_the_other_terms_at_their_averages(data):
    settings = {"features": ["x", "z", "g"], "degree": {"x": 3}, "interact": ["x*z", "x*g"]}
    (curve,) = streamreg.fit(data, target="y", se="robust", **settings).record.curves
    formula = "y ~ x * z + x * g + I(x**2) + I(x**3)"
    expected = averaged(smf.ols(formula, data.to_pandas()).fit(cov_type="HC1"), data, curve.x)
    assert_allclose([curve.scores, curve.std_errors], expected, rtol=1e-6)
    assert (curve.x[0], curve.x[-1]) == (20, 70)


def test_a_spline_has_its_interval_and_its_joint_test_without_the_state(data, tmp_path):
    formula = "count ~ ns(x, 4) + z + g"
    streamreg.fit(data, formula=formula, loss="poisson", output=tmp_path / "model.json")
    model = streamreg.load(tmp_path / "model.json", with_state=False)
    (curve,) = model.record.curves
    theirs = formula.replace("ns(x, 4)", natural(data, 4))
    result = smf.glm(theirs, data.to_pandas(), family=sm.families.Poisson()).fit(tol=1e-12)
    assert_allclose([curve.scores, curve.std_errors], averaged(result, data, curve.x), rtol=1e-6)
    tested = np.eye(len(result.params))[result.params.index.str.startswith("cr(")]
    statistic = result.wald_test(tested, scalar=True).statistic
    assert f"Spline ns(x): χ²(4) = {statistic:.6g}," in model.summary()


def test_bins_are_steps(data):
    settings = {"features": ["x", "g"], "bins": {"x": [30, 50]}, "interact": ["x*g"]}
    (curve,) = streamreg.fit(data, target="y", **settings).record.curves
    result = smf.ols("y ~ C(np.digitize(x, [30, 50])) * g", data.to_pandas()).fit()
    assert curve.x == [10, 30, 50, 70]
    assert_allclose([curve.scores, curve.std_errors], averaged(result, data, [25, 40, 60]))


def test_empty_bins_and_the_level_for_gaps_are_no_steps(data):
    gappy = data.with_columns(x=pl.when(pl.col("z") > 2).then("x"))
    model = streamreg.fit(gappy, target="y", features="x", bins={"x": [0, 40, 90]}, missing="mean")
    (curve,) = model.record.curves
    assert curve.x == [20, 40, 60]
    assert_allclose(curve.scores, model.predict({"x": [30, 50]}))


def test_a_penalized_fit_has_a_curve_but_no_interval(data):
    model = streamreg.fit(data, target="y", features="x", degree=3, penalty="ridge", alpha=0.01)
    (curve,) = model.record.curves
    assert_allclose(curve.scores, model.predict({"x": curve.x}))
    assert curve.std_errors == []


def test_each_class_has_a_curve_and_they_are_tested_together(data):
    model = streamreg.fit(data, formula="g ~ ns(x, 3)", loss="multinomial")
    curves = model.record.curves
    probabilities = model.predict({"x": curves[0].x})
    assert [curve.label for curve in curves] == ["b", "c"]
    assert_allclose(
        [c.scores for c in curves], np.log(probabilities[:, 1:] / probabilities[:, :1]).T
    )
    assert model.record.inference.splines["ns(x)"].terms == 6
