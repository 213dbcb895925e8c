"""`streamreg stream` with late labels."""

import json
import os
import random
import subprocess
import sys
import time
from itertools import islice
from pathlib import Path

import numpy as np
import polars as pl

from streamreg import OnlineRegressor

from ..data.events import ID
from ..job import Facts, Job
from ..targets import common_digits
from .command import _call, _stream_arguments

_SAVES, _LONGEST_SECONDS = 3, 60


def stream(job: Job, checked: bool = False, **settings: object) -> Facts | None:
    """If `checked`, the answers are kept, and the model's metrics are compared with theirs."""
    path = job.output("answers.ndjson") if checked else os.devnull
    with (
        subprocess.Popen(["cat", job.path], stdout=subprocess.PIPE, text=True) as feed,
        open(path, "w") as answers,
        job.timed(),
    ):
        usual, sys.stdin, sys.stdout = (sys.stdin, sys.stdout), feed.stdout, answers
        _call(*_arguments(job, settings), "--metrics", job.output("metrics.ndjson"))
        sys.stdin, sys.stdout = usual
    if not checked:
        return None
    lines = pl.read_ndjson(path, infer_schema_length=None)
    served = lines.filter(pl.col(job.target).is_null()).drop(job.target)
    pairs = served.join(lines.drop_nulls(job.target).drop("prediction"), on=ID)
    errors = (pairs["prediction"] - pairs[job.target]).to_numpy()
    last = json.loads(Path(job.output("metrics.ndjson")).read_text().splitlines()[-1])
    own = (last["mse"], np.mean(errors**2)), (last["mae"], np.mean(np.abs(errors)))
    return {"mse": last["mse"], "digits": common_digits(own)}


def wait_for_answers(job: Job, **settings: object) -> Facts:
    """Learn all but the log's end. Then send that a line at a time, through several saves."""
    with open(job.path, "rb") as file:
        lines = file.readlines()
    command, rest = _command(job, settings), min(len(lines) // 10, 40_000)
    subprocess.run(command, input=b"".join(lines[:-rest]), stdout=subprocess.DEVNULL, check=True)
    model, waits, saves = Path(job.output("live.json")), [], set()
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        deadline = time.monotonic() + _LONGEST_SECONDS
        for line in lines[-rest:]:
            start = time.perf_counter()
            server.stdin.write(line)
            server.stdin.flush()
            server.stdout.readline()
            waits.append(1000 * (time.perf_counter() - start))
            saves.add(model.stat().st_mtime_ns)
            if len(saves) > _SAVES or time.monotonic() > deadline:
                break
            time.sleep(0.001)
    return {
        "median_ms": float(np.median(waits)),
        "slowest_ms": max(waits[1:]),  # The first also waits for start-up.
        "saves": len(saves) - 1,
        "held": json.loads(model.read_text())["live"]["held"],
    }


def survive_kills(job: Job, kills: int, **settings: object) -> Facts:
    """Feed the log slowly enough for saves to come, and kill the process at a random moment."""
    command, model, rng = _command(job, settings), Path(job.output("live.json")), random.Random(0)
    with open(job.path, "rb") as file:
        lines = file.readlines()

    def unseen() -> list[bytes]:
        return lines[json.loads(model.read_text())["live"]["records"] if model.exists() else 0 :]

    step, starts = max(1, len(lines) // (500 * kills + 1)), set()
    for _ in range(kills):
        starts.add(len(rest := unseen()))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, **pipes) as server:
            feed = iter(rest)
            server.stdin.write(next(feed))
            server.stdout.readline()
            os.set_blocking(server.stdout.fileno(), False)
            deadline = time.monotonic() + rng.uniform(1.0, 3.0)
            while time.monotonic() < deadline:
                server.stdin.write(b"".join(islice(feed, step)))
                server.stdout.read(1 << 20)
                time.sleep(0.01)
            server.kill()
    subprocess.run(command, input=b"".join(unseen()), stdout=subprocess.DEVNULL, check=True)
    learner = OnlineRegressor.load(model)
    return {"resumptions": len(starts), "model": learner.coef | learner.metrics | learner.counts}


def _arguments(job: Job, settings: dict[str, object]) -> list[str]:
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in settings.items())
    return [*_stream_arguments(job), "--id", ID, *flags]


def _command(job: Job, settings: dict[str, object]) -> list[str]:
    return [sys.executable, "-m", "streamreg", *_arguments(job, settings)]
