"""Splitting svmlight text, whose lines are `label key:value key:value # comment`."""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.records import count_bits, equal_mask

DONE, NO_PAIR, MULTILABEL = range(3)  # Why `split_lines` stopped.

_FEED, _SPACE, _HASH, _COLON, _COMMA, _POINT, _PLUS, _MINUS, _ZERO, _NINE = b"\n #:,.+-09"
_Q, _I, _D = b"qid"
_MOST_DIGITS = 18  # Which cannot overflow.
_POWERS_OF_TEN = np.array([float(10**power) for power in range(_MOST_DIGITS + 1)])


@kernel
def count_byte(data: Array, byte: int) -> int:
    count, whole = 0, len(data) // 64 * 64
    for start in range(0, whole, 64):
        count += count_bits(equal_mask(data, start, byte))
    for at in range(whole, len(data)):
        count += data[at] == byte
    return count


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
    values: Array,
    deferred: tuple[Array, Array],
) -> tuple[int, int, int, int]:
    """Returns why it stopped, and by then the rows, the deferred values and the last word's start.

    `data` ends in LF, which stops every loop. `labels`, `keys` and `deferred` are Arrow strings:
    offsets and bytes. A value that one division cannot round correctly is NaN, and its text is
    deferred.
    """
    at = row = entry = waiting = 0
    while at < len(data):
        at = _past_blanks(data, at)
        if _ends_row(data[at]):
            at = _next_line(data, at)
            continue
        start, end = at, _word_end(data, at)
        if _holds(data, start, end, _COLON):
            end = start  # The row has no label.
        elif _holds(data, start, end, _COMMA):
            return MULTILABEL, row, waiting, start
        _append(labels[0], labels[1], row, data, start, end)
        at = _past_blanks(data, end)
        while not _ends_row(data[_index(at)]):
            start, size = at, keys[0][_index(entry)]
            while data[_index(at)] != _COLON and not _ends_word(data[_index(at)]):
                keys[1][_index(size)] = data[_index(at)]
                at, size = at + 1, size + 1
            if at == start or data[_index(at)] != _COLON or _ends_word(data[_index(at + 1)]):
                return NO_PAIR, row, waiting, start
            if _is_qid(data, start, at):
                at = _past_blanks(data, _word_end(data, at))
                continue
            keys[0][_index(entry + 1)] = size
            value, end = _decimal(data, at + 1)
            if np.isnan(value):
                end = _word_end(data, end)
                _append(deferred[0], deferred[1], waiting, data, at + 1, end)
                waiting += 1
            values[_index(entry)] = value
            at, entry = _past_blanks(data, end), entry + 1
        at, row = _next_line(data, at), row + 1
        offsets[row] = entry
    return DONE, row, waiting, at


@helper
def _index(at: int) -> np.uint64:
    """Unsigned, so that numba does not test it for counting from the end."""
    return np.uint64(at)


@helper
def _decimal(data: Array, start: int) -> tuple[float, int]:
    """A word such as -1.25, and its end. The quotient of two exact floats is correctly rounded.

    See Clinger, "How to read floating point numbers accurately" (1990). Other words give NaN.
    """
    sign = data[_index(start)]
    start += sign in (_MINUS, _PLUS)
    mantissa, at = _digits(data, start, 0)
    digits, decimals = at - start, 0
    if data[_index(at)] == _POINT:
        mantissa, end = _digits(data, at + 1, mantissa)
        decimals, at = end - at - 1, end
    if 0 < digits + decimals <= _MOST_DIGITS and mantissa <= 2**53 and _ends_word(data[_index(at)]):
        size = mantissa / _POWERS_OF_TEN[_index(decimals)]
        return -size if sign == _MINUS else size, at
    return np.nan, at


@helper
def _digits(data: Array, at: int, number: int) -> tuple[int, int]:
    """`number` with the digits at `at` written after it, and their end."""
    while _ZERO <= data[_index(at)] <= _NINE:
        number, at = 10 * number + int(np.int64(data[_index(at)])) - _ZERO, at + 1
    return number, at


@helper
def _append(offsets: Array, text: Array, count: int, data: Array, start: int, end: int) -> None:
    size = offsets[count]
    for i in range(end - start):
        text[_index(size + i)] = data[_index(start + i)]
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
    while not _ends_word(data[_index(at)]):
        at += 1
    return at


@helper
def _past_blanks(data: Array, at: int) -> int:
    while data[_index(at)] <= _SPACE and data[_index(at)] != _FEED:
        at += 1
    return at


@helper
def _next_line(data: Array, at: int) -> int:
    while data[_index(at)] != _FEED:
        at += 1
    return at + 1
