"""fixest, in R, on all cores. It is timed on data that is in memory already."""

import subprocess

from ..job import Facts, Job
from .panel_formula import formula, is_poisson

_SCRIPT = """
given <- commandArgs(trailingOnly = TRUE)
data <- as.data.frame(nanoparquet::read_parquet(given[1]))
fit <- getExportedValue("fixest", given[2])
seconds <- system.time(
  model <- fit(as.formula(given[3]), data, cluster = given[4], nthreads = 0, lean = TRUE)
)[["elapsed"]]
peak <- grep("VmHWM", readLines("/proc/self/status"), value = TRUE)
cat(seconds, gsub("[^0-9]", "", peak), sprintf("%.17g", c(coef(model), fixest::se(model))))
"""


def absorbed(job: Job, rscript: str) -> Facts:
    function = "fepois" if is_poisson(job) else "feols"
    command = [rscript, "-", job.path, function, formula(job), job.settings["cluster"]]
    answer = subprocess.run(command, input=_SCRIPT, stdout=subprocess.PIPE, text=True, check=True)
    seconds, kilobytes, *values = map(float, answer.stdout.split())
    job.timing = {"seconds": seconds, "peak_mb": kilobytes / 1024, "added_mb": kilobytes / 1024}
    errors = dict(zip(job.numbers, values[len(job.numbers) :], strict=True))
    return job.slopes(values) | {"std_error": errors}
