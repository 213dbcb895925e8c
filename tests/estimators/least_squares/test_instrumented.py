"""Two-stage least squares against its textbook formulas."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streamreg
from streamreg.errors import DataError, UsageError
from tests.tables import values
from tests.wages import wages

TABLE = (
    wages(150, 10)
    .with_columns(pl.col("x") + 50, dx=pl.col("d") * (pl.col("x") + 50), one=1.0)
    .with_columns(
        zx=pl.col("z") * pl.col("x"), **{f"i{k}": pl.col("industry") == f"i{k}" for k in (1, 2)}
    )
)
MODEL = {"target": "y", "features": "x", "endogenous": "d", "instruments": ["z", "q"]}


def textbook(exogenous, endogenous, instruments, se=None, cluster=()):
    """The weighted coefficients, their covariance and the least first-stage F."""
    root = np.sqrt(TABLE["w"].to_numpy())[:, None]
    own, d, z, y = (TABLE[n].to_numpy() * root for n in (exogenous, endogenous, instruments, ["y"]))
    x, z, rows = np.hstack([own, d]), np.hstack([own, z]), len(y)
    fitted = z @ np.linalg.lstsq(z, x)[0]
    beta, bread = np.linalg.lstsq(fitted, y)[0], np.linalg.inv(fitted.T @ fitted)
    errors, df = y - x @ beta, rows - x.shape[1]
    short, long = (np.linalg.lstsq(stage, d)[1] for stage in (own, z))
    f = min((short / long - 1) * (rows - z.shape[1]) / len(instruments))

    def meat(*columns):
        codes = TABLE.select(pl.struct(columns).rank("dense")).to_series().to_numpy() - 1
        sums = np.array([np.bincount(codes, score) for score in (fitted * errors).T])
        return sums @ sums.T * sums.shape[1] / (sums.shape[1] - 1) * (rows - 1) / df

    if not (se or cluster):
        return beta[:, 0], bread * np.sum(errors**2) / df, f
    middle = meat("w") if se else sum(map(meat, cluster)) - (len(cluster) - 1) * meat(*cluster)
    return beta[:, 0], bread @ middle @ bread, f


@pytest.mark.parametrize(
    "errors", [{}, {"se": "robust"}, {"cluster": ["firm"]}, {"cluster": ["worker", "year"]}]
)
@pytest.mark.parametrize(
    ("formula", "columns"),
    [
        ("y ~ x | d ~ z + q", (["one", "x"], ["d"], ["z", "q"])),
        ("y ~ x - 1 + [d ~ z]", (["x"], ["d"], ["z"])),
        ("y ~ x | d + d:x ~ z + z:x", (["one", "x"], ["d", "dx"], ["z", "zx"])),
        ("y ~ x | d:x ~ z:x", (["one", "x"], ["dx"], ["zx"])),
        ("y ~ 1 | d ~ z + industry", (["one"], ["d"], ["z", "i1", "i2"])),
        ("y ~ industry | d ~ z", (["one", "i1", "i2"], ["d"], ["z"])),
    ],
)
def test_equals_the_textbook(formula, columns, errors):
    model = streamreg.fit(TABLE, formula=formula, weights="w", **errors)
    beta, covariance, f = textbook(*columns, **errors)
    assert_allclose(values(model.coef), beta, rtol=1e-9)
    assert_allclose(model.covariance, covariance, rtol=1e-6)
    assert model.statistics["first_stage_f"] == pytest.approx(f)
    assert model.passes == 1 + bool(errors)
    expected = TABLE[columns[0] + columns[1]].to_numpy() @ beta
    assert_allclose(model.predict(TABLE.drop("z", "q")), expected, rtol=1e-7)


def test_a_saved_model_needs_no_instruments(tmp_path):
    gappy = TABLE.with_columns(z=pl.when(pl.col("w") > 0.3).then("z"))
    model = streamreg.fit(
        gappy, **MODEL, spline={"z": 3}, missing="mean", output=tmp_path / "m.json"
    )
    loaded = streamreg.load(tmp_path / "m.json")
    assert loaded.evaluate(TABLE["x", "d", "y"])["mse"] == pytest.approx(model.metrics["mse"])
    with pytest.raises(DataError, match="has instruments"):
        loaded.update(TABLE)


def test_weak_and_idle_instruments_get_notes():
    assert not streamreg.fit(TABLE, **MODEL).notes
    model = streamreg.fit(TABLE, **MODEL | {"instruments": ["w", "one"]})
    assert "give them: one." in model.notes[0]
    assert "weak for d" in model.notes[1]


@pytest.mark.parametrize(
    ("given", "error", "words"),
    [
        ({"instruments": None}, UsageError, "needs instruments"),
        ({"endogenous": None}, UsageError, "instruments has no effect"),
        ({"instruments": "x"}, UsageError, "both a feature and an instrument"),
        ({"instruments": "d"}, UsageError, "endogenous itself"),
        ({"loss": "poisson"}, UsageError, "needs loss: squared"),
        ({"instruments": "one"}, DataError, "Too few instruments"),
        ({"instruments": "z", "interact": "d*x"}, DataError, "Too few instruments"),
        ({"instruments": "i1", "absorb": "firm"}, DataError, "Too few instruments"),
    ],
)
def test_refusals(given, error, words):
    with pytest.raises(error, match=words):
        streamreg.fit(TABLE, **MODEL | given)


def test_an_instrument_that_is_unrelated_is_refused():
    table = {"y": [1, 4, 2, 8], "d": [0, 1, 0, 1], "z": [0, 0, 1, 1]}
    with pytest.raises(DataError, match="do not identify"):
        streamreg.fit(table, formula="y ~ 1 | d ~ z")
