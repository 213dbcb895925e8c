"""Logistic regression on an svmlight file, scored on another."""

from typing import Any

import streamreg

from ..job import Facts, Job


def ridge(job: Job, **settings: Any) -> Facts:
    with job.timed():
        model = streamreg.fit(
            f"{job.path}/train.svm", target=job.target, loss="logistic", penalty="ridge", **settings
        )
    return {"passes": model.passes, "log_loss": model.evaluate(f"{job.path}/test.svm")["log_loss"]}
