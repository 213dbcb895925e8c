"""YAML as text, lists and mappings that know their lines.

A scalar stays as it was written, and the setting that it belongs to gives it a type. So `no`, `007`
and `1.10` can be names, and no tag can construct anything.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from streamreg.errors import UsageError

MAX_BYTES = 1 << 20
MAX_VALUES = 200_000  # Counted with the aliases expanded.
_MAX_DEPTH = 12
_STANDARD = "tag:yaml.org,2002:"
_TAGS = ("str", "int", "float", "bool", "null", "timestamp", "seq", "map", "merge", "value")
BACKSLASHES = "Put a path with backslashes in single quotes."
_NO_BREAK = "The file has no-break spaces, which YAML does not take for spaces."
# Words of the parser's complaint, and what usually mends it.
_REMEDIES = {
    "alias": "Put a value that begins with * in quotes.",
    "but got '{'": "Within [ ] or { }, put a value that has ${NAME} in quotes.",
    r"'\t'": "Indent with spaces.",
    "'`'": "Remove any line of ```, and put a value that begins with ` in quotes.",
    "escape": BACKSLASHES,
    "expected ':'": "Write each line as name: value or - item, with the space.",
}


@dataclass(frozen=True)
class Entry:
    """A value and where it was given. Within a list or a mapping, the values are entries too."""

    value: Any
    place: str

    @classmethod
    def of(cls, value: Any, place: str) -> "Entry":
        if isinstance(value, Mapping):
            return cls({str(key): cls.of(item, place) for key, item in value.items()}, place)
        if isinstance(value, list | tuple | range):
            return cls([cls.of(item, place) for item in value], place)
        return cls(value, place)

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: item.plain() for key, item in self.value.items()}
        if isinstance(self.value, list):
            return [item.plain() for item in self.value]
        return self.value

    def mapping(self, what: str) -> dict[str, "Entry"]:
        if self.value is not None and not isinstance(self.value, dict):
            raise self.error(f"{what} must be a mapping, written name: value.")
        return dict(self.value or {})

    def error(self, message: str, setting: str | None = None) -> UsageError:
        return UsageError(f"{self.place}: {message}", setting)


@dataclass(frozen=True)
class _Null(Entry):
    """`null` in a list. In a sweep it means the default, but in `na_values` it is the word."""

    text: str = ""

    def plain(self) -> str:
        return self.text


def read_yaml(content: bytes, name: str) -> Entry:
    if len(content) > MAX_BYTES:
        raise UsageError(f"{name} is over {MAX_BYTES >> 20} MB, so it is not an experiment file.")
    try:
        root = YAML(typ="safe", pure=True).compose(content)
    except RecursionError:
        raise UsageError(f"{name} is nested too deeply.") from None
    except (YAMLError, AssertionError) as error:  # The second is for an unknown %YAML version.
        also = f" {_NO_BREAK}" if "\xa0".encode() in content else ""
        raise UsageError(_explain(error, name) + also) from None
    return Entry(None, name) if root is None else _Reader(name).entry(root, name, 0)


def _explain(error: Any, name: str) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"{name} is not YAML in UTF-8: {str(error).splitlines()[0]}. Save it as UTF-8."
    problem = f"{name}, line {mark.line + 1}: this is not valid YAML: {error.problem}"
    if error.context and error.context_mark:
        problem += f", {error.context} from line {error.context_mark.line + 1}"
    remedies = (remedy for words, remedy in _REMEDIES.items() if words in error.problem)
    return " ".join([f"{problem}.", *remedies])


class _Reader:
    """Turns the parser's nodes into entries, within the limits on their number and depth."""

    def __init__(self, name: str) -> None:
        self._name, self._values = name, 0

    def entry(self, node: Any, place: str, depth: int) -> Entry:
        self._values += 1
        if self._values > MAX_VALUES or depth > _MAX_DEPTH:
            raise UsageError(
                f"{place}: the file is too large or deep once its aliases are expanded."
            )
        if (tag := str(node.tag).removeprefix(_STANDARD)) not in _TAGS:
            raise UsageError(f"{place}: the tag {tag} is not allowed.")
        if isinstance(node, ScalarNode):
            return Entry(None if tag == "null" else node.value, place)
        if isinstance(node, MappingNode):
            return Entry(self._mapping(node, depth + 1), place)
        return Entry([self._item(item, depth + 1) for item in node.value], place)

    def _item(self, node: Any, depth: int) -> Entry:
        entry = self.entry(node, self._place(node), depth)
        return _Null(None, entry.place, node.value) if entry.value is None else entry

    def _mapping(self, node: Any, depth: int) -> dict[str, Entry]:
        own: dict[str, Entry] = {}
        merged: dict[str, Entry] = {}
        for key, value in node.value:
            entry = self.entry(value, self._place(key), depth)
            if not isinstance(key, ScalarNode):
                raise entry.error("a key must be a plain name.")
            if key.value.startswith("\xa0"):
                raise entry.error(_NO_BREAK)
            if key.tag == _STANDARD + "merge":
                for other in entry.value if isinstance(entry.value, list) else [entry]:
                    merged = other.mapping("What << merges") | merged
            elif key.value in own:
                first = own[key.value].place.rpartition(", ")[2]
                raise entry.error(f"{key.value} is given twice; the first is on {first}.")
            else:
                own[key.value] = entry
        return merged | own

    def _place(self, node: Any) -> str:
        return f"{self._name}, line {node.start_mark.line + 1}"
