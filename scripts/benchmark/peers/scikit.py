"""scikit-learn."""

import os

import numpy as np
import pyarrow.parquet as pq
from sklearn import config_context, linear_model
from sklearn.preprocessing import StandardScaler

from ..arrays import fit_in_memory
from ..job import Facts, Job
from . import loading


def ridge(job: Job) -> Facts:
    """Its fastest way to least squares: `LinearRegression` takes three times as long."""
    table = loading.table(job)
    weights = table[job.settings["weights"]].to_numpy() if "weights" in job.settings else None
    with config_context(assume_finite=True):
        model = _cholesky(copy_X=False).fit(*loading.arrays(job, table), sample_weight=weights)
    return job.slopes(model.coef_)


def ridge_in_memory(job: Job) -> Facts:
    return fit_in_memory(job, _cholesky())


def ridge_on_pandas(job: Job) -> Facts:
    frame = loading.pandas_table(job)
    with job.timed():
        return job.slopes(_cholesky().fit(frame[job.numbers], frame[job.target]).coef_)


def elastic_net(job: Job, l1_ratio: float) -> Facts:
    model = linear_model.ElasticNet(job.settings["alpha"], l1_ratio=l1_ratio, tol=1e-12)
    return _standardized(job, model)


def lasso_cv(job: Job) -> Facts:
    threads = len(os.sched_getaffinity(0))
    return _standardized(job, linear_model.LassoCV(cv=5, copy_X=False, n_jobs=threads))


def huber(job: Job) -> Facts:
    return _standardized(job, linear_model.HuberRegressor(alpha=0))


def sgd(job: Job) -> Facts:
    """One epoch in one read: the scaler and the model both learn from each batch."""
    scaler, model = StandardScaler(copy=False), linear_model.SGDRegressor(random_state=0)
    for batch in pq.ParquetFile(job.path).iter_batches(columns=job.columns):
        X = np.array(batch.select(job.numbers).to_tensor(row_major=True))
        model.partial_fit(scaler.partial_fit(X).transform(X), batch[job.target].to_numpy())
    slopes = model.coef_ / scaler.scale_
    intercept = {"(intercept)": float(model.intercept_[0] - slopes @ scaler.mean_)}
    return {"coef": job.slopes(slopes)["coef"] | intercept, "approximate": True}


def _cholesky(**options: bool) -> linear_model.Ridge:
    return linear_model.Ridge(alpha=0, solver="cholesky", **options)


def _standardized(job: Job, model) -> Facts:
    X, y = loading.arrays(job, loading.table(job))
    scaler = StandardScaler(copy=False)
    return job.slopes(model.fit(scaler.fit_transform(X), y).coef_ / scaler.scale_)
