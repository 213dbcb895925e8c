"""From the text of a CSV file to records and columns.

Only tidy records are parsed, as `scan_records` defines them. Any others are first rewritten.
"""

import csv
import io
import re
from array import array
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels.compiler import Array
from streamreg.kernels.records import scan_records
from streamreg.sources.cleaning import Notation, is_number
from streamreg.sources.file import File
from streamreg.sources.text import dialect
from streamreg.sources.text.cells import Cells, repays_compiling
from streamreg.sources.text.dialect import BLANKS, LOOKAHEAD, Record, records
from streamreg.sources.text.reader import (
    KERNEL_BYTES,
    Block,
    Cut,
    ParsedColumn,
    Syntax,
    whole_lines,
)
from streamreg.sources.text.unpacking import decode
from streamreg.sources.values import as_series

_WINDOW_BYTES = 2**9  # So much is rewritten after a tidy run, and more while the runs are short.
_SHORT_RUN_BYTES = 2**12  # A block that is untidy so soon may well be untidy in every line.
_WELL_QUOTED = r'(?: *"(?:[^"]|"")*+" *|(?! *")[^{0}]*+)'


@dataclass(frozen=True)
class CsvSyntax(Syntax):
    file: File
    separator: str
    named: int  # The fields up to the header's last name. Any after them must be empty.
    width: int  # The fields of a tidy row, trailing separators included.
    notation: Notation
    marker: str | None  # The head's usual spelling of a missing value, which the parsers know.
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
        """Tidy runs pass as they are, and the far slower csv module rewrites what is between."""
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
        """The run of tidy records from `start` on."""
        data = np.frombuffer(text, np.uint8, offset=start)
        size, rows, breaks = scan_records(data, ord(self.separator), self.named, self.width)
        if breaks == rows:
            return Cut(size, rows, range(line, line + rows))
        return Cut(size, breaks, _joined([line + _starting_lines(data[:size])]))

    def _rewrite(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        """Every record, by the csv module: without empty rows, and with an error for a bad one."""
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
        remedy = f"To skip the row, list {record.label[:200]!r} in na_values."
        if is_number(record.label):  # In na_values, it would blank real values too.
            remedy = "Otherwise, mend the row or remove it."
        misfit = record.misfit(self.named)
        return DataError(f"{self.place(line)}: the row {misfit} {cause}. {remedy}")

    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[ParsedColumn]:
        """Among quoted labels a bare NA is missing. Parsers drop quotes, so "NA" gets a mark."""
        columns = self._columns(block, data, numeric)
        if not (self.quotes_labels and any(map(_may_hold_na, columns))):
            return columns
        if b'"NA"' in data:
            columns = self._columns(block, dialect.mark_quoted_na(data), numeric)
        return [_without_bare_na(as_series(c)) if _may_hold_na(c) else c for c in columns]

    def _columns(
        self, block: Block, data: bytes, numeric: Mapping[int, bool]
    ) -> list[ParsedColumn]:
        if repays_compiling(self.file):
            cells = Cells.of_csv(data, self.separator, len(block.lines), self.width)
            if cells:
                return cells.columns(numeric, self.notation.decimal, self.marker)
        # With a decimal comma polars accepts points too, and would misread 1.234.
        if any(numeric.values()) and (self.notation.decimal == "." or b"." not in data):
            try:
                return self._read_with_polars(data, numeric)
            except pl.exceptions.ComputeError:
                pass  # Some cell needs cleaning.
        try:
            return self._read_with_polars(data, dict.fromkeys(numeric, False))
        except pl.exceptions.PolarsError as error:
            for number, text in enumerate(data.splitlines(), block.lines[0]):
                decode(text, self.file, number)
            reason = str(error).partition("\n")[0]
            raise DataError(f"{self.file.name}, from line {block.lines[0]}: {reason}") from None

    def _read_with_polars(self, data: bytes, numeric: Mapping[int, bool]) -> list[pl.Series]:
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


def _may_hold_na(cells: ParsedColumn) -> bool:
    """A quick look, which spares most columns the search for cells that are NA."""
    if isinstance(cells, pl.Series):
        return cells.dtype == pl.String and cells.str.starts_with("NA").any()
    if cells.type != pa.large_string():
        return False
    text = np.frombuffer(cells.buffers()[2], np.uint8)
    return bool(((text[:-1] == ord("N")) & (text[1:] == ord("A"))).any())


def _without_bare_na(cells: pl.Series) -> pl.Series:
    for cell, meaning in dialect.NA_MEANINGS.items():
        if (found := cells == cell).any():
            cells = cells.set(found.fill_null(False), meaning)
    return cells
