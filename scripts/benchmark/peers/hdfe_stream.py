"""hdfe-stream, which also keeps a panel on disk."""

from hdfe_stream import feols_stream, fepois_stream

from ..job import Facts, Job
from .panel_formula import formula, is_poisson


def absorbed(job: Job) -> Facts:
    fit, errors = (
        fepois_stream if is_poisson(job) else feols_stream,
        {"CRV1": job.settings["cluster"]},
    )
    result = fit(formula(job), job.path, workdir=job.scratch, vcov=errors, fe_dof="pyfixest")
    return job.slopes(result.beta) | {"std_error": job.slopes(result.se)["coef"]}
