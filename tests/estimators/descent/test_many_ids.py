import polars as pl

import streamreg


def test_shrunk_levels_may_tell_the_classes_apart():
    row = pl.int_range(6000)
    table = pl.select(id=(row // 2).cast(pl.String), y=row // 2 % 2)
    table = table.with_columns(sign=pl.col("y").cast(pl.String))
    model = streamreg.fit(
        table, target="y", loss="logistic", solver="sgd", holdout=0.2, features=["id", "sign"]
    )
    assert model.metrics["accuracy"] == 1
    assert model.rows + model.holdout_rows == 6000
