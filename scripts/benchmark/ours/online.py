"""`OnlineRegressor`."""

from typing import Any

import polars as pl

from streamreg import OnlineRegressor

from .. import records
from ..job import Facts, Job


def one_at_a_time(job: Job, task: str, **settings: Any) -> Facts | None:
    return getattr(records, task)(job, OnlineRegressor(**settings))


def learn_many(job: Job, **settings: Any) -> None:
    table = pl.read_parquet(job.path)
    frame, y = table.select(job.features), table[job.target].to_numpy()
    learner = OnlineRegressor(**settings)
    with job.timed():
        learner.learn_many(frame, y)


def learn_file(job: Job, **settings: Any) -> Facts:
    learner = OnlineRegressor(**job.request, **settings)
    learner.learn_many(job.path)
    return {"log_loss": learner.metrics["log_loss"]}
