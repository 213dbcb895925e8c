"""Results that others have published. The sources are listed with the reference data."""

import polars as pl
import pytest
from pytest import approx  # noqa: PT013

import streamreg

GRAVITY = "log(dist_km) | Origin + Destination + Product + Year"


@pytest.fixture
def fit(reference):
    return lambda name, **settings: streamreg.fit(reference / f"published/{name}.csv", **settings)


def only(values):
    (value,) = values.values()
    return value


def test_trade(fit):
    model = fit("trade", formula=f"log(Euros) ~ {GRAVITY}", cluster=["Origin", "Destination"])
    assert only(model.coef) == approx(-2.16988, abs=5e-6)
    assert only(model.std_error) == approx(0.171367, abs=5e-7)
    assert model.statistics["within_r2"] == approx(0.219322, abs=5e-7)


@pytest.mark.parametrize(
    ("cluster", "error"), [(["Origin", "Destination"], 0.130734), ("Product", 0.098294)]
)
def test_trade_by_poisson(fit, cluster, error):
    model = fit("trade", formula=f"Euros ~ {GRAVITY}", loss="poisson", cluster=cluster)
    assert only(model.coef) == approx(-1.52787, abs=5e-6)
    assert only(model.std_error) == approx(error, abs=5e-7)


@pytest.mark.parametrize(
    ("cluster", "error"), [(None, 0.02597821), ("firm", 0.06328129), (["firm", "year"], 0.06041290)]
)
def test_grunfeld(fit, cluster, error):
    model = fit("grunfeld", formula="inv ~ capital | firm + year", cluster=cluster)
    assert only(model.std_error) == approx(error, abs=5e-9)


def test_fulton(fit):
    model = fit("fulton", formula="qty ~ t | day | price ~ speed2 + wave2")
    assert model.coef == approx({"t": -7.56521, "price": -3400.91737}, abs=5e-6)
    assert model.std_error == approx({"t": 10.2108, "price": 1459.9898}, abs=5e-5)
    assert model.statistics["first_stage_f"] == approx(15.85533, abs=5e-6)


def test_card(fit):
    model = fit("card", target="lwage", features="exper", endogenous="educ", instruments="nearc4")
    assert [model.coef["educ"], model.coef["exper"]] == approx([0.2620434, 0.1119277], abs=1e-7)
    errors = [model.std_error["educ"], model.std_error["exper"]]
    assert errors == approx([0.0344996, 0.0147441], abs=1e-7)
    assert model.passes == 1


@pytest.mark.parametrize("number", range(1, 19))
def test_separated_rows_are_those_that_ppmlhdfe_marks(reference, number):
    table = pl.read_csv(
        reference / f"published/separation/{number:02}.csv", infer_schema_length=None
    )
    settings = {
        "target": "y",
        "loss": "poisson",
        "features": [name for name in table.columns if name.startswith("x")],
        "absorb": [name for name in table.columns if name.startswith("id")] or "one",
        "derive": {"one": "1"},
    }
    model = streamreg.fit(table, **settings)
    clean = streamreg.fit(table.filter(separated=0), **settings)
    assert model.converged
    assert model.statistics["separated"] == table["separated"].sum()
    assert (clean.statistics["separated"], clean.rows) == (0, model.rows)
    assert model.coef == approx(clean.coef, abs=1e-7)
