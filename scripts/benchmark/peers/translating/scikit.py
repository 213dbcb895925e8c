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
    return estimating.fit(job, _linear(job, "newton-cholesky"))


def lbfgs(job: Job) -> Facts | None:
    return estimating.fit(job, _linear(job, "lbfgs"))


def splines(job: Job) -> None:
    estimating.fit(job, _splines(job))


def predict(job: Job) -> None:
    estimating.predict(job, _splines(job) if "spline" in job.settings else _linear(job, "lbfgs"))


def _splines(job: Job) -> Any:
    """B-splines, with as many terms as our natural ones."""
    (terms,) = {*job.settings["spline"].values()}
    basis = SplineTransformer(
        terms - 1, knots="quantile", extrapolation="linear", include_bias=False
    )
    return make_pipeline(basis, linear_model.Ridge(alpha=0, solver="cholesky", copy_X=False))


def _linear(job: Job, solver: str) -> Any:
    settings = job.settings
    if "alpha" in settings:  # Ours is by descent, which is not exact either.
        return linear_model.LogisticRegression(C=1 / (settings["alpha"] * job.rows), solver=solver)
    options = {"solver": solver, "tol": _TOLERANCE, "max_iter": 10_000}
    if settings["loss"] in _POWERS:
        return linear_model.TweedieRegressor(power=_POWERS[settings["loss"]], alpha=0, **options)
    return linear_model.LogisticRegression(C=np.inf, **options)
