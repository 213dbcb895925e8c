"""River at its defaults: scaled numbers, one-hot categories and a linear model."""

import json
import subprocess
from types import SimpleNamespace

from river import compose, linear_model, preprocessing

from .. import records
from ..job import Facts, Job


def one_at_a_time(job: Job, task: str) -> Facts | None:
    return getattr(records, task)(job, _learner(job))


def classify(job: Job, task: str) -> Facts | None:
    """Its classifier's `predict_one` gives a class, so the probability is asked for instead."""
    model = preprocessing.OneHotEncoder(drop_zeros=True) | linear_model.LogisticRegression()
    learner = SimpleNamespace(learn_one=model.learn_one, predict_one=model.predict_proba_one)
    return getattr(records, task)(job, learner)


def stream(job: Job) -> None:
    learner = _learner(job)
    with subprocess.Popen(["cat", job.path], stdout=subprocess.PIPE) as feed:
        for line in feed.stdout:
            x = json.loads(line)
            y = x.pop(job.target)
            print(json.dumps({"prediction": learner.predict_one(x)}))
            learner.learn_one(x, y)


def _learner(job: Job) -> compose.Pipeline:
    terms = preprocessing.StandardScaler()
    if job.categories:
        levels = compose.Select(*job.categories) | preprocessing.OneHotEncoder(drop_zeros=True)
        terms = (compose.Select(*job.numbers) | terms) + levels
    return terms | linear_model.LinearRegression()
