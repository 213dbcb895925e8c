"""The scikit-learn estimators, given a file that is loaded as it is for their peers."""

from streamreg.sklearn import StreamClassifier, StreamRegressor

from .. import estimating
from ..job import Facts, Job


def fit(job: Job) -> Facts | None:
    return estimating.fit(job, _estimator(job))


def predict(job: Job) -> None:
    estimating.predict(job, _estimator(job))


def _estimator(job: Job) -> StreamClassifier | StreamRegressor:
    classifies = job.settings["loss"] in ("logistic", "multinomial")
    return (StreamClassifier if classifies else StreamRegressor)(**job.settings)
