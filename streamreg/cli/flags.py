"""Settings as command-line flags."""

import argparse
import csv
import re
from collections.abc import Collection
from typing import Any, NoReturn

from streamreg.errors import UsageError, suggestion
from streamreg.settings import FIELDS, GROUPS, choices_of, description_of, shape_of

_VALUES = {
    **dict.fromkeys(("target", "weights", "split_by"), "COLUMN"),
    **dict.fromkeys(("features", "exclude", "categorical", "cluster"), "A,B"),
    **dict.fromkeys(("where", "holdout_where"), "SQL"),
    **dict.fromkeys(("separator", "encoding", "date_format"), "TEXT"),
    "reference": "COLUMN=LEVEL",
    "derive": "NAME=SQL",
    "interact": "A*B,C*D",
    "na_values": "TEXT,TEXT",
    "alpha": "cv|NUMBER",
    "scheduler": "ADDRESS",
    "checkpoint": "FOLDER",
}


class Parser(argparse.ArgumentParser):
    """Answers a mistake with one line and the nearest name, in place of the whole usage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that -999,-1 is a value.

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        parsed, extra = super().parse_known_args(*args, **options)
        for flag in (word.partition("=")[0] for word in extra if word.startswith("--")):
            self.error(f"there is no option {flag}.{suggestion(flag, self._option_string_actions)}")
        return parsed, extra

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"streamreg: error: {message}\nSee '{self.prog} --help'.\n")


def add_settings(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    for title, members in GROUPS.items():
        group = parser.add_argument_group(title.lower())
        for name in (name for name in members if name in names):
            shape, default = shape_of(name), FIELDS[name].default
            text = description_of(name).replace("%", "%%")
            if isinstance(default, str | int | float):
                shown = ("on" if default else "off") if shape == "switch" else default
                text = f"{text.removesuffix('.')} (default: {shown})."
            options: dict[str, Any] = {"action": argparse.BooleanOptionalAction}
            if shape != "switch":
                metavar = _VALUES.get(name) or "|".join(choices_of(name)) or "N"
                options = {"action": "store" if shape == "value" else "append", "metavar": metavar}
            flag = "--" + name.replace("_", "-")
            group.add_argument(flag, help=text, default=argparse.SUPPRESS, **options)


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that the command line gave, as `Settings.parse` takes them."""
    given = {name: value for name, value in vars(options).items() if name in FIELDS}
    for name, value in given.items():
        if shape_of(name) == "list":
            given[name] = split_lists(value)
        elif shape_of(name) == "mapping":
            for entry in (entry for entry in value if "=" not in entry):
                raise UsageError(f"--{name} is written {_VALUES[name]}, not {entry!r}.")
            given[name] = {key.strip(): text for key, _, text in (e.partition("=") for e in value)}
    return given


def split_lists(texts: list[str]) -> list[str]:
    """Comma-separated names; one that holds a comma goes in double quotes."""
    rows = csv.reader(texts, skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]
