"""Vowpal Wabbit at its defaults."""

import polars as pl
from vowpalwabbit import Workspace

from ..job import Facts, Job


def progressive_log_loss(job: Job, bits: int) -> Facts:
    """Its native reader, on a file in its own format. Writing that file is not timed."""
    text = job.output("rows.vw")
    levels = (pl.format(name + "={}", name) for name in job.categories)
    line = pl.concat_str(2 * pl.col(job.target) - 1, pl.lit("|"), *levels, separator=" ")
    pl.scan_parquet(job.path).select(line).sink_csv(text, include_header=False)
    options = ["--loss_function", "logistic", "-b", str(bits), "--quiet"]
    with job.timed():
        workspace = Workspace(arg_list=["--data", text, *options])
    return {"log_loss": workspace.get_sum_loss() / workspace.get_weighted_examples()}
