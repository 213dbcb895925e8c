"""CSV as a stream gives it. The layout is found as a file's is, from the lines that have arrived.

Each record is one line, so that a stray quote cannot swallow later records.
"""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import starmap
from typing import Any

from msgspec import defstruct

from streamreg.errors import DataError
from streamreg.settings import Settings
from streamreg.sources.base import find_column
from streamreg.sources.cleaning import Notation
from streamreg.sources.file import File
from streamreg.sources.records import Slots
from streamreg.sources.text import dialect, totals
from streamreg.sources.text.dialect import HEADER_ROWS, NA_MEANINGS, Record
from streamreg.sources.typed import Header

Parsed = dict[str, Any] | Slots | str  # A record, or why the line is not one.

INPUT = File("-", "The input", 0, 0)
LONGEST_LINE = 1 << 20
NOT_TEXT = (
    "The line is not text in the stream's encoding. Set encoding, such as cp1252 or utf-16; "
    "or, if the input is compressed, unpack it."
)

_log = logging.getLogger("streamreg")


def unreadable(line: bytes) -> str | None:
    """Why a line cannot be a record in any format."""
    if len(line) > LONGEST_LINE:
        return "The line is longer than 1 MB."
    with suppress(UnicodeError):
        return NOT_TEXT if "\0" in line.decode() else None
    return NOT_TEXT


class CsvLines:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._notation = settings, Notation.of(settings)
        self.held: list[bytes] = []  # The first lines, until a row shows which is the header.
        self.columns: list[str] | None = None  # The header's, once it is known.
        self.fault: DataError | None = None  # Why the lines after those given cannot be read.
        self.expected: set[str] | None = None  # The columns that are read, once they are settled.
        self._quotes_labels = False
        self._first_rows: list[Record] = []
        self._after_gap: list[Record] | None = None
        self._last_labels: list[str] = []

    def read(
        self, lines: list[bytes], first: int, wanted: Sequence[str], final: bool
    ) -> list[Parsed]:
        """Each line's record, or why it has none. `first` lines of the input came before these."""
        if self.columns is None:
            first -= len(self.held)
            self.held += lines
            if (start := self._read_header(first, wanted, final)) is None:
                return []
            lines, first, self.held = self.held[start:], first + start, []
        rows: list[Any] = []
        try:
            rows.extend(self._cells(self._split(lines, first)))
        except DataError as error:
            self.fault = error
        columns = self.columns or []
        if self.expected and self.expected <= {*columns} and str not in map(type, rows):
            return list(starmap(self._slots, rows))
        return [r if isinstance(r, str) else dict(zip(columns, r, strict=True)) for r in rows]

    def note_total(self) -> None:
        """Only the end of the input shows that a row was the last, and so one of totals."""
        *before, label = self._last_labels or [""]
        if totals.is_total_label(label) and label not in before:
            _log.warning(
                "The last row, %r, looks like a row of totals, and was read as a record. "
                "To skip it, list %r in na_values.",
                label,
                label,
            )

    def _read_header(self, first: int, wanted: Sequence[str], final: bool) -> int | None:
        """The index of the held line at which the rows start, unless it is too soon to tell."""
        head, settings = self.held[:HEADER_ROWS], self._settings
        lines = [b"\n"] * first + [b"\n" if unreadable(line) else line + b"\n" for line in head]
        self._separator = dialect.find_separator(lines[first:], INPUT, settings.separator)
        split = self._split(head, first)
        rows = [row for row in split if isinstance(row, Record) and row.filled]
        faults = [why for why in (*map(unreadable, head), *split) if isinstance(why, str)]
        naming = next((r for r in rows if any(find_column(c, wanted) for c in r.cells)), None)
        is_followed = naming is not None and any(map(bytes.strip, head[naming.stop - first :]))
        has_data = any(row.has_numbers for row in rows[1:]) or (rows and not settings.header)
        if not (is_followed or has_data or final or len(head) == HEADER_ROWS):
            return None
        if faults and not naming and settings.header:
            raise DataError(f"The CSV header cannot be read. {faults[0]}")
        if not rows:
            return None
        header, *below = dialect.find_table(rows, lines, self._separator, INPUT, settings)
        if naming and settings.header and not any(find_column(c, wanted) for c in header.cells):
            header, *below = rows[rows.index(naming) :]  # Bad first rows may outvote a header.
        names = Header(header.cells, "The header")
        self.columns, self._header = names.names, [cell.strip() for cell in header.cells]
        fields = [f"slot{position}" for position in range(len(names.names))]
        self._slots: Any = defstruct(
            "Row", fields, bases=(Slots,), namespace={"names": names.names}
        )
        self._positions = [names.position(name) for name in names.names]
        self._named = dialect.named_fields(header, below)
        body = b"".join(lines[header.stop :])
        self._quotes_labels = dialect.quotes_labels(lines[header.start], body, self._separator)
        self._numeric = {
            position: name
            for position, name in zip(self._positions, names.names, strict=True)
            if not find_column(name, [*settings.categorical, *settings.exclude])
            and (settings.features is None or find_column(name, wanted))
        }
        return max(header.stop - first, 0)

    def _split(self, lines: list[bytes], first: int) -> Sequence[Record | str]:
        """A row for each line, or why it has none. Halving finds the lines at fault."""
        if max(map(len, lines), default=0) <= LONGEST_LINE:
            is_marked = self._quotes_labels and b'"NA"' in b"".join(lines)
            marked = map(dialect.mark_quoted_na, lines) if is_marked else lines
            with suppress(DataError):
                rows = list(dialect.records(marked, self._separator, INPUT, 1, first))
                if len(rows) == len(lines):
                    return rows
        if len(lines) == 1:
            return [unreadable(lines[0]) or "A quote is not closed on its line."]
        half = len(lines) // 2
        return [*self._split(lines[:half], first), *self._split(lines[half:], first + half)]

    def _cells(self, rows: Sequence[Record | str]) -> Iterator[list[Any] | str]:
        """Each record's cells in the named columns, or what is wrong with it."""
        named, positions = self._named, self._positions
        # Rows that open with any other cell, and are as wide as the header, are plain records.
        openings = {"", self._header[0], *self._notation.na_values}
        for row in rows:
            if isinstance(row, str):
                yield row
                continue
            cells: list[Any] = row.cells
            is_watched = self._after_gap is not None or len(self._first_rows) < 2
            if is_watched or len(cells) != named or cells[0].strip() in openings:
                if self._passes_over(row):
                    continue
                if misfit := row.misfit(named):
                    yield f"The row {misfit}"
                    continue
            if self._quotes_labels:
                cells = list(map(NA_MEANINGS.get, cells, cells))
            yield cells if len(cells) == len(positions) else [cells[p] for p in positions]
        last = (row.label for row in rows[-HEADER_ROWS:] if isinstance(row, Record))
        kept = [label for label in last if label not in ("", *self._notation.na_values)]
        self._last_labels = [*self._last_labels, *kept][-HEADER_ROWS:]

    def _passes_over(self, row: Record) -> bool:
        """Whether a row is no record. Refuses a row of units, and a second table."""
        if not row.filled:
            self._after_gap = []
            return True
        if [cell.strip() for cell in row.cells] == self._header:  # Joined files repeat it.
            if self._after_gap:  # But under a title of its own, it heads another table.
                self._after_gap.append(row)
            return True
        is_ragged = row.misfit(self._named) is not None
        if row.label in self._notation.na_values and (
            is_ragged or totals.is_total_label(row.label)
        ):
            return True
        if len(self._first_rows) < 2 and not is_ragged:
            self._first_rows.append(row)
            dialect.refuse_units(self._first_rows, self._numeric, self._notation, INPUT)
        if self._after_gap is not None:
            self._after_gap.append(row)
            if start := dialect.second_table(self._after_gap, self._notation.missing):
                raise DataError(f"{INPUT.name}, line {start.start + 1}: {dialect.SECOND_TABLE}")
            if dialect.shows_what_follows(self._after_gap):
                self._after_gap = None
        return False
