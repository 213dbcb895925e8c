"""pyfixest at its defaults, which suit a well connected panel."""

import polars as pl
import pyfixest

from ...job import Facts, Job
from .. import loading


def fit(job: Job) -> Facts:
    endogenous = job.settings.get("endogenous", [])
    exogenous = [name for name in job.numbers if name not in endogenous]
    parts = [f"{job.target} ~ {' + '.join(exogenous)}", " + ".join(job.settings.get("absorb", []))]
    if endogenous:
        parts.append(f"{' + '.join(endogenous)} ~ {' + '.join(job.settings['instruments'])}")
    table = loading.scan(job).with_columns(pl.col(pl.String).cast(pl.Categorical).to_physical())
    result = pyfixest.feols(
        " | ".join(filter(None, parts)), table.collect().to_pandas(), "iid", copy_data=False
    )
    return job.slopes(result.coef()[job.numbers])
