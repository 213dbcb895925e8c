"""Late labels as one would write them around River: `json.loads`, and a dict of held records."""

import json
import subprocess

from ..data.events import ID
from ..job import Facts, Job
from .river import _learner


def stream(job: Job) -> Facts:
    learner, held, squares, labels = _learner(job), {}, 0.0, 0
    with (
        subprocess.Popen(["cat", job.path], stdout=subprocess.PIPE) as feed,
        open(job.output("answers.ndjson"), "w") as answers,
    ):
        for line in feed.stdout:
            x = json.loads(line)
            key, y = x.pop(ID), x.pop(job.target, None)
            if y is None:
                served = learner.predict_one(x)
                held[key] = x, served
            else:
                x, served = held.pop(key)
                squares, labels = squares + (served - y) ** 2, labels + 1
                learner.learn_one(x, y)
            print(json.dumps({"prediction": served, ID: key, job.target: y}), file=answers)
    return {"mse": squares / labels}
