"""The Python interface."""

import json
import os
import threading
from pathlib import Path
from typing import Any

import streamreg

from ..job import Facts, Job


def facts_of(model: Any) -> Facts:
    return {
        "coef": {**model.coef},
        "std_error": {**(model.std_error or {})},
        "passes": model.passes,
    }


def fit(job: Job, **settings: Any) -> Facts:
    return facts_of(streamreg.fit(job.path, **job.request | settings))


def descend(job: Job, **settings: Any) -> Facts:
    return fit(job, **settings) | {"approximate": True}


def fit_with_checkpoints(job: Job, **settings: Any) -> Facts:
    return fit(job, checkpoint=job.output("checkpoint"), **settings)


def fit_pandas(job: Job) -> Facts:
    import pandas as pd  # here, so that the other contenders' start-up does not include it

    frame = pd.read_parquet(job.path)
    with job.timed():
        return facts_of(streamreg.fit(frame, **job.request))


def fit_and_merge(job: Job) -> Facts:
    halves = [streamreg.fit(job.path, **job.request, where=f"month {op} 6") for op in ("<=", ">")]
    return facts_of(streamreg.merge(halves))


def fit_and_update(job: Job) -> Facts:
    model = streamreg.fit(job.path, **job.request, where="month <= 6")
    return facts_of(model.update(job.path, where="month > 6"))


def fit_counting_files(job: Job) -> Facts:
    counts, done = [0], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            counts.append(len(os.listdir("/proc/self/fd")))

    threading.Thread(target=watch, daemon=True).start()
    try:
        return fit(job) | {"open_files": max(counts)}
    finally:
        done.set()


def predict(job: Job) -> None:
    model = streamreg.fit(job.path, **job.request)
    with job.timed():
        model.predict(job.path)


def run(job: Job, **keys: Any) -> None:
    config = Path(job.output("config.yaml"))
    config.write_text(json.dumps({"data": job.path, "output": "runs", **job.request, **keys}))
    streamreg.run(config)


def fit_median(job: Job) -> Facts:
    model = streamreg.fit(job.path, **job.request, loss="absolute")
    return {"cost": {"mae": model.evaluate(job.path)["mae"]}}


def update_known(job: Job) -> None:
    """The nightly command on a night with nothing new."""
    streamreg.fit(job.path, **job.request, output=job.output("model.json"))
    with job.timed():
        streamreg.load(job.output("model.json")).update(job.path, output=job.output("model.json"))


def fit_groups(job: Job) -> Facts:
    with job.timed():
        models = streamreg.fit(job.path, **job.request)
    first = models.table()[: len(job.numbers) + 1]
    return {name: dict(first["term", name].iter_rows()) for name in ("coef", "std_error")}
