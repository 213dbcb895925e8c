"""An experiment file, checked whole before any data is read."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from streamreg.errors import UsageError, suggestion
from streamreg.experiments.document import MAX_BYTES, Entry, read_yaml
from streamreg.experiments.runs import SHARED, Run, expand
from streamreg.experiments.variables import expanded, hides_secrets
from streamreg.settings import FIELDS, Settings, shape_of
from streamreg.storage import AnyPath, folder_of, is_remote, join, read_bytes, redact

_DATA_KEYS = ("data", "test")
_KEYS = (*_DATA_KEYS, "output", "experiments", "sweep", *FIELDS)


@dataclass(frozen=True)
class Config:
    path: str
    data: list[str]
    test: list[str]
    output: str
    runs: list[Run]
    given: dict[str, Any]  # The settings for reading and running, which all the runs share.
    templates: dict[str, str]  # Each URL whose secrets are all from variables, as it was written.

    @cached_property
    def settings(self) -> Settings:
        return Settings.parse(self.given)


def load_config(path: AnyPath, overrides: Mapping[str, Any]) -> Config:
    path, name = os.fspath(path), redact(path)
    # Only the head is read, in case the data was named by mistake.
    root = read_yaml(read_bytes(path, MAX_BYTES + 1), name)
    top, absent = _top_level(root, overrides), Entry(None, name)
    templates: dict[str, str] = {}

    def paths(key: str) -> list[str]:
        entry = top.get(key, absent)
        values = [(text, expanded(text, entry, key)) for text in _written_paths(key, entry)]
        templates.update((value, text) for text, value in values if hides_secrets(text, value))
        # A path that is typed with the command is relative to where it is typed.
        folder = "" if key in overrides else folder_of(path)
        return [_located(value, folder, key in _DATA_KEYS) for _, value in values]

    data, test, output = paths("data"), paths("test"), paths("output")
    if not data:
        raise top.get("data", root).error("Name the files to train on with data.", "data")
    if checkpoint := paths("checkpoint"):
        top["checkpoint"] = Entry(checkpoint[0], top["checkpoint"].place)
    if isinstance((address := top.get("scheduler", absent)).value, str):
        top["scheduler"] = Entry(expanded(address.value, address, "scheduler"), address.place)
    experiments = top.get("experiments", absent).mapping("experiments") or {"model": absent}
    defaults = {key: entry for key, entry in top.items() if key == "sweep" or key in FIELDS}
    runs = expand(defaults, experiments, root)
    for key, entry in defaults.items():
        if key in FIELDS and overrides.get(key) is not None:
            _require_use(key, entry, runs)
    if test and any(run.settings.holds_out for run in runs):
        raise top["test"].error("Give test or a holdout, not both.", "test")
    folder = output[0] if output else _joined(folder_of(path), f"runs/{PurePath(name).stem}")
    given = {key: getattr(runs[0].settings, key) for key in SHARED if key in top}
    return Config(path, data, test, folder, runs, given, templates)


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
        return key, read_yaml(os.fsencode(value), f"--set {key}").plain()
    return key, [item.strip() for item in value.split(",")] if listed else value


def _top_level(root: Entry, overrides: Mapping[str, Any]) -> dict[str, Entry]:
    top = root.mapping("An experiment file")
    for key, value in overrides.items():
        _override(top, key.split("."), Entry.of(value, f"--set {key}"))
    for key, entry in top.items():
        if key not in _KEYS:
            raise entry.error(f"There is no setting {key!r}.{suggestion(key, _KEYS)}", key)
    return top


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


def _require_use(key: str, override: Entry, runs: list[Run]) -> None:
    if not any(run.places.get(key) == override.place for run in runs):
        message = f"Every experiment has its own {key}. Set it as experiments.NAME.{key}."
        raise override.error(message, key)


def _written_paths(key: str, entry: Entry) -> list[str]:
    if entry.value is None:
        return []
    is_data = key in _DATA_KEYS
    values = entry.plain() if isinstance(entry.value, list) else [entry.value]
    if not all(isinstance(value, str | os.PathLike) and value for value in values):
        raise entry.error(f"{key} must be a path{' or a list of them' if is_data else ''}.", key)
    if len(values) > 1 and not is_data:
        raise entry.error(f"{key} is one folder.", key)
    return list(map(os.fspath, values))


def _located(value: str, folder: str, is_data: bool) -> str:
    path = _joined(folder, value)
    if is_data and not is_remote(path) and not os.path.exists(path):
        return _joined(glob.escape(folder), value)  # The folder's own name is no pattern.
    return path


def _joined(folder: str, path: str) -> str:
    if path == "-":
        return path
    joined = join(folder, path)
    if is_remote(joined) or (tidy := os.path.normpath(joined)) == joined:
        return joined
    # They are not the same place where .. follows a symbolic link.
    return tidy if os.path.realpath(tidy) == os.path.realpath(joined) else joined
