"""From a stream's bytes to records. Every line that is not blank or a header is one record."""

import codecs
import csv
import json
import re
from collections.abc import Callable
from contextlib import suppress
from itertools import takewhile
from typing import Any

import msgspec

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.file import File
from streamreg.sources.records import Slots
from streamreg.sources.text.dialect import find_separator
from streamreg.sources.typed import Header

LONGEST_LINE = 1 << 20
Parsed = dict[str, Any] | Slots | str  # A record, or why the line is not one.

_INPUT = File("-", "The input", 0, 0)
_decode_object = msgspec.json.Decoder(dict).decode
_NOT_JSON = (ValueError, RecursionError, msgspec.DecodeError)
_NO_FORMAT = "The line is neither a JSON object nor a CSV header."
_NOT_TEXT = "The line is not text in the stream's encoding. Set encoding, such as cp1252."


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
        self._rest = b""

    def cut(self, data: bytes) -> list[bytes]:
        """The lines that `data` completes. No data means the end, which completes the last."""
        final = not data
        if self._decoder:  # What could not be decoded stays invalid, and so spoils only its line.
            data = self._decoder.decode(data, final).encode().replace("\ufffd".encode(), b"\xff")
        data = self._rest + data
        lines = (data.replace(b"\r", b"\n") if b"\r" in data else data).split(b"\n")
        self._rest = b"" if final else lines.pop()[: LONGEST_LINE + 1]
        if b"\xef" in data:  # Each of several joined files may bring a byte order mark.
            lines = [
                line.removeprefix(codecs.BOM_UTF8) if len(line) <= LONGEST_LINE else line
                for line in lines
            ]
        return list(filter(bytes.strip, lines))


class Parser:
    """Unless `format` says, a first line that opens with a brace means NDJSON."""

    def __init__(self, settings: Settings) -> None:
        self._format, self._separator = settings.format, settings.separator
        self._header: list[str] = []
        self._wanted = [settings.target or ""]
        self._decoders: list[Callable[[bytes], Parsed]] = [_decode_object]
        self.columns: list[str] | None = None  # A CSV header's, once it has come.

    def expect(self, names: list[str]) -> None:
        """From now on, only these columns are wanted."""
        self._wanted = names
        with suppress(ValueError):  # msgspec cannot match a name with a quote or a backslash.
            self._decoders = [msgspec.json.Decoder(Slots.named(names)).decode, _decode_object]

    def parse(self, lines: list[bytes]) -> list[Parsed]:
        """`Slots` come only where every line gives one; otherwise records are dicts."""
        preamble: list[Parsed] = [_NO_FORMAT for _ in takewhile(self._is_preamble, lines)]
        rest = lines[len(preamble) :]
        if self._format != "ndjson":
            return preamble + self._rows(rest)
        if not preamble and max(map(len, rest), default=0) <= LONGEST_LINE:
            for decode in self._decoders:
                with suppress(*_NOT_JSON):
                    b"\n".join(rest).decode()  # The unwanted columns must be text too.
                    return list(map(decode, rest))
        return preamble + [_too_long(line) or _object(line) for line in rest]

    def _is_preamble(self, line: bytes) -> bool:
        """Settle the format, unless the line is one cell, such as a title or a bad record."""
        if self._format is None:
            name = line.decode(errors="replace").strip().strip('"')
            if _looks_like_json(line):
                self._format = "ndjson"
            elif self._separator or re.search("[,;|\t]", name) or find_column(name, self._wanted):
                self._format = "csv"
        return self._format is None

    def _rows(self, lines: list[bytes]) -> list[Parsed]:
        if lines and self.columns is None:
            self._read_header(lines[0])
        rows = (_too_long(line) or self._row(line) for line in lines)
        return [row for row in rows if row]

    def _read_header(self, line: bytes) -> None:
        self._separator = find_separator([line], _INPUT, self._separator)
        cells = _too_long(line) or self._cells(line)
        if isinstance(cells, str):
            raise DataError(f"The CSV header cannot be read. {cells}")
        header = Header(cells, "The header")
        self._header = [cell.strip() for cell in cells]
        self._positions = [header.position(name) for name in header.names]
        self._width = max(self._positions, default=-1) + 1
        self.columns = header.names

    def _row(self, line: bytes) -> Parsed | None:
        cells = self._cells(line)
        if isinstance(cells, str):
            return cells
        if not any(map(str.strip, cells)):
            return None
        if cells[0].strip() == self._header[0] and [*map(str.strip, cells)] == self._header:
            return None  # Joined files repeat their header.
        if len(cells) < self._width or "".join(cells[len(self._header) :]).strip():
            return f"The row has {len(cells)} fields, but the header has {self._width}."
        return dict(zip(self.columns or (), map(cells.__getitem__, self._positions), strict=True))

    def _cells(self, line: bytes) -> list[str] | str:
        try:
            text = line.decode()
        except UnicodeError:
            return _NOT_TEXT
        if '"' not in text and self._separator != " ":
            return text.split(self._separator)
        # A stray quote must not swallow later records, so no cell goes on to the next line.
        reader = csv.reader([text, ""], delimiter=self._separator or ",", skipinitialspace=True)
        cells = next(reader)
        return cells if reader.line_num == 1 else "A quote is not closed on its line."


def _looks_like_json(line: bytes) -> bool:
    """Its start may be lost, as after `tail -c`."""
    line = line.strip()
    return line.startswith(b"{") or line.endswith(b"}") or line[:1] + line[-1:] == b"[]"


def _too_long(line: bytes) -> str | None:
    return "The line is longer than 1 MB." if len(line) > LONGEST_LINE else None


def _object(line: bytes) -> Parsed:
    with suppress(*_NOT_JSON):
        return _decode_object(line)
    try:
        record = json.loads(line.decode())  # Which accepts the NaN that Python writes.
        msgspec.json.encode(record)  # Half of a surrogate pair could not be written out again.
    except UnicodeError:
        return _NOT_TEXT
    except _NOT_JSON:
        record = None
    return record if isinstance(record, dict) else "The line is not a JSON object."
