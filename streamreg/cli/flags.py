"""Settings as command-line flags."""

import argparse
import csv
import io
import re
from collections.abc import Collection
from typing import Any, NoReturn

from streamreg.errors import UsageError, suggestion
from streamreg.settings import (
    COLUMN_LISTS,
    FIELDS,
    GROUPS,
    ONE_COLUMN,
    ONE_LABEL,
    choices_of,
    description_of,
    shape_of,
    takes_mapping,
)

_PLACEHOLDERS = {
    **dict.fromkeys(ONE_COLUMN, "COLUMN"),
    **dict.fromkeys(COLUMN_LISTS, "A,B"),
    **dict.fromkeys(("where", "holdout_where", "offset", "query"), "SQL"),
    **dict.fromkeys(ONE_LABEL, "LABEL"),
    **dict.fromkeys(("label_wait", "half_life"), "N|DURATION"),
    **dict.fromkeys(("separator", "encoding", "date_format"), "TEXT"),
    "reference": "COLUMN=LEVEL",
    "formula": "'Y ~ A + B'",
    "degree": "N|COLUMN=N",
    "spline": "COLUMN=DF",
    "bins": "COLUMN=N|EDGES",
    "derive": "NAME=SQL",
    "interact": "A*B,C*D",
    "absorb": "A,B*C",
    **dict.fromkeys(("endogenous", "instruments"), "A,B"),
    "na_values": "TEXT,TEXT",
    "alpha": "cv|NUMBER",
    "memory": "SIZE",
    "scheduler": "ADDRESS",
    "checkpoint": "FOLDER",
}
# What is in quotes, a parenthesis or a comma, or the end of the text.
_PUNCTUATION = re.compile(r"""\"[^"]*"|(?<!\w)'[^']*'|[(),]|\Z""")


class Parser(argparse.ArgumentParser):
    """Answers a mistake with one line and the nearest name, in place of the whole usage."""

    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        self._negative_number_matcher = re.compile(r"-\.?\d")  # So that -999,-1 is a value.

    def parse_known_args(self, *args: Any, **options: Any) -> Any:
        parsed, extra = super().parse_known_args(*args, **options)
        for word in extra:
            if word.startswith("--"):
                flag = word.partition("=")[0]
                hint = suggestion(flag, self._option_string_actions)
                self.error(f"there is no option {flag}.{hint}")
        return parsed, extra

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"streamreg: error: {message}\nSee '{self.prog} --help'.\n")


def add_settings(parser: argparse.ArgumentParser, names: Collection[str]) -> None:
    for title, members in GROUPS.items():
        group = parser.add_argument_group(title.lower())
        for name in members:
            if name in names:
                flag = "--" + name.replace("_", "-")
                group.add_argument(flag, help=_help(name), default=argparse.SUPPRESS, **_form(name))


def _help(name: str) -> str:
    text, default = description_of(name).replace("%", "%%"), FIELDS[name].default
    if isinstance(default, bool):
        default = "on" if default else "off"
    if isinstance(default, str | int | float):
        return f"{text.removesuffix('.')} (default: {default})."
    return text


def _form(name: str) -> dict[str, Any]:
    if shape_of(name) == "switch":
        return {"action": argparse.BooleanOptionalAction}
    return {
        "action": "append" if shape_of(name) == "list" or takes_mapping(name) else "store",
        "metavar": _PLACEHOLDERS.get(name) or "|".join(choices_of(name)) or "N",
    }


def given_settings(options: argparse.Namespace) -> dict[str, Any]:
    """The settings that the command line gave, as `Settings.parse` takes them."""
    given = {name: value for name, value in vars(options).items() if name in FIELDS}
    for name, value in given.items():
        if shape_of(name) == "list":
            given[name] = split_lists(value)
        elif name == "degree" and "=" not in "".join(value):
            given[name] = value[-1]
        elif takes_mapping(name):
            given[name] = dict(_pair(name, entry) for entry in value)
    return given


def split_lists(texts: list[str]) -> list[str]:
    """Names between commas or line breaks; one that holds either goes in double quotes."""
    lines = (line for text in texts for line in io.StringIO(text, newline=""))
    rows = csv.reader(lines, skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def split_expressions(texts: list[str]) -> list[str]:
    """As `split_lists`, except that a comma within parentheses is part of an SQL expression."""
    entries: list[str] = []
    for text in texts:
        start = depth = 0
        for token in re.finditer(r""""[^"]*"|\(|\)|,|(?<!\w)'[^']*'|\Z""", text):
            depth += (token[0] == "(") - (token[0] == ")")
            if not token[0] or (token[0] == "," and depth <= 0):
                entry, start = text[start : token.start()].strip(), token.end()
                is_sql = "(" in entry and not re.fullmatch('"[^"]*"', entry)
                entries += [entry] if is_sql else split_lists([entry])
    return entries


def _pair(name: str, entry: str) -> tuple[str, str]:
    key, equals, value = entry.partition("=")
    if not equals:
        raise UsageError(f"--{name} is written {_PLACEHOLDERS[name]}, not {entry!r}.")
    return key.strip(), value
