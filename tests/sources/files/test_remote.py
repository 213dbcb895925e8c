import pickle

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

from streamreg import storage
from streamreg.errors import DataError, StorageError
from streamreg.settings import Settings
from streamreg.sources import Kind, Reading, open_source
from streamreg.sources.file import File

FRAME = pl.DataFrame({"x": [1.5, 2.5], "g": ["a", "b"]})


def upload(url, write):
    with storage.atomic_output(url) as file:
        write(file)


@pytest.mark.parametrize("format", ["csv", "parquet", "ndjson", "ipc"])
def test_formats(format, bucket, read):
    upload(f"{bucket}/one.{format}", getattr(FRAME, f"write_{format}"))
    assert_frame_equal(read(f"{bucket}/one.{format}"), FRAME)
    assert_frame_equal(read(f"{bucket}/one.{format}", pickled=True), FRAME)


@pytest.mark.parametrize("pattern", ["set", "set/", "set/*/part.parquet", "set/**/p?rt.*"])
def test_folders_and_globs(pattern, bucket, read):
    for name in ("day=1/part.parquet", "day=2/part.parquet", "_SUCCESS"):
        upload(f"{bucket}/set/{name}", FRAME.write_parquet)
    assert read(f"{bucket}/{pattern}")["day"].to_list() == [1, 1, 2, 2]


def test_only_the_needed_columns_are_fetched(bucket, read, monkeypatch):
    frame = pl.DataFrame(np.random.default_rng(0).random((100_000, 8)))
    upload(f"{bucket}/wide.parquet", frame.write_parquet)
    sizes, read_at = [], File.read_at
    monkeypatch.setattr(File, "read_at", lambda *call: sizes.append(call[-1]) or read_at(*call))
    assert read(f"{bucket}/wide.parquet", {"column_3": Kind.NUMBER}).equals(frame[["column_3"]])
    assert len(sizes) <= 3
    assert sum(sizes) < frame.estimated_size() / 4


def test_credentials_stay_out_of_pieces_and_messages(bucket, read):
    secret = bucket.replace("//", "//key:hunter2@")
    upload(f"{secret}/private.parquet", FRAME.write_parquet)
    source = open_source(f"{secret}/private.parquet", Settings())
    (piece,) = source.pieces(Reading((("x", Kind.NUMBER),)))
    assert b"hunter2" not in pickle.dumps((piece, source.name, source.paths))
    assert next(piece.chunks()).rows == 2
    with pytest.raises(DataError, match=f"no file {bucket}/absent.csv"):
        read(f"{secret}/absent.csv")


def test_an_object_that_changes(bucket):
    upload(f"{bucket}/moving.csv", FRAME.write_csv)
    source = open_source(f"{bucket}/moving.csv", Settings())
    before = source.fingerprint()
    upload(f"{bucket}/moving.csv", FRAME[:1].write_csv)
    assert source.fingerprint() != before


def test_a_failed_upload_leaves_the_object(bucket):
    url = f"{bucket}/model.json"
    assert not storage.exists(url)
    upload(url, lambda file: file.write(b"old"))
    with pytest.raises(ZeroDivisionError):
        upload(url, lambda file: file.write(b"new") / 0)
    assert storage.read_bytes(url) == b"old"
    with pytest.raises(DataError, match="no file"):
        storage.read_bytes(f"{url}.absent")
    with pytest.raises(StorageError, match="Cannot write s3://data-absent/x"):
        upload(f"{bucket}-absent/x", lambda file: file.write(b"new"))
