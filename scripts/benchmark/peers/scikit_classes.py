"""scikit-learn's multinomial fit. It gives no standard errors."""

import numpy as np
from sklearn import config_context
from sklearn.linear_model import LogisticRegression

from ..job import Facts, Job
from . import loading


def multinomial(job: Job, solver: str) -> Facts:
    """Without a penalty. Its coefficients are reported against the first class's, as ours are."""
    model = LogisticRegression(C=np.inf, solver=solver, tol=1e-6, max_iter=10_000)
    with config_context(assume_finite=True):
        model.fit(*loading.arrays(job, loading.table(job)))
    slopes = zip(model.classes_[1:], model.coef_[1:] - model.coef_[0], strict=True)
    coef = {
        f"{label}:{name}": float(value)
        for label, own in slopes
        for name, value in zip(job.numbers, own, strict=True)
    }
    return {"coef": coef}
