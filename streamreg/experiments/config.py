"""An experiment file, checked whole before any data is read."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from streamreg.errors import UsageError, suggestion
from streamreg.experiments.document import MAX_BYTES, Entry, read_yaml
from streamreg.experiments.runs import SHARED, Run, expand
from streamreg.settings import FIELDS, Settings, shape_of
from streamreg.storage import AnyPath, is_remote, local_path, read_bytes, redact, storage_errors

FILE_KEYS = ("data", "test", "output", "experiments")


@dataclass(frozen=True)
class Config:
    path: str
    data: list[str]
    test: list[str]
    output: str
    runs: list[Run]
    given: dict[str, Any]  # The settings for reading and running, which all the runs share.

    @property
    def settings(self) -> Settings:
        return Settings.parse(self.given)


def load_config(path: AnyPath, overrides: Mapping[str, Any]) -> Config:
    path, name = os.fspath(path), redact(path)
    root = read_yaml(_content(path), name)
    top = root.mapping("An experiment file")
    for key, value in overrides.items():
        _override(top, key.split("."), Entry.of(value, f"--set {key}"))
    known = [*FILE_KEYS, "sweep", *FIELDS]
    for key in (key for key in top if key not in known):
        raise top[key].error(f"There is no setting {key!r}.{suggestion(key, known)}", key)

    def paths(key: str) -> list[str]:
        # A path that is typed with the command is relative to where it is typed.
        folder = "" if key in overrides else os.path.dirname(path)
        return _paths(key, top.pop(key, Entry(None, name)), folder)

    places = {key: top.get(key, root) for key in FILE_KEYS}
    data, test, output = paths("data"), paths("test"), paths("output")
    if not data:
        raise places["data"].error("Name the files to train on with data.", "data")
    if len(output) > 1:
        raise places["output"].error("output is one folder.", "output")
    if "checkpoint" in top and (folders := paths("checkpoint")):
        top["checkpoint"] = Entry(folders[0], name)
    experiments = top.pop("experiments", Entry(None, name)).mapping("experiments")
    runs = expand(top, experiments or {"model": Entry(None, name)}, root)
    for key in (key for key in overrides if key in FIELDS and overrides[key] is not None):
        if not any(run.places.get(key) == top[key].place for run in runs):
            raise top[key].error(
                f"Every experiment has its own {key}. Set it as experiments.NAME.{key}.", key
            )
    if test and any(run.settings.holds_out for run in runs):
        raise places["test"].error("Give test or a holdout, not both.", "test")
    default = _joined(os.path.dirname(path), f"runs/{PurePath(name).stem}")
    given = {key: getattr(runs[0].settings, key) for key in SHARED if key in top}
    return Config(path, data, test, output[0] if output else default, runs, given)


def parse_override(text: str) -> tuple[str, Any]:
    """`key=value` from a command line, where a list needs no brackets."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not equals or not key:
        raise UsageError(f"--set is written key=value, not {text!r}.")
    *parents, name = key.split(".")
    listed = parents[-1:] == ["sweep"] or (name in FIELDS and shape_of(name) == "list")
    if value in ("", "null"):
        return key, None
    if value[0] in "[{":
        return key, read_yaml(value, f"--set {key}").plain()
    return key, [item.strip() for item in value.split(",")] if listed else value


def _content(path: str) -> bytes:
    if is_remote(path) or not os.path.exists(local_path(path)):
        return read_bytes(path)
    # Only the head, in case the data was named by mistake.
    with storage_errors(f"read {path}"), open(local_path(path), "rb") as file:
        return file.read(MAX_BYTES + 1)


def _override(mapping: dict[str, Entry], keys: list[str], entry: Entry) -> None:
    key, *rest = keys
    if not rest:
        mapping[key] = entry
        return
    old = mapping.get(key, Entry(None, entry.place))
    inner = old.mapping(key)
    if key == "experiments" and len(rest) > 1 and rest[0] not in inner:
        raise entry.error(f"There is no experiment {rest[0]!r}.{suggestion(rest[0], inner)}")
    _override(inner, rest, entry)
    mapping[key] = Entry(inner, old.place)


def _paths(key: str, entry: Entry, folder: str) -> list[str]:
    if entry.value is None:
        return []
    values = entry.plain() if isinstance(entry.value, list) else [entry.value]
    if not all(isinstance(value, str | os.PathLike) and value for value in values):
        raise entry.error(f"{key} must be a path{' or a list of them' * (key != 'output')}.", key)
    paths = []
    for value in map(os.fspath, values):
        path = _joined(folder, value)
        if key in ("data", "test") and not is_remote(path) and not os.path.exists(path):
            path = _joined(glob.escape(folder), value)  # The folder's own name is no pattern.
        paths.append(path)
    return paths


def _joined(folder: str, path: str) -> str:
    if path == "-" or is_remote(path):
        return path
    if is_remote(folder):
        return f"{folder}/{path}"
    joined = os.path.join(local_path(folder), local_path(path))
    tidy = os.path.normpath(joined)  # It differs where .. follows a symbolic link.
    return tidy if os.path.realpath(tidy) == os.path.realpath(joined) else joined
