"""scikit-learn. It gives no standard errors."""

from typing import Any

import numpy as np
from sklearn import linear_model
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import SplineTransformer

from ... import estimating
from ...job import Facts, Job

_POWERS = {"poisson": 1, "tweedie": 1.5, "gamma": 2}
_TOLERANCE = 1e-6  # The default leaves two or three correct digits.


def newton(job: Job) -> Facts | None:
    return estimating.fit(job, _estimator(job, "newton-cholesky"))


def lbfgs(job: Job) -> Facts | None:
    return estimating.fit(job, _estimator(job, "lbfgs"))


def predict(job: Job) -> None:
    estimating.predict(job, _estimator(job, "lbfgs"))


def _estimator(job: Job, solver: str) -> Any:
    settings = job.settings
    if "spline" in settings:  # B-splines, with as many terms as our natural ones.
        (terms,) = {*settings["spline"].values()}
        options = {"knots": "quantile", "extrapolation": "linear", "include_bias": False}
        least_squares = linear_model.Ridge(alpha=0, solver="cholesky", copy_X=False)
        return make_pipeline(SplineTransformer(terms - 1, **options), least_squares)
    options = {"solver": solver, "tol": _TOLERANCE, "max_iter": 10_000}
    if settings["loss"] in _POWERS:
        return linear_model.TweedieRegressor(power=_POWERS[settings["loss"]], alpha=0, **options)
    strength = 1 / (settings["alpha"] * job.rows) if "alpha" in settings else np.inf
    return linear_model.LogisticRegression(C=strength, **options)
