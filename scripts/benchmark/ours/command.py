"""The command line, called as its console script calls it."""

import json
import os
import statistics
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

from streamreg.cli import main

from ..job import Facts, Job


def fit(job: Job) -> Facts:
    _call("fit", job.path, *_flags(job), "-o", job.output("model.json"))
    return {"coef": json.loads(Path(job.output("model.json")).read_text())["coef"]}


def apply(job: Job, command: str, output: str | None = None) -> None:
    """Time `predict`, `evaluate` or `report`, without the fit that makes their model."""
    fit(job)
    destination = ["-o", job.output(output)] if output else []
    with job.timed():
        _call(command, job.output("model.json"), job.path, *destination)


def demo(job: Job) -> None:
    config = Path(__file__).parents[3] / "configs/quickstart.yaml"
    text = config.read_text().replace("../data/trips", job.path).replace("../runs", job.scratch)
    Path(job.output(config.name)).write_text(text)
    _call("run", job.output(config.name))


def stream(job: Job, copies: int = 1) -> Facts:
    with subprocess.Popen(["cat", *[job.path] * copies], stdout=subprocess.PIPE) as feed:
        os.dup2(feed.stdout.fileno(), 0)
        try:
            with open(0, closefd=False) as sys.stdin:
                _call(*_stream_arguments(job))
        finally:
            feed.terminate()
    return {"rows": copies * job.rows}


def stream_slowly(job: Job) -> Facts:
    """Send one record at a time, and wait for its answer. The first also waits for start-up."""
    command = [Path(sys.executable).with_name("streamreg"), *_stream_arguments(job)]
    waits = []
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server,
        open(job.path, "rb") as records,
    ):
        for record in islice(records, 101):
            start = time.perf_counter()
            server.stdin.write(record)
            server.stdin.flush()
            json.loads(server.stdout.readline())
            waits.append(1000 * (time.perf_counter() - start))
            time.sleep(0.01)
    return {"median_ms": statistics.median(waits[1:]), "slowest_ms": max(waits[1:])}


def _flags(job: Job) -> list[str]:
    return ["--target", job.target, "--features", ",".join(job.features)]


def _stream_arguments(job: Job) -> list[str]:
    return ["stream", *_flags(job), "--model", job.output("live.json")]


def _call(*arguments: str) -> None:
    sys.argv = ["streamreg", *arguments]
    try:
        status = main()
    except SystemExit as stop:
        status = stop.code
    if status:
        raise SystemExit(status)
