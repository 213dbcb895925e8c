"""Splitting svmlight text, whose lines are `label key:value key:value # comment`."""

import numpy as np

from streamreg.kernels.bytes import byte_at, equal_mask
from streamreg.kernels.compiler import Array, borrowing_kernel, helper

DONE, NO_PAIR, MULTILABEL = range(3)  # Why `split_lines` stopped.

_FEED, _SPACE, _HASH, _COLON, _COMMA, _QUOTE = b'\n #:,"'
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
        start, end = at, _word_end(data, at)
        if _holds(data, start, end, _COLON):
            end = start  # The row has no label.
        elif _holds(data, start, end, _COMMA):
            return MULTILABEL, row, start
        _append(labels[0], labels[1], row, data, start, end)
        at = _past_blanks(data, end)
        while not _ends_row(byte_at(data, at)):
            start, size = at, keys[0][np.uint64(entry)]
            while byte_at(data, at) != _COLON and not _ends_word(byte_at(data, at)):
                keys[1][np.uint64(size)] = byte_at(data, at)
                at, size = at + 1, size + 1
            if at == start or byte_at(data, at) != _COLON or _ends_word(byte_at(data, at + 1)):
                return NO_PAIR, row, start
            if byte_at(data, at + 1) == _QUOTE:  # The reader of cells would drop the quotes.
                return NO_PAIR, row, start
            if _is_qid(data, start, at):
                at = _past_blanks(data, _word_end(data, at))
                continue
            keys[0][np.uint64(entry + 1)] = size
            end = _word_end(data, at + 1)
            values[0][np.uint64(entry)], values[1][np.uint64(entry)] = at, end
            at, entry = _past_blanks(data, end), entry + 1
        at, row = _next_line(data, at), row + 1
        offsets[row] = entry
    return DONE, row, at


@helper
def _append(offsets: Array, text: Array, count: int, data: Array, start: int, end: int) -> None:
    size = offsets[count]
    for i in range(end - start):
        text[np.uint64(size + i)] = byte_at(data, start + i)
    offsets[count + 1] = size + end - start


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
def _word_end(data: Array, at: int) -> int:
    while not _ends_word(byte_at(data, at)):
        at += 1
    return at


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
