import struct
import subprocess
import sys
import uuid
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose

import streamreg
from streamreg import DataError
from streamreg.settings import Settings
from streamreg.sources import Kind, open_source

CODES = np.arange(60) % 3
Y = np.array([1.0, 2.0, 3.0])[CODES]
IDS = [uuid.UUID(int=2**100 + n) for n in range(3)]
DAYS = [datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=n) for n in range(3)]
SLOPE = {"(intercept)": 1, "c": 1}


def levels(second, third):
    return {"(intercept)": 1, f"c={second}": 1, f"c={third}": 2}


def decimals(type_):
    return pa.array([Decimal(n) for n in range(3)], type_)


def cut():
    return pa.array(pd.cut(pd.Series([1, 4, 7]), [0, 3, 6, 9]))


# Three values, the coefficients that they give, and the first as a kept column has it.
COLUMNS = {
    "cut": (cut(), levels("(3, 6]", "(6, 9]"), "(0, 3]"),
    "offset": (pa.array(DAYS, pa.timestamp("ms", "+05:30")), SLOPE, DAYS[0]),
    "decimal32": (decimals(pa.decimal32(5, 2)), SLOPE, 0),
    "decimal256": (decimals(pa.decimal256(50, 2)), SLOPE, "0.00"),
    "uint64 indices": (
        pa.DictionaryArray.from_arrays(pa.array([0, 1, 2], pa.uint64()), ["a", "b", "c"]),
        levels("b", "c"),
        "a",
    ),
    "uuid": (pa.array([i.bytes for i in IDS], pa.uuid()), levels(*IDS[1:]), str(IDS[0])),
    "bool8": (pa.array([0, 1, 2], pa.bool8()), {"(intercept)": 1, "c": 1.5}, False),
    "json": (pa.array(["1", "2", "3"], pa.json_()), levels(2, 3), "1"),
    "period": (
        pa.array(pd.Series(pd.period_range("1970", periods=3, freq="D"))),
        SLOPE,
        DAYS[0].date(),
    ),
    "runs of text": (pa.array(["a", "b", "c"]), levels("b", "c"), "a"),
    "runs of numbers": (pa.array([0.0, 1.0, 2.0]), SLOPE, 0),
}


def stored(table, form, folder):
    path = folder / f"data.{form}"
    if form == "parquet":
        pq.write_table(table, path, row_group_size=25)
    elif form in ("arrow", "arrows"):
        with (pa.ipc.new_file if form == "arrow" else pa.ipc.new_stream)(path, table.schema) as out:
            out.write_table(table, 25)
    else:
        return table if form == "memory" else iter(table.to_batches(25))
    return path


@pytest.mark.parametrize(
    ("name", "form"),
    [
        (name, form)
        for name in COLUMNS
        for form in ("memory", "iterator", "arrow", "parquet")
        if form != "parquet" or not name.startswith(("cut", "runs"))  # pyarrow cannot write those.
    ],
)
def test_rare_types_are_features_and_can_be_kept(name, form, tmp_path):
    values, coefficients, first = COLUMNS[name]
    column = values.take(CODES)
    if name.startswith("runs"):
        column = pa.RunEndEncodedArray.from_arrays(np.arange(1, 61), column)
    table = pa.table({"c": column, "y": Y})
    model = streamreg.fit(stored(table, form, tmp_path), target="y", chunk_rows=7)
    assert model.coef == pytest.approx(coefficients)
    for output in ("out.csv", "out.parquet"):
        model.predict_to(stored(table, form, tmp_path), tmp_path / output, keep=["c"])
    assert pl.read_parquet(tmp_path / "out.parquet")["c"][0] == first
    assert pl.read_csv(tmp_path / "out.csv").height == 60


@pytest.mark.parametrize("form", [pl.DataFrame, pl.LazyFrame])
@pytest.mark.parametrize("name", ["bool8", "period"])
def test_extension_types_in_polars(name, form):
    values, coefficients, _ = COLUMNS[name]
    frame = form(pa.table({"c": values.take(CODES), "y": Y}))
    assert streamreg.fit(frame, target="y").coef == pytest.approx(coefficients)


def test_the_types_of_pandas_are_read_without_it(tmp_path):
    table = pa.table({"c": cut(), "p": COLUMNS["period"][0], "y": Y[:3]})
    paths = stored(table, "arrow", tmp_path), stored(table.drop(["c"]), "parquet", tmp_path)
    script = """if True:
        import sys
        from streamreg.settings import Settings
        from streamreg.sources import open_source
        arrow, parquet = (open_source(path, Settings()) for path in sys.argv[1:])
        print(arrow.kind("p"), parquet.kind("p"), arrow.first_level("c"))
    """
    printed = subprocess.check_output([sys.executable, "-c", script, *paths], text=True)
    assert printed == "date date (0, 3]\n"


@pytest.mark.parametrize(
    "frequency", ["Y", "Y-JUN", "Q", "Q-FEB", "M", "2M", "W", "W-WED", "D", "h", "15min", "s", "ms"]
)
def test_a_period_is_its_start(frequency, read):
    periods = pd.Series(pd.PeriodIndex(["1961-05-17 13:00", None, "2024-02-29"], freq=frequency))
    found = read({"p": periods})["p"].cast(pl.Datetime("us"))
    assert found.equals(pl.Series(periods.dt.start_time).cast(pl.Datetime("us")))


@pytest.mark.parametrize("ordered", [False, True])
def test_categoricals_whose_levels_differ(ordered, tmp_path, read):
    labels = [[f"{letter}{n}" for n in range(100)] for letter in "ab"]
    frames = [pd.DataFrame({"g": pd.Categorical(part, ordered=ordered)}) for part in labels]
    table = pa.concat_tables(map(pa.table, frames))
    for rows in (100, 200):
        pq.write_table(table, tmp_path / f"{rows}.parquet", row_group_size=rows)
    for kind in (Kind.TEXT, Kind.RAW):
        files = [*tmp_path.glob("*.parquet"), stored(table, "arrows", tmp_path)]
        for data in (frames, iter(frames), table, *files):
            assert read(data, {"g": kind})["g"].to_list() == labels[0] + labels[1]


def test_the_first_level_of_an_ordered_categorical(tmp_path):
    order, cells = ["low", "medium", "high"], ["high", "medium", "low"] * 20
    frame = pd.DataFrame(
        {"o": pd.Categorical(cells, order, True), "u": pd.Categorical(cells, order)}
    )
    enum = pl.DataFrame({"o": pl.Series(cells, dtype=pl.Enum(order)), "u": cells})
    enum.write_parquet(tmp_path / "enum.parquet")
    enum.write_ipc(tmp_path / "enum.arrow")
    forms = ("memory", "iterator", "parquet", "arrow", "arrows")
    others = [frame, enum, enum.lazy(), enum.lazy().sort("u"), *tmp_path.glob("enum.*")]
    for data in [*others, *(stored(pa.table(frame), form, tmp_path) for form in forms)]:
        with open_source(data, Settings()) as source:
            assert (source.first_level("o"), source.first_level("u")) == ("low", None)
    numbered = {"o": pd.Categorical([1.5, 3.0], [3.0, 1.5], True), "x": np.ones(2)}
    assert [*map(open_source(numbered, Settings()).first_level, "ox")] == ["3", None]


@pytest.mark.parametrize(
    ("first", "dtype", "form"),
    [
        (2**60, pa.decimal128(38, 0), "memory"),
        (2**60, pa.decimal128(38, 0), "parquet"),
        (2**60, pa.decimal128(38, 9), "arrow"),
        (2**60, pa.decimal256(50, 9), "parquet"),
        (2**150, pa.decimal256(76, 0), "memory"),
        (2**60, pl.Int128, "memory"),
        (2**127, pl.UInt128, "iterator"),
    ],
)
def test_long_identifiers_stay_apart(first, dtype, form, tmp_path):
    random = np.random.default_rng(0)
    ids = [first + n % 20 for n in range(200)]
    text = pl.DataFrame({"id": [*map(str, ids)], "x": random.normal(size=200)})
    text = text.with_columns(y=random.normal(size=200))

    def data():
        if isinstance(dtype, pa.DataType):
            column = pa.array(map(Decimal, ids), dtype)
            return stored(text.to_arrow().set_column(0, "id", column), form, tmp_path)
        frame = text.cast({"id": dtype})
        return frame if form == "memory" else frame.iter_slices(70)

    for options in ({"cluster": "id"}, {"split_by": "id", "holdout": 0.3}, {"categorical": "id"}):
        model, expected = (streamreg.fit(each, target="y", **options) for each in (data(), text))
        assert model.coef == pytest.approx(expected.coef)
        assert model.std_error == pytest.approx(expected.std_error)
    assert f"id={first + 19}" in model.coef
    model.predict_to(data(), tmp_path / "out.csv", keep=["id"])
    kept = pl.read_csv(tmp_path / "out.csv", infer_schema=False)["id"]
    assert [*map(Decimal, kept)] == ids
    with pytest.raises(DataError, match="every digit of 'k'"):
        streamreg.fit(data(), target="y", features="x", derive={"k": "1e17 + x"}, cluster="k")


@pytest.mark.parametrize(
    "dtype", [pa.decimal32(9, 2), pa.decimal64(18, 2), pa.decimal128(38, 9), pa.decimal256(50, 9)]
)
def test_decimals_are_named_as_other_numbers_are(dtype):
    column = pa.array(map(Decimal, ["0", "1.50", "100"]), dtype).take(CODES)
    model = streamreg.fit({"c": column, "y": Y}, target="y", categorical="c")
    assert model.coef == pytest.approx(levels(1.5, 100))
    assert_allclose(model.predict({"c": [0, 1.5, 100]}), [1, 2, 3])


ROWS = 77
DAMAGE = {
    "every length": (struct.pack("<q", ROWS), struct.pack("<q", 50_000), -1),
    "the batch's length": (struct.pack("<q", ROWS), struct.pack("<q", 50_000), 1),
    "an offset": (struct.pack("<3i", 100, 105, 110), struct.pack("<3i", 100, 2**30, 110), 1),
    "an index": (struct.pack("<3h", 40, 41, 42), struct.pack("<3h", 40, 30_000, 42), 1),
    "a view": (b"\5\0\0\0vi020", b"\177\0\0\0vi020", 1),
    "a first offset": (struct.pack("<3i", 0, 5, 10), struct.pack("<3i", -9, 5, 10), 1),
    "a last offset": (struct.pack("<2i", 380, 385), struct.pack("<2i", 380, 2**30), 1),
    "a letter": (b"la020", b"la\xff\xfe0", 1),
}


@pytest.mark.parametrize(
    ("damage", "form"),
    [
        (damage, form)
        for damage in DAMAGE
        for form in ("file", "stream", "memory")
        if (damage, form) != ("the batch's length", "memory")  # pyarrow would not load that.
    ],
)
def test_damaged_arrow_is_refused(damage, form, write, read):
    labels = pa.array([f"la{n:03}" for n in range(ROWS)])
    views = pa.array([f"vi{n:03}" for n in range(ROWS)], pa.string_view())
    codes = pa.DictionaryArray.from_arrays(np.arange(ROWS, dtype=np.int16), np.arange(100) / 4)
    batch, sink = (
        pa.record_batch({"x": np.ones(ROWS), "s": labels, "d": codes, "v": views}),
        pa.BufferOutputStream(),
    )
    with (pa.ipc.new_file if form == "file" else pa.ipc.new_stream)(sink, batch.schema) as out:
        out.write_batch(batch)
    whole = sink.getvalue().to_pybytes()
    assert read(write(whole, "whole.arrow")).height == ROWS
    damaged = whole.replace(*DAMAGE[damage])
    assert damaged != whole
    if form == "memory":
        with pytest.raises(DataError, match="damaged"):
            read(pa.ipc.open_stream(damaged).read_next_batch())
    else:
        with pytest.raises(DataError, match=r"data\.arrow is truncated, damaged"):
            read(write(damaged, "data.arrow"))


def test_parquet_text_that_is_not_utf8_is_refused(tmp_path, read):
    pq.write_table(pa.table({"s": pa.array([b"\xff"]).view(pa.string())}), tmp_path / "s.parquet")
    with pytest.raises(DataError, match="damaged"):
        read(tmp_path / "s.parquet")
