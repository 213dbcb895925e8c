"""pyfixest with its solver `within`, which is its fastest on badly connected panels."""

import polars as pl
import pyfixest

from ..job import Facts, Job
from .panel_formula import formula, is_poisson


def absorbed(job: Job) -> Facts:
    table = pl.read_parquet(job.path).with_columns(pl.col(pl.String).cast(pl.Categorical))
    result = (pyfixest.fepois if is_poisson(job) else pyfixest.feols)(
        formula(job),
        table.select(pl.all().to_physical()).to_pandas(),
        vcov={"CRV1": job.settings["cluster"]},
        demeaner=pyfixest.LsmrDemeaner(),
        copy_data=False,
        lean=True,
    )
    return {"coef": result.coef().to_dict(), "std_error": result.se().to_dict()}
