"""pyfixest, with the categories absorbed as fixed effects: its fastest way."""

import pyfixest

from ..job import Facts, Job
from . import loading


def clustered(job: Job) -> Facts:
    result = pyfixest.feols(
        f"{job.target} ~ {' + '.join(job.numbers)} | {' + '.join(job.categories)}",
        loading.pandas_table(job),
        vcov={"CRV1": job.settings["cluster"]},
        fixef_rm="none",
        copy_data=False,
        lean=True,
    )
    return {"coef": result.coef().to_dict(), "std_error": result.se().to_dict()}
