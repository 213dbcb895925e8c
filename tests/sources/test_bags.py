import json
import pickle
from collections import Counter

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy import sparse

import streamreg
from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source
from streamreg.sources.records import RecordSchema
from streamreg.sources.targets import named_columns

TAGS = [[], ["a", "é", "a"], None, ["b", None], ["c"]]
MAPS = [{}, {"a": 2, "é": 0.5}, None, {"b": None}, {"c": -1.0}]
PAIRS = [[], [("a", 2), ("é", 0.5)], [], [("b", None)], [("c", -1)]]


def chunks_of(data, **values):
    settings = Settings.parse(values)
    with open_source(data, settings) as source:
        assert source.kind("bag") is Kind.BAG
        for piece in source.pieces(Reading((("bag", Kind.BAG),), settings.chunk_rows)):
            for chunk in pickle.loads(pickle.dumps(piece)).chunks():
                column = chunk.columns["bag", Kind.BAG]
                column.validate(full=True)
                assert (type(column).__name__, len(column)) == ("LargeListArray", chunk.rows)
                yield column


def read_bags(data, **values):
    rows = (row for column in chunks_of(data, **values) for row in column.to_pylist())
    return [[tuple(e.values()) if isinstance(e, dict) else e for e in row or ()] for row in rows]


def kind_in(data, **values):
    with open_source(data, Settings.parse(values)) as source:
        return source.kind("bag")


def records(bags):
    return [{"y": 1} | ({} if bag is None else {"bag": bag}) for bag in bags]


@pytest.fixture(params=["records", "ndjson"])
def given(request, write, small_blocks):
    if request.param == "records":
        return records
    return lambda bags: write("\n".join(map(json.dumps, records(bags))), "data.ndjson")


def test_lists_and_maps(given):
    assert read_bags(given(TAGS * 30), chunk_rows=7) == [row or [] for row in TAGS] * 30
    assert read_bags(given(MAPS * 30)) == PAIRS * 30
    assert read_bags(given([["a"], {"b": "2.5"}])) == [[("a", 1)], [("b", 2.5)]]


def test_lists_of_numbers_are_bags_only_as_categorical_integers(given):
    assert kind_in(given([[0.5, 1.0]]), categorical=["bag"]) is Kind.OTHER
    assert kind_in(given([[3, 4]])) is Kind.OTHER
    assert kind_in(given([{"city": "Oslo"}])) is Kind.OTHER
    assert read_bags(given([[3, 4], []]), categorical=["bag"]) == [[3, 4], []]


@pytest.mark.parametrize(
    ("bag", "message"),
    [
        ("a", "'a' is neither a list"),
        (3, "3 is neither a list"),
        (["a", 0.5], "0.5 cannot be in a bag"),
        ([True], "True cannot be in a bag"),
        ([["a"]], r"\['a'\] cannot be in a bag"),
        ({"a": "many"}, "'many' is not a number"),
        ({"a": [1]}, r"\[1\] is not a number"),
    ],
)
def test_a_value_of_the_wrong_type_is_named(given, bag, message):
    with pytest.raises(DataError, match=f"(ndjson, line|Record) 91, column 'bag': {message}"):
        read_bags(given([["a", "b"], [], None] * 30 + [bag, ["c"]]))


@pytest.mark.parametrize("gap", [None, []])
def test_the_first_entries_may_come_after_the_head(write, small_blocks, gap):
    def path(last):
        return write((json.dumps({"bag": gap}) + "\n") * 200 + json.dumps({"bag": last}), "a.json")

    assert read_bags(path(["a"]))[-2:] == [[], ["a"]]
    assert kind_in(path([0.5])) is Kind.OTHER


def test_python_collections():
    bags = [{"b", "a"}, ("c",), np.array(["d"]), float("nan")]
    assert read_bags(records(bags)) == [["a", "b"], ["c"], ["d"], []]
    bags = [Counter("aab"), {7: np.float32(2)}, [("c", 3)], [{"key": "d", "value": 4}]]
    assert read_bags(records(bags)) == [[("a", 2), ("b", 1)], [("7", 2)], [("c", 3)], [("d", 4)]]


@pytest.mark.parametrize("empty", [[], {}, set(), ()])
def test_an_empty_bag_shows_its_kind(empty):
    assert RecordSchema.of({"bag": empty}, Settings()).kind("bag") is Kind.BAG


def test_dicts_of_lists_are_tables_unless_the_model_knows_a_bag():
    data = [{"bag": ["a", "b"]}, {"bag": ["c"]}]
    assert open_source(data, Settings()).estimated_rows == 3
    assert open_source(data, Settings(), bags=["bag"]).estimated_rows == 2


def arrow_map(keys="string", values="float32"):
    return pa.array(MAPS, pa.map_(pa.type_for_alias(keys), pa.type_for_alias(values)))


def categorical(rows):
    return pl.Series(rows, dtype=pl.List(pl.Categorical)).to_arrow()


@pytest.fixture(params=["arrow", "polars", "pandas", "lazy", "iterator", "parquet", "ipc"])
def stored(request, tmp_path):
    def store(*parts):
        table = pa.table({"bag": pa.chunked_array(parts)})
        if request.param == "parquet":
            pq.write_table(table, tmp_path / "data", row_group_size=3)
        elif request.param == "ipc":
            with pa.ipc.new_stream(tmp_path / "data", table.schema) as writer:
                writer.write_table(table)
        return {
            "arrow": lambda: table,
            "polars": lambda: pl.from_arrow(table),
            "pandas": lambda: pa.table({"bag": pa.concat_arrays(parts)}).to_pandas(),
            "lazy": lambda: pl.from_arrow(table).lazy(),
            "iterator": lambda: iter(table.to_batches()),
        }.get(request.param, lambda: tmp_path / "data")()

    return store


@pytest.mark.parametrize("chunk_rows", [None, 2])
@pytest.mark.parametrize(
    "make",
    [pa.array, categorical, lambda rows: pa.array(rows, pa.large_list(pa.binary()))],
)
def test_stored_lists(stored, make, chunk_rows):
    rows = [*TAGS[1:], ["z"], ["a"]]
    data = stored(make(TAGS)[1:], make(rows[-2:]))
    assert read_bags(data, chunk_rows=chunk_rows) == [row or [] for row in rows]


@pytest.mark.parametrize("chunk_rows", [None, 2])
def test_stored_maps(stored, chunk_rows):
    assert read_bags(stored(arrow_map()[1:], arrow_map()), chunk_rows=chunk_rows) == (
        PAIRS[1:] + PAIRS
    )
    structs = [row and [{"key": key, "value": value} for key, value in row] for row in PAIRS]
    assert read_bags(stored(pa.array(structs)), chunk_rows=chunk_rows) == PAIRS


def test_stored_lists_of_numbers(stored):
    assert kind_in(stored(pa.array([[0.5]])), categorical=["bag"]) is Kind.OTHER
    assert kind_in(stored(pa.array([[3, 4]]))) is Kind.OTHER
    assert kind_in(stored(pa.array([{"city": "Oslo"}]))) is Kind.OTHER
    assert read_bags(stored(pa.array([[3, 4], []])), categorical=["bag"]) == [[3, 4], []]


def test_rarer_lists():
    hiding = pa.ListArray.from_arrays([0, 1, 2], ["a", "b"], mask=pa.array([True, False]))
    assert read_bags({"bag": hiding}) == [[], ["b"]]
    for type_ in pa.list_(pa.string(), 1), pa.list_view(pa.string()), pa.list_(pa.string_view()):
        assert read_bags({"bag": pa.array([["a"], None, ["b"]], type_)[1:]}) == [[], ["b"]]


def test_a_column_of_python_objects():
    assert read_bags(pd.DataFrame({"bag": [np.nan, *MAPS]})) == [[], *PAIRS]
    assert read_bags({"bag": [Counter("aab"), Counter()]}) == [[("a", 2), ("b", 1)], []]
    assert read_bags(pd.DataFrame({"bag": [{"a"}, np.nan, ("b",)]})) == [["a"], [], ["b"]]


def test_a_bag_is_not_taken_for_anything_else(read):
    with pytest.raises(DataError, match="row 1, column 'bag': expected lists of text"):
        read({"bag": ["a"]}, {"bag": Kind.BAG})
    with pytest.raises(DataError, match="row 1, column 'bag': expected labels"):
        read({"bag": [["a"]]}, {"bag": Kind.TEXT})


def test_damaged_lists_are_refused():
    offsets = np.array([0, 1, 2], np.int32)
    lists = pa.ListArray.from_arrays(offsets, pa.array(["a", "b"]))
    offsets[1] = 10**6
    matrix = sparse.eye_array(2, format="csr")
    matrix.indptr[1] = 10**6
    for data in {"bag": lists}, named_columns(matrix):
        with pytest.raises(DataError, match="damaged"):
            read_bags({"bag": next(iter(data.values()))})


def test_the_fingerprint_covers_categorical_keys():
    sources = (open_source({"bag": categorical([[key]])}, Settings()) for key in "ab")
    assert len({source.fingerprint() for source in sources}) == 2


@pytest.mark.parametrize("form", ["arrow", "polars", "parquet", "records"])
def test_long_lists_come_in_small_chunks(form, tmp_path):
    rows = [["token"] * 2000] * 2000
    table = pa.table({"bag": rows})
    pq.write_table(table, tmp_path / "data")
    forms = {"arrow": table, "polars": pl.from_arrow(table), "records": records(rows)}
    sizes = [len(column.values) for column in chunks_of(forms.get(form, tmp_path / "data"))]
    assert sum(sizes) == 2000 * 2000
    assert 2**17 < max(sizes) < 2**21


@pytest.mark.parametrize("dtype", ["f8", "f4", "i8", "?"])
@pytest.mark.parametrize("form", [sparse.csr_array, sparse.csc_matrix, sparse.coo_array])
def test_a_sparse_matrix_is_one_column_of_bags(form, dtype):
    columns = named_columns(form(np.array([[0, 1, 0], [0, 0, 0], [1, 0, 1]], dtype)))
    assert read_bags({"bag": columns["features"]}) == [[(1, 1)], [], [(0, 1), (2, 1)]]


def test_every_record_may_lack_a_bag_that_the_model_knows():
    assert open_source([{"x": 1}], Settings(), bags=["bag"]).columns == ["x", "bag"]


def test_bags_can_be_kept(read):
    assert read(records([{"a"}, {"b"}]), {"bag": Kind.RAW})["bag"].to_list() == [["a"], ["b"]]
    places = [{"lat": 1.0, "lon": 2.0}]
    for data in records(places), {"bag": places}:
        assert read(data, {"bag": Kind.RAW})["bag"].to_list() == places


def test_a_map_in_a_text_file_may_quote_its_numbers(write):
    assert read_bags(write('{"bag": {"a": "2.5"}}', "data.ndjson")) == [[("a", 2.5)]]


def test_a_model_takes_dicts_of_lists_for_records_of_its_bags():
    rows, y = [{"bag": ["a"]}, {"bag": ["a", "b"]}, {"bag": []}], [1.0, 3.0, 0.0]
    learner = streamreg.OnlineRegressor()
    learner.learn_many(rows * 5, y * 5)
    assert streamreg.fit(rows, y).predict(rows) == pytest.approx(y)
    assert learner.predict_many(rows) == pytest.approx([learner.predict_one(x) for x in rows])


def test_a_bag_is_kept_in_csv_as_json(tmp_path):
    table = pl.DataFrame({"bag": [["a"], ["a", 'b"'], None], "y": [1, 3, 0]})
    streamreg.fit(table, target="y").predict_to(table, tmp_path / "out.csv", keep=["bag"])
    kept = pl.read_csv(tmp_path / "out.csv")["bag"]
    assert [cell and json.loads(cell) for cell in kept] == table["bag"].to_list()
