"""The fastest way we know to give a peer its data: polars, reading only what is needed."""

import math
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from ..job import Job


def scan(job: Job) -> pl.LazyFrame:
    if ".csv" in job.path:
        return pl.scan_csv(job.path)
    return pl.scan_ndjson(job.path) if job.path.endswith(".ndjson") else pl.scan_parquet(job.path)


def terms(job: Job) -> list[pl.Expr]:
    """The numeric terms: the columns themselves, then their products up to the degree."""
    return [
        math.prod(map(pl.col, rest), start=pl.col(first)).alias("*".join([first, *rest]))
        if rest
        else pl.col(first)
        for degree in range(1, job.settings.get("degree", 1) + 1)
        for first, *rest in combinations_with_replacement(job.numbers, degree)
    ]


def query(job: Job) -> pl.LazyFrame:
    """The complete rows that the job's settings choose, with its derived columns."""
    table = scan(job)
    for name, expression in job.settings.get("derive", {}).items():
        table = table.sql(f"SELECT *, {expression} AS {name} FROM self")
    if where := job.settings.get("where"):
        table = table.sql(f"SELECT * FROM self WHERE {where}")
    others = [job.settings[name] for name in ("weights", "cluster") if name in job.settings]
    return table.select(*job.columns, *others)


def table(job: Job) -> pl.DataFrame:
    loaded = query(job).collect()
    return loaded.drop_nulls() if any(loaded.null_count().row(0)) else loaded


def arrays(job: Job, loaded: pl.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return loaded.select(terms(job)).to_numpy(writable=True), loaded[job.target].to_numpy()


def pandas_table(job: Job):
    """With categories as codes, not strings: the pandas libraries are far faster on those."""
    coded = query(job).with_columns(pl.col(pl.String).cast(pl.Categorical)).drop_nulls().collect()
    frame = coded.with_columns(pl.col(*job.numbers, job.target).cast(pl.Float64)).to_pandas()
    for name in frame.select_dtypes("category"):
        column = frame[name].cat.remove_unused_categories()
        frame[name] = column.cat.reorder_categories(sorted(column.cat.categories))
    return frame
