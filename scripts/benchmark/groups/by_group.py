"""A model for each group."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from ..case import Case, Contender
from ..data import recipes
from ..data.dataset import Dataset
from ..targets import US, agree, faster, memory


def in_groups(rows: int) -> Iterator[pl.DataFrame]:
    rng = np.random.default_rng(3)
    for table in recipes.linear(5)(rows):
        yield table.with_columns(store=rng.integers(max(1, rows // 100), size=len(table)))


CASES = [
    Case(
        "groups",
        "Shuffled rows of 100,000 groups, each with a model of five features and standard errors.",
        Dataset("groups.parquet", 10_000_000, in_groups, recipes.names(5)),
        {US: Contender("ours.python.fit_groups"), "DuckDB": Contender("peers.duckdb.fit_groups")},
        [faster(3, "DuckDB"), memory(), agree(9, "DuckDB"), agree(9, "DuckDB", fact="std_error")],
        {"by": ["store"]},
    ),
]
