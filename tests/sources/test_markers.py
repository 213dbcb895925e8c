import sqlite3
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streamreg

MARKERS = ["-999", "-999.9", "unknown"]
DIRTY = pl.DataFrame(
    {
        "x": [1, 2, -999, 4, 5, 7, 8, 9],
        "g": ["a", "b", "a", " unknown", "b", "a", None, "b"],
        "y": [3.0, 1.0, 4.0, 1.0, 5.0, 9.0, 2.0, 6.0],
    }
)
CLEAN = DIRTY[[0, 1, 4, 5, 7]]


@pytest.mark.parametrize("form", ["parquet", "ipc", "polars", "lazy", "pandas", "enum", "sqlite"])
def test_na_values_mean_the_same_in_every_format(form, tmp_path):
    path, more = tmp_path / f"data.{form}", {}
    data = {
        "polars": DIRTY,
        "lazy": DIRTY.lazy(),
        "pandas": DIRTY.to_pandas().astype({"g": "category"}),
        "enum": DIRTY.cast({"g": pl.Enum(["a", "b", " unknown"])}),
    }.get(form, path)
    if form == "sqlite":
        with sqlite3.connect(path) as connection:
            DIRTY.to_pandas().to_sql("t", connection, index=False)
        connection.close()
        data, more = f"sqlite:///{path}", {"query": "SELECT * FROM t"}
    elif data is path:
        getattr(DIRTY, f"write_{form}")(path)
    model = streamreg.fit(data, target="y", na_values=MARKERS, **more)
    assert model.coef == pytest.approx(streamreg.fit(CLEAN, target="y").coef)


@pytest.mark.parametrize(
    "x",
    [
        np.array([1, -999.9], np.float32),
        np.array([1, -999], np.int16),
        [Decimal("1.0"), Decimal("-999.9")],
        pd.Series([1, -999], dtype="Int64"),
    ],
)
def test_a_model_of_a_csv_file_keeps_its_markers_on_typed_data(x, tmp_path):
    DIRTY.write_csv(tmp_path / "data.csv")
    model = streamreg.fit(tmp_path / "data.csv", target="y", features="x", na_values=MARKERS)
    assert np.isnan(model.predict({"x": x})).tolist() == [False, True]
    assert x[1] < -998  # The caller's column is not written to.


def test_a_number_that_serves_as_a_label_can_be_a_marker():
    found = streamreg.describe(DIRTY, categorical="x", na_values=MARKERS)
    assert found["missing"].to_list() == [1, 2, 0]
