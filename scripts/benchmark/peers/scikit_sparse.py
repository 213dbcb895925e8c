"""scikit-learn on an svmlight file, scored on another."""

from collections.abc import Sequence

from sklearn.datasets import load_svmlight_file
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from ..job import Facts, Job


def ridge(job: Job, terms: int, strengths: Sequence[float]) -> Facts:
    """Loading and one fit are timed. The loss is the least among all these values of C."""

    def load(name: str):
        return load_svmlight_file(f"{job.path}/{name}", n_features=terms, zero_based=False)

    with job.timed():
        X, y = load("train.svm")
        models = [LogisticRegression(C=strengths[0]).fit(X, y)]
    models += [LogisticRegression(C=C).fit(X, y) for C in strengths[1:]]
    X, y = load("test.svm")
    return {"log_loss": min(log_loss(y, model.predict_proba(X)) for model in models)}
