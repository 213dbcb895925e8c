"""The output folder: models, results, the report, and the record that repeats the run."""

import os
import platform
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import msgspec

from streamreg import storage
from streamreg.errors import UsageError
from streamreg.experiments.config import Config
from streamreg.experiments.results import Results
from streamreg.experiments.runs import SHARED
from streamreg.fitted import file
from streamreg.fitted.outputs import csv_bytes
from streamreg.report.page import OPENING
from streamreg.settings import FIELDS, RUNNING
from streamreg.sources.listing import list_files

_PACKAGES = ("streamreg", "numpy", "scipy", "numba", "polars", "pyarrow")
# How each of our files begins. One that begins otherwise is the user's.
_OPENINGS = {
    "model.json": b'{\n"format_version"',
    "results.csv": b"run,rank,status,",
    "report.html": OPENING.encode(),
    "run.json": b'{\n  "versions"',
    "resolved.yaml": b"# Written by streamreg",
}


class Folder:
    def __init__(self, config: Config, inputs: list[str]) -> None:
        """Refuses, before any work is done, a folder in which something would be lost."""
        self._config = config
        self._root = config.output.rstrip("/")
        local = storage.local_path(config.output)
        for folder in (local, *(os.path.join(local, run.name) for run in config.runs)):
            if os.path.isfile(folder):
                raise UsageError(f"{folder} is a file, where the output needs a folder.", "output")
        models = (f"{run.name}/model.json" for run in config.runs)
        for name in (*_OPENINGS.keys() - {"model.json"}, *models):
            if storage.exists(path := self._path(name)):
                storage.refuse_overwrite(path, [config.path, *inputs])
                if not storage.read_bytes(path).startswith(_OPENINGS[os.path.basename(name)]):
                    raise UsageError(
                        f"{storage.redact(path)} was not written by streamreg, and would be "
                        "replaced. Move it, or choose another output.",
                        "output",
                    )
        self.inputs = {"data": _files(config.data), "test": _files(config.test)}

    def save(self, results: Results, report: str) -> None:
        models = results.models
        paths = (self._path(f"{name}/model.json") for name in models)
        with ThreadPoolExecutor(8) as pool:  # Each save mostly waits for the disk or the store.
            list(pool.map(file.save, (model.record for model in models.values()), paths))
        for name in results.failures:  # An earlier model must not pass for this run's.
            self._remove(f"{name}/model.json")
        self._write("results.csv", csv_bytes(results.table()))
        self._write("report.html", report.encode())
        self._write("resolved.yaml", self._resolved())

    def record(self, results: Results, began: datetime, seconds: dict[str, float]) -> None:
        config = self._config
        record = {
            "versions": {name: version(name) for name in _PACKAGES}
            | {"python": platform.python_version(), "platform": platform.platform()},
            "config": _absolute(config.path),
            "started": began.isoformat(timespec="seconds"),
            "seconds": seconds,
            "passes": results.passes,
            "threads": config.settings.threads,
            "chunk_rows": config.settings.chunk_rows,
            "inputs": self.inputs,
            "failures": results.failures,
            "settings": {
                run.name: {key: getattr(run.settings, key) for key in FIELDS if key not in RUNNING}
                for run in config.runs
            },
        }
        self._write("run.json", msgspec.json.format(msgspec.json.encode(record)) + b"\n")

    def _resolved(self) -> bytes:
        """The values are JSON, which is YAML too, and far quicker to write."""
        config, encode = self._config, msgspec.json.encode
        top = {
            "data": list(map(_absolute, config.data)),
            **({"test": list(map(_absolute, config.test))} if config.test else {}),
            "output": "repeated",
            **{k: v for k, v in config.given.items() if k not in ("scheduler", "checkpoint")},
        }
        lines = [_OPENINGS["resolved.yaml"] + b". Run this file to repeat these runs."]
        lines += [b"%s: %s" % (key.encode(), encode(value)) for key, value in top.items()]
        lines.append(b"experiments:")
        for run in config.runs:
            own = ((k, v) for k, v in run.settings.record().items() if k not in SHARED)
            lines.append(b"  %s:" % encode(run.name))
            lines += [b"    %s: %s" % (key.encode(), encode(value)) for key, value in own]
        return b"\n".join(lines) + b"\n"

    def _path(self, name: str) -> str:
        if not storage.is_remote(self._root):
            return f"{self._root}/{name}"
        scheme, key, query = storage.split_url(self._root)
        return f"{scheme}{key.rstrip('/')}/{name}{query}"

    def _write(self, name: str, content: bytes) -> None:
        with storage.atomic_output(self._path(name)) as out:
            out.write(content)

    def _remove(self, name: str) -> None:
        if not storage.exists(path := self._path(name)):
            return
        with storage.storage_errors(f"remove {storage.redact(path)}"):
            if storage.is_remote(path):
                system, key = storage.locate(path)
                system.delete_file(key)
            else:
                os.remove(path)
                with suppress(OSError):  # It holds the user's own files too.
                    os.rmdir(os.path.dirname(path))


def _absolute(path: str) -> str:
    if path == "-" or storage.is_remote(path):
        return storage.redact(path)
    return os.path.join(os.getcwd(), storage.local_path(path))


def _files(patterns: list[str]) -> list[dict[str, Any]]:
    return [
        {
            "path": _absolute(found.name),
            "bytes": found.size,
            "modified": datetime.fromtimestamp(found.modified / 1e9, UTC),
        }
        for pattern in patterns
        if pattern != "-"
        for found in list_files(pattern)
    ]
