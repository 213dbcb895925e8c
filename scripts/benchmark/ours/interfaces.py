"""Each command, as the command line, Python and YAML give it. The model is in `job.settings`."""

import json
import tempfile
from pathlib import Path
from typing import Any

import streamreg
from streamreg.cli import main

from ..job import Facts, Job

_MODELS = tempfile.TemporaryDirectory()  # They outlive a run, so that each is fitted only once.


def fit(job: Job) -> Facts | None:
    with job.timed():
        model = streamreg.fit(job.path, **_request(job))
    return None if {"by", "penalty", "hash_bits"} & {*job.settings} else {"coef": model.coef}


def fit_command(job: Job) -> None:
    flags = []
    for name, value in _request(job).items():
        if isinstance(value, dict):
            flags += [f"--{name}={column}={own}" for column, own in value.items()]
        else:
            text = ",".join(value) if isinstance(value, list) else value
            flags.append(f"--{name.replace('_', '-')}={text}")
    _command(job, "fit", job.path, *flags)


def fit_yaml(job: Job) -> None:
    config = Path(job.output("config.yaml"))
    config.write_text(json.dumps({"data": job.path, **_request(job)}))
    streamreg.run(config)


def describe(job: Job) -> None:
    streamreg.describe(job.path)


def describe_command(job: Job) -> None:
    _command(job, "describe", job.path)


def predict(job: Job) -> None:
    model = streamreg.load(_saved(job))
    with job.timed():
        model.predict_to(job.path, job.output("scored.parquet"))


def predict_command(job: Job) -> None:
    _command(job, "predict", _saved(job), job.path, "-o", job.output("scored.parquet"))


def evaluate_by(job: Job) -> None:
    model = streamreg.load(_saved(job))
    with job.timed():
        model.evaluate(job.path, by="store")


def evaluate_by_command(job: Job) -> None:
    _command(job, "evaluate", _saved(job), job.path, "--by", "store")


def update(job: Job) -> None:
    model = _fit_on_other_rows(job)
    with job.timed():
        model.update(job.path)


def update_command(job: Job) -> None:
    _fit_on_other_rows(job).save(path := job.output("model.json"))
    _command(job, "update", path, job.path, "-o", path)


def export(job: Job) -> None:
    path = _saved(job)
    with job.timed():
        streamreg.load(path, with_state=False).to_sql("duckdb")


def export_command(job: Job) -> None:
    _command(job, "export", _saved(job), "--sql", "duckdb")


def show(job: Job) -> None:
    path = _saved(job)
    with job.timed():
        print(streamreg.load(path, with_state=False).summary("*"))


def show_command(job: Job) -> None:
    _command(job, "show", _saved(job), "--terms", "*")


def _request(job: Job) -> dict[str, Any]:
    return job.settings if "formula" in job.settings else job.request


def _saved(job: Job) -> str:
    path = Path(_MODELS.name, f"{job.rows}.json")
    if not path.exists():
        streamreg.fit(job.path, output=path, **_request(job))
    return str(path)


def _fit_on_other_rows(job: Job) -> streamreg.Model:
    return streamreg.fit({name: [0.5, 1.5, 4.0] for name in job.columns}, **job.request)


def _command(job: Job, *arguments: str) -> None:
    with job.timed():
        if status := main(arguments):
            raise SystemExit(status)
