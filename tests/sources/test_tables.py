import os
import pickle
import tempfile
from datetime import date
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source

COLUMNS = {"x": [1, 2, 3], "g": ["a", None, "c"]}
ROWS = [(1, "a"), (2, None), (3, "c")]
PARTS = [
    {"x": [1], "g": ["a"]},
    {"g": [], "x": []},
    {"g": [None], "x": [2.0]},
    pl.DataFrame(COLUMNS)[2:],
]
X = Reading((("x", Kind.NUMBER),))

FORMS = {
    "dict": lambda: COLUMNS,
    "polars": lambda: pl.DataFrame(COLUMNS),
    "pandas": lambda: pd.DataFrame(COLUMNS, index=[9, 8, 7]),
    "pandas extension types": lambda: pd.DataFrame(COLUMNS).astype({"x": "Int64", "g": "category"}),
    "arrow": lambda: pa.table(COLUMNS),
    "batch": lambda: pa.record_batch(COLUMNS),
    "reader": lambda: pa.table(COLUMNS).to_reader(1),
    "lazy": lambda: pl.LazyFrame(COLUMNS),
    "lazy with a sort": lambda: pl.LazyFrame(COLUMNS).sort("x"),
    "list": lambda: PARTS,
    "iterator": lambda: iter(PARTS),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_rows(form, read):
    assert read(FORMS[form]()).rows() == ROWS
    assert read(FORMS[form](), chunk_rows=2, pickled=True).rows() == ROWS
    with (
        open_source(FORMS[form](), Settings()) as one,
        open_source(FORMS[form](), Settings()) as two,
    ):
        assert one.fingerprint() == two.fingerprint()
        assert (one.paths, one.parsed) == ([], False)


@pytest.mark.parametrize("form", [dict, pl.LazyFrame, lambda table: iter([table])])
def test_the_fingerprint_follows_the_content(form):
    with (
        open_source(form({"x": [1]}), Settings()) as a,
        open_source(form({"x": [2]}), Settings()) as b,
    ):
        assert a.fingerprint() != b.fingerprint()


def test_numpy_columns_are_views_shared_among_pieces():
    matrix = np.zeros((300_000, 2))
    pieces = list(open_source({"x": matrix[:, 1]}, Settings()).pieces(X))
    assert len(pieces) > 1
    for piece in pieces:
        assert all(np.shares_memory(c.columns[X.columns[0]], matrix) for c in piece.chunks())


def test_a_piece_pickles_only_its_own_rows():
    table = pa.table({"x": np.zeros(1_000_000)})
    piece = next(open_source(table, Settings()).pieces(X))
    assert len(pickle.dumps(piece)) < table.nbytes / 4


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        (np.ones(1, np.float32), Kind.SINGLE),
        (np.ones(1, ">f8"), Kind.NUMBER),
        (np.ones(1, "m8[s]"), Kind.NUMBER),
        (np.ma.masked_all(1), Kind.NUMBER),
        ([Decimal("1.5")], Kind.NUMBER),
        (pl.Series([1], dtype=pl.Int128), Kind.NUMBER),
        (np.ones(1, bool), Kind.BOOLEAN),
        (np.ones(1, "M8[D]"), Kind.DATE),
        (np.array(["a"]), Kind.TEXT),
        (pd.Categorical([1]), Kind.TEXT),
        ([[1]], Kind.OTHER),
    ],
)
def test_kinds(values, kind):
    assert open_source({"x": values}, Settings()).kind("x") is kind


def test_asking_for_another_kind(read):
    assert read({"x": ["1.5", "NA"]}, {"x": Kind.NUMBER})["x"].to_list() == [1.5, None]
    assert read({"x": ["2024-03-25"]}, {"x": Kind.DATE})["x"][0].date() == date(2024, 3, 25)
    assert read({"x": [None]}, {"x": Kind.DATE})["x"].dtype == pl.Date
    with pytest.raises(DataError, match="the data, row 2, column 'x': 'a'"):
        read({"x": ["1", "a"]}, {"x": Kind.NUMBER}, chunk_rows=1)
    with pytest.raises(DataError, match="expected numbers"):
        read({"x": [date(2024, 3, 25)]}, {"x": Kind.NUMBER})
    with pytest.raises(DataError, match="expected dates"):
        read({"x": [1.5]}, {"x": Kind.DATE})


@pytest.mark.parametrize("form", [dict, pd.DataFrame, lambda table: iter([table])])
def test_an_odd_column_matters_only_if_used(form, read):
    table = {"x": [1, 2], "odd": [1, "a"]}
    assert read(form(table), {"x": Kind.NUMBER}).height == 2
    with pytest.raises(DataError, match="'odd'"):
        read(form(table), {"odd": Kind.TEXT})


@pytest.mark.parametrize(
    ("data", "error"),
    [
        ({"x": [1], "y": [1, 2]}, DataError),
        ({"x": 1}, DataError),
        ({"x": np.ones((2, 2))}, DataError),
        (iter([]), DataError),
        (pl.LazyFrame({"x": ["a"]}).cast(pl.Int8), DataError),
        (np.ones((2, 2, 2)), UsageError),
        ([1, 2], UsageError),
        (None, UsageError),
    ],
)
def test_what_is_not_a_table(data, error, read):
    with pytest.raises(error):
        read(data)


def test_a_failing_iterator_keeps_its_error_and_leaves_no_copy(tmp_path, monkeypatch):
    def tables():
        yield COLUMNS
        raise ConnectionError

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    with pytest.raises(ConnectionError):
        open_source(tables(), Settings())
    assert not os.listdir(tmp_path)
