"""Tasks for any learner with `learn_one` and `predict_one`, so that all run the same loops."""

import math
from typing import Any

import polars as pl

from .job import Facts, Job


def learn(job: Job, learner: Any) -> None:
    records = _load(job)
    with job.timed():
        for x, y in records:
            learner.learn_one(x, y)


def predict(job: Job, learner: Any) -> None:
    records = _load(job)
    for x, y in records[:1000]:
        learner.learn_one(x, y)
    with job.timed():
        for x, _ in records:
            learner.predict_one(x)


def progressive(job: Job, learner: Any) -> Facts:
    """Predict, then learn. A learner that has no answer yet is taken to say zero."""
    records, total = _load(job), 0.0
    with job.timed():
        for x, y in records:
            guess = learner.predict_one(x)
            total += abs(y if guess is None or math.isnan(guess) else y - guess)
            learner.learn_one(x, y)
    return {"mae": total / len(records)}


def _load(job: Job) -> list[tuple[dict[str, Any], float]]:
    table = pl.read_parquet(job.path, columns=job.columns)
    table = table.with_columns(pl.col([*job.numbers, job.target]).cast(pl.Float64))
    return list(zip(table.select(job.features).to_dicts(), table[job.target], strict=True))
