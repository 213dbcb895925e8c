import datetime as dt
import decimal

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import streamreg
from streamreg import DataError, UsageError
from tests.tables import assert_same_fit, least_squares, values


def forms(table, folder):
    table.write_csv(folder / "data.csv")
    table.write_parquet(folder / "data.parquet", row_group_size=300)
    table.write_ndjson(folder / "data.ndjson")
    table.write_ipc(folder / "data.arrow")
    arrays = {name: column.to_numpy() for name, column in table.to_dict().items()}
    tables = [table, table.lazy(), table.to_arrow(), table.to_pandas(), arrays]
    return [*folder.glob("data.*"), *tables, table.iter_slices(450)]


def test_every_form_of_data_gives_one_fit(table, tmp_path):
    options = {"target": "y", "exclude": "won", "categorical": "firm", "holdout": 0.2}
    first, *others = (streamreg.fit(data, **options) for data in forms(table, tmp_path))
    for model in others:
        assert_same_fit(model, first)
        assert model.holdout_metrics == pytest.approx(first.holdout_metrics, rel=1e-10)


def test_a_boolean_has_the_same_labels_in_every_form(table, tmp_path):
    table = table.select("x", big=pl.col("z") > 5, won=pl.col("won") == "yes")
    options = {"target": "won", "loss": "logistic", "categorical": "big"}
    model = streamreg.fit(table, **options)
    assert "big=true" in model.coef
    for data in forms(table, tmp_path):
        assert model.evaluate(data) == pytest.approx(model.metrics)


def test_columns_are_matched_by_name(table, tmp_path):
    model = streamreg.fit(
        table, target="y", features=["x", "g", "z"], derive={"r": "x / z"}, interact="r*g"
    )
    for data in forms(table.select("z", "g", pl.col("x").alias("X")), tmp_path):
        assert_allclose(model.predict(data), model.predict(table), rtol=1e-12)


def test_default_features(table):
    table = table.select("x", "z", "w", "firm", price=(pl.col("y") / 10).exp())
    derive = {"scaled": "2 * price", "y": "ln(scaled)", "square": "x * x"}
    derive |= {"leak": "y * x", "other_leak": "sqrt(price)"}
    model = streamreg.fit(table, target="y", derive=derive, weights="w", cluster="firm")
    assert list(model.coef) == ["(intercept)", "x", "z", "square"]


def test_levels_appear_anywhere():
    table = pl.DataFrame({"g": list("bcbcbcacac"), "y": [1.0, 2, 1.5, 2, 1, 3, 7, 2, 8, 2]})
    model = streamreg.fit(table, target="y", chunk_rows=4)
    assert model.coef == pytest.approx({"(intercept)": 7.5, "g=b": 3.5 / 3 - 7.5, "g=c": -5.3})
    assert "g=a" in streamreg.fit(table, target="y", reference={"g": "c"}).coef
    with pytest.raises(DataError, match="'z' is not a level of 'g'"):
        streamreg.fit(table, target="y", reference={"g": "z"})


def test_labels_are_trimmed_normalized_and_sorted_as_numbers():
    y = np.arange(6.0)
    text = [" café", "cafe\u0301", "café ", "a b", "a\u00a0b", ""]
    model = streamreg.fit({"g": text, "y": y}, target="y")
    assert (list(model.coef), model.missing) == (["(intercept)", "g=café"], {"g": 1})
    model = streamreg.fit({"n": [10.0, 2, 2, 10, 1.5, -0.0], "y": y}, target="y", categorical="n")
    assert list(model.coef) == ["(intercept)", "n=1.5", "n=2", "n=10"]
    assert model.predict({"n": [10, 2, 0]}) == pytest.approx([1.5, 1.5, 5])


def test_unseen_levels(table, caplog):
    options = {"target": "y", "features": ["x", "g"], "interact": "x*g"}
    new = pl.DataFrame({"x": [4.0, 4.0, None], "g": ["new", None, "a"]})
    model = streamreg.fit(table, **options)
    with caplog.at_level("INFO", "streamreg"):
        assert np.isnan(model.predict(new)).all()
    assert "3 rows: missing values (g 1, x 1); levels unseen in training (g 1)" in caplog.text
    average = model.predict(table.with_columns(x=4.0)).mean()
    assert_allclose(model.predict(new, unseen="average"), [average, np.nan, np.nan])
    assert streamreg.fit(table, unseen="average", **options).predict(new)[0] == pytest.approx(
        average
    )
    result = model.evaluate(table.with_columns(pl.col("g").replace("a", "new")))
    assert (result.rows, result.rows_skipped) == (
        (table["g"] != "a").sum(),
        (table["g"] == "a").sum(),
    )


def test_an_identifier_is_refused_unless_named(table):
    table = table.head(200).select("x", "y", code=pl.format("id{}", pl.int_range(pl.len()) % 190))
    with pytest.raises(DataError, match=r"'code' has 190 different values.*exclude.*categorical"):
        streamreg.fit(table, target="y")
    assert len(streamreg.fit(table, target="y", categorical="code").coef) == 191


def test_dates_durations_and_decimals(tmp_path):
    moments = [
        dt.datetime(2024, 3, 9, 6, tzinfo=dt.UTC) + dt.timedelta(hours=7 * n) for n in range(9)
    ]
    days = np.array([moment.timestamp() / 86_400 for moment in moments])
    zoned = pl.Series(moments).dt.convert_time_zone("America/New_York")
    pl.DataFrame({"t": zoned, "y": days}).write_csv(tmp_path / "data.csv")
    columns = [zoned, zoned.dt.cast_time_unit("ns"), pl.Series(moments).dt.replace_time_zone(None)]
    for data in [tmp_path / "data.csv", *(pl.DataFrame({"t": t, "y": days}) for t in columns)]:
        assert streamreg.fit(data, target="y").coef == pytest.approx(
            {"(intercept)": 0, "t": 1}, abs=1e-7
        )
    others = {
        "date": (pa.array([dt.date(1970, 1, 1 + n) for n in range(4)]), 1),
        "duration": (pa.array([dt.timedelta(minutes=n) for n in range(4)]), 1 / 60),
        "decimal": (pa.array([decimal.Decimal(n) / 4 for n in range(4)]), 4),
        "half": (pa.array(np.arange(4, dtype=np.float16)), 1),
        "small": (pa.array(np.arange(4, dtype=np.uint8)), 1),
    }
    for name, (column, slope) in others.items():
        model = streamreg.fit(pa.table({name: column, "y": [0, 1, 2, 3]}), target="y")
        assert model.coef == pytest.approx({"(intercept)": 0, name: slope})


class TestMissing:
    @pytest.fixture
    def gappy(self, table):
        row = pl.int_range(pl.len())
        gaps = {"x": row % 10 == 3, "g": row % 20 == 3, "y": row % 100 == 7}
        return table.select(
            *(pl.when(~gap).then(name).alias(name) for name, gap in gaps.items()), "z"
        )

    def test_rows_are_skipped_and_counted(self, gappy):
        model = streamreg.fit(gappy, target="y", chunk_rows=64)
        assert (model.rows_skipped, model.missing) == (220, {"x": 200, "g": 100, "y": 20})
        assert_same_fit(model, streamreg.fit(gappy.drop_nulls(), target="y"))
        assert "Skipped 220 rows; missing values: x 200, g 100, y 20." in model.summary()

    def test_error(self, gappy):
        with pytest.raises(DataError, match="row 4, column 'x': the value is missing"):
            streamreg.fit(gappy, target="y", missing="error")

    def test_mean(self, gappy):
        model, labelled = streamreg.fit(gappy, target="y", missing="mean"), gappy.drop_nulls("y")
        filled = labelled.with_columns(
            pl.col("x").fill_null(strategy="mean"), pl.col("g").fill_null("(missing)")
        )
        expected = least_squares(filled, model)
        assert_allclose(values(model.coef), expected.params, rtol=1e-10)
        assert_allclose(model.predict(labelled), expected.fittedvalues, rtol=1e-9)

    def test_losing_most_rows_is_an_error_unless_asked_for(self, table):
        table = table.select("x", "y", rare=pl.when(pl.col("g") == "a").then("z"))
        with pytest.raises(DataError, match=r"rows have a missing value \(rare 1,\d+\)"):
            streamreg.fit(table, target="y")
        assert streamreg.fit(table, target="y", missing="drop").rows == table["rare"].count()


def test_where_applies_only_to_its_own_command(table):
    model = streamreg.fit(table, target="y", features="x", where="g <> 'a' and Z < 9")
    chosen = table.filter((pl.col("g") != "a") & (pl.col("z") < 9))
    assert_same_fit(model, streamreg.fit(chosen, target="y", features="x"))
    assert len(model.predict(table.select("x"))) == model.evaluate(table).rows == len(table)
    assert len(model.predict(table, where="g = 'a'")) == (table["g"] == "a").sum()


@pytest.mark.parametrize(
    ("sql", "expected"),
    [
        ("a / b", [0.5, 0.5, 100]),
        ("a * a", [1, 4, 10_000]),
        ('"unit price" + 1.5', [2.5, 3.5, 4.5]),
        ("end - a", [4, 4, -93]),
        ("extract(month from day) + month", [1, 2, 3]),
        ("case when note in ('it''s; --', 'select') then 1 else 0 end", [1, 1, 0]),
        ("coalesce(sqrt(b - 2), 7)", [0, 2**0.5, 7]),
        ("case when (b - 1) / (b - 1) > 0 or ln(b - 2) > 5 then 1 else 0 end", [1, 1, 0]),
        ("(day - date '2024-01-01') / 86400", [0, 31, 60]),
        ("day >= date '2024-02-01'", [0, 1, 1]),
        ("coalesce(nullif(b, 4), -1)::double", [2, -1, 1]),
    ],
)
def test_expressions(sql, expected):
    table = pl.DataFrame(
        {
            "a": pl.Series([1, 2, 100], dtype=pl.Int8),
            "b": [2, 4, 1],
            "unit price": [1, 2, 3],
            "end": [5, 6, 7],
            "month": [0, 0, 0],
            "day": [dt.date(2024, month, 1) for month in (1, 2, 3)],
            "note": ["it's; --", "select", "x"],
            "y": np.array(expected, float),
        }
    )
    model = streamreg.fit(table, target="y", features="d", derive={"d": sql})
    assert model.coef == pytest.approx({"(intercept)": 0, "d": 1})


@pytest.mark.parametrize(
    "sql",
    [
        "x - avg(x)",
        "sum(x) over ()",
        '"sum"(x)',
        "(select max(a) from read_csv('other.csv'))",
        "x in (select 1)",
        "x) from self union all select (1",
        "x /* ) */",
        "random()",
        "current_date",
        "x +",
        "",
    ],
)
def test_an_expression_sees_only_its_row(table, sql, tmp_path):
    with pytest.raises(UsageError):
        streamreg.fit(table, target="y", features="d", derive={"d": sql})
    streamreg.fit(
        table, target="y", features="d", derive={"d": "x * 2"}, output=tmp_path / "m.json"
    )
    edited = (tmp_path / "m.json").read_text().replace("x * 2", sql.replace('"', '\\"'))
    (tmp_path / "m.json").write_text(edited)
    with pytest.raises(UsageError):
        streamreg.load(tmp_path / "m.json").predict(table)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"features": "frim"}, DataError, "no column 'frim'. Did you mean 'firm'"),
        (
            {"features": "x", "where": "frim > 1"},
            DataError,
            "no column 'frim'.*Did you mean 'firm'",
        ),
        ({"features": "x", "where": "x + 1"}, UsageError, "true or false"),
        ({"features": "x", "where": "x > 1000"}, DataError, "no rows left after where"),
        ({"features": ["x", "y"]}, UsageError, "cannot be a feature too"),
        ({"target": "g"}, DataError, "holds text"),
        ({"derive": {"x": "z"}}, UsageError, "is a column already"),
        ({"derive": {"d": "ln(firm)"}}, DataError, r"row \d+, column 'd': -inf is infinite"),
        ({"derive": {"v": "w - 1"}, "weights": "v"}, DataError, "column 'v'.*is negative"),
        ({"where": "cast(firm as text) <> '1'"}, UsageError, "Cast 'firm' to BIGINT first"),
        (
            {"derive": {"id": "firm + 1e18"}, "where": "id % 5 = 0"},
            DataError,
            "every digit of 'id'",
        ),
        ({"separator": ";"}, UsageError, "separator has no effect"),
    ],
)
def test_bad_requests(table, options, error, message):
    with pytest.raises(error, match=message):
        streamreg.fit(table, **{"target": "y"} | options)


def test_rows_of_weight_zero_count_for_nothing(table):
    table = table.with_columns(w=pl.col("w").floor())
    model = streamreg.fit(table, target="y", features=["x", "g"], weights="w")
    expected = least_squares(table.filter(pl.col("w") > 0), model)
    assert_allclose(values(model.std_error), expected.bse, rtol=1e-10)
    assert model.statistics["log_likelihood"] == pytest.approx(expected.llf)
    assert model.notes == [f"Left out {len(table) - model.rows} rows of weight zero."]
