"""The layout of a CSV file, from its head: the separator, and which row is the header.

`csv.Sniffer` is not used: title rows and decimal commas defeat it. Each separator is tried with
the csv module's reader instead.
"""

import csv
import re
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping
from functools import cache
from itertools import islice, pairwise
from typing import NamedTuple

from streamreg.errors import DataError, UsageError
from streamreg.settings import Settings
from streamreg.sources.base import Kind
from streamreg.sources.cleaning import MARKERS, Notation, infer_kind, is_number
from streamreg.sources.file import File
from streamreg.sources.text.reader import LONGEST_RECORD
from streamreg.sources.text.unpacking import decode

BLANKS = " "  # As a separator, it stands for any run of spaces and tabs.
LOOKAHEAD = 8  # The records after a gap in which a second table is looked for.
HEADER_ROWS = 200  # Those among which the header is looked for.
# Parsers drop quotes, so `mark_quoted_na` puts a NUL after a quoted NA. This is what each means.
NA_MEANINGS = {"NA": None, "NA\0": "NA"}
SECOND_TABLE = "a second table starts here. Save each table as a file of its own."

_SEPARATORS = "\t;|,"  # The comma is last, as it loses ties: it may be a decimal mark.
_YEAR = re.compile(r"(?:19|20)\d\d")  # The numbers that columns are named by.
_NAMED = {"tab": "\t", "\\t": "\t", "space": BLANKS}
_BARE_LABEL = re.compile(rb"(?im)^ *(?!(na|nan|inf|true|false)\s*$)[a-z\x80-\xff]")
_QUOTED_NA = re.compile(rb'"NA"(?!")')
_FIELD = re.compile(rb'(?:"[^"]*"?)+\S*|\S+')  # Between blanks.

csv.field_size_limit(max(csv.field_size_limit(), 2 * LONGEST_RECORD))


class Record(NamedTuple):
    cells: list[str]
    start: int  # Its lines, as indices into those that were given.
    stop: int

    @property
    def filled(self) -> int:
        return sum(map(bool, map(str.strip, self.cells)))

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is not empty."""
        count = len(self.cells)
        while count and not self.cells[count - 1].strip():
            count -= 1
        return count

    @property
    def label(self) -> str:
        """The first cell that is not empty."""
        return next(filter(None, map(str.strip, self.cells)), "")

    @property
    def has_numbers(self) -> bool:
        return any(is_number(cell.strip()) for cell in self.cells)

    def misfit(self, named: int) -> str | None:
        """What is wrong with it, if it has too few fields, or values beyond the `named` ones."""
        count = len(self.cells) if len(self.cells) < named else max(self.extent, named)
        fields = f"{count} field{'s' * (count != 1)}"
        return None if count == named else f"has {fields}, but the header has {named}."

    def names_numbers(self, below: "Record", missing: Container[str]) -> bool:
        """Whether it has a word where the row below has a number, as a header does."""
        pairs = zip(map(str.strip, self.cells), map(str.strip, below.cells), strict=False)
        return any(is_number(b) and not (is_number(a) or a in missing) for a, b in pairs)


def squeeze(line: bytes) -> bytes:
    """A line's fields with one space between them, and no line end."""
    return b" ".join(_FIELD.findall(line) if b'"' in line else line.split())


def records(
    lines: Iterable[bytes], separator: str, file: File, line: int, offset: int = 0
) -> Iterator[Record]:
    """The records in these lines, whose indices start at `offset`, but for one left in a quote."""
    ran_out = False

    def decoded() -> Iterator[str]:
        nonlocal ran_out
        for number, text in enumerate(lines, line):
            yield decode(squeeze(text) + b"\n" if separator == BLANKS else text, file, number)
        ran_out = True

    reader, start = csv.reader(decoded(), delimiter=separator, skipinitialspace=True), offset
    for cells in reader:
        stop = offset + reader.line_num
        if not ran_out:
            yield Record(cells, start, stop)
        start = stop


def find_separator(lines: list[bytes], file: File, given: str | None) -> str:
    """The one that splits the most rows into the same number of fields."""
    if given is not None:
        separator = _NAMED.get(given.lower(), given)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise UsageError("separator must be one ASCII character, or tab.", "separator")
        return separator

    @cache
    def split(separator: str) -> list[list[str]]:
        return [row.cells for row in islice(records(lines, separator, file, 1), 100) if row.cells]

    def agreement(separator: str) -> int:
        widths = Counter(len(row) for row in split(separator) if len(row) > 1)
        return max(widths.values(), default=0)

    def numbers(separator: str) -> int:
        return sum(is_number(cell.strip()) for row in split(separator) for cell in row)

    top = b"".join(lines[:100])
    best = max((s for s in _SEPARATORS if s.encode() in top), key=agreement, default=",")
    # Labels have blanks in them too, so blanks must also be what sets most of the numbers apart.
    if b" " in top.strip().partition(b"\n")[0] and agreement(BLANKS) >= max(agreement(best), 1):
        return BLANKS if numbers(BLANKS) > 2 * numbers(best) else best
    return best


def find_table(
    rows: list[Record], lines: list[bytes], separator: str, file: File, settings: Settings
) -> list[Record]:
    """The header, made up if the file has none, and the rows below it."""
    if rows and not settings.header:
        width = max(row.extent for row in rows[:LOOKAHEAD])
        return [Record([f"column_{i + 1}" for i in range(width)], 0, 0), *rows]
    if _has_row_names(rows, lines, separator):
        return [rows[0]._replace(cells=["", *rows[0].cells]), *rows[1:]]
    header, *below = rows[_find_header(rows[:HEADER_ROWS], file) :]
    if _is_data(header, below[:LOOKAHEAD], Notation.of(settings).missing):
        raise DataError(
            f"{file.name}, line {header.start + 1}: the first row holds values, not "
            "names. Set header to false, which names the columns column_1, column_2, …; or, "
            "if it is the header, give one of its columns of numbers a name with a letter."
        )
    return [header, *below]


def named_fields(header: Record, rows: list[Record]) -> int:
    """How many fields may hold values. A separator that ends the header may add an unnamed one."""
    if all(row.extent <= header.extent for row in rows):
        return header.extent
    return len(header.cells) if usual_width(rows) == len(header.cells) else header.extent


def usual_width(rows: list[Record]) -> int:
    return Counter(len(row.cells) for row in rows).most_common(1)[0][0]


def refuse_units(
    rows: list[Record], numeric: Mapping[int, str], notation: Notation, file: File
) -> None:
    """Refuse a first row of units. `numeric` has the names of columns to check, by position."""
    if len(rows) < 2 or rows[0].has_numbers:
        return
    first, second = ([cell.strip() for cell in row.cells] for row in rows[:2])
    for position, (unit, value) in enumerate(zip(first, second, strict=False)):
        if position in numeric and is_number(value) and infer_kind([unit], notation) is Kind.TEXT:
            spellings = ",".join(dict.fromkeys(filter(None, first)))
            raise DataError(
                f"{file.name}, line {rows[0].start + 1}, column {numeric[position]!r}: {unit!r} "
                "is not a number, and the row looks like a row of units. "
                f"To skip it, set na_values to {spellings!r}."
            )


def _find_header(rows: list[Record], file: File) -> int:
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


def _is_data(header: Record, below: list[Record], missing: Container[str]) -> bool:
    """Whether what stands in the header's place is a row of values. Years and 0, 1, 2 are names."""
    numbers = [cell for cell in map(str.strip, header.cells) if is_number(cell)]
    if all(map(_YEAR.fullmatch, numbers)) or any(header.names_numbers(r, missing) for r in below):
        return False
    if not all(map(str.isdecimal, numbers)):
        return True
    steps = {int(second) - int(first) for first, second in pairwise(numbers)}
    return steps != {1} and [cell.strip() for cell in header.cells] != ["0"]


def _has_row_names(rows: list[Record], lines: list[bytes], separator: str) -> bool:
    """Whether each row opens with a name that the first has no field for, as R writes a table."""
    if separator not in " \t" or len(rows) < 2 or rows[0].has_numbers:
        return False
    header, *body = rows
    if any(len(row.cells) != len(header.cells) + 1 for row in body):
        return False
    names = [row.cells[0] for row in body]
    quoted = all(lines[row.start].startswith(b'"') for row in rows)
    counted = names == [str(number + 1) for number in range(len(body))]
    return len(set(names)) == len(names) if quoted else counted and all(r.cells[-1] for r in body)


def quotes_labels(header: bytes, body: bytes, separator: str) -> bool:
    """Whether text is in quotes and other values are not, as R writes them."""
    if b'"' not in header and b'"' not in body:
        return False
    bare = re.sub(rb'"[^"]*"', b"", body).replace(separator.encode(), b"\n")
    return bool(bare.strip()) and not _BARE_LABEL.search(bare)


def mark_quoted_na(text: bytes) -> bytes:
    return _QUOTED_NA.sub(b'"NA\0"', text)


def second_table(after_gap: list[Record], missing: Container[str]) -> Record | None:
    """The first row of a table, if these rows open with a header and data, perhaps under titles."""
    rows = [row for row in after_gap if row.filled]
    for header, data in pairwise(rows):
        if header.filled > 1:
            is_header = not header.has_numbers and header.names_numbers(data, missing)
            return rows[0] if is_header and header.stop == data.start else None
    return None


def shows_what_follows(after_gap: list[Record]) -> bool:
    """Whether `second_table` needs no more rows than these."""
    return len(after_gap) >= LOOKAHEAD or any(r.filled > 1 and r.has_numbers for r in after_gap)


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
