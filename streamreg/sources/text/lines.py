"""From a stream's bytes to records, each as soon as its line has arrived."""

import codecs
import re
from collections.abc import Collection, Iterable
from itertools import chain, groupby, islice
from typing import Any

import msgspec

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.records import Slots, SlotsList
from streamreg.sources.text.delimited_lines import (
    LONGEST_LINE,
    CsvLines,
    Parsed,
    unreadable,
)
from streamreg.sources.text.ndjson_lines import ONE_A_LINE, JsonLines, as_object
from streamreg.sources.text.reader import HEAD_ROWS
from streamreg.sources.text.svmlight import looks_like_svmlight, svmlight_records
from streamreg.sources.text.unpacking import is_utf8

_SAMPLE_CELLS = 20_000
_JSON = re.compile(rb"\{.*|.*\}|\[.*\]")  # Its start may be lost, as after `tail -c`.
_OPEN_ARRAY = re.compile(rb"\[\s*(\{.*[^\]])?|\[\s*\{")
_SQL_NAME = re.compile(r'"([^"]+)"|(\w+)')


class Lines:
    """Cuts bytes into lines of UTF-8. Of a line that is too long, it keeps just enough to tell."""

    def __init__(self, encoding: str) -> None:
        decoder = None if is_utf8(encoding) else codecs.getincrementaldecoder(encoding)
        self._decoder = decoder("replace") if decoder else None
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
    """Turns lines into records. The first line that could be one, or a header, shows the format."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._format: str | None = settings.format
        self._lines, self._count = Lines(settings.encoding), 0
        self._has_begun = False  # Whether a line in the format has come.
        self.csv, self._json = CsvLines(settings), JsonLines(settings)
        derived_from = chain.from_iterable(_SQL_NAME.findall(" ".join(settings.derive.values())))
        self._wanted = [*filter(None, (settings.target, *(settings.features or ()), *derived_from))]
        self.notation, self._sampled = Notation.of(settings), 0
        self._texts, self._floats = set[str](), set[float]()  # The cells of the sampled records.

    def read(self, data: bytes) -> list[Parsed]:
        """The lines that `data` completes. `Slots` come only if every line gives one."""
        block, is_json = self._lines.cut(data), self._has_begun and self._format == "ndjson"
        items = self._json.read_block(block) if block and is_json else None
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
                    raise DataError(f"The input is a JSON array. {ONE_A_LINE}")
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
            items += self._json.read(list(filter(bytes.strip, lines)), as_dicts=bool(items))
        return items

    def expect(self, names: Iterable[str], numbers: Collection[str] = ()) -> None:
        """From now on, only these columns are wanted. Some are known to be `numbers`."""
        self._wanted = [*names]
        self.csv.expected = {*self._wanted}
        self._json.expect(self._wanted, numbers)

    def note_other_keys(self, items: list[Parsed]) -> None:
        if self._format == "ndjson":
            self._json.note_other_keys(items)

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
        return any(isinstance(as_object(line), dict) for line in lines[:HEAD_ROWS] if b"{" in line)

    def _learn_notation(self, items: list[Parsed]) -> None:
        """Tell the decimal mark from the first records. It stays once a number has used it."""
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
