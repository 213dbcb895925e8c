"""XᵀX is summed before the search for gaps, and must not count rows that are then dropped."""

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose

import streamreg
from streamreg.passes.accumulators.statistics import Tally
from streamreg.terms.rows import Rows


@pytest.mark.parametrize(
    ("column", "gap"), [("x", np.nan), ("x", None), ("y", np.nan), ("w", 0.0), ("g", None)]
)
def test_dropped_rows_count_for_nothing(column, gap, monkeypatch):
    monkeypatch.setattr("streamreg.estimators.least_squares.fit._SMALL_ROWS", 0)
    x, y, w = np.random.default_rng(0).uniform(1, 2, (3, 900))
    dropped = pl.Series(np.isin(np.arange(900), [*range(40), 700]))
    table = pl.DataFrame({"x": x, "y": x + y, "w": w, "g": ["a", "b", "c"] * 300})
    table = table.with_columns(x=pl.when(dropped).then(1e15).otherwise("x"))
    table = table.with_columns(pl.when(dropped).then(gap).otherwise(column).alias(column))
    options = {"target": "y", "weights": "w", "chunk_rows": 300, "missing": "drop"}
    model = streamreg.fit(table, **options)
    expected = streamreg.fit(table.filter(~dropped), precision="high", **options)
    assert (model.rows, model.passes) == (859, 1)
    assert_allclose([*model.coef.values()], [*expected.coef.values()], 1e-11)
    assert_allclose(model.record.sd, expected.record.sd, 1e-13)


@pytest.mark.parametrize("scale", [1e-200, 1.0, 1e200])
def test_the_logs_of_extreme_weights(scale):
    weights = scale * np.random.default_rng(0).uniform(1, 9, 100)
    (tally := Tally()).update(Rows.of(np.ones((1, 100)), np.ones((0, 100)), weights, np.ones(100)))
    assert tally.log_weight == pytest.approx(np.log(weights).sum(), rel=1e-14)
