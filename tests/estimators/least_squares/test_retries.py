import logging
import sqlite3

import pytest

import streamreg
from tests.tables import assert_same_fit, trips

OPTIONS = {"target": "y", "features": ["x", "g"]}
DAYS = [trips(200, seed).select("x", "g", "y") for seed in range(3)]


def test_a_retried_query_is_passed_over(tmp_path):
    with sqlite3.connect(tmp_path / "days.db") as connection:
        for day, table in enumerate(DAYS):
            table.to_pandas().to_sql(f"day{day}", connection, index=False)
    connection.close()
    url = f"sqlite:///{tmp_path}/days.db"
    model = streamreg.fit(url, query="SELECT * FROM day0", **OPTIONS)
    for rest, rows in [
        ("0", 200),
        ("1", 400),
        ("1 ORDER BY x", 400),
        ("2 LIMIT 0", 400),
        ("2", 600),
    ]:
        model = model.update(url, query=f"SELECT * FROM day{rest}")
        assert model.rows == rows
    assert model.coef == pytest.approx(streamreg.fit(DAYS, **OPTIONS).coef)


def test_a_repeated_table_is_added_with_a_warning(caplog):
    model = streamreg.fit(DAYS[0], **OPTIONS).update(DAYS[1])
    assert "count twice" not in caplog.text
    assert model.update(DAYS[1].reverse()).rows == 600
    assert "count twice" in caplog.text


def test_a_day_without_rows_is_nothing_new(tmp_path, caplog):
    caplog.set_level(logging.INFO, "streamreg")
    DAYS[0].write_csv(tmp_path / "0.csv")
    model = streamreg.fit(tmp_path, **OPTIONS)
    DAYS[1].clear().write_csv(tmp_path / "1.csv")
    assert model.update(tmp_path).coef == model.update(DAYS[1], where="x > 1e9").coef == model.coef
    assert caplog.text.count("There is nothing new") == 2
    DAYS[1].write_csv(tmp_path / "1.csv")
    assert_same_fit(model.update(tmp_path), streamreg.fit(DAYS[:2], **OPTIONS))
