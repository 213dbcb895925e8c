"""The tasks for any scikit-learn estimator, from a file: loading is part of the time."""

from dataclasses import replace
from typing import Any

import polars as pl
from sklearn.datasets import load_svmlight_file

from .job import Facts, Job
from .peers import loading

_fitted: dict[tuple[str, str], Any] = {}


def fit(job: Job, estimator: Any) -> Facts | None:
    with job.timed():
        estimator.fit(*_load(job))
    coef = getattr(estimator, "coef_", None)
    if coef is None or coef.size != len(job.numbers):
        return None
    return job.slopes(coef.ravel())


def predict(job: Job, estimator: Any) -> None:
    """To Parquet. Any coefficients take the same time, so the fit is on the first rows."""
    if (key := (job.path, repr(estimator))) not in _fitted:
        X, y = _load(job)
        _fitted[key] = estimator.fit(X[:20_000], y[:20_000])
    model = _fitted[key]
    with job.timed():
        X = _load(replace(job, target=""))[0]
        scores = getattr(model, "predict_proba", model.predict)(X)
        if scores.shape[1:] == (2,):
            scores = scores[:, 1]
        pl.DataFrame(scores).write_parquet(job.output("scored.parquet"))


def _load(job: Job) -> tuple[Any, Any]:
    """X is sparse for svmlight, a data frame if it has categories, and otherwise an array."""
    if job.path.endswith(".svm"):
        return load_svmlight_file(job.path, zero_based=False)
    table = loading.scan(job).select(filter(None, job.columns)).collect()
    X = table.select(job.features)
    return X if job.categories else X.to_numpy(), job.target and table[job.target].to_numpy()
