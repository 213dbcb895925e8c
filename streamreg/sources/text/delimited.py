"""CSV. Only tidy records are parsed; the csv module first rewrites any that are not.

`kernels.records.scan_records` says what tidy means.
"""

import csv
import io
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.records import scan_records
from streamreg.settings import Settings
from streamreg.sources.base import Kind, Piece, Reading, find_column
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.file import File
from streamreg.sources.text import dialect, totals
from streamreg.sources.text.cells import Cells, repays_compiling
from streamreg.sources.text.dialect import BLANKS, LOOKAHEAD, Record, records
from streamreg.sources.text.reader import (
    HEAD_ROWS,
    KERNEL_BYTES,
    Block,
    Cut,
    Parsed,
    Syntax,
    TextReader,
    whole_lines,
)
from streamreg.sources.text.unpacking import decode
from streamreg.sources.typed import Header
from streamreg.sources.values import as_series

_WINDOW_BYTES = 2**9  # So much is rewritten after a tidy run, and more while the runs are short.
_SHORT_RUN_BYTES = 2**12  # A block that is untidy so soon may well be untidy in every line.
_WELL_QUOTED = r'(?: *"(?:[^"]|"")*+" *|(?! *")[^{0}]*+)'
_TAIL_ROWS = 50  # Those that a last row is compared with, before the file is summed.


@dataclass(frozen=True)
class CsvSyntax(Syntax):
    file: File
    separator: str
    named: int  # The fields up to the header's last name. Any after them must be empty.
    width: int  # The fields of a tidy row, trailing separators included.
    notation: Notation
    marker: str | None  # The head's usual spelling of a missing value. polars takes one a column.
    quotes_labels: bool  # If so, a bare NA is a missing label.

    def cut(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        if len(text) < KERNEL_BYTES:
            return self._rewrite(text, line, final, keep_empty)
        run = self._scan(text, 0, line)
        if 2 * run.size > len(text):  # Whatever stopped the scan opens the next block.
            return run
        rejoined = self._rejoin(text, line, final) if run.size < _SHORT_RUN_BYTES else None
        return rejoined or self._mend(text, line, final, keep_empty)

    def _rejoin(self, text: bytes, line: int, final: bool) -> Cut | None:
        """The text, if only empty lines, line ends or runs of blanks keep it from being tidy."""
        text = text[: whole_lines(text, final)]
        lines = text.splitlines()
        if self.separator == BLANKS:
            lines = list(map(dialect.squeeze, lines))
        elif 0 < lines.count(b"") < len(lines) / 100:
            return None  # `_mend` is as quick, and sees whether a gap ends the table.
        starts = [number for number, own in enumerate(lines, line) if own]
        joined = b"\n".join([*filter(None, lines), b""])
        is_tidy = self.named > 1 and len(self._scan(joined, 0, line).lines) == len(starts)
        return Cut(len(text), len(lines), starts, joined) if is_tidy else None

    def _mend(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        """Tidy runs pass as they are. The csv module, twenty times slower, gets what is between."""
        parts: list[bytes | memoryview] = []
        starts: list[Sequence[int]] = []
        size, count, window = 0, 0, _WINDOW_BYTES
        while True:
            run = self._scan(text, size, line + count)
            window = _WINDOW_BYTES if run.size > window else 2 * window
            start, end = size + run.size, size + run.size + window
            last, first_line = end >= len(text), line + count + run.line_count
            odd = self._rewrite(text[start:end], first_line, final and last, keep_empty)
            parts += [memoryview(text)[size:start], odd.rewritten or b""]
            starts += [run.lines, odd.lines]
            size, count = start + odd.size, count + run.line_count + odd.line_count
            if last:
                return Cut(size, count, _joined(starts), b"".join(parts))

    def _scan(self, text: bytes, start: int, line: int) -> Cut:
        data = np.frombuffer(text, np.uint8, offset=start)
        size, rows, breaks = scan_records(data, ord(self.separator), self.named, self.width)
        if breaks == rows:
            return Cut(size, rows, range(line, line + rows))
        return Cut(size, breaks, _joined([line + _starting_lines(data[:size])]))

    def _rewrite(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        lines = text.splitlines(keepends=True)[: None if final else -1]
        tidy = io.StringIO()
        writer = csv.writer(tidy, delimiter=self.separator)
        starts, used, padding = [], 0, [""] * (self.width - self.named)
        marked = map(dialect.mark_quoted_na, lines) if self.quotes_labels else lines
        rows = list(records(marked, self.separator, self.file, line))
        for index, record in enumerate(rows):
            is_empty = not "".join(record.cells).strip()
            is_ragged = len(record.cells) != self.named and record.misfit(self.named)
            if is_empty or is_ragged:
                following = rows[index : index + LOOKAHEAD]
                if not (final or dialect.shows_what_follows(following)):
                    break  # It opens the next cut, where what follows it can be seen.
                self._refuse_second_table(following, line)
            cells, start, used = record
            if used - start > 1:
                self._check_quotes(b"".join(lines[start:used]), line + start)
            if is_empty:
                if not keep_empty or (len(cells) <= 1 < self.named):
                    continue
                cells = [""] * self.named
            elif is_ragged:
                if record.label in self.notation.na_values:
                    continue
                lacks_line_end = not lines[used - 1].endswith((b"\n", b"\r"))
                raise self._ragged(record, line + start, lacks_line_end)
            writer.writerow(cells[: self.named] + padding)
            starts.append(line + start)
        if final and used < len(lines):
            raise DataError(f"{self.file.name}, line {line + used}: a quote is never closed.")
        return Cut(sum(map(len, lines[:used])), used, starts, tidy.getvalue().encode())

    def _refuse_second_table(self, rows: list[Record], line: int) -> None:
        if first := dialect.second_table(rows, self.notation.missing):
            raise DataError(f"{self.place(line + first.start)}: {dialect.SECOND_TABLE}")

    def _check_quotes(self, record: bytes, line: int) -> None:
        """Two stray quotes would pass for one cell, and swallow the rows between them."""
        separator = re.escape(self.separator)
        if self.separator == BLANKS:
            record = dialect.squeeze(record)
        cell = _WELL_QUOTED.format(separator)
        if not re.fullmatch(f"{cell}(?:{separator}{cell})*+", record.decode().rstrip("\r\n")):
            raise DataError(
                f"{self.file.name}, line {line}: a quote opens a cell and is not closed at its "
                'end. A quote inside a quoted cell must be doubled ("").'
            )

    def _ragged(self, record: Record, line: int, lacks_line_end: bool) -> DataError:
        cause = f"If {self.separator!r} does not separate the fields, set separator"
        if lacks_line_end and len(record.cells) < self.named:
            cause = "It has no line end, so the file may be cut short or still being written"
        return DataError(
            f"{self.place(line)}: the row {record.misfit(self.named)} {cause}. "
            f"To skip the row, list {record.label[:200]!r} in na_values."
        )

    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[Parsed]:
        columns = self._columns(block, data, numeric)
        if not (self.quotes_labels and any(map(_may_hold_na, columns))):
            return columns
        if b'"NA"' in data:
            columns = self._columns(block, dialect.mark_quoted_na(data), numeric)
        return [_without_bare_na(as_series(c)) if _may_hold_na(c) else c for c in columns]

    def _columns(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[Parsed]:
        if repays_compiling(self.file) and (
            cells := Cells.of_csv(data, self.separator, len(block.lines), self.width)
        ):
            return cells.columns(numeric, self.notation.decimal, self.marker)
        # With a decimal comma polars accepts points too, and would misread 1.234.
        if any(numeric.values()) and (self.notation.decimal == "." or b"." not in data):
            try:
                return self._read(block, data, numeric)
            except pl.exceptions.ComputeError:
                pass  # Some cell needs cleaning.
        try:
            return self._read(block, data, dict.fromkeys(numeric, False))
        except pl.exceptions.PolarsError as error:
            for number, text in enumerate(data.splitlines(), block.lines[0]):
                decode(text, self.file, number)
            reason = str(error).partition("\n")[0]
            raise DataError(f"{self.file.name}, from line {block.lines[0]}: {reason}") from None

    def _read(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[pl.Series]:
        if data.startswith((b"x", b"\xef\xbb\xbf", b"(", b"\x1f")):
            # polars would take some such openings for compression, or a byte order mark.
            data = b"\n" + data
        frame = pl.read_csv(
            data,
            has_header=False,
            skip_lines=int(data.startswith(b"\n")),
            separator=self.separator,
            schema={str(i): pl.Float64 if numeric.get(i) else pl.String for i in range(self.width)},
            columns=sorted(numeric),
            null_values={str(i): self.marker for i in numeric if numeric[i] and self.marker}
            or None,
            decimal_comma=self.notation.decimal == ",",
        )
        return [frame.get_column(str(position)) for position in numeric]


def _joined(parts: Iterable[Sequence[int] | Array]) -> Sequence[int]:
    """Line numbers, without a Python object for each."""
    joined = array("q")
    for part in parts:
        numbers = np.arange(part.start, part.stop) if isinstance(part, range) else part
        joined.frombytes(np.asarray(numbers, np.int64).tobytes())
    return joined


def _starting_lines(data: Array) -> Array:
    """The line on which each tidy record starts, from 0, when some cells hold line breaks."""
    breaks = np.flatnonzero(data == ord("\n"))
    quotes_before = np.searchsorted(np.flatnonzero(data == ord('"')), breaks)
    return np.concatenate(([0], np.flatnonzero(quotes_before % 2 == 0)[:-1] + 1))


def _may_hold_na(cells: Parsed) -> bool:
    if isinstance(cells, pl.Series):
        return cells.dtype == pl.String and cells.str.starts_with("NA").any()
    return cells.type == pa.large_string() and b"NA" in cells.buffers()[2].to_pybytes()


def _without_bare_na(cells: pl.Series) -> pl.Series:
    for cell, meaning in dialect.NA_MEANINGS.items():
        if (found := cells == cell).any():
            cells = cells.set(found.fill_null(False), meaning)
    return cells


def _last_lines(data: bytes, count: int) -> list[bytes]:
    start = len(data) - 1
    for _ in range(count):
        start = data.rfind(b"\n", 0, max(start, 0))
    return data[start + 1 :].removesuffix(b"\n").split(b"\n")


class CsvReader(TextReader):
    syntax: CsvSyntax

    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        head, offset = self.read_head()
        lines = head.splitlines(keepends=True)
        separator = dialect.find_separator(lines, file, settings.separator)
        filled = (row for row in records(lines, separator, file, 1) if "".join(row.cells).strip())
        rows = list(islice(filled, HEAD_ROWS))
        self.head_is_all &= len(rows) < HEAD_ROWS
        header, *self._rows = dialect.find_table(rows, lines, separator, file, settings)
        self.header = Header(header.cells, file.name)
        self._names = [cell.strip() for cell in header.cells]
        self.sample = [list(map(str.strip, row.cells)) for row in self._rows]
        self.start = offset + sum(map(len, lines[: header.stop])), header.stop + 1
        self.estimated_rows = max(self.estimated_rows - header.stop, 0)
        usual = dialect.usual_width(self._rows or [header])
        named = dialect.named_fields(header, self._rows)
        notation = self.notation
        cells = chain.from_iterable(self.sample[: 20_000 // usual + 1])
        markers = Counter(filter(notation.missing.__contains__, filter(None, cells)))
        body = b"".join(lines[header.stop : rows[-1].stop])
        self.syntax = CsvSyntax(
            file,
            separator,
            named,
            max(usual, named),
            notation,
            max(markers, key=markers.__getitem__, default=None),
            dialect.quotes_labels(lines[header.start], body, separator),
        )

    def pieces(self, reading: Reading) -> Iterator[Piece]:
        positions = (self.header.position(n) for n, kind in reading.columns if kind is Kind.NUMBER)
        numeric = {position: self._names[position] for position in positions}
        if not reading.lenient:
            dialect.refuse_units(self._rows, numeric, self.notation, self.file)
        return super().pieces(reading)

    def blocks(self, keep_empty: bool = False) -> Iterator[Block]:
        held = None  # One block behind, so as to know the last.
        for block in super().blocks(keep_empty):
            if held:
                yield held
            held = block
        if held and (held := held if keep_empty else self._without_total(held)).lines:
            yield held

    def _without_total(self, block: Block) -> Block:
        """Refuse a last row of totals, unless a setting says what to do with it."""
        assert block.data is not None
        width = self.syntax.width
        rows = [self._cells(line) for line in _last_lines(block.data, _TAIL_ROWS)]
        if len(rows[-1]) != width:  # The end of a cell with line breaks in it.
            return block
        label = Record(rows[-1], 0, 0).label
        position = [cell.strip() for cell in rows[-1]].index(label)
        named = totals.is_total_label(label) and label not in self.head_cells(position)[:-1]
        if not (named or self._ends_with_sums([row for row in rows if len(row) == width])):
            return block
        place, where = f"{self.file.name}, line {block.lines[-1]}", self.settings.where or ""
        if is_number(label):
            if where:
                return block
            raise DataError(
                f"{place}: the row holds the totals of the rows above. Leave it out with where."
            )
        if label in self.notation.na_values:
            return replace(block, lines=block.lines[:-1])
        name, sql = self._names[position], label.replace("'", "''")
        if sql.casefold() in where.casefold() or find_column(name, self.settings.categorical):
            return block
        raise DataError(
            f"{place}, column {name!r}: {label!r} looks like a row of totals. To skip it, list "
            f"{label!r} in na_values. To keep it, list the column in categorical if the model "
            f"uses it, or else name the label in where: \"'{sql}' = '{sql}'\"."
        )

    def _cells(self, line: bytes) -> list[str]:
        text = line.decode(errors="replace").replace("\r", "")
        return next(csv.reader([text], delimiter=self.syntax.separator), [])

    def _ends_with_sums(self, tail: list[list[str]]) -> bool:
        """A long file is read again only if its last row stands out from those before it."""
        width, notation = self.syntax.width, self.notation

        def matrix(rows: list[list[str]]) -> Array:
            cells = chain.from_iterable((row + [""] * width)[:width] for row in rows)
            return totals.as_matrix(pl.Series(list(cells), dtype=pl.String), width, notation)

        def whole(block: Block) -> Array:
            columns = self.syntax.parse(
                block, block.data or b"", dict.fromkeys(range(width), False)
            )
            return np.hstack(
                [totals.as_matrix(as_series(column), 1, notation) for column in columns]
            )

        rows = matrix(self.sample if self.head_is_all else tail)
        if self.head_is_all:
            return len(rows) >= totals.FEWEST_ROWS and totals.holds_sums(rows[-1], [rows])
        if np.count_nonzero(rows[-1]) < 2 or not totals.stands_out(rows[-1], rows[:-1]):
            return False
        return totals.holds_sums(rows[-1], map(whole, super().blocks()))
