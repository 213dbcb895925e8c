"""Formats other than CSV, and sets of files."""

import io
import os
import pickle
import sys
import tempfile

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import streamreg
from streamreg.errors import DataError
from streamreg.kernels.objects import count_objects
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source

FRAME = pl.DataFrame({"x": np.arange(3000) / 8, "g": ["a", "b", None] * 1000})
X = Reading((("x", Kind.NUMBER),))

WRITERS = {
    "data.csv": FRAME.write_csv,
    "data.ndjson": FRAME.write_ndjson,
    "data.parquet": FRAME.write_parquet,
    "groups.parquet": lambda path: pq.write_table(FRAME.to_arrow(), path, row_group_size=7),
    "data.arrow": FRAME.write_ipc,
    "packed.arrow": lambda path: FRAME.write_ipc(path, compression="zstd", record_batch_size=90),
    "data.arrows": FRAME.write_ipc_stream,
}


@pytest.mark.parametrize("small_pieces", [False, True])
@pytest.mark.parametrize("name", WRITERS)
def test_every_format_gives_the_same_rows(name, small_pieces, read, tmp_path, monkeypatch):
    if small_pieces:
        for module in ("parquet", "ipc"):
            monkeypatch.setattr(f"streamreg.sources.files.{module}.piece_rows", lambda _: 400)
        monkeypatch.setattr("streamreg.sources.files.ipc._ONE_PIECE_BYTES", 0)
        monkeypatch.setattr("streamreg.sources.text.reader.BLOCK_BYTES", 5000)
    WRITERS[name](tmp_path / name)
    assert_frame_equal(read(tmp_path / name), FRAME)
    assert_frame_equal(read((tmp_path / name).as_uri(), chunk_rows=64, pickled=True), FRAME)
    pieces = open_source(tmp_path / name, Settings()).pieces(Reading(()))
    assert sum(chunk.rows for piece in pieces for chunk in piece.chunks()) == FRAME.height


@pytest.mark.parametrize("name", WRITERS)
def test_standard_input_is_copied_until_closed(name, read, tmp_path, monkeypatch):
    WRITERS[name](tmp_path / name)
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO((tmp_path / name).read_bytes())))
    assert_frame_equal(read("-"), FRAME)
    with pytest.raises(DataError, match="standard input is empty"):
        read("-")
    assert not os.listdir(scratch)


@pytest.mark.parametrize("memory", [2**28, 2**16])
def test_a_wide_row_group_is_read_in_bands(memory, tmp_path):
    wide = FRAME.with_columns((pl.col("x") + i).alias(f"x{i}") for i in range(140))
    pq.write_table(wide.to_arrow(), tmp_path / "wide.parquet")
    reading = Reading(tuple((name, Kind.RAW) for name in wide.columns), 170, memory=memory)
    assert_frame_equal(pl.concat(tables_of(tmp_path / "wide.parquet", reading)), wide)


def tables_of(data, reading):
    with open_source(data, Settings()) as source:
        return [
            pl.DataFrame({name: column for (name, _), column in chunk.columns.items()})
            for piece in source.pieces(reading)
            for chunk in piece.chunks()
        ]


@pytest.mark.parametrize("distinct", [3, 3000])
@pytest.mark.parametrize("form", ["parquet", "ipc", "table"])
def test_long_texts_come_in_chunks_of_fewer_rows(form, distinct, tmp_path):
    data = frame = pl.DataFrame({"text": [f"{at % distinct:01000}" for at in range(3000)]})
    if form != "table":
        getattr(frame, f"write_{form}")(data := tmp_path / f"texts.{form}")
    tables = tables_of(data, Reading((("text", Kind.RAW),), memory=2**22))
    assert_frame_equal(pl.concat(tables), frame)
    assert 200 < max(map(len, tables)) < 300


def test_a_marker_that_fills_the_first_file_is_not_a_level(tmp_path):
    for name, cells in {"a": ["M"] * 9, "b": ["M"] * 9, "c": [1.5, 2.5, 4.0] * 3}.items():
        pl.DataFrame({"x": cells, "g": name, "y": range(9)}).write_csv(tmp_path / f"{name}.csv")
    with pytest.raises(DataError, match=r"a\.csv, line 2, column 'x': 'M' .* na_values"):
        streamreg.fit(tmp_path, target="y")
    with open_source(tmp_path, Settings()) as source:
        assert source.kind("g") is Kind.TEXT
    assert streamreg.fit(tmp_path, target="y", na_values="M", missing="drop").rows == 9


def test_decoding_a_giant_row_group_holds_little_of_it(tmp_path):
    table = pa.table({"x": np.random.default_rng(0).random(5_000_000)})
    pq.write_table(table, tmp_path / "giant.parquet", row_group_size=10**8, use_dictionary=False)
    before, held = pa.total_allocated_bytes(), []
    for piece in open_source(tmp_path / "giant.parquet", Settings()).pieces(X):
        held += [pa.total_allocated_bytes() - before for _ in piece.chunks()]
    assert len(held) > 8
    assert max(held) < table.nbytes / 4


def test_tiny_row_groups_are_joined_and_pickle_small(tmp_path):
    WRITERS["groups.parquet"](tmp_path / "data.parquet")
    (piece,) = open_source(tmp_path / "data.parquet", Settings()).pieces(X)
    assert len(pickle.dumps(piece)) < 2000
    assert len(list(piece.chunks())) == 1


@pytest.mark.parametrize("name", ["data.parquet", "data.arrow"])
@pytest.mark.parametrize("kept", [0, 5, 700])
def test_truncated_files(name, kept, read, tmp_path):
    WRITERS[name](tmp_path / name)
    os.truncate(tmp_path / name, kept)
    with pytest.raises(DataError, match=f"{name} is truncated"):
        read(tmp_path / name)


def test_a_damaged_page(read, write, tmp_path):
    FRAME.write_parquet(tmp_path / "data.parquet")
    whole = (tmp_path / "data.parquet").read_bytes()
    with pytest.raises(DataError, match="damaged"):
        read(write(whole[:4] + b"\xff" * 99 + whole[103:], "data.parquet"))


@pytest.mark.parametrize("name", WRITERS)
def test_a_file_that_changes(name, tmp_path):
    WRITERS[name](tmp_path / name)
    source = open_source(tmp_path / name, Settings())
    before = source.fingerprint()
    assert source.fingerprint() == before
    os.utime(tmp_path / name, (0, 0))
    assert source.fingerprint() != before
    with pytest.raises(DataError, match="changed while"):
        [list(piece.chunks()) for piece in source.pieces(X)]


def test_files_may_differ_in_format_order_case_and_type(read, write, tmp_path):
    pl.DataFrame({"x": [1], "y": [2]}).write_parquet(first := tmp_path / "a.parquet")
    second = write("Y; X\n4,5;3,5\n")
    assert read([first, second]).rows() == [(1, 2), (3.5, 4.5)]
    assert read([second, first]).rows() == [(4.5, 3.5), (2, 1)]


def test_a_later_file_lacks_a_column(read, write):
    with pytest.raises(DataError, match=r"b\.csv has no column 'x'"):
        read([write("x,y\n1,2\n", "a.csv"), write("z,y\n1,2\n", "b.csv")])


def test_a_later_file_tells_the_kind_of_an_empty_column(read, write, tmp_path):
    for name, text in {"0": "", "1": "x,g\n", "2": "x,g\n1,\n", "3": "x,g\n2,a\n"}.items():
        write(text, f"{name}.csv")
    assert read(tmp_path).rows() == [(1, None), (2, "a")]


@pytest.mark.parametrize("pattern", ["", "*", "**/*.csv", "year=*/*/part.csv"])
def test_partition_folders_are_columns(pattern, read, write, tmp_path):
    write("x\n1\n", "year=2023/city=New%20York/part.csv")
    write("x\n2\n3\n", "year=2024/city=__HIVE_DEFAULT_PARTITION__/part.csv")
    for name in ("_SUCCESS", ".hidden.csv", "_temporary/0/part.csv", "README.md"):
        write("junk", name)
    rows = [(1, 2023, "New York"), (2, 2024, None), (3, 2024, None)]
    assert read(tmp_path / pattern, pickled=True).rows() == rows
    assert read(tmp_path / pattern, {"year": Kind.CODE})["year"][0] == "2023"


def test_missing_files(read, write, tmp_path):
    with pytest.raises(DataError, match="holds no data files"):
        read(tmp_path)
    write("x\n1\n", "trips[1].csv")
    assert read(tmp_path / "trips[1].csv").height == 1
    with pytest.raises(DataError, match=r"Did you mean 'trips\[1\].csv'"):
        read(tmp_path / "trips1.csv")
    with pytest.raises(DataError, match="No file matches"):
        read(tmp_path / "*.parquet")


def test_ndjson_whose_first_rows_lack_a_named_key(read, write):
    path = write('{"y": 1}\n' * 5000 + '{"y": 1, "x": 2}\n', "data.ndjson")
    assert read(path, target="y", features="x").drop_nulls().rows() == [(1, 2)]


def test_ndjson_numbers_beside_decimal_commas(read, write):
    path = write('{"x": 1.125}\n{"x": "2,5"}\n', "data.ndjson")
    assert read(path)["x"].to_list() == [1.125, 2.5]


def test_ndjson_with_gaps(read, write):
    text = '\ufeff{"x": 1, "b": true, "l": [1]}\r\n\r\n{"b": false, "x": NaN}\n{"x": "2.5"}'
    path = write(text, "data.jsonl")
    frame = read(path, {"x": Kind.NUMBER, "b": Kind.BOOLEAN}).fill_nan(None)
    assert frame.rows() == [(1, 1), (None, 0), (2.5, None)]
    assert open_source(path, Settings()).kind("l") is Kind.OTHER


@pytest.mark.parametrize(
    "line", ['{"x": "a"}', '{"x": true}', '{"x": [1]}', '{"x": 1', "[1]", "null", '{"x":1}{"x":2}']
)
def test_ndjson_mismatches_are_errors(line, read, write, small_blocks):
    with pytest.raises(DataError, match="line 201"):
        read(write('{"x": 1}\n' * 200 + line + '\n{"x": 1}\n', "data.ndjson"))


def test_reference_files(read, reference):
    for path in sorted((reference / "parquet").glob("*.parquet")):
        source, table = open_source(path, Settings()), pq.read_table(path)
        kinds = {n: source.kind(n) for n in source.columns if source.kind(n) is not Kind.OTHER}
        frame = read(path, kinds)
        for name in kinds:
            expected = pl.Series(table[name]).cast(frame[name].dtype)
            assert frame[name].equals(expected), (path.name, name)


@given(st.lists(st.sampled_from([b'{"x": 1}\n'] * 9 + [b"{" * 63, b"\n", b" {}\n"]), min_size=1))
def test_the_kernel_counts_lines_only_if_each_opens_an_object(parts):
    text = b"".join(parts)
    tidy = text.endswith(b"\n") and all(line[:1] == b"{" for line in text.splitlines())
    assert count_objects(np.frombuffer(text, np.uint8)) == tidy * text.count(b"\n")


def test_a_lone_wide_row_group_is_shared_in_equal_parts(tmp_path):
    frame = pl.DataFrame({f"x{at}": np.arange(20_001, dtype=np.int32) for at in range(300)})
    frame.write_parquet(path := tmp_path / "wide.parquet")
    reading = Reading(tuple((name, Kind.NUMBER) for name in frame.columns))
    with open_source(path, Settings()) as source:
        parts = [
            np.concatenate([chunk.columns["x299", Kind.NUMBER] for chunk in piece.chunks()])
            for piece in source.pieces(reading)
        ]
    assert [part.tolist() for part in parts] == [[*range(10_001)], [*range(10_001, 20_001)]]
