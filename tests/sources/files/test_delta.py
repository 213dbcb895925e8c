import datetime as dt
import json
import shutil
import struct
import uuid
import zlib

import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

import streamreg
from streamreg.errors import DataError

rng = np.random.default_rng(0)
TABLE = pl.DataFrame(
    {
        "x": rng.normal(size=900),
        "shop": rng.choice(["01", "a b/%", "é=1"], 900),
        "day": [dt.date(2024, 3, 1 + at % 2) for at in range(900)],
    }
).with_columns(y=2 * pl.col("x") + rng.normal(size=900))


def write(path, table, **options):
    write_deltalake(path, table.to_arrow(), **options)
    return path


def as_deltalake_reads(path):
    return pl.DataFrame(pa.table(DeltaTable(path).scan())).sort("x")


def delete_by_vector(path, rows):
    """Commit a deletion vector, as Spark does; `deltalake` would write the file anew.

    It is a Roaring bitmap with one container, which lists the rows.
    """
    log = path / "_delta_log"
    version = len([*log.glob("*.json")])
    actions = map(json.loads, (log / f"{version - 1:020}.json").read_text().splitlines())
    add = next(action["add"] for action in actions if "add" in action)
    bitmap = struct.pack(
        f"<IQIIIHHI{len(rows)}H", 1681511377, 1, 0, 12346, 1, 0, len(rows) - 1, 16, *rows
    )
    stored = path / f"deletion_vector_{uuid.UUID(int=version)}.bin"
    framing = struct.pack(">BI", 1, len(bitmap)), struct.pack(">I", zlib.crc32(bitmap))
    stored.write_bytes(bitmap.join(framing))
    vector = {"storageType": "p", "pathOrInlineDv": stored.as_uri(), "offset": 1}
    vector |= {"sizeInBytes": len(bitmap), "cardinality": len(rows)}
    remove = {"path": add["path"], "dataChange": True, "deletionTimestamp": 1}
    commit = [{"remove": remove}, {"add": add | {"deletionVector": vector}}]
    (log / f"{version:020}.json").write_text("\n".join(map(json.dumps, commit)))


@pytest.mark.parametrize("mapping", ["none", "name"])
def test_only_live_rows_with_typed_partitions(mapping, tmp_path, read):
    options = {"partition_by": ["shop", "day"]}
    path = tmp_path / "a table"
    stale = TABLE.with_columns(y=-pl.col("y"))
    write(path, stale, configuration={"delta.columnMapping.mode": mapping}, **options)
    live = TABLE.with_columns(pl.col("shop").replace("é=1", None))
    write(path, live, mode="overwrite", **options)
    DeltaTable(path).delete("x > 1")
    assert read(path, pickled=True).sort("x").equals(live.filter(pl.col("x") <= 1).sort("x"))
    assert read(DeltaTable(path, version=0)).sort("x").equals(stale.sort("x"))


def test_a_column_that_came_later_is_missing_in_older_files(tmp_path, read):
    write(tmp_path, TABLE[:500].drop("shop"))
    write(tmp_path, TABLE[500:], mode="append", schema_mode="merge")
    assert read(tmp_path)["shop"].to_list() == [None] * 500 + TABLE["shop"][500:].to_list()


@pytest.mark.parametrize("rows", [[0], [3, 8, 9, 500], [*range(5, 400), 899]])
def test_deletion_vectors(rows, tmp_path, read):
    write(tmp_path, TABLE, configuration={"delta.enableDeletionVectors": "true"})
    delete_by_vector(tmp_path, rows)
    live = TABLE.filter(~pl.int_range(900).is_in(rows))
    assert as_deltalake_reads(tmp_path).equals(live.sort("x"))
    assert read(tmp_path, chunk_rows=37, pickled=True).equals(live)
    settings = {"target": "y", "holdout": 0.3, "se": "robust"}
    expected = streamreg.fit(live, **settings)
    assert streamreg.fit(tmp_path, **settings).std_error == pytest.approx(expected.std_error)


def test_a_deletion_vector_in_a_partition_reached_through_a_link(tmp_path, read):
    vectors = {"delta.enableDeletionVectors": "true"}
    path = write(tmp_path / "a b", TABLE[:0], partition_by=["shop"], configuration=vectors)
    write(path, TABLE.with_columns(shop=pl.lit("a b/%")), mode="append")
    delete_by_vector(path, [0, 1])
    (tmp_path / "link").symlink_to(path)
    for data in (tmp_path / "link", DeltaTable(path)):
        assert read(data)["x"].equals(TABLE["x"][2:])


@pytest.mark.parametrize("change", ["compact", "delete", "vector"])
def test_update_takes_appended_rows_and_refuses_rewritten_ones(change, tmp_path):
    path = write(tmp_path / "t", TABLE[:500], configuration={"delta.enableDeletionVectors": "true"})
    model = streamreg.fit(path, target="y")
    model = model.update(write(path, TABLE[500:], mode="append"))
    assert model.coef == pytest.approx(streamreg.fit(TABLE, target="y").coef)
    path = shutil.move(path, tmp_path / "moved")
    assert model.update(path).rows == 900
    if change == "vector":
        delete_by_vector(path, [1])
    elif change == "delete":
        DeltaTable(path).delete("x > 1")
    else:
        DeltaTable(path).optimize.compact()
    with pytest.raises(DataError, match="deleted, changed or compacted"):
        model.update(path)


def test_a_table_in_an_object_store(bucket, tmp_path, read):
    url = f"{bucket}/delta"
    write(url, TABLE, partition_by=["day"], storage_options={"allow_http": "true"})
    assert read(url).sort("x").equals(TABLE.sort("x"))


def test_tables_that_cannot_be_read(tmp_path, read):
    write(tmp_path, TABLE)
    with pytest.raises(DataError, match="Give that folder itself"):
        read(tmp_path / "*.parquet")
    next(tmp_path.glob("*.parquet")).unlink()
    with pytest.raises(DataError, match="has been removed"):
        read(tmp_path)
    next(tmp_path.glob("_delta_log/*.json")).write_text("{")
    with pytest.raises(DataError, match="Cannot read the log"):
        read(tmp_path)
    DeltaTable(write(tmp_path / "empty", TABLE)).delete()
    with pytest.raises(DataError, match="has no rows"):
        read(tmp_path / "empty")
