import json
import pickle
from collections import Counter

import numpy as np
import pytest

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source
from streamreg.sources.records import RecordSchema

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
