"""NDJSON as a stream gives it. Once the columns are known, only their keys are decoded."""

import json
import logging
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import msgspec
import numpy as np

from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.records import Slots
from streamreg.sources.text.delimited_lines import (
    LONGEST_LINE,
    NOT_TEXT,
    Parsed,
    unreadable,
)

ONE_A_LINE = "A stream needs one whole object on each line, as jq -c '.[]' makes of an array."

_MOST_NOTED_KEYS, _MOST_OTHER_KEYS = 5, 200
_NOT_JSON = (ValueError, RecursionError, msgspec.DecodeError)
_OBJECTS = msgspec.json.Decoder(dict)
_log = logging.getLogger("streamreg")


class JsonLines:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._decoders: list[msgspec.json.Decoder[Any]] = [_OBJECTS]  # The fastest comes first.
        self._expected: dict[str, float | None] = {}  # With what stands for a lacking value.
        self._other_keys, self._noted = {*settings.exclude}, 0  # Those met, and not wanted.

    def expect(self, names: Iterable[str], numbers: Collection[str]) -> None:
        # A lacking number is NaN, as a column of floats is packed faster than one with None.
        self._expected = {name: math.nan if name in numbers else None for name in names}
        self._make_decoders()

    def _make_decoders(self) -> None:
        columns = self._expected
        with suppress(ValueError):  # msgspec cannot match a name with a quote or a backslash.
            complete = [] if self._watches_keys else [_decoder(columns, None)]
            self._decoders = [*complete, _decoder(columns, self._other_keys), _OBJECTS]

    def note_other_keys(self, items: list[Parsed]) -> None:
        """Without `features` the user expects every key to be used, so say once which is not."""
        has_room = len(self._other_keys) < _MOST_OTHER_KEYS
        if not (self._expected and has_room) or isinstance(items[0], Slots):
            return
        keys = set[str]().union(*(item for item in items if isinstance(item, dict)))
        new = sorted(keys - self._other_keys - self._expected.keys())[:_MOST_OTHER_KEYS]
        new = [key for key in new if not find_column(key, self._expected)]
        for key in new:
            if self._watches_keys and not find_column(key, self._settings.exclude):
                self._noted += 1
                _log.warning(
                    "The key %r is not used, as the model began without it. "
                    "To use it, start a new model, and list it in features with the others.",
                    key,
                )
        if new:
            self._other_keys.update(new)
            self._make_decoders()

    @property
    def _watches_keys(self) -> bool:
        return self._settings.features is None and self._noted < _MOST_NOTED_KEYS

    def read_block(self, block: bytes) -> list[Parsed] | None:
        """Decode all the lines in one call, if it is plain that each holds one object."""
        text = np.frombuffer(block, np.uint8)
        feeds = np.flatnonzero(text[:-1] == ord("\n"))
        # Within a JSON value, no closing brace is followed by an opening one.
        are_apart = (text[feeds - 1] == ord("}")) & (text[feeds + 1] == ord("{"))
        if (
            len(block) <= LONGEST_LINE
            and are_apart.all()
            and (block.isascii() or not unreadable(block))
        ):
            for decoder in self._decoders:
                with suppress(*_NOT_JSON):
                    items: list[Parsed] = decoder.decode_lines(block)
                    return items if len(items) == len(feeds) + 1 else None
        return None

    def read(self, lines: list[bytes], as_dicts: bool) -> Sequence[Parsed]:
        """Each line's record, or why it has none."""
        if not as_dicts and max(map(len, lines), default=0) <= LONGEST_LINE:
            for decoder in self._decoders:
                with suppress(*_NOT_JSON):
                    b"\n".join(lines).decode()  # The unwanted columns must be text too.
                    return list(map(decoder.decode, lines))
        return [unreadable(line) or as_object(line) for line in lines]


def _decoder(columns: Mapping[str, float | None], others: Collection[str] | None) -> Any:
    """A decoder to `Slots`, of records that have all the columns and any other keys.

    Or, given the `others`, of records that have no key but those, and so may lack columns: an
    unknown key could be another spelling of one.
    """
    names = [*columns, *sorted({*(others or ())} - columns.keys())]
    keys = {f"slot{position}": name for position, name in enumerate(names)}
    fields: list[Any] = list(keys)
    if others is not None:
        fields = [(field, Any, columns.get(name)) for field, name in keys.items()]
    slots = msgspec.defstruct(
        "Slots",
        fields,
        bases=(Slots,),
        rename=keys,
        namespace={"names": names},
        forbid_unknown_fields=others is not None,
    )
    return msgspec.json.Decoder(slots)


def as_object(line: bytes) -> Parsed:
    with suppress(*_NOT_JSON):
        return _OBJECTS.decode(line)
    try:
        record = json.loads(line.decode())  # Which accepts the NaN that Python writes.
        msgspec.json.encode(record)  # Half of a surrogate pair could not be written out again.
    except UnicodeError:
        return NOT_TEXT
    except _NOT_JSON:
        record = None
    if isinstance(record, dict):
        return record
    return f"The line is not a JSON object. {ONE_A_LINE}"
