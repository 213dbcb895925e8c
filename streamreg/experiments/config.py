"""An experiment file, checked whole before any data is read."""

import os
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePath
from typing import Any

from streamreg.errors import UsageError, suggestion
from streamreg.experiments.contenders import Contender
from streamreg.experiments.document import MAX_BYTES, Entry, read_yaml
from streamreg.experiments.paths import DATA_KEYS, Paths, expanded, joined
from streamreg.experiments.runs import SHARED, Run, checked_name, expand, scoring_settings
from streamreg.settings import FIELDS, Settings, shape_of
from streamreg.storage import AnyPath, folder_of, read_bytes, redact

_KEYS = (*DATA_KEYS, "output", "experiments", "sweep", *FIELDS)


@dataclass(frozen=True)
class Config:
    path: str
    data: list[str]
    test: list[str]
    output: str
    runs: list[Run]
    contenders: list[Contender]
    scoring: Settings  # The settings that choose the rows on which saved models are scored.
    given: dict[str, Any]  # The settings for reading and running, which all the runs share.
    templates: dict[str, str]  # See `Paths.templates`.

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
    paths = Paths(folder_of(path))
    data, test, output = (paths.of(key, top.get(key, absent)) for key in (*DATA_KEYS, "output"))
    if not data:
        raise top.get("data", root).error("Name the files to train on with data.", "data")
    if checkpoint := paths.of("checkpoint", top.get("checkpoint", absent)):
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
    if not (runs or test or scoring.holds_out):  # Nothing trains, so every row can be scored.
        scoring = scoring.replace(holdout_where="true")
    contenders = list[Contender]()
    for label, model in saved.items():
        if not (test or scoring.holds_out):
            raise model.error(
                "A saved model is ranked on held-out rows. Set test, holdout or holdout_where."
            )
        checked_name(label, [n.casefold() for n in _names(runs, contenders)], experiments[label])
        contenders.append(Contender(label, paths.of("model", model)[0], model.place))

    folder = output[0] if output else joined(folder_of(path), f"runs/{PurePath(name).stem}")
    given = {key: getattr(scoring, key) for key in SHARED if key in top}
    return Config(path, data, test, folder, runs, contenders, scoring, given, paths.templates)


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


def _saved_models(experiments: Mapping[str, Entry]) -> dict[str, Entry]:
    """The model file of each experiment that names one."""
    found = {name: entry.mapping(f"The experiment {name}") for name, entry in experiments.items()}
    found = {name: own for name, own in found.items() if "model" in own}
    for own in found.values():
        if not isinstance(own["model"].value, str | os.PathLike):
            raise own["model"].error("model must be the path of one model file.", "model")
        for key in (key for key in own if key != "model"):
            raise own[key].error(f"{key} has no effect, as a saved model is not trained.", key)
    return {name: own["model"] for name, own in found.items()}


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
