import datetime as dt
import json
import sqlite3
import sys
import traceback
from contextlib import closing

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest

import streamreg
from streamreg.errors import DataError, StorageError, UsageError

ALL = "SELECT * FROM t"
PASSWORD = "hunter2"
rng = np.random.default_rng(0)
TABLE = pl.DataFrame({"x": rng.normal(size=3000), "g": rng.choice([*"abc"], 3000)}).with_columns(
    y=pl.col("x") + (pl.col("g") == "b") + rng.normal(size=3000)
)


def sqlite_url(path, columns, rows):
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(f"CREATE TABLE t ({columns})")
        connection.executemany(f"INSERT INTO t VALUES ({','.join('?' * len(rows[0]))})", rows)
    return f"sqlite:///{path}"


@pytest.fixture
def guarded(postgres):
    """A URL whose password the server checks."""
    driver = pytest.importorskip("adbc_driver_postgresql.dbapi")
    role = postgres.rpartition("/")[2]
    with driver.connect(postgres, autocommit=True) as connection, connection.cursor() as cursor:
        cursor.adbc_ingest("t", TABLE.to_arrow())
        cursor.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{PASSWORD}'")
        cursor.execute(f"GRANT ALL ON t TO {role}")
    return postgres.replace("streamreg@", f"{role}:{PASSWORD}@")


@pytest.fixture(params=["sqlite", "postgresql"])
def url(request, tmp_path):
    if request.param == "postgresql":
        return request.getfixturevalue("guarded")
    return sqlite_url(tmp_path / "a b.db", "x, g, y", TABLE.rows())


def test_every_command_reads_a_query(url):
    for settings in ({"loss": "huber"}, {"se": "robust"}):
        model = streamreg.fit(url, query=ALL + "; ", target="y", **settings)
        assert model.coef == pytest.approx(streamreg.fit(TABLE, target="y", **settings).coef)
    assert model.passes > 1
    ordered = model.predict(url, query="SELECT x, g FROM t ORDER BY x -- Least first")
    assert ordered == pytest.approx(model.predict(TABLE.sort("x")))
    assert model.evaluate(url, query=ALL) == pytest.approx(model.evaluate(TABLE))
    assert streamreg.describe(url, query=ALL)["levels"].to_list() == [3000, 3, 3000]
    half = streamreg.fit(url, query=ALL + " WHERE x < 0", target="y")
    whole = half.update(url, query=ALL + " WHERE x >= 0")
    assert whole.coef == pytest.approx(streamreg.fit(TABLE, target="y").coef)
    assert len(model.predict(url, query=ALL + " WHERE x > 99")) == 0


def test_a_query_that_fails(url):
    with pytest.raises(UsageError, match="needs query"):
        streamreg.fit(url, target="y")
    with pytest.raises(DataError, match=r"query on .*: (no such column|column).*nope"):
        streamreg.fit(url, query="SELECT nope FROM t", target="y")
    with pytest.raises(DataError, match="Cannot run the query"):
        streamreg.fit(url, query="DELETE FROM t RETURNING *", target="y")
    assert streamreg.fit(url, query=ALL, target="y").rows == len(TABLE)


def test_settings_that_would_have_no_effect(url):
    with pytest.raises(UsageError, match="separator has no effect"):
        streamreg.fit(url, query=ALL, target="y", separator=";")
    with pytest.raises(UsageError, match="all of the data"):
        streamreg.fit([url, url], query=ALL, target="y")


def test_a_query_without_a_database_is_refused():
    with pytest.raises(UsageError, match="query has no effect"):
        streamreg.fit(TABLE, query=ALL, target="y")


def test_an_experiment_finds_a_sqlite_file_beside_it(tmp_path):
    sqlite_url(tmp_path / "a.db", "x, g, y", TABLE.rows())
    (tmp_path / "run.yaml").write_text(f"{{data: 'sqlite:///a.db', query: {ALL}, target: y}}")
    assert streamreg.run(tmp_path / "run.yaml").best.rows == len(TABLE)
    assert streamreg.run(tmp_path / "runs/run/resolved.yaml").best.rows == len(TABLE)


def test_a_missing_extra_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "adbc_driver_sqlite.dbapi", None)
    with pytest.raises(UsageError, match=r"streamreg\[sqlite\]"):
        streamreg.fit(sqlite_url(tmp_path / "a.db", "y", [(1,)]), query=ALL, target="y")


def test_sqlite_values_may_change_type_after_the_first_batch(tmp_path, read, monkeypatch):
    monkeypatch.setattr("streamreg.sources.databases._SQLITE_BATCH_CELLS", 600)
    floats = (rng.normal(size=1000) * 10.0 ** rng.integers(-300, 300, 1000)).tolist()
    early = [(1, None, None, "", "2024-03-25", b"\xff")] * 2000
    late = [(x, x, "north", 2, "2024-03-26", b"\xff") for x in floats]
    url = sqlite_url(tmp_path / "a.db", 'a, b, "c""d", e, day, blob', early + late)
    found = read(url, query='SELECT a, b, "c""d", e, day FROM t')
    assert found["a"].to_list() == [1] * 2000 + floats
    assert found["b"].to_list() == [None] * 2000 + floats
    assert found.row(0)[2:] == (None, None, dt.datetime(2024, 3, 25))
    assert found.row(-1)[2:] == ("north", 2, dt.datetime(2024, 3, 26))
    with pytest.raises(DataError, match=r"'blob'.*bytes"):
        streamreg.fit(url, query=ALL, target="a", features=["blob"])


def test_an_odd_sqlite_cell_is_named(tmp_path):
    url = sqlite_url(tmp_path / "a.db", "x, y", [(1, 2), (2, 4), ("lost", 5), (4, 9)])
    with pytest.raises(DataError, match=r"a\.db, row 3, column 'x': 'lost'"):
        streamreg.fit(url, query=ALL, target="y")
    assert streamreg.fit(url, query=ALL, target="y", na_values=["lost"]).rows == 3


def test_spellings_of_a_sqlite_url(tmp_path, monkeypatch, read):
    monkeypatch.chdir(tmp_path)
    sqlite_url("a.db", "x", [(7,)])
    for path in ("a.db", "/a.db", f"{tmp_path}/a.db", f"/{tmp_path}/a.db"):
        assert read(f"sqlite://{path}", query=ALL).item() == 7
    with pytest.raises(DataError, match=r"no file b\.db"):
        read("sqlite:///b.db", query=ALL)
    assert [path.name for path in tmp_path.iterdir()] == ["a.db"]


def test_postgres_types(postgres, read):
    query = """SELECT 1.25::numeric(5, 2) price, interval '1 month 1 day 2 s' took, true paid,
        'infinity'::date due, '-infinity'::timestamp sent, '2024-03-25 08:00+01'::timestamptz at
        UNION ALL SELECT NULL, NULL, NULL, '2024-03-26', NULL, NULL"""
    first, second = read(postgres, query=query).rows()
    assert first == (1.25, 31 * 86_400 + 2, True, None, None, first[-1])
    assert first[-1] == dt.datetime(2024, 3, 25, 7, tzinfo=dt.UTC)
    assert second == (None, None, None, dt.date(2024, 3, 26), None, None)
    ids = "SELECT 100000000000000000000 + i % 3 id, i y FROM generate_series(1, 9) i"
    model = streamreg.fit(postgres, query=ids, target="y", categorical=["id"])
    assert model.coef["id=100000000000000000001"] == pytest.approx(-2)


def test_a_password_is_kept_nowhere(guarded, tmp_path, caplog):
    caplog.set_level("INFO")
    in_query = guarded.replace(f":{PASSWORD}@", "@") + f"?password={PASSWORD}"
    for at, url in enumerate([guarded, in_query]):
        streamreg.fit(url, query=ALL, target="y", output=tmp_path / f"out/{at}.json")
        config = {"data": url, "query": ALL, "target": "y", "output": f"out/run{at}"}
        (tmp_path / "run.yaml").write_text(json.dumps(config))
        assert streamreg.run(tmp_path / "run.yaml").best.rows == len(TABLE)
    written = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert len(written) > 8
    assert not any(PASSWORD.encode() in path.read_bytes() for path in written)
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize("mark", ["", "%40", "@", "/", "?", "#", " ", "%", "'", "&", "="])
def test_no_part_of_a_wrong_password_is_shown(guarded, mark):
    wrong = f"swordfish{mark}marlin"
    in_query = guarded.replace(f":{PASSWORD}@", "@") + f"?password={wrong}"
    for url in (guarded.replace(PASSWORD, wrong), in_query):
        with pytest.raises((UsageError, StorageError), match=r"percent|authentication") as caught:
            streamreg.fit(url, query=ALL, target="y")
        shown = "".join(traceback.format_exception(caught.value))
        assert "swordfish" not in shown
        assert "marlin" not in shown


class Stream:
    def __init__(self, batches):
        self.reader = pa.RecordBatchReader.from_batches(TABLE.to_arrow().schema, batches)

    def __arrow_c_stream__(self, requested_schema=None):
        return self.reader.__arrow_c_stream__(requested_schema)


def test_a_duckdb_relation_or_an_arrow_stream_serves_several_passes():
    expected = streamreg.fit(TABLE, target="y", se="robust")
    relation = duckdb.from_arrow(TABLE.to_arrow())
    for data in (relation, Stream(TABLE.to_arrow().to_batches(700))):
        model = streamreg.fit(data, target="y", se="robust")
        assert (model.passes, model.std_error) == (2, pytest.approx(expected.std_error))
    assert expected.predict(relation) == pytest.approx(expected.predict(TABLE))
    assert len(expected.predict(Stream([]))) == 0


def test_a_name_that_a_join_repeats_is_an_error_only_if_it_is_used():
    table = pa.table([[1, 2, 3], [1, 2, 3], [1, 2, 4], [2, 4, 8]], ["id", "id", "x", "y"])
    with pytest.raises(DataError, match="more than one column named 'id'"):
        streamreg.fit(table.to_reader(), target="y")
    model = streamreg.fit(table.to_reader(), target="y", exclude=["id"])
    assert model.coef["x"] == pytest.approx(2)


def test_a_stream_that_fails():
    with pytest.raises(DataError, match=r"Cannot read the DuckDB.*Conversion"):
        streamreg.fit(duckdb.sql("SELECT ('a' || i)::int y FROM range(3) t(i)"), target="y")
    with pytest.raises(DataError, match="Cannot read the Series"):
        streamreg.fit(pl.Series([1.0]), target="y")


def test_an_interval_of_duckdb_is_seconds():
    duckdb = pytest.importorskip("duckdb")
    rows = duckdb.sql("FROM (VALUES (INTERVAL '1 month 2 s'), (NULL), (INTERVAL '-1 day')) t(took)")
    found = streamreg.describe(rows).select("type", "missing", "min", "max")
    assert found.row(0) == ("number", 1, -86_400, 2_592_002)
