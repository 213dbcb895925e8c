"""From a tidy block of text to columns: first where each cell lies, and then what it holds.

A cell lies between two offsets, `before[row, column]` and `after[row, column]`, and includes
neither. It may be in quotes. Every block ends in a line feed.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamreg.kernels.bytes import between_quotes, byte_at, copy_short, count_bits, equal_mask
from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.decimals import BAND, END, START, read_decimals

_GAPS, _ODD = range(2)  # What `read_numbers` counts: missing values, and cells that are not plain.
SPARE_BORDERS = 72  # `find_borders` may write so many more than it finds.

_QUOTE, _FEED, _RETURN, _SPACE = b'"\n\r '


@borrowing_kernel
def find_borders(data: Array, separator: int, other_separator: int, borders: Array) -> int:
    """Write the offsets of the separators and line feeds outside quotes, and return how many.

    It stops early if `borders` is full.
    """
    count = quoted = 0
    whole = len(data) // 64 * 64
    for start in range(0, whole, 64):
        if count > len(borders) - SPARE_BORDERS:
            return count
        inside = between_quotes(equal_mask(data, start, _QUOTE), quoted)
        found = equal_mask(data, start, separator) | equal_mask(data, start, other_separator)
        found = (found | equal_mask(data, start, _FEED)) & ~inside
        quoted, at, count = inside >> 63, count, count + count_bits(found)
        while at < count:  # Eight at a time, even if some are spare, makes the loop predictable.
            for i in range(8):
                borders[np.uint64(at + i)] = start + trailing_zeros(found)
                found &= found - 1
            at += 8
    for at in range(whole, len(data)):
        byte = byte_at(data, at)
        quoted ^= -int(byte == _QUOTE)
        is_border = (byte == separator) | (byte == other_separator) | (byte == _FEED)
        if is_border and not quoted and count < len(borders):
            borders[count], count = at, count + 1
    return count


@borrowing_kernel
def read_numbers(
    data: Array,
    before: Array,
    after: Array,
    columns: Array,
    point: int,
    marker: Array,
    trim: bool,
    work: Array,
    numbers: Array,
    counts: Array,
) -> None:
    """Fill a row of `numbers`, and of `counts`, for each of `columns`.

    A cell that is empty, or is the `marker`, is a gap and gives NaN. A column is given up once it
    has an odd cell. Quotes, spaces and a CR make a cell odd, unless `trim` is set.
    A band of rows stays in the cache while each of its columns is read.
    """
    for first in range(0, len(before), BAND):
        for j in range(len(columns)):
            if counts[j, _ODD]:
                continue
            values, column = numbers[j, first : first + BAND], np.uint64(columns[j])
            for i in range(len(values)):
                row = np.uint64(first + i)
                work[START + i], work[END + i] = before[row, column] + 1, after[row, column]
            for i in range(len(values) if trim else 0):
                work[START + i], work[END + i] = _trimmed(data, work[START + i] - 1, work[END + i])
            read_decimals(data, point, work, values)
            for i in range(len(values) if _has_nan(values) else 0):
                if np.isnan(values[i]):
                    row = np.uint64(first + i)
                    start, end = before[row, column] + 1, int(np.int64(after[row, column]))
                    if trim:
                        start, end = _trimmed(data, start - 1, end)
                    is_gap = start == end or _equals(data, start, end, marker)
                    counts[j, _GAPS if is_gap else _ODD] += 1


@kernel
def total_sizes(before: Array, after: Array, columns: Array) -> Array:
    """For each of `columns`, the bytes of all its cells and of their borders."""
    sizes = np.zeros(len(columns), np.int64)
    for row in range(len(before)):
        for j in range(len(columns)):
            sizes[j] += after[row, np.uint64(columns[j])] - before[row, np.uint64(columns[j])]
    return sizes


@borrowing_kernel
def read_text(
    data: Array,
    before: Array,
    after: Array,
    columns: Array,
    starts: Array,
    text: Array,
    offsets: Array,
    present: Array,
) -> None:
    """Fill the parts of an Arrow array of strings for each of `columns`.

    Each has a row of `offsets` and of `present`, and the part of `text` that `starts` gives.
    The first offsets must be zero. An empty cell is present only if it is in quotes.
    """
    for first in range(0, len(before), BAND):
        for j in range(len(columns)):
            own, column, base = np.uint64(j), np.uint64(columns[j]), starts[j]
            size = offsets[own, first]
            for i in range(first, min(first + BAND, len(before))):
                row = np.uint64(i)
                start, end = _unquoted(data, before[row, column], after[row, column])
                copy_short(text, base + size, data, start, end)
                size += end - start
                offsets[own, np.uint64(i + 1)] = size
                present[own, row] = end > before[row, column] + 1


@helper
def _unquoted(data: Array, before: int, after: int) -> tuple[int, int]:
    """A cell's start and end, without its quotes or the CR of a CRLF."""
    start, end = before + 1, int(np.int64(after))
    end -= start < end and byte_at(data, end - 1) == _RETURN
    is_quoted = start + 1 < end and byte_at(data, start) == _QUOTE
    return start + is_quoted, end - is_quoted


@helper
def _trimmed(data: Array, before: int, after: int) -> tuple[int, int]:
    """As `_unquoted`, and without the spaces at either end."""
    start, end = _unquoted(data, before, after)
    while start < end and byte_at(data, start) == _SPACE:
        start += 1
    while start < end and byte_at(data, end - 1) == _SPACE:
        end -= 1
    return start, end


@helper
def _has_nan(values: Array) -> bool:
    found = False
    for i in range(len(values)):
        found |= np.isnan(values[i])
    return found


@helper
def _equals(data: Array, start: int, end: int, word: Array) -> bool:
    if end - start != len(word):
        return False
    while start < end and byte_at(data, end - 1) == byte_at(word, end - 1 - start):
        end -= 1
    return start == end
