"""Which columns become terms, and which level is a category's reference."""

import pandas as pd
import pytest

import streamreg

UNUSED = [{"categorical": "h"}, {"reference": {"h": "u"}}]


@pytest.mark.parametrize("options", UNUSED, ids=str)
@pytest.mark.parametrize("columns", [{"features": ["x", "g"]}, {"exclude": ["h", "won"]}], ids=str)
def test_a_setting_for_a_column_that_no_term_uses_is_refused(table, columns, options):
    with pytest.raises(streamreg.UsageError, match=r"'h'.*no term"):
        streamreg.fit(table, target="y", **columns, **options)
    with pytest.raises(streamreg.UsageError, match=r"'h'.*no term"):
        streamreg.OnlineRegressor(target="y", **columns, **options).learn_many(table)


def test_a_column_that_only_a_product_uses_is_used(table):
    model = streamreg.fit(
        table, target="y", features="x", interact="x*h", categorical="h", reference={"h": "v"}
    )
    assert list(model.coef) == ["(intercept)", "x", "x*h=u", "x*h=w"]


@pytest.fixture(params=["memory", "parquet"])
def sizes(request, tmp_path):
    """Gives the same rows, with their levels in the order that is asked for."""

    def ordered(*levels):
        size = pd.Categorical(["large", "medium", "small"] * 2, levels, ordered=True)
        frame = pd.DataFrame({"size": size, "y": [7, 3, 1, 9, 5, 3]})
        frame.to_parquet(path := tmp_path / "sizes.parquet")
        return frame if request.param == "memory" else path

    return ordered


def test_the_first_level_of_an_ordered_categorical_is_its_reference(sizes, tmp_path):
    data = sizes("small", "medium", "large")
    model = streamreg.fit(data, target="y", output=tmp_path / "model.json")
    assert model.coef == pytest.approx({"(intercept)": 2, "size=medium": 2, "size=large": 6})
    assert streamreg.load(tmp_path / "model.json").coef == model.coef
    chosen = streamreg.fit(data, target="y", reference={"size": "medium"})
    assert chosen.coef["(intercept)"] == pytest.approx(4)


def test_a_first_level_without_rows_gives_way_to_the_first_when_sorted(sizes):
    model = streamreg.fit(sizes("tiny", "small", "medium", "large"), target="y")
    assert model.coef == pytest.approx({"(intercept)": 8, "size=medium": -4, "size=small": -6})
    assert model.dropped == []
