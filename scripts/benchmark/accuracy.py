"""How far an approximate fit is from least squares, judged without streamreg's help."""

from functools import cache

import numpy as np
import polars as pl

from .job import Job


def excess(job: Job, coef: dict[str, float]) -> float:
    """The MSE of `coef` over the exact fit's, minus 1. An absent term counts as zero."""
    names, mean, spread, correlation = _moments(job.path, tuple(job.columns))
    raw = np.array([coef.get(name, 0.0) for name in names[:-1]])
    offset = (coef.get("(intercept)", 0.0) + raw @ mean[:-1] - mean[-1]) / spread[-1]
    gram, moment = correlation[:-1, :-1], correlation[:-1, -1]
    exact = np.linalg.lstsq(gram, moment, rcond=1e-13)[0]
    # As a form in the coefficients' error, a small excess is not a difference of two MSEs.
    error = raw * spread[:-1] / spread[-1] - exact
    return float((error @ gram @ error + offset**2) / (1 - exact @ moment))


@cache
def _moments(
    path: str, columns: tuple[str, ...]
) -> tuple[list[str], np.ndarray, np.ndarray, np.ndarray]:
    """Names, means, SDs and correlations of the terms, with the target last."""
    table = pl.read_parquet(path, columns=list(columns)).drop_nulls()
    if categories := table.select(pl.col(pl.String)).columns:
        table = table.to_dummies(categories, separator="=")
    mean = table.mean().to_numpy()[0].astype(float)
    centred = (part.to_numpy() - mean for part in table.iter_slices(100_000))
    covariance = sum(block.T @ block for block in centred) / len(table)
    spread = np.sqrt(covariance.diagonal())
    return table.columns, mean, spread, covariance / np.outer(spread, spread)
