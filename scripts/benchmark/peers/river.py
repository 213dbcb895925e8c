"""River at its defaults: scaled numbers, one-hot categories and a linear model."""

import json
import subprocess

from river import compose, linear_model, preprocessing

from .. import records
from ..job import Facts, Job


def one_at_a_time(job: Job, task: str) -> Facts | None:
    return getattr(records, task)(job, _learner(job))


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
