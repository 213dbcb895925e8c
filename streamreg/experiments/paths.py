"""The paths of an experiment file: relative to its folder, and with variables written ${NAME}."""

import glob
import os
import re

from streamreg.experiments.document import BACKSLASHES, Entry
from streamreg.sources.databases import anchored, is_database
from streamreg.storage import is_remote, join, redact

DATA_KEYS = ("data", "test")
_CONTROL = re.compile(r"[\0-\x1f]")  # YAML reads the \n of "D:\new" as a line break.
_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?")
_EMPTY_SECRET = re.compile(r"(?<=://):?@|(?<=[?&])[\w-]+=(&|$)")


class Paths:
    """Resolves the paths of a file in `folder`.

    `templates` has each URL whose secrets all came from variables, and how it was written. That
    form can be saved without giving them away.
    """

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self.templates: dict[str, str] = {}

    def of(self, key: str, entry: Entry) -> list[str]:
        values = [(text, expanded(text, entry, key)) for text in _written_paths(key, entry)]
        self.templates |= {value: text for text, value in values if _hides_secrets(text, value)}
        # A path that is typed with the command is relative to where it is typed.
        folder = "" if entry.place.startswith("--set ") else self._folder
        return [_located(value, folder, key in DATA_KEYS) for _, value in values]


def expanded(text: str, entry: Entry, key: str) -> str:
    """`text`, which is from `entry`, with each variable's value in its place."""

    def value(match: re.Match[str]) -> str:
        if match[0] == "$${":
            return "${"
        if not match[1]:
            raise entry.error("A variable is written ${NAME}. For the text ${, write $${.", key)
        if not os.environ.get(match[1]):  # An empty ${ROOT}/x would be at the top of the disk.
            raise entry.error(f"The environment variable {match[1]} is not set, or is empty.", key)
        return os.environ[match[1]]

    return _VARIABLE.sub(value, text)


def escaped(path: str) -> str:
    """The text that expands to `path`."""
    return path.replace("${", "$${")


def _hides_secrets(written: str, value: str) -> bool:
    """Whether `value` is a URL with credentials or a query, all from variables in `written`."""
    literal = _EMPTY_SECRET.sub("", "url://" + _VARIABLE.sub("", written))
    return is_remote(value) and redact(value) != value and redact(literal) == literal


def _written_paths(key: str, entry: Entry) -> list[str]:
    if entry.value is None:
        return []
    is_data = key in DATA_KEYS
    values = entry.plain() if isinstance(entry.value, list) else [entry.value]
    if not all(isinstance(value, str | os.PathLike) and value for value in values):
        raise entry.error(f"{key} must be a path{' or a list of them' if is_data else ''}.", key)
    if len(values) > 1 and not is_data:
        raise entry.error(f"{key} is one folder.", key)
    paths = list(map(os.fspath, values))
    for path in filter(_CONTROL.search, paths):
        raise entry.error(f"{key} has a control character: {redact(path)!r}. {BACKSLASHES}", key)
    return paths


def _located(value: str, folder: str, is_data: bool) -> str:
    if is_data and is_database(value):
        return anchored(value, folder)
    path = joined(folder, value)
    if is_data and not is_remote(path) and not os.path.exists(path):
        return joined(glob.escape(folder), value)  # Any * or [ in the folder's name is literal.
    return path


def joined(folder: str, path: str) -> str:
    if path == "-":
        return path
    whole = join(folder, path)
    if is_remote(whole) or (tidy := os.path.normpath(whole)) == whole:
        return whole
    # Removing .. leads to another place if it follows a symbolic link.
    return tidy if os.path.realpath(tidy) == os.path.realpath(whole) else whole
