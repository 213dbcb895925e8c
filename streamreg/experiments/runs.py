"""From experiments and their sweeps to named runs, each with its own settings."""

import math
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from streamreg.errors import UsageError, suggestion
from streamreg.experiments.contenders import CHOOSING_ROWS
from streamreg.experiments.document import Entry
from streamreg.settings import (
    FIELDS,
    RUNNING,
    TEXT_FILES,
    Settings,
    convert,
    idle_among,
    refuse_online,
    shape_of,
)
from streamreg.settings.fields import CUTS
from streamreg.settings.products import names_in
from streamreg.settings.values import takes_mapping
from streamreg.sources.base import find_column

MAX_RUNS = 1000
# The runs read the data together, so they cannot differ in these.
SHARED = (*TEXT_FILES, "query", *RUNNING)
# The output folder's own files, whose names no run's folder can have.
_FILES = ("results.csv", "report.html", "run.json", "resolved.yaml", "best.json", "best.state")
_NAME = re.compile(r"\w([\w .,=+-]*[\w=+-])?")
_NAME_BYTES = 200
_SWITCHES = {"yes": True, "on": True, "no": False, "off": False}
_HOLDOUTS = {"holdout", "holdout_where"}
_IN_A_FORMULA = {"features", "interact", "degree", "spline", "intercept"}
_QUOTE = " Within [ ] or { }, put a value that has a comma in quotes."

Entries = dict[str, Entry]
Options = dict[str, Entry | list[Entry]]  # Each setting's value, or the values of its sweep.


@dataclass(frozen=True)
class Run:
    name: str
    settings: Settings
    places: dict[str, str]  # Where each of its settings was given.
    experiment: str
    swept: dict[str, Any]  # Its value of each setting that its experiment sweeps.


def expand(top: Entries, experiments: Entries, root: Entry) -> list[Run]:
    """The runs, in the file's order. A setting that none of them uses is an error."""
    defaults = _options(top, at_top=True)
    runs: dict[str, Run] = {}
    unused: dict[tuple[str, str], str] = {}
    for experiment, entry in experiments.items():
        own = _options(entry.mapping(f"The experiment {experiment}"), at_top=False)
        replaced = _replaced_by(own)
        options = {key: value for key, value in defaults.items() if key not in replaced} | own
        if len(runs) + math.prod(map(_count, options.values())) > MAX_RUNS:
            raise entry.error(f"The sweeps make more than {MAX_RUNS:,} runs.")
        for suffix, entries in _grid(options):
            name = checked_name(experiment + suffix, runs, entry)
            settings, idle = _settings(entries, entry)
            if settings.target is None:
                raise root.error(
                    "Name the column to predict with target, or in a formula.", "target"
                )
            unused |= {(key, entries[key].place): need for key, need in idle.items()}
            places = {key: value.place for key, value in entries.items() if key not in idle}
            swept = {key: entries[key].value for key in options if isinstance(options[key], list)}
            runs[name.casefold()] = Run(name, settings, places, experiment, swept)
    used = {item for run in runs.values() for item in run.places.items()}
    for (key, place), need in unused.items():
        if (key, place) not in used:
            raise UsageError(f"{place}: no run uses {key}: it has no effect without {need}.", key)
    return _with_own_columns(list(runs.values()))


def scoring_settings(top: Entries, root: Entry) -> Settings:
    """The settings of a file whose experiments are all saved models."""
    for key in (key for key in top if key not in (*CHOOSING_ROWS, "derive", *SHARED)):
        raise top[key].error(f"{key} has no effect, as every experiment is a saved model.", key)
    ((_, entries),) = _grid(_options(top, at_top=True))
    settings, idle = _settings(entries, root)
    for key, need in idle.items():
        raise top[key].error(f"{key} has no effect without {need}.", key)
    return settings


def _replaced_by(own: Options) -> set[str]:
    """The defaults that an experiment does without, as it says the same thing in another way."""
    replaced = set(_HOLDOUTS) if _HOLDOUTS & own.keys() else set()
    if "features" in own:
        replaced.add("formula")
    option = own.get("formula", [])
    formulas = [one.value for one in (option if isinstance(option, list) else [option])]
    if any(formulas):
        replaced |= _IN_A_FORMULA
    if formulas and all(text and not text.lstrip().startswith("~") for text in formulas):
        replaced.add("target")
    return replaced


def _options(entries: Entries, at_top: bool) -> Options:
    entries = dict(entries)
    sweep = entries.pop("sweep", Entry(None, "")).mapping("sweep")
    options: Options = {}
    for key, entry in entries.items():
        _check_key(key, entry, for_all_runs=at_top)
        options[key] = Entry(_value(key, entry), entry.place)
    for key, entry in sweep.items():
        _check_key(key, entry, for_all_runs=False)
        if key in entries and entries[key].value is not None:
            raise entry.error(f"{key} is both set and swept.", key)
        if not isinstance(entry.value, list) or not entry.value:
            raise entry.error(f"A sweep takes a list of values, such as {key}: [a, b].", key)
        options[key] = [Entry(_value(key, value), entry.place) for value in entry.value]
    return options


def _check_key(key: str, entry: Entry, for_all_runs: bool) -> None:
    if not for_all_runs and key in ("data", "test", "output", *SHARED):
        raise entry.error(f"{key} is the same for all the runs: set it at the top.", key)
    try:
        refuse_online([key])
    except UsageError as error:
        raise entry.error(str(error), key) from None
    if key not in FIELDS:
        hint = _QUOTE if ")" in key else suggestion(key, [*FIELDS, "sweep", "model"])
        raise entry.error(f"There is no setting {key!r}.{hint}", key)


def _value(key: str, entry: Entry) -> Any:
    value = None if entry.value is None else entry.plain()
    if shape_of(key) == "switch" and isinstance(value, str):
        value = _SWITCHES.get(value.lower(), value)
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        if key not in ("interact", *CUTS) and any(
            isinstance(item, list | dict | None) for item in items
        ):
            raise entry.error(f"{key} takes plain values. To try several, use a sweep.", key)
        by_column = isinstance(value, dict) and takes_mapping(key)
        if shape_of(key) in ("value", "switch") and not by_column:
            raise entry.error(f"{key} takes one value. To try several, use a sweep.", key)
    try:
        return convert(key, value)
    except UsageError as error:
        raise entry.error(str(error), key) from None


def _count(option: Entry | list[Entry]) -> int:
    return len(option) if isinstance(option, list) else 1


def _grid(options: Options) -> Iterator[tuple[str, Entries]]:
    """Each combination of the swept values, and the end of its run's name."""
    fixed = {key: value for key, value in options.items() if isinstance(value, Entry)}
    axes = [
        [(key, label, value) for label, value in zip(_labels(values), values, strict=True)]
        for key, values in options.items()
        if isinstance(values, list)
    ]
    for point in product(*axes):
        suffix = "".join(f"-{key}={label}" for key, label, _ in point)
        yield suffix, fixed | {key: value for key, _, value in point}


def _labels(values: list[Entry]) -> list[str]:
    """The values themselves if they all suit a folder's name, or else their positions."""
    labels = [label_of_value(entry.value) for entry in values]
    if all(len(label) <= 32 and _NAME.fullmatch(label) for label in labels):
        return labels
    return [f"no{position}" for position in range(1, len(values) + 1)]


def label_of_value(value: Any) -> str:
    if isinstance(value, dict):
        value = tuple(f"{column}={label_of_value(own)}" for column, own in value.items())
    if isinstance(value, tuple):
        return "+".join(map(label_of_value, value)) or "none"
    if isinstance(value, float):
        return repr(value).removesuffix(".0")
    return str(value).lower() if isinstance(value, bool | None) else str(value)


def checked_name(name: str, taken: Collection[str], entry: Entry) -> str:
    if not _NAME.fullmatch(name) or len(name.encode()) > _NAME_BYTES or name.casefold() in _FILES:
        raise entry.error(
            f"{name!r} cannot name a run's folder. Use at most {_NAME_BYTES} letters, digits, "
            "spaces and . , = + - _, beginning with a letter or a digit."
        )
    if name.casefold() in taken:  # Some file systems ignore case.
        raise entry.error(f"Two runs would be named {name!r}.")
    return name


def _settings(entries: Entries, experiment: Entry) -> tuple[Settings, dict[str, str]]:
    """A run's settings, less those that have no effect in it; and what each of those needs."""
    values = {key: entry.value for key, entry in entries.items() if entry.value is not None}
    idle: dict[str, str] = {}
    while True:  # Leaving one out can make another idle.
        try:
            settings = Settings.parse(values, allow_idle=True)
        except UsageError as error:
            culprit = entries.get(error.setting or "", experiment)
            formula = values.get("formula", "")
            hint = _QUOTE if formula.count("(") > formula.count(")") else ""
            raise culprit.error(f"{error}{hint}", error.setting) from None
        if not (found := idle_among(values, settings)):
            return settings, idle
        idle |= found
        values = {key: value for key, value in values.items() if key not in idle}


def _with_own_columns(runs: list[Run]) -> list[Run]:
    """Drop from a run's `categorical`, `spline` and the like any column that only others use."""

    def is_own(column: str, own: Settings) -> bool:
        return _uses(own, column) or not any(_uses(run.settings, column) for run in runs)

    def trimmed(own: Settings) -> Settings:
        mappings = {key: getattr(own, key) for key in ("reference", "degree", *CUTS)}
        kept = {
            key: {column: value for column, value in given.items() if is_own(column, own)}
            for key, given in mappings.items()
            if isinstance(given, dict)
        }
        categorical = tuple(column for column in own.categorical if is_own(column, own))
        return own.replace(**kept, categorical=categorical)

    return [replace(run, settings=trimmed(run.settings)) for run in runs]


def _uses(settings: Settings, column: str) -> bool:
    named = [*(settings.features or ()), *(n for text in settings.interact for n in names_in(text))]
    by_default = settings.features is None and not find_column(column, settings.exclude)
    return by_default or any(find_column(column, [name]) for name in named)
