import numpy as np
import polars as pl
import pytest

import streamreg

OPTIONS = {"target": "won", "features": "x", "loss": "logistic"}


@pytest.mark.parametrize(
    ("first", "last", "spellings"),
    [
        ("churned", "stayed", ["churned", " churned "]),
        (0, 1, [0, "0", 0.0, "0.0", False]),
        (False, True, [False, "false", "False", 0]),
        (-1.5, 2.0, [-1.5, "-1.50"]),
    ],
)
def test_positive_chooses_the_class(table, first, last, spellings):
    table = table.with_columns(
        won=pl.Series([first, last]).gather(table["won"].eq("yes").cast(int))
    )
    usual = streamreg.fit(table, **OPTIONS)
    for positive in spellings:
        model = streamreg.fit(table, **OPTIONS, positive=positive)
        assert model.classes == usual.classes[::-1]
        assert f"won = {usual.classes[0]}" in model.summary()
        assert model.predict(table) == pytest.approx(1 - usual.predict(table))
    predicted, actual = model.predict(table) > 0.5, (table["won"] == first).to_numpy()
    assert model.evaluate(table)["recall"] == pytest.approx(np.mean(predicted[actual]))
    assert model.metrics["auc"] == pytest.approx(usual.metrics["auc"])


def test_positive_must_be_a_class(table):
    with pytest.raises(streamreg.DataError, match="'Yes', but the classes of 'won' are 'no' and"):
        streamreg.fit(table, **OPTIONS, positive="Yes")


@pytest.mark.parametrize("solver", ["exact", "sgd"])
@pytest.mark.parametrize("row", [0, 150, 1999])
def test_a_third_class_names_multinomial_wherever_it_comes(table, row, solver, tmp_path):
    table[row, "won"] = "maybe"
    table.write_csv(path := tmp_path / "trips.csv")
    with pytest.raises(streamreg.DataError, match="use loss: multinomial"):
        streamreg.fit(path, **OPTIONS, solver=solver, chunk_rows=100)


def test_only_a_classifier_has_classes(table):
    assert streamreg.fit(table, target="y", features="x").classes is None
