"""polars alone: parsing, and scoring with coefficients that are already known."""

from collections import deque

import polars as pl

from ..job import Job
from . import loading


def parse(job: Job) -> None:
    """Streaming, which is faster than holding the whole table."""
    deque(loading.query(job).collect_batches(), maxlen=0)


def predict(job: Job, output: str | None = None) -> None:
    scores = loading.scan(job).select(prediction=_prediction(job))
    if output is None:
        scores.collect(engine="streaming").to_series().to_numpy()
    elif output.endswith(".csv"):
        scores.sink_csv(job.output(output))
    else:
        scores.sink_parquet(job.output(output))


def evaluate(job: Job) -> None:
    error = pl.col(job.target) - _prediction(job)
    metrics = {"mse": error.pow(2).mean(), "mae": error.abs().mean(), "var": pl.var(job.target)}
    loading.scan(job).select(**metrics).collect(engine="streaming")


def _prediction(job: Job) -> pl.Expr:
    """Any coefficients take the same time."""
    return pl.sum_horizontal(pl.col(name) * 0.37 for name in job.numbers) + 3
