"""polars by hand. It scores with made-up coefficients, as any take the same time."""

import polars as pl

from ...job import Job
from .. import loading


def describe(job: Job) -> None:
    numbers, every = pl.selectors.numeric(), pl.all()
    figures = [every.null_count(), every.approx_n_unique(), every.min(), every.max()]
    figures += [numbers.mean(), numbers.std()]
    named = (figure.name.suffix(f" {at}") for at, figure in enumerate(figures))
    loading.scan(job).select(named).collect(engine="streaming")


def predict(job: Job) -> None:
    """Each category, absorbed effect or group is a join with the table of its coefficients."""
    rows, by = loading.scan(job), job.settings.get("by", [])
    terms = [pl.col(name) * (pl.col(f"slope {name}") if by else 0.37) for name in job.numbers]
    for key in [*job.categories, *job.settings.get("absorb", []), *by]:
        names = [f"effect {key}", *(f"slope {name}" for name in job.numbers if by)]
        values = {name: pl.row_index().sin() for name in names}
        table = loading.scan(job).select(pl.col(key).unique()).with_columns(**values).collect()
        rows = rows.join(table.lazy(), key, "left", maintain_order="left")
        terms.append(pl.col(f"effect {key}"))
    score = pl.sum_horizontal(terms)
    with job.timed():
        scored = rows.select(prediction=score.exp() if "loss" in job.settings else score)
        scored.sink_parquet(job.output("scored.parquet"))


def evaluate_by(job: Job) -> None:
    error = pl.col(job.target) - pl.sum_horizontal(pl.col(name) * 0.37 for name in job.numbers)
    groups = loading.scan(job).with_columns(error=error, squared=error * error).group_by("store")
    metrics = groups.agg(
        pl.len(), pl.mean("error", "squared"), pl.var(job.target), mae=pl.col("error").abs().mean()
    )
    metrics.sort("store").collect(engine="streaming")
