import numpy as np
import polars as pl
import pytest

import streamreg
from streamreg.settings import Settings
from streamreg.sources import open_source
from streamreg.sources.lazy import LazySource

X = pl.col("sample_id")
FRAME = pl.LazyFrame({"sample_id": [3, 1, 2], "JOIN": ["SORT", "unique", "c"]})


@pytest.mark.parametrize(
    ("query", "is_run_again"),
    [
        (FRAME, True),
        (FRAME.filter(pl.col("JOIN").str.contains("shuffle") | (X > 1)).head(2), True),
        (
            FRAME.with_columns(z=pl.when(X.is_null()).then(X * X + X).otherwise(X.log().sqrt())),
            True,
        ),
        (FRAME.select(X.pow(2).sin().fill_null(0)).with_row_index(), True),
        (pl.concat([FRAME, FRAME]), True),
        (pl.union([FRAME, FRAME]), False),
        (FRAME.with_columns(1 + X.shuffle()), False),
        (FRAME.filter(X.rank("random") > 1), False),
        (FRAME.select(X.unique()), False),
        (FRAME.select(X.map_batches(lambda s: s, pl.Int64)), False),
        (FRAME.map_batches(lambda frame: frame), False),
        (FRAME.join(FRAME, on="JOIN"), False),
    ],
)
def test_only_a_steady_query_is_run_again(query, is_run_again):
    with open_source(query, Settings()) as source:
        assert isinstance(source, LazySource) is is_run_again


@pytest.mark.parametrize(
    "query",
    [
        lambda a, b: pl.union([a, b]),
        lambda a, b: pl.union([a, b]).select(pl.all().map_batches(lambda s: s, pl.self_dtype())),
        lambda a, b: pl.concat([a, b]).unique(),
        lambda a, b: pl.concat([a, b]).group_by("id").agg(pl.all().first()),
        lambda a, b: pl.concat([a, b]).join(pl.concat([b, a]).select("id"), on="id"),
    ],
)
def test_a_query_without_an_order_has_a_repeatable_holdout(query, tmp_path):
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    table = pl.DataFrame({"id": np.arange(4000), "x": x, "y": x + noise})
    for number, part in enumerate(table.iter_slices(2000)):
        part.write_parquet(tmp_path / f"{number}.parquet", row_group_size=200)
    a, b = map(pl.scan_parquet, sorted(tmp_path.iterdir()))
    expected = streamreg.fit(table, target="y", holdout=0.3)
    for parts in ((a, b), (b, a)):
        model = streamreg.fit(query(*parts), target="y", holdout=0.3)
        assert model.holdout_metrics == pytest.approx(expected.holdout_metrics, rel=1e-10)


def test_an_order_that_the_query_states_is_kept(read):
    query = pl.union([FRAME, FRAME]).sort(X, descending=True)
    assert read(query, holdout=0.3)["sample_id"].to_list() == [3, 3, 2, 2, 1, 1]
    query = FRAME.join(FRAME, on="JOIN", maintain_order="left").unique(maintain_order=True)
    assert read(query, holdout=0.3)["sample_id"].to_list() == [3, 1, 2]
