"""A model for each group, against statsmodels and against a fit on each group's rows."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import streamreg
from streamreg import DataError, UsageError
from streamreg.cli import main


def sales(rows=1500, seed=0):
    """The west store never has day a, which is the reference, and the east never has day c."""
    random = np.random.default_rng(seed)
    store = random.choice(["north", "east", "west"], rows)
    x, z = random.normal(50, 3, rows), random.uniform(0, 9, rows)
    y = 3 * np.char.str_len(store) - (store == "east") * x + z + random.normal(size=rows)
    columns = {"store": store, "year": random.integers(2024, 2026, rows), "x": x, "z": z, "y": y}
    more = {"day": random.choice(list("abc"), rows), "w": random.uniform(1, 3, rows)}
    lacking = (pl.col("store") + pl.col("day")).is_in(["westa", "eastc"])
    return pl.DataFrame(columns | more).filter(~lacking)


SALES = sales()
PLAIN = {"target": "y", "features": ["x", "z"]}
CHOICES = {
    "features": st.sampled_from([["x"], ["day", "x", "z"], ["z", "day"]]),
    "degree": st.just(2),
    "interact": st.sampled_from(["x*z", "z*day"]),
    "intercept": st.just(False),
    "weights": st.just("w"),
    "offset": st.just("w / 2"),
    "penalty": st.just("ridge"),
    "chunk_rows": st.sampled_from([5, 170]),
}


def test_long_chunks_give_the_sums_of_short_ones():
    """They have a kernel of their own, which is compiled for their number of terms."""
    table, options = sales(70_000), PLAIN | {"weights": "w", "features": ["x", "z", "day"]}
    long, short = (
        streamreg.fit(table, by="store", chunk_rows=rows, **options).table()
        for rows in (len(table), 10_000)
    )
    assert_allclose(long[:, 3:], short[:, 3:], rtol=1e-9, atol=1e-12)
    north = table.filter(store="north")
    design = north.select(1, "x", "z", b=pl.col("day") == "b", c=pl.col("day") == "c")
    expected = sm.WLS(north["y"].to_numpy(), design.to_numpy(), north["w"].to_numpy()).fit()
    assert_allclose(long.filter(store="north")["coef"], expected.params, rtol=1e-9)
    assert_allclose(long.filter(store="north")["std_error"], expected.bse, rtol=1e-9)


@settings(max_examples=40)
@given(st.fixed_dictionaries({}, optional=CHOICES))
def test_each_group_gets_the_fit_on_its_own_rows(options):
    options = PLAIN | options | ({"alpha": 0.05} if "penalty" in options else {})
    table = SALES[:300].sort("day", descending=True)
    stores = streamreg.fit(table, by="store", **options)
    assert stores.passes == 1
    predictions = stores.predict(table)
    for store in stores:
        own = table.filter(store=store)
        expected = streamreg.fit(own, **options | {"chunk_rows": None})
        found = stores.table().filter(store=store).drop_nulls("coef")
        assert found["term"].to_list() == list(expected.coef) == list(stores[store].coef)
        assert set(found["rows"]) == {len(own)}
        for table_of_group in (found[:, 3:], stores[store].table()[:, 1:]):
            assert_allclose(table_of_group, expected.table()[:, 1:], rtol=1e-6, atol=1e-12)
        assert_allclose(predictions[table["store"] == store], expected.predict(own), rtol=1e-8)
        row = stores.groups().filter(store=store).row(0, named=True)
        assert (row["rmse"], row["r2"]) == pytest.approx(
            [expected.metrics[n] for n in ("rmse", "r2")]
        )
        assert stores[store].statistics == pytest.approx(expected.statistics)


def test_groups_far_apart_keep_their_digits(tmp_path):
    table = SALES.with_columns(pl.col("x", "y") + 1e6 * (pl.col("year") - 2024))
    table.write_parquet(tmp_path / "t.parquet", row_group_size=100)
    fits = streamreg.fit(tmp_path / "t.parquet", by=["store", "year"], chunk_rows=100, **PLAIN)
    assert list(fits)[:3] == [("east", 2024), ("east", 2025), ("north", 2024)]
    own = table.filter(store="east", year=2025)
    design = sm.add_constant((own["x", "z"].with_columns(pl.col("x") - 1e6)).to_numpy())
    expected = sm.OLS(own["y"].to_numpy() - 1e6, design).fit()
    found = fits.table().filter(store="east", year=2025)
    assert_allclose(found["coef"][1:], expected.params[1:], rtol=1e-9)
    assert_allclose(found["std_error"][1:], expected.bse[1:], rtol=1e-9)
    assert_allclose(found["p"][1:], expected.pvalues[1:], rtol=1e-5)
    assert fits.metrics == pytest.approx({n: fits.evaluate(table)[n] for n in fits.metrics})


def test_a_group_without_a_model_spoils_no_other():
    odd = [
        SALES[:3].with_columns(store=pl.lit("few")),
        SALES[:30].with_columns(store=pl.lit("flat"), x=0.1),
        SALES[:30].with_columns(store=pl.lit("tied"), x=pl.col("z") / 3 + 1),
        SALES[:5].with_columns(store=pl.lit(None, pl.String)),
    ]
    table = pl.concat([*odd, SALES])
    stores, expected = (streamreg.fit(t, by="store", **PLAIN) for t in (table, SALES))
    failed = stores.groups().drop_nulls("reason")
    assert failed["store"].to_list() == ["few", "flat", "tied"]
    assert ["too few" in reason for reason in failed["reason"]] == [True, False, False]
    assert stores.table()["coef"].null_count() == 9
    assert_allclose(stores.table().drop_nulls()[:, 3:], expected.table()[:, 3:], 1e-9, 1e-12)
    assert np.isnan(stores.predict(table)).sum() == 68
    assert stores.missing == {"store": 5}
    assert "No model for 2 groups (a term is constant or depends" in stores.summary()
    with pytest.raises(DataError, match="'few' has no model: too few rows"):
        stores["few"]
    with pytest.raises(KeyError):
        stores["south"]


def test_a_new_group_or_a_level_that_the_group_never_had_gets_no_prediction():
    stores = streamreg.fit(SALES, target="y", features=["x", "day"], by="store")
    rows = {"store": ["south", "west", "east", "east", "east"], "day": list("aacda"), "x": [1] * 5}
    assert np.isnan(stores.predict(rows)).tolist() == [True, True, True, True, False]


def test_holdout_and_evaluate_by():
    stores = streamreg.fit(SALES, by="store", holdout_where="year = 2025", **PLAIN)
    later = SALES.filter(year=2025)
    errors = (later["y"] - stores.predict(later)) ** 2
    assert stores.holdout_metrics["mse"] == pytest.approx(errors.mean())
    by_day = stores.evaluate(later, by="day")
    assert by_day["mse"][0] == pytest.approx(errors.filter(later["day"] == "a").mean())


def test_the_command_prints_a_digest_and_writes_the_table(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SALES.write_csv("sales.csv")
    command = ["fit", "sales.csv", "--target", "y", "--exclude", "day,w,year", "--by", "store"]
    assert main([*command, "-o", "stores.json", "--table", "all.csv"]) == 0
    printed = capsys.readouterr().out
    assert "3 groups of store" in printed
    assert main([*command, "-o", "all.parquet", "--table", "all.csv"]) == 0
    stores = streamreg.load("stores.json")
    assert stores.table().columns[:4] == ["store", "rows", "term", "coef"]
    assert pl.read_parquet("all.parquet").equals(stores.table())
    assert pl.read_csv("all.csv").equals(stores.table())
    assert stores["east"].coef["x"] == pytest.approx(-1, abs=0.1)
    assert main([*command, "--table", "sales.csv"]) != 0
    assert main(["update", "stores.json", "sales.csv"]) != 0
    assert "a model for each group" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss": "huber"}, "loss: squared"),
        ({"penalty": "lasso", "alpha": 1}, "no penalty but ridge"),
        ({"penalty": "ridge"}, "Give alpha a number"),
        ({"cluster": "year"}, "only classical"),
    ],
)
def test_what_cannot_be_done_for_each_group_is_refused(options, message):
    with pytest.raises(UsageError, match=message):
        streamreg.fit(SALES, by="store", **PLAIN, **options)
