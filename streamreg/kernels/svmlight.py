"""Splitting svmlight text, whose lines are `label key:value key:value # comment`."""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamreg.kernels.bytes import at_most_mask, byte_at, copy_short, equal_mask
from streamreg.kernels.compiler import Array, borrowing_kernel, helper

DONE, NO_PAIR, MULTILABEL = range(3)  # Why `split_lines` stopped.

_FEED, _SPACE, _HASH, _COLON, _COMMA = b"\n #:,"
_Q, _I, _D = b"qid"


@borrowing_kernel
def mark_rows(data: Array, is_row: Array) -> None:
    """For each line, whether it has more than blanks and a comment. `data` ends in LF."""
    at = 0
    for line in range(len(is_row)):
        at = _past_blanks(data, at)
        is_row[line] = not _ends_row(data[at])
        while at + 64 <= len(data) and not equal_mask(data, at, _FEED):
            at += 64
        at = _next_line(data, at)


@borrowing_kernel
def split_lines(
    data: Array,
    labels: tuple[Array, Array],
    offsets: Array,
    keys: tuple[Array, Array],
    values: tuple[Array, Array],
) -> tuple[int, int, int]:
    """Returns why it stopped, the rows by then, and the last word's start.

    `data` ends in LF, which stops every loop. `labels` and `keys` are Arrow strings: offsets and
    bytes. `values` gets the offsets before and after each value's text.
    """
    at = row = entry = 0
    while at < len(data):
        at = _past_blanks(data, at)
        if _ends_row(data[at]):
            at = _next_line(data, at)
            continue
        start = at
        colon, end = _colon_and_end(data, start)
        if colon < end:
            end = start  # The row has no label.
        elif _holds(data, start, end, _COMMA):
            return MULTILABEL, row, start
        _append(labels[0], labels[1], row, data, start, end)
        at = _past_blanks(data, end)
        while not _ends_row(byte_at(data, at)):
            start = at
            colon, end = _colon_and_end(data, start)
            if not start < colon < end - 1:
                return NO_PAIR, row, start
            if _is_qid(data, start, colon):
                at = _past_blanks(data, end)
                continue
            _append(keys[0], keys[1], entry, data, start, colon)
            values[0][np.uint64(entry)], values[1][np.uint64(entry)] = colon, end
            at, entry = _past_blanks(data, end), entry + 1
        at, row = _next_line(data, at), row + 1
        offsets[row] = entry
    return DONE, row, at


@helper
def _append(offsets: Array, text: Array, count: int, data: Array, start: int, end: int) -> None:
    """Add a word to Arrow strings, whose `text` is as large as `data`."""
    size = offsets[np.uint64(count)]
    copy_short(text, size, data, start, end)
    offsets[np.uint64(count + 1)] = size + end - start


@helper
def _is_qid(data: Array, start: int, end: int) -> bool:
    return end - start == 3 and (data[start], data[start + 1], data[start + 2]) == (_Q, _I, _D)


@helper
def _holds(data: Array, start: int, end: int, byte: int) -> bool:
    while start < end and data[start] != byte:
        start += 1
    return start < end


@helper
def _ends_row(byte: int) -> bool:
    return (byte == _FEED) | (byte == _HASH)


@helper
def _ends_word(byte: int) -> bool:
    return (byte <= _SPACE) | (byte == _HASH)


@helper
def _colon_and_end(data: Array, start: int) -> tuple[int, int]:
    """A word's first colon, and its end. If it has no colon, the first is not before the second."""
    colon = end = start
    if start + 64 <= len(data):  # The loops below then have nothing to do, for most words.
        colon += trailing_zeros(equal_mask(data, start, _COLON))
        end += trailing_zeros(at_most_mask(data, start, _HASH))
    while not _ends_word(byte_at(data, end)):
        end += 1
    while colon < end and byte_at(data, colon) != _COLON:
        colon += 1
    return colon, end


@helper
def _past_blanks(data: Array, at: int) -> int:
    while byte_at(data, at) <= _SPACE and byte_at(data, at) != _FEED:
        at += 1
    return at


@helper
def _next_line(data: Array, at: int) -> int:
    while byte_at(data, at) != _FEED:
        at += 1
    return at + 1
