"""The losses with a log link: Poisson, gamma and Tweedie."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.linear_model import TweedieRegressor

import streamreg
from streamreg.terms.rows import Draw, uniform
from tests.tables import assert_same_fit, matrix, trips, values

LOG = sm.families.links.Log()
PEERS = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(LOG),
    "tweedie": sm.families.Tweedie(LOG, 1.5),
}
POWERS = {"poisson": 1, "gamma": 2, "tweedie": 1.5}
EXPOSED = {"features": ["x", "z", "g"], "offset": "ln(exposure)"}

pytestmark = pytest.mark.filterwarnings("ignore:cov_type not fully supported")


def policies(rows, seed=0):
    """Trips with an exposure, and a target for each loss under that loss's name."""
    table, rng = trips(rows, seed), np.random.default_rng([seed, 1])
    exposure = rng.uniform(0.1, 2, rows)
    mean = exposure * np.exp(table["y"].to_numpy().clip(-10, 40) / 15 - 1)
    counts = rng.poisson(mean)
    return table.with_columns(
        exposure=exposure,
        poisson=counts,
        gamma=rng.gamma(2, 50 * mean),
        tweedie=rng.gamma(counts, 100),
    )


def fitted(table, loss, **options):
    return streamreg.fit(table, target=loss, loss=loss, **EXPOSED | options)


def glm(table, model, **fitting):
    loss, weights = model.settings.loss, model.settings.weights
    return sm.GLM(
        table[loss].to_numpy(),
        matrix(table, model.coef),
        PEERS[loss],
        exposure=table["exposure"].to_numpy(),
        var_weights=table[weights].to_numpy() if weights else None,
    ).fit(tol=1e-12, tol_criterion="params", **fitting)


def test_the_likelihood_of_large_and_fractional_counts():
    table = policies(300).with_columns(poisson=pl.col("poisson") * 400.5)
    model = fitted(table, "poisson")
    assert model.statistics["log_likelihood"] == pytest.approx(glm(table, model).llf, rel=1e-9)


@pytest.mark.parametrize("loss", PEERS)
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"se": "robust"}, {"cluster": "firm"}])
@pytest.mark.usefixtures("as_if_large")
def test_matches_statsmodels(loss, options):
    table = policies(6000)
    model, fitting, correction = fitted(table, loss, **options), {}, 1.0
    if "se" in options:  # statsmodels leaves out HC1's factor for this model.
        fitting, correction = {"cov_type": "HC0"}, np.sqrt(6000 / (6000 - len(model.coef)))
    if "cluster" in options:
        fitting = {"cov_type": "cluster", "cov_kwds": {"groups": table["firm"].to_numpy()}}
    expected = glm(table, model, **fitting)
    assert (model.converged, model.notes) == (True, [])
    assert model.passes <= 6 + bool(fitting)
    assert_allclose(values(model.coef), expected.params, rtol=1e-7)
    assert_allclose(values(model.std_error), expected.bse * correction, rtol=1e-7)
    assert model.statistics["dispersion"] == pytest.approx(expected.scale, rel=1e-7)
    assert_allclose(model.predict(table), expected.fittedvalues, rtol=1e-7)
    weights = expected.model.var_weights
    assert model.metrics["deviance"] == pytest.approx(expected.deviance / weights.sum())
    bias = np.average(expected.resid_response, weights=weights)
    assert model.evaluate(table)["bias"] == pytest.approx(bias, abs=1e-6)
    if loss != "tweedie":
        figures = [model.statistics[name] for name in ("log_likelihood", "aic", "bic")]
        assert figures == pytest.approx([expected.llf, expected.aic, expected.bic_llf], rel=1e-9)
    if loss == "poisson":
        pearson = expected.pearson_chi2 / expected.df_resid
        assert model.statistics["pearson_dispersion"] == pytest.approx(pearson)


def test_ships(reference):
    options = {"features": ["yr_con", "op_75_79"], "offset": "ln(service)", "loss": "poisson"}
    model = streamreg.fit(reference / "published/ships.csv", target="accident", **options)
    assert_allclose(values(model.coef)[1:], [0.30633819, 0.35592230], atol=5e-9, rtol=0)
    assert_allclose(values(model.std_error)[1:], [0.05790831, 0.12151759], atol=5e-9, rtol=0)


def test_cancer(reference):
    """The published fit stopped short of the minimum, in its fifth digit."""
    path = reference / "published/cancer.csv"
    model = streamreg.fit(path, target="studytime", categorical="drug", loss="gamma")
    found = model.coef["age"], model.std_error["age"], model.statistics["dispersion"]
    assert_allclose(found, [-0.04477778, 0.0147328, 0.3180527], rtol=1e-4)


@pytest.mark.parametrize("loss", PEERS)
def test_a_ridge_is_scikit_learns(loss):
    table = policies(1000)
    model = fitted(table, loss, offset=None, weights="w", penalty="ridge", alpha=0.1)
    x, weights = matrix(table, list(model.coef)[1:]), table["w"].to_numpy()
    sd = np.sqrt(np.cov(x.T, aweights=weights, ddof=0).diagonal())
    peer = TweedieRegressor(
        power=POWERS[loss], link="log", alpha=0.1, solver="newton-cholesky", tol=1e-12
    ).fit(x / sd, table[loss], weights)
    assert_allclose(values(model.coef), [peer.intercept_, *peer.coef_ / sd], rtol=1e-7)


@pytest.mark.usefixtures("as_if_large")
def test_a_lasso_is_at_its_minimum():
    table = policies(5000)
    model = fitted(table, "poisson", features=["x", "z", "w", "firm"], penalty="lasso", alpha=0.05)
    x, coef = matrix(table, list(model.coef)[1:]), values(model.coef)[1:]
    pull = (table["poisson"].to_numpy() - model.predict(table)) @ (x / x.std(axis=0)) / len(x)
    assert (coef[0] != 0, coef[-1] != 0) == (True, False)
    assert_allclose(pull[coef != 0], 0.05 * np.sign(coef[coef != 0]), rtol=1e-7)
    assert (np.abs(pull[coef == 0]) < 0.05).all()


@settings(max_examples=15)
@given(st.floats(1.01, 1.99), st.integers(-12, 12), st.booleans())
def test_the_targets_unit_changes_only_the_intercept(power, exponent, separated):
    table = policies(500).with_columns(flag=pl.col("z") > 12)
    table = table.with_columns(pl.col("tweedie") * ~(pl.col("flag") & separated))
    options = {"tweedie_power": power, "features": ["x", "flag"]}
    model = fitted(table, "tweedie", **options)
    scaled = fitted(table.with_columns(pl.col("tweedie") * 10.0**exponent), "tweedie", **options)
    assert scaled.converged != separated
    assert ("to infinity: flag." in "".join(scaled.notes)) == separated
    assert scaled.coef["x"] == pytest.approx(model.coef["x"], rel=1e-7)
    assert scaled.std_error["x"] == pytest.approx(model.std_error["x"], rel=1e-6)
    moved = scaled.coef["(intercept)"] - model.coef["(intercept)"]
    assert moved == pytest.approx(exponent * np.log(10), abs=1e-7)


def test_counts_of_billions():
    table, rng = policies(1000), np.random.default_rng(0)
    mean = 1e10 * table["exposure"].to_numpy() * np.exp(0.1 * table["x"].to_numpy())
    table = table.with_columns(poisson=rng.poisson(mean))
    model = fitted(table, "poisson", features="x")
    assert (model.converged, model.notes) == (True, [])
    assert model.coef["x"] == pytest.approx(0.1, rel=1e-5)
    assert model.metrics["deviance"] == pytest.approx(model.statistics["pearson_dispersion"], 0.01)


@pytest.mark.parametrize("loss", ["poisson", "tweedie"])
@pytest.mark.parametrize(
    ("zero", "features", "named"),
    [
        (pl.col("g") == "c", ["x", "g"], "g=c."),
        (pl.col("g") == "a", ["x", "g"], "(intercept), g=b, g=c, g=d."),
        (pl.col("excess") > 0, ["x", "excess"], "excess."),
        (pl.col("excess") > 0, ["x", "w", "sum"], "w, sum."),
    ],
)
@pytest.mark.usefixtures("as_if_large")
def test_terms_with_no_finite_fit_are_named(loss, zero, features, named):
    table = policies(5000).with_columns(excess=(pl.col("z") > 12) * 1.0, w=pl.col("w").round())
    table = table.with_columns(pl.col(loss) * ~zero, sum=pl.col("w") + pl.col("excess"))
    model = fitted(table, loss, features=features)
    (note,) = model.notes
    assert not model.converged
    assert f"to infinity: {named} The others" in note
    assert model.passes <= 14
    rest = fitted(table.filter(~zero), loss, features=features)
    assert model.coef["x"] == pytest.approx(rest.coef["x"], rel=1e-7)


@pytest.mark.parametrize(("loss", "value"), [("poisson", -1), ("tweedie", -2.5), ("gamma", 0)])
def test_a_target_outside_the_range_is_located(loss, value, tmp_path):
    path = tmp_path / "claims.csv"
    path.write_text(f"x,y\n1,3\n2,1\n3,{value}\n4,2\n")
    with pytest.raises(streamreg.DataError, match=rf"claims\.csv.*(line 4|row 3).*'y'.*{value}"):
        streamreg.fit(path, target="y", loss=loss)


def test_a_target_of_zeros_only_is_refused():
    with pytest.raises(streamreg.DataError, match="same value of 'poisson'"):
        fitted(policies(50).with_columns(poisson=0), "poisson")


def test_an_exposure_without_its_log_is_explained():
    with pytest.raises(streamreg.FitError, match=r"overflow.*ln\(exposure\)"):
        fitted(policies(50), "gamma", offset="1000 * exposure")


def test_a_row_for_each_term():
    table = pl.DataFrame({"x": [0, 1], "y": [4, 9]})
    counts = streamreg.fit(table, target="y", loss="poisson")
    assert counts.coef["x"] == pytest.approx(np.log(9 / 4))
    assert counts.std_error["x"] == pytest.approx(np.sqrt(1 / 4 + 1 / 9))
    amounts = streamreg.fit(table, target="y", loss="gamma")
    assert amounts.std_error is None
    assert "no more rows than terms" in amounts.notes[0]


@pytest.mark.usefixtures("as_if_large")
def test_formats_chunks_and_saving_change_nothing(tmp_path):
    table = policies(5000).with_columns(g=pl.when(pl.int_range(5000) > 5).then("g").otherwise("h"))
    table.write_csv(tmp_path / "policies.csv")
    model = fitted(table, "gamma")
    assert_same_fit(fitted(tmp_path / "policies.csv", "gamma", chunk_rows=700), model, digits=8)
    model.save(tmp_path / "model.json")
    assert_allclose(streamreg.load(tmp_path / "model.json").predict(table), model.predict(table))


@pytest.mark.parametrize("loss", PEERS)
def test_a_category_stands_in_for_the_intercept(loss):
    table = policies(1000).with_columns(pl.col(loss) * 1e9)
    model, usual = fitted(table, loss, intercept=False), fitted(table, loss)
    assert model.coef["g=a"] == pytest.approx(usual.coef["(intercept)"], rel=1e-9)
    assert model.std_error["x"] == pytest.approx(usual.std_error["x"], rel=1e-7)


@pytest.mark.parametrize("loss", PEERS)
@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.usefixtures("as_if_large")
def test_every_fold_and_alpha_shares_each_pass(loss, penalty):
    table, options = policies(3000), {"features": ["x", "z", "g", "h"], "weights": "w"}
    model = fitted(table, loss, penalty=penalty, **options)
    assert model.converged
    assert model.passes <= 14 < len(model.path.alphas)
    folds = (5 * uniform(np.arange(3000, dtype=np.uint64), 0, Draw.FOLD)).astype(int)
    cost = 0.0
    for held in (folds == k for k in range(5)):
        own = fitted(table.filter(~held), loss, penalty=penalty, alpha=model.alpha, **options)
        cost += own.evaluate(table.filter(held))["deviance"] / 2 * table.filter(held)["w"].sum()
    assert min(model.path.errors) == pytest.approx(cost / table["w"].sum(), rel=2e-4)


@pytest.mark.parametrize("loss", PEERS)
def test_an_exact_fit_converges(loss):
    table = policies(300).with_columns((pl.col("exposure") * (pl.col("x") / 3).exp()).alias(loss))
    model = fitted(table, loss)
    assert model.converged
    assert model.coef["x"] == pytest.approx(1 / 3, rel=1e-12)
    assert ("The fit is exact" in model.summary()) == (loss != "poisson")
