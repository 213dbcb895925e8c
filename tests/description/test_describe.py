import datetime as dt
import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import streamreg
from streamreg.cli import main
from streamreg.errors import DataError, UsageError

rng = np.random.default_rng(0)


def described(data, **values):
    return {row["column"]: row for row in streamreg.describe(data, **values).to_dicts()}


def test_flights_against_polars(flights_table):
    table = flights_table[:60_000].drop("time_hour")
    found = described(table, target="arr_delay")
    assert list(found) == table.columns
    for column in table:
        row, present = found[column.name], column.drop_nulls()
        assert (row["rows"], row["missing"]) == (len(table), column.null_count())
        assert (row["levels"], row["estimated"]) == (present.n_unique(), False)
        assert row["commonest"] == str(present.mode().min())
        assert row["commonest_rows"] == present.unique_counts().max()
        if column.dtype.is_numeric():
            figures = [column.mean(), column.std(), column.min(), column.max()]
            assert [row[name] for name in ("mean", "sd", "min", "max")] == pytest.approx(figures)
    delay = pl.col("arr_delay")
    pearson = table.drop_nulls(["dep_time", "arr_delay"]).select(pl.corr("dep_time", delay)).item()
    assert found["dep_time"]["correlation"] == pytest.approx(pearson, rel=1e-10)
    ratio = table.drop_nulls("arr_delay").select(pl.corr(delay.mean().over("dest"), delay)).item()
    assert found["dest"]["correlation"] == pytest.approx(ratio, rel=1e-10)
    assert found["year"]["correlation"] is None


@settings(max_examples=40)
@given(
    values=st.lists(
        st.none() | st.sampled_from([0.0, -0.0, np.nan, np.inf, 1.0]) | st.floats(-1e6, 1e6),
        min_size=1,
    ),
    chunk_rows=st.integers(1, 9),
)
def test_any_numbers_against_numpy(values, chunk_rows):
    column = pl.Series("x", values, pl.Float64)
    row = described([column[:3].to_frame(), column[3:].to_frame()], chunk_rows=chunk_rows)["x"]
    x = column.to_numpy()
    finite = x[np.isfinite(x)]
    assert (row["missing"], row["levels"]) == (np.isnan(x).sum(), len(np.unique(finite)))
    assert ("infinite" in (row["notes"] or "")) == np.isinf(x).any()
    if len(finite) > 1:
        assert (row["min"], row["max"]) == (finite.min(), finite.max())
        expected = [finite.mean(), finite.std(ddof=1)]
        assert [row["mean"], row["sd"]] == pytest.approx(expected, abs=1e-8)


def test_a_large_mean_costs_no_digits():
    x = 1e12 + rng.integers(0, 8, 10_000) / 8
    assert described({"x": x})["x"]["sd"] == pytest.approx((x - 1e12).std(ddof=1), rel=1e-5)


@pytest.fixture(scope="module")
def large():
    ids = rng.integers(0, 60_000, 150_000)
    return pl.DataFrame(
        {
            "user": "u" + pl.Series(np.where(ids % 10 == 0, 7, ids)).cast(pl.String),
            "x": np.where(ids % 20 == 1, -999, rng.normal(size=len(ids))),
            "row": np.arange(len(ids)),
            "shop": pl.Series(ids % 9000).cast(pl.String),
        }
    ).with_columns(pl.when(pl.col("row") % 7 > 0).then("user"))


def test_many_levels_are_estimated(large):
    found = described(large)
    for name in ("user", "x", "row"):
        assert found[name]["estimated"]
        assert found[name]["levels"] == pytest.approx(large[name].n_unique(), rel=0.04)
    assert found["user"]["missing"] == large["user"].null_count()
    assert [found[name]["commonest"] for name in ("user", "x", "row")] == ["u7", "-999", None]
    assert found["user"]["commonest_rows"] == pytest.approx((large["user"] == "u7").sum(), rel=0.15)
    assert (found["shop"]["levels"], found["shop"]["estimated"]) == (9000, False)
    assert "too many levels" in found["user"]["notes"]
    assert "-999" in found["x"]["notes"]
    assert "identifier" in found["row"]["notes"]


def test_format_threads_and_chunks_change_nothing(large, tmp_path):
    large.write_parquet(tmp_path / "a.parquet", row_group_size=20_000)
    large.write_csv(tmp_path / "a.csv")
    common = {"target": "x", "categorical": ["shop"]}
    expected = streamreg.describe(large, **common).drop("type")
    for data, more in [("a.parquet", {"chunk_rows": 7000}), ("a.csv", {"threads": 1})]:
        found = streamreg.describe(tmp_path / data, **common, **more).drop("type")
        assert_frame_equal(found, expected, rel_tol=1e-9)


def test_kinds_of_column():
    days = [dt.date(2024, 3, day) for day in (1, 1, 4)]
    table = pl.DataFrame(
        {
            "day": days,
            "paid": [True, None, True],
            "size": pl.Series([0.1, 0.1, 2], dtype=pl.Float32),
            "town": [" Ely", "Ely", "  "],
            "tags": [["a", "b"], None, ["b"]],
            "point": [{"x": 1}] * 3,
            "zip": [10, 20, 10],
        }
    )
    found = streamreg.describe(table, categorical=["zip"])
    assert found.select("type", "missing", "levels", "commonest").rows() == [
        ("date", 0, 2, "2024-03-01"),
        ("boolean", 1, 1, "true"),
        ("number", 0, 2, "0.1"),
        ("text", 1, 1, "Ely"),
        ("bag", None, 2, "b"),
        ("other", None, None, None),
        ("category", 0, 2, "10"),
    ]
    assert found["mean"][0] == (dt.date(2024, 3, 2) - dt.date(1970, 1, 1)).days


@pytest.mark.parametrize("classes", [("no", "yes"), ("a", "b"), ("churned", "stayed")])
def test_a_target_of_two_classes_counts_its_later_one(classes):
    x = rng.normal(size=200)
    later = x + rng.normal(size=200) > 0
    found = described({"x": x, "y": np.where(later, classes[1], classes[0])}, target="y")
    assert found["x"]["correlation"] == pytest.approx(np.corrcoef(x, later)[0, 1])


def test_a_target_of_more_classes_has_no_correlations():
    found = described({"x": [1, 2, 3], "y": [*"abc"]}, target="y")
    assert found["x"]["correlation"] is None
    assert "more than two classes" in found["y"]["notes"]


X = rng.normal(size=100)


@pytest.mark.parametrize(
    ("name", "values", "note"),
    [
        ("n", np.arange(100) + 500, "identifier"),
        ("n", [f"order {at}" for at in range(100)], "identifier"),
        ("n", 2**60 + np.arange(100), "more digits"),
        ("store_id", np.arange(100) % 7, "named like an identifier"),
        ("n", [2.5] * 100, "constant"),
        ("n", [None] * 100, "no values"),
        ("n", [None] * 60 + [*X[:40]], "missing in 60%"),
        ("n", [-999, *X[1:]], "has -999,"),
        ("n", [99, *rng.integers(1, 6, 99)], "has 99,"),
        ("n", [-1, *rng.integers(18, 90, 99)], "has -1,"),
        ("n", [-9999] * 30 + [*(1e5 * X[:70])], "has -9999,"),
        ("n", ["Ely", "ely", "Hull", "Hull"] * 25, "'Ely' and 'ely'"),
        ("n", ["Ely", "N/A"] * 50, "spelled like a missing value"),
        ("n", 2 * X + 1, "equals the target"),
        ("paid", rng.integers(100_000, 900_000, 100), None),
        ("n", np.arange(100) % 50 + 50, None),
        ("n", np.arange(100) % 3 - 1, None),
        ("n", rng.normal(size=100), None),
    ],
)
def test_what_would_spoil_a_fit(name, values, note):
    found = described({name: values, "y": X}, target="y")[name]["notes"]
    assert found is None if note is None else note in found


def test_odd_cells_are_counted_and_do_not_stop_it(tmp_path):
    rows = [{"x": str(at), "day": f"2024-03-{at % 28 + 1:02}"} for at in range(50)]
    rows[4]["x"], rows[30]["x"] = "lost", "12 kg"
    rows[0]["day"], rows[9]["day"], rows[10]["day"] = "soon", "2024-13-45", "01/02/2024"
    table = pl.DataFrame(rows)
    table.write_csv(tmp_path / "a.csv")
    table.write_ndjson(tmp_path / "a.ndjson")
    for name, line in (("a.csv", 6), ("a.ndjson", 5)):
        found = described(tmp_path / name, chunk_rows=7)
        assert (found["x"]["missing"], found["x"]["mean"]) == (2, pytest.approx((1225 - 34) / 48))
        assert "2 odd cells" in found["x"]["notes"]
        assert f"line {line}, column 'x': 'lost'" in found["x"]["notes"]
        assert (found["day"]["missing"], found["day"]["levels"]) == (3, 28)
    records = [{"x": 1.0}, {"x": "lost"}, {"x": 3.0}]
    assert described(records)["x"]["mean"] == 2


def test_a_column_of_mixed_objects_does_not_stop_it():
    found = described({"x": [1, "lost", 2.5], "y": [1, 2, 3]})
    assert (found["x"]["type"], found["y"]["mean"]) == ("other", 2)
    assert "not plain values of one type" in found["x"]["notes"]


def test_choosing_rows_and_columns():
    table = {"x": [1, 2, 3, 4], "g": [*"abab"], "z": [0, 0, 0, 0]}
    found = described(table, where="x > 1", derive={"twice": "2 * x"}, exclude=["z"], chunk_rows=1)
    assert [(row["rows"], row["mean"]) for row in found.values()] == [(3, 3), (3, None), (3, 6)]
    assert found["g"]["commonest"] == "b"
    assert list(described(table, features=["G"], target="x")) == ["g", "x"]
    with pytest.raises(DataError, match="no rows that meet where"):
        described(table, where="x > 9")
    with pytest.raises(DataError, match="no column 'nope'"):
        described(table, target="nope")
    with pytest.raises(UsageError, match="loss has no effect on describe"):
        described(table, loss="huber")


def test_the_command(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text("x,g,y\n1,a\x1b,2\n2,a\x1b,5\n,b,6\n")
    assert main(["describe", str(path), "--target", "y"]) == 0
    title, _, header, x, g, _ = capsys.readouterr().out.splitlines()[:6]
    assert (title, header.split()[-1]) == ("3 rows, 3 columns", "correlation")
    assert x.split() == ["x", "number", "1", "1.5", "0.7071", "1", "2", "2", "1.000"]
    assert "a\\x1b (67%)" in g
    assert main(["describe", str(path), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    y = result["columns"][2]
    assert (result["rows"], y["max"], y["notes"]) == (3, 6, [])


@pytest.mark.parametrize("stray", [0.5, -0.0, 4095, 4096, -4096, 1e300, np.nan])
def test_small_whole_numbers_are_counted_together_with_the_others(stray):
    x = np.random.default_rng(0).integers(-40, 40, 9000).astype(float)
    x[[3000, 8999]], x[::7] = stray, -3
    values, counts = np.unique(x[~np.isnan(x)], return_counts=True)
    found = streamreg.describe({"x": x, "again": x})
    expected = (len(values), "-3", counts.max())
    assert found.select("levels", "commonest", "commonest_rows").rows() == [expected] * 2


def test_whole_numbers_with_leading_zeros_look_like_codes(tmp_path):
    rows = "".join(f"{code},{code}.5,{int(code)}\n" for code in ["01067", "10115", "80331"] * 5)
    (path := tmp_path / "data.csv").write_text("zip,size,count\n" + rows)
    code, *others = streamreg.describe(path)["notes"]
    assert "leading zeros, as in 01067" in code
    assert others == [None, None]
    assert streamreg.describe(path, categorical="zip")["notes"][0] is None
