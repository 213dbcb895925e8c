"""Logistic regression on an svmlight file, scored on another."""

from typing import Any

import streamreg

from ..job import Facts, Job


def ridge(job: Job, C: float | None = None, **settings: Any) -> Facts:
    """`C` is scikit-learn's. Without it, alpha is cross-validated."""
    settings["alpha"] = 1 / (C * job.rows) if C else "cv"
    with job.timed():
        model = streamreg.fit(
            f"{job.path}/train.svm", target=job.target, loss="logistic", penalty="ridge", **settings
        )
    return {"passes": model.passes, "log_loss": model.evaluate(f"{job.path}/test.svm")["log_loss"]}
