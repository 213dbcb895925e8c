"""The layout of a CSV file, from its head: the separator, and which row is the header.

`csv.Sniffer` is not used: title rows and decimal commas defeat it. Each separator is tried with
the csv module's reader instead.
"""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice, pairwise
from typing import NamedTuple

from streamreg.errors import DataError, UsageError
from streamreg.sources.cleaning import MARKERS, is_number
from streamreg.sources.file import File
from streamreg.sources.text.reader import LONGEST_RECORD
from streamreg.sources.text.unpacking import decode

_SEPARATORS = "\t;|,"  # The comma is last, as it loses ties: it may be a decimal mark.
_YEAR = re.compile(r"(?:19|20)\d\d")  # The numbers that columns are named by.
_NAMED = {"tab": "\t", "\\t": "\t", "space": " "}

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_RECORD))


class Record(NamedTuple):
    cells: list[str]
    start: int  # Its lines, as indices into those that were given.
    stop: int

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        return next((i for i in range(len(self.cells), 0, -1) if self.cells[i - 1].strip()), 0)

    @property
    def has_numbers(self) -> bool:
        return any(is_number(cell.strip()) for cell in self.cells)


def records(lines: Iterable[bytes], separator: str, file: File, line: int) -> Iterator[Record]:
    """The complete records in these lines: not one that ends inside quotes."""
    ran_out = False

    def decoded() -> Iterator[str]:
        nonlocal ran_out
        for number, text in enumerate(lines, line):
            yield decode(text, file, number)
        ran_out = True

    reader, start = csv.reader(decoded(), delimiter=separator, skipinitialspace=True), 0
    for cells in reader:
        if not ran_out:
            yield Record(cells, start, reader.line_num)
        start = reader.line_num


def find_separator(lines: list[bytes], file: File, given: str | None) -> str:
    """The one that splits the most rows into the same number of fields."""
    if given is not None:
        separator = _NAMED.get(given.lower(), given)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise UsageError("separator must be one ASCII character, or tab.", "separator")
        return separator

    def agreement(separator: str) -> int:
        rows = islice(records(lines, separator, file, 1), 100)
        widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
        return max(widths.values(), default=0)

    top = b"".join(lines[:100])
    return max((s for s in _SEPARATORS if s.encode() in top), key=agreement, default=",")


def find_header(rows: list[Record], file: File) -> int:
    """The index of the header among a file's first rows, none of them empty."""
    if not rows:
        raise DataError(f"{file.name} has no header: it is empty, or a quote is left open.")
    # The later half decides, as titles may outnumber the rows of a short table.
    width = Counter(row.extent for row in rows[len(rows) // 2 :]).most_common(1)[0][0]
    wide = [i for i, row in enumerate(rows) if row.extent >= width and 2 * row.filled >= width]
    found = wide[0] if wide else 0
    for this, following in pairwise(wide):
        if not _is_title(rows[this], rows[following : following + 2]):
            break
        found = following
    # A row with numbers may be data, under a header that is too short. Rows must not be lost.
    years = all(_YEAR.fullmatch(c) for c in map(str.strip, rows[found].cells) if is_number(c))
    top = found
    while top and not years and rows[top].has_numbers and rows[top - 1].stop == rows[top].start:
        top -= 1
    return top if not rows[top].has_numbers and 2 * rows[top].filled >= width else found


def _is_title(row: Record, below: list[Record]) -> bool:
    """Whether a row as wide as the table is outdone as a header by the first of those below."""
    if len(below) < 2:
        return False
    header, data = below
    if header.has_numbers or not data.has_numbers:
        return False
    if any(cell.strip().lower() in MARKERS[1:] for cell in header.cells):
        return False
    apart = row.stop < header.start and header.stop == data.start
    misshapen = len(row.cells) != len(data.cells) or row.filled < header.filled - 1
    return apart or misshapen or (row.cells[0].startswith("# ") and header.filled >= row.filled)
