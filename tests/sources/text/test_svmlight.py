import gzip
import io
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_svmlight_file

from streamreg.errors import DataError
from streamreg.sources import Kind
from streamreg.sources.text.svmlight import svmlight_records

FINITE = st.floats(allow_nan=False, allow_infinity=False)
NUMBERS = st.one_of(
    st.builds(format, FINITE | st.floats(-99, 99), st.sampled_from(["", ".16g", "+.3f", "E"])),
    st.from_regex(r"[-+]?([0-9]{1,20}\.?[0-9]{0,20}|\.[0-9]{1,20})", fullmatch=True),
    st.sampled_from(["9007199254740993", "0.9007199254740993", "4.9e-324", "+1", "-1"]),
)
ROWS = st.tuples(
    NUMBERS,
    st.sampled_from(["", " qid:7"]),
    st.dictionaries(st.integers(0, 2**31 - 2), NUMBERS, max_size=8),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n", " # a: note, 1:2\n", "#\n  # 3:4\n"]),
)


def bags(frame):
    return [[(entry["key"], entry["value"]) for entry in row] for row in frame["features"]]


@settings(
    max_examples=60,
    derandomize=True,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
@given(rows=st.lists(ROWS, min_size=1, max_size=12), finished=st.booleans())
def test_it_reads_what_scikit_learn_reads(read, write, small_blocks, rows, finished):
    text = "".join(
        label + qid + "".join(f"{gap}{key}:{row[key]}" for key in sorted(row)) + end
        for label, qid, row, gap, end in rows
    )
    path = write(text if finished else text.rstrip(), "data.svm")
    X, y = load_svmlight_file(path, zero_based=True)
    frame = read(path, {"label": Kind.NUMBER, "features": Kind.BAG}, pickled=True)
    assert frame["label"].to_list() == y.tolist()
    pairs = list(zip(map(str, X.indices), X.data.tolist(), strict=True))
    assert bags(frame) == [pairs[a:b] for a, b in zip(X.indptr, X.indptr[1:], strict=False)]


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_keys_are_as_written(read, write, end):
    text = "\ufeff+1 qid:2 café:2 007:1 7:1e1\n# note\n-1\n3:4 3:1\n".replace("\n", end)
    frame = read(write(text, "data.libsvm"), na_values=["-999"])
    assert frame["label"].to_list() == [1, -1, None]
    assert bags(frame) == [[("café", 2), ("007", 1), ("7", 10)], [], [("3", 4), ("3", 1)]]


def test_signed_labels_are_the_same_classes(read, write):
    path = write("+1 1:1\n1 1:1\n1.0\n-1 2:1\n", "data.svm")
    assert read(path, {"label": Kind.CODE})["label"].to_list() == ["1", "1", "1", "-1"]


def test_compressed_files_in_a_folder_and_standard_input(read, write, monkeypatch):
    write("1 1:2\n", "parts/a.svmlight")
    write("", "parts/b.svm")
    folder = write(gzip.compress(b"2 3:4\n"), "parts/c.svm.gz").parent
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"1 1:2\n2 3:4")))
    assert bags(read(folder)) == bags(read("-", format="svmlight")) == [[("1", 2)], [("3", 4)]]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"1 2:3 4", "'4' is not a pair"),
        (b"1 2: 3", "'2:' is not a pair"),
        (b"1 :3", "':3' is not a pair"),
        (b"1 1:1e3 2:x", "'x' is a value, but not a number"),
        (b"1 2:3:4", "'3:4' is a value"),
        (b"1 2:1,5", "'1,5' is a value"),
        (b"1 2:-", "'-' is a value"),
        (b"1,2 3:4", "'1,2' is several labels"),
        (b"one 3:4", "'one' is not a number"),
        (b"1 caf\xe9:1", "is not UTF-8"),
        (b'1 1:"23', "is a value, but not a number"),
        (b"1 1:\xe9", "is not UTF-8"),
    ],
)
def test_a_malformed_line_is_named(read, write, small_blocks, line, message):
    path = write(b"1 1:2e0\n\n0\n" * 100 + line + b"\n1 1:2\n", "data.svm")
    with pytest.raises(DataError, match=rf"data\.svm, line 301\b.*{message}"):
        read(path)


@pytest.mark.parametrize("text", ["+1 1:0.5 7:1\n-1 2:1\n", "# note\n0\n2.5 qid:1 3:1e-3\n"])
@pytest.mark.parametrize("name", ["train", "train.txt", "train.csv"])
def test_another_name_needs_the_format(read, write, text, name):
    path = write(text, name)
    with pytest.raises(DataError, match="Set format to svmlight"):
        read(path)
    assert read(path, format="svmlight").height == 2


def test_lines_become_records():
    records = svmlight_records([b"+1 3:2 3:0.5", b"# note", b"1 x", b"a:1", b"0 4:inf"])
    assert records[0] == {"label": "+1", "features": {"3": 2.5}}
    assert "'x' is not a pair" in records[1]
    assert records[2] == {"label": None, "features": {"a": 1}}
    assert [*records[3]["features"].values()] == [np.inf]
