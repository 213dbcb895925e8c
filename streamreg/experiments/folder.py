"""The output folder: which files it gets, and that none of them replaces a user's."""

import os
from concurrent.futures import ThreadPoolExecutor

from streamreg import storage
from streamreg.api import Model
from streamreg.errors import UsageError
from streamreg.experiments.config import Config
from streamreg.experiments.provenance import RESOLVED_OPENING, resolved
from streamreg.experiments.results import Results
from streamreg.model import file
from streamreg.model.overwrite import OutputKind, check_replaceable
from streamreg.report.model import REPORT

_KINDS = {
    "results.csv": OutputKind.beginning("a table of results", b"run,rank,status,"),
    "report.html": REPORT,
    "run.json": OutputKind.beginning("a record of runs", rb'\{\n  "versions"'),
    "resolved.yaml": OutputKind.beginning("a resolved experiment file", RESOLVED_OPENING),
}


class Folder:
    def __init__(self, config: Config) -> None:
        self._config = config

    def check(self, inputs: list[str]) -> None:
        """Refuse, before any work is done, a folder that cannot be written or would lose a file."""
        config = self._config
        for folder in (config.output, *(self._path(run.name) for run in config.runs)):
            if os.path.isfile(folder):
                raise UsageError(f"{folder} is a file, where the output needs a folder.", "output")
        storage.check_writable(self._path("results.csv"))
        kinds = {self._path(name): kind for name, kind in _KINDS.items()}
        for path in kinds:
            storage.refuse_overwrite(path, [config.path, *inputs])
            check_replaceable(path, kinds[path])
        for path in (self._path("best.json"), *(self._model(run.name) for run in config.runs)):
            file.check_replaceable(path)

    def save(self, results: Results, report: bytes, record: bytes) -> None:
        contents = {
            "results.csv": results.csv(),
            "report.html": report,
            "run.json": record,
            "resolved.yaml": resolved(self._config),
        }
        models = self._models(results)
        with ThreadPoolExecutor(8) as pool:  # Each of these mostly waits for the disk or the store.
            jobs = [
                pool.map(_replace, models, models.values()),
                pool.map(storage.write_bytes, map(self._path, contents), contents.values()),
            ]
            for job in jobs:
                list(job)

    def _models(self, results: Results) -> dict[str, Model | None]:
        """What each model file is to hold. None removes it, so that no stale model is left.

        A saved model that was ranked is never removed. If it is best.json, it stays until beaten.
        """
        finished, best = results.models, self._path("best.json")
        models = {self._model(run.name): finished.get(run.name) for run in self._config.runs}
        models[best] = results.best if results.winner else None
        for name, file_path, _ in self._config.contenders:
            beaten = name in finished and results.winner not in (None, name)
            for path in [path for path in models if real_path(path) == real_path(file_path)]:
                if models[path] is None or (path == best and not beaten and storage.exists(best)):
                    del models[path]
        return models

    def _path(self, name: str) -> str:
        return storage.join(self._config.output, name)

    def _model(self, run: str) -> str:
        return self._path(f"{run}/model.json")


def real_path(path: str) -> str:
    return storage.redact(path) if storage.is_remote(path) else os.path.realpath(path)


def _replace(path: str, model: Model | None) -> None:
    if model is None:
        file.remove(path)
    else:
        model.save(path)
