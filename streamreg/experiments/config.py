"""An experiment file, checked whole before any data is read."""

import glob
import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from streamreg.errors import UsageError, suggestion
from streamreg.experiments.contenders import Contender
from streamreg.experiments.document import MAX_BYTES, Entry, read_yaml
from streamreg.experiments.runs import SHARED, Run, checked_name, expand, scoring_settings
from streamreg.experiments.variables import expanded, hides_secrets
from streamreg.settings import FIELDS, Settings, shape_of
from streamreg.sources.databases import anchored, is_database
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
    contenders: list[Contender]
    scoring: Settings  # Those whose held-out rows the contenders are scored on.
    given: dict[str, Any]  # The settings for reading and running, which all the runs share.
    templates: dict[str, str]  # Each URL whose secrets are all from variables, as it was written.

    @cached_property
    def settings(self) -> Settings:
        return Settings.parse(self.given)

    @property
    def names(self) -> list[str]:
        return _names(self.runs, self.contenders)


def load_config(path: AnyPath, overrides: Mapping[str, Any]) -> Config:
    path, name = os.fspath(path), redact(path)
    # Only the head is read, in case the data was named by mistake.
    root = read_yaml(read_bytes(path, MAX_BYTES + 1), name)
    top, absent = _top_level(root, overrides), Entry(None, name)
    templates: dict[str, str] = {}

    def paths(key: str, within: Mapping[str, Entry] = top) -> list[str]:
        entry = within.get(key, absent)
        values = [(text, expanded(text, entry, key)) for text in _written_paths(key, entry)]
        templates.update((value, text) for text, value in values if hides_secrets(text, value))
        # A path that is typed with the command is relative to where it is typed.
        folder = "" if entry.place.startswith("--set ") else folder_of(path)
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
    saved = _saved_models(experiments)
    trained = {name: entry for name, entry in experiments.items() if name not in saved}
    runs = expand(defaults, trained, root) if trained else []
    for key, entry in defaults.items():
        if runs and key in FIELDS and overrides.get(key) is not None:
            _require_use(key, entry, runs)
    settings = [run.settings for run in runs] or [scoring_settings(defaults, root)]
    scoring = next((own for own in settings if own.holds_out), settings[0])
    if test and scoring.holds_out:
        raise top["test"].error("Give test or a holdout, not both.", "test")
    if not (runs or test or scoring.holds_out):  # No row was trained on.
        scoring = scoring.replace(holdout_where="true")
    contenders = list[Contender]()
    for label, own in saved.items():
        if not (test or scoring.holds_out):
            raise own["model"].error(
                "A saved model is ranked on held-out rows. Set test, holdout or holdout_where."
            )
        checked_name(label, [n.casefold() for n in _names(runs, contenders)], experiments[label])
        contenders.append(Contender(label, paths("model", own)[0], own["model"].place))
    folder = output[0] if output else _joined(folder_of(path), f"runs/{PurePath(name).stem}")
    given = {key: getattr(scoring, key) for key in SHARED if key in top}
    return Config(path, data, test, folder, runs, contenders, scoring, given, templates)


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


def _names(runs: list[Run], contenders: list[Contender]) -> list[str]:
    return [run.name for run in runs] + [contender.name for contender in contenders]


def _saved_models(experiments: Mapping[str, Entry]) -> dict[str, dict[str, Entry]]:
    """The experiments that name a model file."""
    found = {name: entry.mapping(f"The experiment {name}") for name, entry in experiments.items()}
    found = {name: own for name, own in found.items() if "model" in own}
    for own in found.values():
        if not isinstance(own["model"].value, str | os.PathLike):
            raise own["model"].error("model must be the path of one model file.", "model")
        for key in (key for key in own if key != "model"):
            raise own[key].error(f"{key} has no effect, as a saved model is not trained.", key)
    return found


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
    if is_data and is_database(value):
        return anchored(value, folder)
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
