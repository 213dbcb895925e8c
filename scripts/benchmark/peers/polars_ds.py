"""polars-ds."""

import polars_ds

from ..job import Facts, Job
from . import loading


def fit(job: Job) -> Facts:
    regression = polars_ds.lin_reg(
        *loading.terms(job),
        target=job.target,
        add_bias=True,
        singular_x_tol=0.0,  # its default takes 500 independent columns for singular
        solver="choleskey",  # sic
    )
    return job.slopes(loading.table(job).select(regression).item())
