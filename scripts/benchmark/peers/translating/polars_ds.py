"""polars-ds."""

import polars_ds

from ...job import Facts, Job
from .. import loading


def fit_groups(job: Job) -> None:
    report = polars_ds.lin_reg_report(*job.numbers, target=job.target, add_bias=True)
    loading.scan(job).group_by(job.settings["by"]).agg(report).collect()


def logistic(job: Job) -> Facts:
    fit = polars_ds.logistic_reg(*job.numbers, target=job.target, add_bias=True, tol=1e-6)
    return job.slopes(loading.table(job).select(fit).item())
