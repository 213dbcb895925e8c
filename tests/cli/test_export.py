import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

import streamreg
from streamreg.cli import main


@pytest.fixture
def model(tmp_path):
    """Without its state, as a model is shipped."""
    data = {"city": ["Łódź", "Rome", "Rome", "Rome"], "y": [1, 5, 5, 5]}
    streamreg.fit(data, target="y", output=tmp_path / "model.json")
    (tmp_path / "model.state").unlink()
    return str(tmp_path / "model.json")


def value_for(city, sql):
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute(f"SELECT {sql} FROM (SELECT ? AS city)", [city]).fetchone()[0]


def test_sql_is_printed_in_utf8(model, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    command = [sys.executable, "-m", "streamreg", "export", model, "--sql", "sqlite"]
    sql = subprocess.run(command, capture_output=True, check=True).stdout.decode()
    assert (value_for("Łódź", sql), value_for("Oslo", sql)) == (pytest.approx(1), None)


def test_an_output_replaces_only_exported_sql(model, tmp_path, capsys):
    command = ["export", model, "--sql", "sqlite", "-o"]
    assert main([*command, str(tmp_path / "model.sql")]) == 0
    assert main([*command, str(tmp_path / "model.sql"), "--unseen", "average"]) == 0
    assert value_for("Oslo", (tmp_path / "model.sql").read_text("utf-8")) == pytest.approx(4)
    assert main([*command, model]) == 2
    assert "would be replaced" in capsys.readouterr().err


def test_without_sqlglot_the_extra_is_named(model, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "sqlglot", None)
    monkeypatch.delitem(sys.modules, "streamreg.model.sql", raising=False)
    assert main(["export", model, "--sql", "duckdb"]) == 2
    assert "sql extra" in capsys.readouterr().err
