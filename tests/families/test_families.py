import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

import streamreg
from streamreg.families import family_named
from streamreg.kernels.compiler import kernel
from streamreg.kernels.formulas import Formula, call_formula
from streamreg.settings.losses import LOSSES, Loss
from tests.families.poisson import Poisson
from tests.tables import matrix, values


@kernel
def _by_address(address, parameter, score, y):
    return call_formula(address, parameter, score, y)


@pytest.mark.parametrize("name", LOSSES)
def test_a_family_agrees_with_itself(name):
    family, rng = family_named(name, 0.7), np.random.default_rng(0)
    score, weights = rng.normal(0, 2, 200), rng.uniform(1, 2, 200)
    y = rng.integers(0, 2, 200).astype(float)
    here, above, below = (family.evaluate(score + h, y, weights) for h in (0, 1e-6, -1e-6))
    np.testing.assert_allclose((above - below)[:2] / 2e-6, here[1:], atol=1e-7)
    np.testing.assert_allclose(family.link(family.respond(score)), score)
    errors = family.errors.rows(0.7, score, y, weights)
    np.testing.assert_allclose(errors[0], weights * family.respond(score))
    assert family.cost_sum(score, y, weights) == pytest.approx(here[0].sum())
    assert family.error_sums(score, y, weights) == pytest.approx(errors[1:].sum(axis=1))
    for formula, expected in ((family.derivatives, here), (family.errors, errors)):
        one = _by_address(formula.address, 0.7, score[0], y[0])
        assert one == pytest.approx(expected[:, 0] / weights[0])
    assert {family.ranked_by, *family.headline} <= {*family.figures(np.ones(3), 0.5, 1.0)}


def test_a_loss_that_is_not_in_the_table_is_refused(table, tmp_path):
    with pytest.raises(streamreg.UsageError, match=r"loss cannot be 'hubr'\. Use squared.*huber"):
        streamreg.fit(table, target="y", loss="hubr")
    path = tmp_path / "model.json"
    streamreg.fit(table, target="y").save(path)
    path.write_text(path.read_text().replace('"squared"', '"hinge"'))
    with pytest.raises(streamreg.DataError, match="There is no loss 'hinge'"):
        streamreg.load(path)


@pytest.fixture
def counts(monkeypatch):
    """Data for a new loss, and its line in the table."""
    line = Loss("tests.families.poisson:Poisson", standard_errors=True)
    monkeypatch.setitem(LOSSES, "counts", line)
    rng = np.random.default_rng(0)
    x, g = rng.normal(5, 2, 5000), rng.integers(0, 3, 5000)
    y = rng.poisson(np.exp(0.3 * x - 0.5 * g))
    return pl.DataFrame({"x": x, "g": np.array(list("abc"))[g], "y": y})


def glm(table, model, **fitting):
    x = matrix(table, model.coef)
    return sm.GLM(table["y"].to_numpy(), x, sm.families.Poisson()).fit(tol=1e-13, **fitting)


@pytest.mark.usefixtures("as_if_large")
def test_a_new_loss_works_with_newtons_method(counts, tmp_path):
    model = streamreg.fit(counts, target="y", loss="counts")
    expected = glm(counts, model)
    np.testing.assert_allclose(values(model.coef), expected.params, rtol=1e-8)
    np.testing.assert_allclose(values(model.std_error), expected.bse, rtol=1e-6)
    robust = streamreg.fit(counts, target="y", loss="counts", se="robust")
    errors = glm(counts, model, cov_type="HC0").bse * np.sqrt(5000 / 4996)
    np.testing.assert_allclose(values(robust.std_error), errors, rtol=1e-6)

    model.save(tmp_path / "model.json")
    model = streamreg.load(tmp_path / "model.json")
    np.testing.assert_allclose(model.predict(counts), expected.fittedvalues, rtol=1e-8)
    metrics = model.evaluate(counts)
    assert metrics["deviance"] == pytest.approx(expected.deviance / 5000)
    assert metrics["mae"] == pytest.approx(np.abs(expected.resid_response).mean())
    streamreg.write_report(model, counts, tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in ("Poisson regression of y", "deviance", "change in log rate", "Residuals against"):
        assert text in page


@pytest.mark.parametrize("solver", ["batch", "minibatch", "sgd"])
@pytest.mark.usefixtures("as_if_large")
def test_a_new_loss_works_with_descent(counts, solver):
    model = streamreg.fit(counts, target="y", loss="counts", solver=solver)
    assert model.converged
    assert model.metrics["deviance"] == pytest.approx(glm(counts, model).deviance / 5000, rel=1e-4)


@Formula
def _gamma(parameter, score, y):
    ratio = y * np.exp(-score)
    return ratio - np.log(ratio) - 1.0, 1.0 - ratio, 1.0


class Gamma(Poisson, frozen=True):
    derivatives = _gamma
    has_dispersion = True
    limits = ()


@pytest.mark.usefixtures("as_if_large")
def test_a_new_loss_may_have_a_dispersion(counts, monkeypatch):
    monkeypatch.setitem(LOSSES, "amounts", Loss(f"{__name__}:Gamma", standard_errors=True))
    table = counts.with_columns(pl.col("y") + 0.5)
    model = streamreg.fit(table, target="y", loss="amounts")
    family = sm.families.Gamma(sm.families.links.Log())
    expected = sm.GLM(table["y"].to_numpy(), matrix(table, model.coef), family).fit(tol=1e-13)
    assert model.statistics["dispersion"] == pytest.approx(expected.scale)
    np.testing.assert_allclose(values(model.coef), expected.params, rtol=1e-7)
    np.testing.assert_allclose(values(model.std_error), expected.bse, rtol=1e-6)


def test_a_new_loss_refuses_targets_outside_its_range(counts):
    with pytest.raises(streamreg.DataError, match="at least 0"):
        streamreg.fit(counts.with_columns(pl.col("y") - 1), target="y", loss="counts")
