"""Newton's method takes few passes, also where a quadratic is a poor model of the cost."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streamreg
from streamreg.estimators.objective import Objective
from tests.tables import assert_same_fit, matrix, values

ROWS = 20_000
pytestmark = pytest.mark.usefixtures("as_if_large")


def awkward(rare_levels=0, wild_x=(), wild_y=()):
    """The rare levels have three rows on average. The wild values are in the first rows."""
    rng = np.random.default_rng(0)
    x, g = rng.normal(size=ROWS), rng.integers(0, 5, ROWS)
    g[: 3 * rare_levels] = 5 + rng.integers(0, rare_levels or 1, 3 * rare_levels)
    effect = rng.normal(size=g.max() + 1)[g]
    y, amount = 2 * x + 10 * effect + rng.standard_t(3, ROWS), rng.gamma(1, np.exp(x + effect))
    x[: len(wild_x)], y[: len(wild_y)] = wild_x, wild_y
    return pl.DataFrame({"x": x, "g": g.astype(str), "y": y, "amount": amount})


def assert_at_minimum(table, model, slopes):
    """The gradient is nothing beside the sizes of the rows' parts of it."""
    x = matrix(table, model.coef)
    assert model.converged
    assert (np.abs(slopes @ x) < 1e-7 * (1 + np.abs(slopes) @ np.abs(x))).all()


@pytest.mark.parametrize(
    "trouble",
    [{"rare_levels": 20}, {"rare_levels": 100}, {"wild_x": [1e6]}, {"wild_x": [1e9, -1e5]}],
)
def test_huber_does_not_crawl(trouble):
    table = awkward(**trouble)
    model = streamreg.fit(table, target="y", features=["x", "g"], loss="huber")
    threshold = model.record.predictor.loss.parameter
    errors = model.predict(table) - table["y"].to_numpy()
    assert_at_minimum(table, model, errors.clip(-threshold, threshold))
    assert model.passes <= 6


def test_a_wild_target_counts_as_any_other_outlier():
    options = {"target": "y", "features": ["x", "g"], "loss": "huber", "huber_delta": 1.0}
    wild, mild = (streamreg.fit(awkward(wild_y=[y]), **options) for y in (1e9, 1e3))
    assert_allclose(values(wild.coef), values(mild.coef), rtol=1e-6)
    assert wild.passes <= 6


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
@pytest.mark.parametrize("trouble", [{"rare_levels": 100}, {"wild_x": [1e3]}, {"wild_x": [1e6]}])
def test_a_prediction_that_overflows_is_overcome(loss, trouble):
    table = awkward(**trouble)
    model = streamreg.fit(table, target="amount", features=["x", "g"], loss=loss)
    mean, y = model.predict(table), table["amount"].to_numpy()
    assert_at_minimum(table, model, 1 - y / mean if loss == "gamma" else mean - y)
    assert np.isfinite(values(model.std_error)).all()
    assert model.passes <= 11


def test_a_costly_hessian_is_summed_once(monkeypatch):
    table, options = awkward(), {"target": "amount", "features": ["x", "g"], "loss": "tweedie"}
    usual, curved, point = streamreg.fit(table, **options), [], Objective.point

    def watched(objective, theta, sums, **kind):
        if sums.metrics.rows == ROWS:
            curved.append(kind.get("curved", False))
        return point(objective, theta, sums, **kind)

    monkeypatch.setattr(Objective, "hessian_price", 10.0)
    monkeypatch.setattr(Objective, "point", watched)
    assert_same_fit(streamreg.fit(table, **options), usual, digits=7)
    assert curved == [False] * (len(curved) - 1) + [True]
    assert 2 < len(curved) <= 9
