import polars as pl
import pytest

import streamreg
from tests.tables import assert_same_fit, trips

COLUMNS = ["x", "g", "z", "h", "y"]


@pytest.fixture
def shards():
    """They differ in means, sizes, levels and column order, and z is constant in the first."""
    first = trips(700, 1).filter(pl.col("g") != "a").with_columns(z=2.5).select(COLUMNS)
    second = trips(2100, 2).filter(pl.col("g") != "d").with_columns(pl.col("x") * 3 + 100)
    return first, second.select(COLUMNS[::-1]), pl.concat([first, second.select(COLUMNS)])


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"degree": 3},
        {"interact": ["x*g", "g*h", "z*h"]},
        {"intercept": False},
        {"weights": "z"},
        {"penalty": "ridge", "alpha": 0.1},
    ],
)
def test_equals_the_fit_on_the_union(shards, options, tmp_path):
    first, second, union = (streamreg.fit(part, target="y", **options) for part in shards)
    first.save(tmp_path / "first.json")
    before = first.coef
    assert_same_fit(streamreg.merge([tmp_path / "first.json", second]), union)
    assert_same_fit(first.update(shards[1]), union)
    assert streamreg.merge([first, second]).metrics == pytest.approx(union.metrics)
    assert first.coef == before


def test_updates_in_a_row(table, as_if_large):
    first, *others = table.iter_slices(300)
    model = streamreg.fit(first, target="y", features=["x", "g"], where="x > -100")
    for part in others:
        model = model.update(part, where="x > -100")
    assert_same_fit(model, streamreg.fit(table, target="y", features=["x", "g"]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"degree": 2}, "differ in degree and interact: model 1 has \\[\\], and model 2 has ..x.x"),
        ({"exclude": "h"}, "differ in features"),
        ({"penalty": "ridge", "alpha": 1}, "differ in penalty"),
        ({"solver": "batch"}, "model 2 cannot be combined"),
    ],
)
def test_different_models_are_refused(shards, options, message):
    with pytest.raises(streamreg.DataError, match=message):
        streamreg.merge(
            [streamreg.fit(shards[0], target="y"), streamreg.fit(shards[1], target="y", **options)]
        )


def test_the_same_rows_twice_are_refused(shards):
    first, second = (streamreg.fit(part, target="y") for part in shards[:2])
    again = streamreg.fit(shards[0], target="y", chunk_rows=50)
    for models in ([first, again], [streamreg.merge([first, second]), second]):
        with pytest.raises(streamreg.DataError, match="same rows"):
            streamreg.merge(models)


def test_the_same_rows_in_another_order_are_refused(shards):
    first = streamreg.fit(shards[2], target="y", interact=["x*g", "g*h"], degree=2)
    turned = shards[2].reverse().select(COLUMNS[::-1])
    second = streamreg.fit(turned, target="y", interact=["h*g", "g*x"], degree=2, chunk_rows=70)
    with pytest.raises(streamreg.DataError, match="same rows"):
        streamreg.merge([first, second])


def test_the_rows_of_an_update_are_refused_in_a_merge(shards):
    first, second = (streamreg.fit(part, target="y") for part in shards[:2])
    with pytest.raises(streamreg.DataError, match="same rows"):
        streamreg.merge([first.update(shards[1]), second])


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"x": [0, 1, 2]}, {"x": [0, 5, 9]}),
        ({"x": [0, 1, 9]}, {"x": [0, 5, 9]}),
        ({"x": [0, 1, 2], "z": [0, 5, 9]}, {"x": [0, 5, 9], "z": [0, 1, 2]}),
        ({"x": [0, 1, 2], "z": [0, 1, 3]}, {"x": [0, 1, 2], "z": [3, 1, 0]}),
        ({"g": [*"aab"]}, {"g": [*"abb"]}),
    ],
)
def test_other_rows_with_the_same_constant_target_are_merged(first, second):
    tables = ({**columns, "y": [0, 0, 0]} for columns in (first, second))
    models = (streamreg.fit(table, target="y", features=[*first]) for table in tables)
    assert streamreg.merge(models).rows == 6


def test_a_model_with_a_condition_needs_one_for_an_update(table):
    model = streamreg.fit(table[:900], target="y", features="x", where="firm < 20")
    whole = streamreg.merge([streamreg.fit(table[:50], target="y", features="x"), model])
    for filtered in (model, whole):
        with pytest.raises(streamreg.UsageError, match=r'where firm < 20\..*"true"'):
            filtered.update(table[900:])
    updated = model.update(table[900:], where="true")
    assert updated.rows == model.rows + 1100
    assert updated.update(table[:5]).rows == updated.rows + 5


def test_shards_that_differ_only_in_labels_or_pairing_are_merged():
    x, y = [1, 2, 3, 4], [1, 3, 2, 5]
    tables = [
        {"x": x, "g": [g] * 4, "y": values} for g, values in [("a", y), ("b", y), ("a", y[::-1])]
    ]
    assert streamreg.merge(streamreg.fit(table, target="y") for table in tables).rows == 12


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"se": "robust"}, "robust or clustered errors"),
        ({"cluster": "h"}, "robust or clustered errors"),
        ({"penalty": "lasso"}, "alpha: cv"),
        ({"missing": "mean"}, "missing: mean"),
        ({"loss": "huber"}, "not an exact least-squares fit"),
    ],
)
def test_what_cannot_be_combined_exactly_is_refused(shards, options, reason):
    first, second = (streamreg.fit(part, target="y", **options) for part in shards[:2])
    for combine in (lambda: first.update(shards[1]), lambda: streamreg.merge([first, second])):
        with pytest.raises(streamreg.DataError, match=f"cannot be combined.*{reason}"):
            combine()


def test_an_update_may_be_mostly_gaps(table):
    model = streamreg.fit(table, target="y", features="x").update(
        {"x": [1.0, None, None], "y": [1, 2, 3]}
    )
    assert (model.rows, model.rows_skipped) == (2001, 2)


def test_a_model_with_a_holdout_learns_every_new_row(table):
    options = {"target": "y", "features": ["x", "g"]}
    first, later = table[:200], table[200:]
    model = streamreg.fit(first, holdout_where="z > 12", **options)
    assert model.holdout_rows
    expected = streamreg.fit(first.filter(first["z"] <= 12).vstack(later), **options)
    for joined in (model.update(later), streamreg.merge([model, streamreg.fit(later, **options)])):
        assert joined.coef == pytest.approx(expected.coef)
        assert (joined.holdout_metrics, joined.holdout_rows) == (None, 0)
        assert "holdout's figures" in joined.notes[-1]
        assert joined.settings == expected.settings
