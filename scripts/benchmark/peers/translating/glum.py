"""glum, which keeps categories as codes."""

import polars as pl
from glum import GeneralizedLinearRegressor

from ...job import Facts, Job
from .. import glum, glum_formula, loading


def tweedie(job: Job) -> Facts:
    return glum.fit(job, "tweedie (1.5)")


def formula(job: Job) -> None:
    glum_formula.fit(job, job.settings["formula"].replace("^", "**"))


def bins(job: Job) -> None:
    """The edges are quantiles of 100,000 rows, as ours are."""
    table, codes = loading.table(job), {}
    for name, count in job.settings["bins"].items():
        edges = table[name].head(100_000).quantile([at / count for at in range(1, count)])
        codes[name] = pl.Series(edges).search_sorted(table[name])
    X = pl.DataFrame(codes).to_pandas().astype("category")
    model = GeneralizedLinearRegressor(alpha=0, solver="irls-ls", drop_first=True)
    model.fit(X, table[job.target].to_numpy())
