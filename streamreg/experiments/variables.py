"""Environment variables, written ${NAME}, in the paths and addresses of an experiment file."""

import os
import re

from streamreg.experiments.document import Entry
from streamreg.storage import is_remote, redact

_VARIABLE = re.compile(r"\$\$\{|\$\{(?:([A-Za-z_]\w*)\})?")
_EMPTY_SECRET = re.compile(r"(?<=://):?@|(?<=[?&])[\w-]+=(&|$)")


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


def hides_secrets(written: str, value: str) -> bool:
    """Whether `value` is a URL with credentials or a query, all from variables in `written`."""
    literal = _EMPTY_SECRET.sub("", "url://" + _VARIABLE.sub("", written))
    return is_remote(value) and redact(value) != value and redact(literal) == literal
