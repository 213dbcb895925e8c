import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose

import streamreg
from tests.tables import matrix, values

FAMILIES = {
    "poisson": sm.families.Poisson(),
    "gamma": sm.families.Gamma(sm.families.links.Log()),
    "tweedie": sm.families.Tweedie(var_power=1.5),
}
SOLVERS = ["batch", "minibatch", "sgd"]
OPTIONS = {"target": "y", "features": ["x", "g"], "offset": "ln(exposure)", "weights": "w"}

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def claims(loss, rows=6000, levels=4, spread=0.5):
    rng = np.random.default_rng(0)
    x, g, exposure = (
        rng.normal(size=rows),
        rng.integers(levels, size=rows),
        rng.uniform(0.1, 2, rows),
    )
    mean = exposure * np.exp(0.5 * x + rng.normal(0, spread, levels)[g])
    y = {
        "poisson": rng.poisson(mean),
        "gamma": rng.gamma(2, mean / 2),
        "tweedie": rng.gamma(2 * rng.poisson(mean**0.5), mean**0.5 / 2),
    }[loss]
    columns = {"x": x, "g": g.astype(str), "exposure": exposure, "w": rng.uniform(1, 2, rows)}
    return pl.DataFrame(columns | {"y": y, "mean": mean})


def reference(table, loss, names):
    extras = {"offset": np.log(table["exposure"].to_numpy()), "var_weights": table["w"].to_numpy()}
    model = sm.GLM(table["y"].to_numpy(), matrix(table, names), FAMILIES[loss], **extras)
    return model.fit(tol=1e-12).params


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("solver", SOLVERS)
@pytest.mark.parametrize(("unit", "intercept"), [(1e-9, True), (1e9, True), (1e12, False)])
def test_the_optimum_in_any_unit(loss, solver, unit, intercept, as_if_large):
    table = claims(loss)
    scaled = table.with_columns(pl.col("y") * unit).sort("y")
    options = OPTIONS | {"intercept": intercept, "tol": 1e-12}
    model = streamreg.fit(scaled, loss=loss, solver=solver, **options)
    assert model.converged
    assert model.passes <= 12
    expected = reference(table, loss, model.coef)
    expected += np.log(unit) * np.array(
        [("(" if intercept else "=") in name for name in model.coef]
    )
    assert_allclose(values(model.coef), expected, atol=1e-5)


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("solver", ["minibatch", "sgd"])
def test_one_epoch_lands_near_the_optimum(loss, solver, as_if_large):
    table = claims(loss, 30_000).sort("y")
    model = streamreg.fit(table, loss=loss, solver=solver, epochs=1, **OPTIONS)
    assert_allclose(values(model.coef), reference(table, loss, model.coef), atol=0.015)


@pytest.mark.parametrize(("loss", "unit"), [("poisson", 1e9), ("gamma", 1e-9), ("tweedie", 1e9)])
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"solver": "batch", "optimizer": "plain", "epochs": 400}, 2e-3),
        ({"solver": "minibatch", "optimizer": "adagrad", "epochs": 15}, 0.04),
        ({"solver": "sgd", "optimizer": "plain", "schedule": "inverse", "epochs": 10}, 0.08),
    ],
)
def test_textbook_descent_needs_no_rate(loss, unit, options, error):
    table = claims(loss, spread=0.1)
    model = streamreg.fit(table.with_columns(pl.col("y") * unit), loss=loss, **options, **OPTIONS)
    expected = reference(table, loss, model.coef)
    assert_allclose(values(model.coef), [expected[0] + np.log(unit), *expected[1:]], atol=error)


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_rate_that_overflows_is_a_divergence(solver):
    with pytest.raises(streamreg.FitError, match="diverged"):
        streamreg.fit(
            claims("poisson"), loss="poisson", solver=solver, learning_rate=1e4, **OPTIONS
        )


@pytest.mark.parametrize("solver", SOLVERS)
def test_a_wild_count(solver, as_if_large):
    table = claims("poisson")
    table[4321, "y"] = 10**7
    model = streamreg.fit(table, loss="poisson", solver=solver, tol=1e-12, **OPTIONS)
    assert model.converged
    assert_allclose(values(model.coef), reference(table, "poisson", model.coef), atol=1e-3)


@pytest.mark.parametrize("loss", FAMILIES)
@pytest.mark.parametrize("alpha", [0.02, "cv"])
def test_a_lasso_equals_the_exact_one(loss, alpha, as_if_large):
    table, options = claims(loss), OPTIONS | {"loss": loss, "penalty": "lasso"}
    model = streamreg.fit(table, solver="minibatch", alpha=alpha, tol=1e-12, **options)
    exact = streamreg.fit(table, alpha=model.record.alpha, **options)
    assert model.record.alpha <= 0.02
    assert_allclose(model.predict(table), exact.predict(table), rtol=1e-4)


def test_levels_whose_rates_differ_widely():
    table = claims("poisson", 20_000, levels=1000, spread=1.5).with_columns(pl.col("y") + 1)
    model = streamreg.fit(table, target="y", features="g", loss="poisson", solver="batch")
    assert model.converged
    assert model.passes <= 25
    means = table.select(pl.col("y").mean().over("g"))["y"]
    assert_allclose(model.predict(table), means, rtol=1e-3)


@pytest.mark.parametrize("loss", FAMILIES)
def test_rare_ids_are_shrunk_in_any_unit(loss):
    table = claims(loss, 12_000, levels=3000)
    train, test, options = table[:9000], table[9000:], OPTIONS | {"loss": loss, "solver": "sgd"}
    small, large = (
        streamreg.fit(train.with_columns(pl.col("y") * unit), **options).predict(test) / unit
        for unit in (1, 1e9)
    )
    assert_allclose(small, large, rtol=1e-3)
    # Without the ids this would be their variance, 0.25.
    assert np.mean(np.log(small / test["mean"].to_numpy()) ** 2) < 0.18
