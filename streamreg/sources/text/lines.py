"""From a stream's bytes to records, each as soon as its line has arrived."""

import codecs
import json
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from itertools import chain, groupby, islice
from typing import Any

import msgspec

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.records import Slots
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
_MOST_NOTED_KEYS = 5
_NOT_JSON = (ValueError, RecursionError, msgspec.DecodeError)
_JSON = re.compile(rb"\{.*|.*\}|\[.*\]")  # Its start may be lost, as after `tail -c`.
_OPEN_ARRAY = re.compile(rb"\[\s*(\{.*[^\]])?|\[\s*\{")
_ONE_A_LINE = "A stream needs one whole object on each line, as jq -c '.[]' makes of an array."
_SQL_NAME = re.compile(r'"([^"]+)"|(\w+)')

_decode_object = msgspec.json.Decoder(dict).decode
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

    def cut(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. No data means the end, which completes the last."""
        final = not data
        if self._decoder:  # What could not be decoded stays invalid, and so spoils only its line.
            data = self._decoder.decode(data, final).encode().replace("\ufffd".encode(), b"\xff")
        data, arrived = self._rest + data, bool(data)
        if self._after_cr:  # A line is answered at its CR, before the LF of a CRLF has come.
            data = data.removeprefix(b"\n")
        self._after_cr = data.endswith(b"\r") or (self._after_cr and not (data or arrived))
        if b"\r" in data:
            data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
        lines = data.split(b"\n")
        self._rest = b"" if final else lines.pop()[: LONGEST_LINE + 1]
        if b"\xef" in data:  # Each of several joined files may bring a byte order mark.
            lines = [
                line.removeprefix(codecs.BOM_UTF8) if len(line) <= LONGEST_LINE else line
                for line in lines
            ]
        return lines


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
        self._decoders: list[Callable[[bytes], Parsed]] = [_decode_object]
        self._is_expecting, self._unused = False, list[str]()
        self.notation, self._sample, self._sampled = Notation.of(settings), set[str](), 0

    def read(self, data: bytes) -> list[Parsed]:
        """The lines that `data` completes. `Slots` come only if every line gives one."""
        lines, first = self._lines.cut(data), self._count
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
            items += self.csv.read(lines, first + start, self._wanted, final=not data)
        elif self._format == "svmlight":
            for fault, group in groupby(filter(bytes.strip, lines), unreadable):
                run = list(group)
                items += [fault] * len(run) if fault else svmlight_records(run)
        else:
            items += self._objects(list(filter(bytes.strip, lines)), as_dicts=bool(items))
        self._learn_notation(items)
        return items

    def expect(self, names: Sequence[str]) -> None:
        """From now on, only these columns are wanted."""
        self._wanted, self._is_expecting = list(names), True
        self.csv.expected = {*names}
        with suppress(ValueError):  # msgspec cannot match a name with a quote or a backslash.
            slots = Slots.named(names)
            if self._watches_keys:
                slots = _exhaustive(slots, [*self._settings.exclude, *self._unused])
            self._decoders = [msgspec.json.Decoder(slots).decode, _decode_object]

    def note_unused_keys(self, items: list[Parsed]) -> None:
        """Without `features` the user expects every key to be used, so say once which is not."""
        if not (self._is_expecting and self._watches_keys) or isinstance(items[0], Slots):
            return
        known = {*self._wanted, *self._settings.exclude, *self._unused}
        keys = set[str]().union(*(item for item in items if isinstance(item, dict)))
        late = (key for key in sorted(keys - known) if not find_column(key, known))
        for key in islice(late, _MOST_NOTED_KEYS - len(self._unused)):
            _log.warning(
                "The key %r is not used, as the model began without it. "
                "To use it, start a new model, and list it in features with the others.",
                key,
            )
            self._unused.append(key)
            self.expect(self._wanted)

    @property
    def _watches_keys(self) -> bool:
        is_open = self._settings.features is None and self._format in (None, "ndjson")
        return is_open and len(self._unused) < _MOST_NOTED_KEYS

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

    def _objects(self, lines: list[bytes], as_dicts: bool) -> Sequence[Parsed]:
        if not as_dicts and max(map(len, lines), default=0) <= LONGEST_LINE:
            for decode in self._decoders:
                with suppress(*_NOT_JSON):
                    b"\n".join(lines).decode()  # The unwanted columns must be text too.
                    return list(map(decode, lines))
        return [unreadable(line) or _object(line) for line in lines]

    def _learn_notation(self, items: list[Parsed]) -> None:
        """As a file's head shows it, but a decimal mark that has been used stays."""
        head = items[: HEAD_ROWS - self._sampled]
        if not head or len(self._sample) >= _SAMPLE_CELLS:
            return
        values = islice(chain.from_iterable(map(_values, head)), _SAMPLE_CELLS)
        cells = {str(value).strip() for value in values if isinstance(value, str | float)}
        found, mark = Notation.of(self._settings, self._sample | cells), self.notation.decimal
        if found.decimal == mark or not any(mark in c and is_number(c) for c in self._sample):
            self.notation = found
        self._sample |= cells
        self._sampled += len(head)


def _values(item: Parsed) -> Iterable[Any]:
    if isinstance(item, Slots):
        return msgspec.structs.astuple(item)
    return () if isinstance(item, str) else item.values()


def _exhaustive(slots: type[Slots], optional: list[str]) -> Any:
    """These slots, which refuse a record with any key but theirs and the `optional` ones."""
    keys = {f"other{i}": key for i, key in enumerate({*optional} - {*slots.names})}
    return msgspec.defstruct(
        "Slots",
        [(field, msgspec.Raw, None) for field in keys],
        bases=(slots,),
        rename=keys,
        namespace={"names": [*slots.names, *keys.values()]},
        forbid_unknown_fields=True,
    )


def _object(line: bytes) -> Parsed:
    with suppress(*_NOT_JSON):
        return _decode_object(line)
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
