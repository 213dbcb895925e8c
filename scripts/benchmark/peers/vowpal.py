"""Vowpal Wabbit at its defaults."""

from typing import Any

import polars as pl
from vowpalwabbit import Workspace

from .. import records
from ..job import Facts, Job

CONSTANT_HASH = 11650396


class Learner:
    def __init__(self) -> None:
        self.workspace = Workspace(quiet=True)

    def predict_one(self, x: dict[str, Any]) -> float:
        return self.workspace.predict(_features(x))

    def learn_one(self, x: dict[str, Any], y: float) -> None:
        self.workspace.learn(f"{y} {_features(x)}")


def one_at_a_time(job: Job, task: str) -> Facts | None:
    return getattr(records, task)(job, Learner())


def epoch(job: Job) -> Facts:
    """Its native reader, on a file in its own format. Writing that file is not timed."""
    text = job.output("rows.vw")
    numbers = (pl.format(name + ":{}", pl.col(name).cast(pl.Float32)) for name in job.numbers)
    line = pl.concat_str(job.target, pl.lit("|"), *numbers, separator=" ")
    pl.scan_parquet(job.path).select(line).sink_csv(text, include_header=False)
    with job.timed():
        workspace = Workspace(arg_list=["--data", text, "--quiet"])
    coef = {name: workspace.get_weight_from_name(name) for name in job.numbers}
    coef["(intercept)"] = workspace.get_weight(CONSTANT_HASH % workspace.num_weights())
    return {"coef": coef, "approximate": True}


def _features(x: dict[str, Any]) -> str:
    return "| " + " ".join(f"{k}={v}" if isinstance(v, str) else f"{k}:{v}" for k, v in x.items())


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
