"""The scikit-learn estimator."""

from streamreg.sklearn import StreamRegressor

from ..arrays import fit_in_memory
from ..job import Facts, Job


def fit(job: Job) -> Facts:
    return fit_in_memory(job, StreamRegressor())
