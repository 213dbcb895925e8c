"""The task for any scikit-learn estimator: fit arrays that are already in memory."""

from typing import Any

import numpy as np

from .job import Facts, Job


def fit_in_memory(job: Job, estimator: Any) -> Facts:
    with np.load(job.path) as arrays:
        X, y = arrays["X"], arrays["y"]
    with job.timed():
        estimator.fit(X, y)
    return job.slopes(estimator.coef_) | {"copies": job.timing["added_mb"] * 2**20 / X.nbytes}
