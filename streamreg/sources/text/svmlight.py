"""svmlight (LIBSVM) files, as a column of labels and a bag of features."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice, pairwise
from typing import Any

import numpy as np
import polars as pl
import pyarrow as pa

from streamreg.errors import DataError
from streamreg.kernels import svmlight as kernels
from streamreg.kernels.bytes import count_byte
from streamreg.kernels.compiler import Array
from streamreg.settings import Settings
from streamreg.sources.bags import FEATURES, bags_of, offsets_of, parts_of
from streamreg.sources.base import Kind, Reading
from streamreg.sources.cleaning import Notation
from streamreg.sources.file import File
from streamreg.sources.text.cells import Cells, repays_compiling
from streamreg.sources.text.reader import (
    HEAD_ROWS,
    Block,
    Cut,
    Field,
    Syntax,
    TextReader,
    whole_lines,
)
from streamreg.sources.typed import Header

COLUMNS = ("label", FEATURES)

_FIRST_ROWS = re.compile(
    rb"(\s*(#.*|[-+]?\d[\d.,e+-]*[ \t]*)\r?\n)*\s*[-+]?\d[\d.,e+-]*([ \t]+qid:\d+)?"
    rb"[ \t]+[^\s:,;]+:[-+]?[\d.][\d.e+-]*(\s|$)"
)
_WORD = re.compile(rb"[^\0- #]*")
_REASONS = {
    kernels.NO_PAIR: "is not a pair of an index and a value, such as 12:0.5.",
    kernels.MULTILABEL: (
        "is several labels, and a model has one target. Write a file for each label, "
        "with 1 where a row has it and 0 where it does not. If the file is CSV, set format."
    ),
}


class _Malformed(Exception):
    def __init__(self, row: int, word: bytes, reason: str) -> None:
        super().__init__(f"{word[:60].decode(errors='replace')!r} {reason}")
        self.row = row


def looks_like_svmlight(start: bytes) -> bool:
    return _FIRST_ROWS.match(start) is not None


def _terminated(text: bytes) -> Array:
    """The kernels rely on a final line feed."""
    return np.frombuffer(text if text.endswith(b"\n") else text + b"\n", np.uint8)


def _are_rows(text: bytes) -> Array:
    """For each line, whether it is neither blank nor a comment."""
    data = _terminated(text)
    is_row = np.empty(count_byte(data, ord("\n")), bool)
    kernels.mark_rows(data, is_row)
    return is_row


def _parse(text: bytes, compiled: bool) -> tuple[pl.Series, pa.LargeListArray]:
    """The labels and the bags. Keys stay text, even if they are numbers, as levels are."""
    data = _terminated(text)
    lines, colons = (count_byte(data, byte) for byte in b"\n:")
    labels, keys = (_Strings(count, len(data)) for count in (lines, colons))
    offsets, (before, after) = np.zeros(lines + 1, np.int64), np.empty((2, colons), np.int32)
    status, rows, at = kernels.split_lines(
        data, labels.buffers, offsets, keys.buffers, (before, after)
    )
    if status != kernels.DONE:
        raise _Malformed(rows, _WORD.findall(text[at : at + 60])[0], _REASONS[status])
    offsets, entries = offsets[: rows + 1], offsets[rows]
    cells = pl.Series(labels.array(rows, np.arange(rows + 1)))
    values = Cells(data, before[:entries].reshape(-1, 1), after[:entries].reshape(-1, 1))
    return cells, bags_of(
        offsets, keys.array(entries, offsets), _numbers(values, offsets, compiled)
    )


def _numbers(values: Cells, offsets: Array, compiled: bool) -> pa.Array:
    """By the kernel if it is to be `compiled`, and knows them all; or else by polars."""
    if compiled and (plain := values.numbers([0])):
        return plain[0]
    starts, sizes = values.before.ravel() + 1, (values.after - values.before).ravel() - 1
    ends = offsets_of(sizes)
    text = values.data[np.repeat(starts - ends[:-1], sizes) + np.arange(ends[-1])]
    words = _decoded(ends, text, offsets)
    numbers = pl.Series(words).cast(pl.Float64, strict=False)
    for index in numbers.is_null().arg_true().head(1):
        word = words[index].as_py().encode()
        raise _Malformed(_row_of(index, offsets), word, "is a value, but not a number.")
    return numbers.to_arrow()


def _decoded(ends: Array, text: Array, offsets: Array) -> pa.Array:
    """The words of `text` that lie between `ends`. `offsets` has the first word of each row."""
    words = pa.LargeStringArray.from_buffers(len(ends) - 1, pa.py_buffer(ends), pa.py_buffer(text))
    try:
        if text.max(initial=0) >= 128:
            words.validate(full=True)
    except pa.ArrowInvalid:
        raw = enumerate(words.view(pa.large_binary()).to_pylist())
        index, word = next((i, w) for i, w in raw if w.decode(errors="ignore").encode() != w)
        reason = "is not UTF-8. Set encoding, such as cp1252 or latin-1."
        raise _Malformed(_row_of(index, offsets), word, reason) from None
    return words


def _row_of(entry: int, offsets: Array) -> int:
    return int(np.searchsorted(offsets, entry, "right")) - 1


class _Strings:
    """Room for the kernel to write words. The pages that it leaves alone take no memory."""

    def __init__(self, count: int, size: int) -> None:
        self.buffers = self.offsets, self.text = np.empty(count + 1, np.int64), np.empty(size, "u1")
        self.offsets[0] = 0

    def array(self, count: int, row_offsets: Array) -> pa.Array:
        return _decoded(self.offsets[: count + 1], self.text[: self.offsets[count]], row_offsets)


@dataclass(frozen=True)
class SvmlightSyntax(Syntax):
    file: File

    def cut(self, text: bytes, line: int, final: bool, keep_empty: bool) -> Cut:
        size = whole_lines(text, final)
        whole = text[:size]
        rewritten = None if b"\n" in whole else whole.replace(b"\r", b"\n")
        is_row = _are_rows(rewritten or whole) if size else np.empty(0, bool)
        if is_row.all():
            return Cut(size, len(is_row), range(line, line + len(is_row)), rewritten)
        return Cut(size, len(is_row), (line + np.flatnonzero(is_row)).tolist(), rewritten)

    def parse(self, block: Block, data: bytes, numeric: Mapping[int, bool]) -> list[Any]:
        try:
            labels, bags = _parse(data, repays_compiling(self.file))
        except _Malformed as error:
            raise DataError(f"{self.place(block.lines[error.row])}: {error}") from None
        return [bags if position else labels for position in numeric]


class SvmlightReader(TextReader):
    expansion = 4

    def __init__(self, file: File, settings: Settings) -> None:
        super().__init__(file, settings)
        head, offset = self.read_head()
        self.start, self.syntax = (offset, 1), SvmlightSyntax(file)
        self.header = Header(COLUMNS, file.name)
        cut = self.syntax.cut(head, 1, final=True, keep_empty=False)
        (labels,) = self.syntax.parse(Block(None, cut.lines), cut.rewritten or head, {0: False})
        self.sample = [[label] for label in islice(labels, HEAD_ROWS)]
        self.head_is_all &= len(labels) <= HEAD_ROWS

    def kind(self, column: str) -> Kind | None:
        return Kind.BAG if self.header.position(column) else super().kind(column)

    def fields(self, reading: Reading) -> dict[str, Field]:
        fields = super().fields(reading)
        for name, kind in reading.columns:
            is_bag = fields[name].position == COLUMNS.index(FEATURES)
            if kind is not Kind.RAW and is_bag != (kind is Kind.BAG):
                raise DataError(f"Column {name!r} of {self.file.name} cannot be read as a {kind}.")
            if is_bag:
                fields[name] = replace(fields[name], notation=Notation())
        return fields


def svmlight_records(lines: Sequence[bytes]) -> list[dict[str, Any] | str]:
    """For each line but the comments, its record or why it is malformed. A label is text."""
    try:
        labels, bags = _parse(b"\n".join(lines), compiled=False)
    except _Malformed as error:
        if len(lines) == 1:
            return [str(error)]
        half = len(lines) // 2
        return svmlight_records(lines[:half]) + svmlight_records(lines[half:])
    offsets, keys, values = parts_of(bags)
    assert values is not None
    pairs = list(zip(keys.to_pylist(), values.to_pylist(), strict=True))
    return [
        {"label": label or None, FEATURES: _summed(pairs[start:end])}
        for label, (start, end) in zip(labels, pairwise(offsets.tolist()), strict=True)
    ]


def _summed(pairs: list[tuple[Any, float]]) -> dict[Any, float]:
    if len(bag := dict(pairs)) < len(pairs):
        bag = defaultdict(float)
        for key, value in pairs:
            bag[key] += value
    return bag
