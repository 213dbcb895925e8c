"""From a stream's bytes to records, each as soon as its line has arrived."""

import codecs
import json
import logging
import math
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any

import msgspec
import numpy as np

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.records import Slots, SlotsList
from streamreg.sources.text.delimited_lines import (
    LONGEST_LINE,
    NOT_TEXT,
    CsvLines,
    Parsed,
    unreadable,
)
from streamreg.sources.text.reader import HEAD_ROWS
from streamreg.sources.text.svmlight import looks_like_svmlight, svmlight_records

_SAMPLE_CELLS = 20_000
_MOST_NOTED_KEYS, _MOST_OTHER_KEYS = 5, 200
_NOT_JSON = (ValueError, RecursionError, msgspec.DecodeError)
_JSON = re.compile(rb"\{.*|.*\}|\[.*\]")  # Its start may be lost, as after `tail -c`.
_OPEN_ARRAY = re.compile(rb"\[\s*(\{.*[^\]])?|\[\s*\{")
_ONE_A_LINE = "A stream needs one whole object on each line, as jq -c '.[]' makes of an array."
_SQL_NAME = re.compile(r'"([^"]+)"|(\w+)')

_OBJECTS = msgspec.json.Decoder(dict)
_log = logging.getLogger("streamreg")


class Lines:
    """Cuts bytes into lines, in UTF-8. An endless line is kept just past the limit."""

    def __init__(self, encoding: str) -> None:
        try:
            "".encode(encoding)  # Which refuses the codecs that are not for text, such as hex.
            codecs.getincrementaldecoder(encoding)("replace").decode(b"")
            is_utf8 = codecs.lookup(encoding).name == "utf-8"
            self._decoder = None if is_utf8 else codecs.getincrementaldecoder(encoding)("replace")
        except (LookupError, UnicodeError):
            raise UsageError(f"There is no text encoding {encoding!r}.", "encoding") from None
        self._rest, self._after_cr = b"", False

    def cut(self, data: bytes) -> bytes | None:
        """The lines that `data` completes, if any, with a line feed between each two.

        No data means the end, which completes the last.
        """
        final = not data
        if self._decoder:  # What could not be decoded stays invalid, and so spoils only its line.
            data = self._decoder.decode(data, final).encode().replace("\ufffd".encode(), b"\xff")
        data, arrived = self._rest + data, bool(data)
        if self._after_cr:  # A line is answered at its CR, before the LF of a CRLF has come.
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r") or (self._after_cr and not (data or arrived))
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        block, feed, rest = (data, b"\n", b"") if final else data.rpartition(b"\n")
        self._rest = rest[: LONGEST_LINE + 1]
        if b"\xef" in block:  # Each of several joined files may bring a byte order mark.
            block = b"\n".join(
                line.removeprefix(codecs.BOM_UTF8) if len(line) <= LONGEST_LINE else line
                for line in block.split(b"\n")
            )
        return block if feed else None


class LineReader:
    """Unless `format` says, the first line that may be a record or a CSV header decides."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._format: str | None = settings.format
        self._lines, self._count = Lines(settings.encoding), 0
        self._has_begun = False  # Whether a line in the format has come.
        self.csv = CsvLines(settings)
        derived_from = chain.from_iterable(_SQL_NAME.findall(" ".join(settings.derive.values())))
        self._wanted = [*filter(None, (settings.target, *(settings.features or ()), *derived_from))]
        self._decoders: list[msgspec.json.Decoder[Any]] = [_OBJECTS]
        self._expected: dict[str, float | None] = {}
        self._other_keys, self._noted = {*settings.exclude}, 0  # Those met, and not wanted.
        self.notation, self._sampled = Notation.of(settings), 0
        self._texts, self._floats = set[str](), set[float]()  # The cells of the sampled records.

    def read(self, data: bytes) -> list[Parsed]:
        """The lines that `data` completes. `Slots` come only if every line gives one."""
        block, is_json = self._lines.cut(data), self._has_begun and self._format == "ndjson"
        items = self._whole_objects(block) if block and is_json else None
        if items is None:
            items = self._read_lines([] if block is None else block.split(b"\n"), final=not data)
        self._learn_notation(items)
        return SlotsList(items) if items and isinstance(items[0], Slots) else items

    def _read_lines(self, lines: list[bytes], final: bool) -> list[Parsed]:
        first = self._count
        self._count += len(lines)
        items: list[Parsed] = []
        start = 0
        while not self._has_begun and start < len(lines):
            if line := lines[start].strip():
                if _OPEN_ARRAY.fullmatch(line):  # Its last element alone would be learned.
                    raise DataError(f"The input is a JSON array. {_ONE_A_LINE}")
                self._format = self._format or self._format_of(line)
                self._has_begun = self._format is not None
                if self._has_begun:
                    break
                items.append(unreadable(line) or self._about_no_header())
            start += 1
        lines = lines[start:]
        if self._format == "csv" and self._was_no_header(lines):
            self._format, lines = "ndjson", self.csv.held + lines
        if self._format == "csv":
            items += self.csv.read(lines, first + start, self._wanted, final)
        elif self._format == "svmlight":
            for fault, group in groupby(filter(bytes.strip, lines), unreadable):
                run = list(group)
                items += [fault] * len(run) if fault else svmlight_records(run)
        else:
            items += self._objects(list(filter(bytes.strip, lines)), as_dicts=bool(items))
        return items

    def expect(self, names: Iterable[str], numbers: Collection[str] = ()) -> None:
        """From now on, only these columns are wanted. Some are known to be `numbers`."""
        # What stands for a value that a record lacks. With NaN, numbers can still be packed fast.
        self._expected = {name: math.nan if name in numbers else None for name in names}
        self._wanted, self.csv.expected = [*self._expected], {*self._expected}
        self._make_decoders()

    def _make_decoders(self) -> None:
        columns = self._expected
        with suppress(ValueError):  # msgspec cannot match a name with a quote or a backslash.
            complete = [] if self._watches_keys else [_decoder(columns, None)]
            self._decoders = [*complete, _decoder(columns, self._other_keys), _OBJECTS]

    def note_other_keys(self, items: list[Parsed]) -> None:
        """Without `features` the user expects every key to be used, so say once which is not."""
        is_open = self._format == "ndjson" and len(self._other_keys) < _MOST_OTHER_KEYS
        if not (self._expected and is_open) or isinstance(items[0], Slots):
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

    def _format_of(self, line: bytes) -> str | None:
        if _JSON.fullmatch(line):
            return "ndjson"
        if looks_like_svmlight(line):
            return "svmlight"
        text = line.decode(errors="replace").replace('"', "")
        is_split = (
            self._settings.separator or not self._settings.header or re.search("[,;|\t]", text)
        )
        is_named = any(find_column(name, self._wanted) for name in (text, *text.split()))
        return "csv" if is_split or is_named else None

    def _about_no_header(self) -> str:
        target = self._settings.target
        return (
            f"The line is neither a JSON object nor a CSV header that names {target!r}. "
            "If the input has no header, set header to false."
        )

    def _was_no_header(self, lines: list[bytes]) -> bool:
        """Whether what looked like a header was a bad line, as a JSON object comes after it."""
        if self._settings.format or self.csv.columns is not None:
            return False
        return any(isinstance(_object(line), dict) for line in lines[:HEAD_ROWS] if b"{" in line)

    def _whole_objects(self, block: bytes) -> list[Parsed] | None:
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

    def _objects(self, lines: list[bytes], as_dicts: bool) -> Sequence[Parsed]:
        if not as_dicts and max(map(len, lines), default=0) <= LONGEST_LINE:
            for decoder in self._decoders:
                with suppress(*_NOT_JSON):
                    b"\n".join(lines).decode()  # The unwanted columns must be text too.
                    return list(map(decoder.decode, lines))
        return [unreadable(line) or _object(line) for line in lines]

    def _learn_notation(self, items: list[Parsed]) -> None:
        """As a file's head shows it, but a decimal mark that has been used stays."""
        head = items[: HEAD_ROWS - self._sampled]
        if not head or len(self._texts) + len(self._floats) >= _SAMPLE_CELLS:
            return
        values = [*islice(chain.from_iterable(map(_values, head)), _SAMPLE_CELLS)]
        texts = {value.strip() for value in values if type(value) is str}
        floats = {value for value in values if type(value) is float}
        if any("," in text or text.count(".") > 1 for text in chain(self._texts, texts)):
            earlier, mark = {*self._texts, *map(str, self._floats)}, self.notation.decimal
            found = Notation.of(self._settings, {*earlier, *texts, *map(str, floats)})
            if found.decimal == mark or not any(mark in c and is_number(c) for c in earlier):
                self.notation = found
        self._texts |= texts
        self._floats |= floats
        self._sampled += len(head)


def _values(item: Parsed) -> Iterable[Any]:
    if isinstance(item, Slots):
        return msgspec.structs.astuple(item)
    return () if isinstance(item, str) else item.values()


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


def _object(line: bytes) -> Parsed:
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
    return f"The line is not a JSON object. {_ONE_A_LINE}"
