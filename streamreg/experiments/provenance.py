"""What was run, and on what: run.json, and the resolved.yaml that repeats it."""

import os
import platform
import time
from datetime import UTC, datetime
from importlib import import_module
from typing import Any

import msgspec

from streamreg.experiments.config import Config
from streamreg.experiments.paths import escaped
from streamreg.experiments.results import Results
from streamreg.experiments.runs import SHARED
from streamreg.settings import FIELDS, RUNNING
from streamreg.sources.databases import is_database
from streamreg.sources.files.listing import list_files
from streamreg.storage import is_remote, local_path, redact

RESOLVED_OPENING = b"# Written by streamreg"
_PACKAGES = ("streamreg", "numpy", "scipy", "numba", "polars", "pyarrow")


class Provenance:
    """Notes the input files as they are at the start, and how long each stage takes."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._started, self._last = datetime.now(UTC), time.perf_counter()
        self._inputs = {"data": _files(config.data), "test": _files(config.test)}
        self._seconds: dict[str, float] = {}

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self._seconds[stage], self._last = round(now - self._last, 3), now

    def record(self, results: Results) -> bytes:
        config = self._config
        record = {
            "versions": _versions(),
            "config": _absolute(config.path),
            "started": self._started.isoformat(timespec="seconds"),
            "seconds": self._seconds,
            "passes": results.passes,
            "threads": config.settings.threads,
            "chunk_rows": config.settings.chunk_rows,
            "inputs": self._inputs,
            "saved_models": {one.name: _absolute(one.path) for one in config.contenders},
            "best": results.winner,
            "failures": results.failures,
            "settings": {
                run.name: {key: getattr(run.settings, key) for key in FIELDS if key not in RUNNING}
                for run in config.runs
            },
        }
        return msgspec.json.format(msgspec.json.encode(record)) + b"\n"


def resolved(config: Config) -> bytes:
    """An experiment file that repeats these runs. Its values are JSON, which YAML accepts."""
    encode = msgspec.json.encode

    def written(path: str) -> str:
        return config.templates.get(path) or escaped(_absolute(path))

    top: dict[str, Any] = {
        key: list(map(written, paths))
        for key, paths in {"data": config.data, "test": config.test}.items()
        if paths
    }
    top["output"] = "repeated"
    top |= {} if config.runs else config.scoring.record()
    top |= {k: v for k, v in config.given.items() if k not in ("scheduler", "checkpoint")}
    lines = [RESOLVED_OPENING + b". Run this file to repeat these runs."]
    lines += [b"%s: %s" % (key.encode(), encode(value)) for key, value in top.items()]
    lines.append(b"experiments:")
    for name, path, _ in config.contenders:
        lines.append(b"  %s: %s" % (encode(name), encode({"model": written(path)})))
    for run in config.runs:
        own = ((k, v) for k, v in run.settings.record().items() if k not in SHARED)
        lines.append(b"  %s:" % encode(run.name))
        lines += [b"    %s: %s" % (key.encode(), encode(value)) for key, value in own]
    return b"\n".join(lines) + b"\n"


def _versions() -> dict[str, str]:
    """From the modules, as parsing the packages' metadata takes 6 ms."""
    system = "-".join([platform.system(), platform.release(), platform.machine()])
    versions = {name: import_module(name).__version__ for name in _PACKAGES}
    return versions | {"python": platform.python_version(), "platform": system}


def _absolute(path: str) -> str:
    if path == "-" or is_remote(path):
        return redact(path)
    return os.path.join(os.getcwd(), local_path(path))


def _files(patterns: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "path": _absolute(found.name),
            "bytes": found.size,
            "modified": datetime.fromtimestamp(found.modified / 1e9, UTC),
        }
        for pattern in patterns
        if pattern != "-" and not is_database(pattern)
        for found in list_files(pattern)
    ]
