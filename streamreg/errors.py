"""The errors that streamreg raises on purpose. Their messages are written for the user."""

from collections.abc import Iterable
from difflib import get_close_matches


class StreamregError(Exception):
    """The root of them all. `status` is the command's exit status."""

    status = 1


class UsageError(StreamregError, ValueError):
    """The request is wrong whatever the data. `setting` names the setting at fault, if one is."""

    status = 2

    def __init__(self, message: str, setting: str | None = None) -> None:
        super().__init__(message)
        self.setting = setting


class DataError(StreamregError, ValueError):
    """A file, column or value cannot be used."""


class TooManyLevelsError(DataError):
    """A whole column is at fault, so no later record would do better."""


class FitError(StreamregError):
    """The data was read, but it gives no model."""


class StorageError(StreamregError):
    """A disk, an object store or a cluster failed."""


def suggestion(name: str, choices: Iterable[str]) -> str:
    """A sentence that offers the choice nearest to `name`, with a leading space; or nothing."""
    folded = {choice.casefold(): choice for choice in choices}
    nearest = get_close_matches(name.casefold(), folded, n=1)
    return f" Did you mean {folded[nearest[0]]!r}?" if nearest else ""


def printable(text: str) -> str:
    """Text from the data, with the characters that would drive a terminal spelled out."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)
