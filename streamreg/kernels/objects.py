"""The lines of NDJSON: counting and checking them, and making them from a JSON array."""

import numpy as np

from streamreg.kernels.bytes import byte_at, count_bits, equal_mask, word_before
from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.decimals import LONGEST

_QUOTE, _FEED, _RETURN, _SPACE, _COLON, _COMMA, _BACKSLASH = b'"\n\r :,\\'
_BRACE, _CLOSING_BRACE, _BRACKET, _CLOSING_BRACKET = b"{}[]"
_PLUS, _MINUS, _POINT, _ZERO, _NINE, _LOWER_E, _UPPER_E = b"+-.09eE"
_NULL, _TRUE, _FALSE = (int.from_bytes(word, "little") for word in (b"null", b"true", b"false"))
_INVALID, _VERBATIM, _RESPELLED, _ABSENT = range(4)  # What a value is; see `_judge`.
_COUNTED_COLONS = 2**12


@borrowing_kernel
def find_values(data: Array, borders: Array, before: Array, after: Array, respelled: Array) -> bool:
    """Whether each line has the keys of the first, which must be valid JSON, and plain values.

    `borders` has the offsets of each line's colons, commas and line feed. Each value gets a cell
    between `before` and `after`, which is empty for a null. `respelled` marks the keys that have a
    number whose text a JSON parser would change, such as 1.50.
    """
    keys, previous = len(respelled), -1
    for row in range(len(borders)):
        first_previous = -1
        for j in range(keys):
            key, is_last = np.uint64(j), j == keys - 1
            colon, border = borders[row, np.uint64(2 * j)], borders[row, np.uint64(2 * j + 1)]
            size, first_colon = colon - previous, borders[0, np.uint64(2 * j)]
            if size != first_colon - first_previous:
                return False
            if not _end_alike(data, colon + 1, first_colon + 1, size):
                return False
            if byte_at(data, border) != (_FEED if is_last else _COMMA):
                return False
            start, end = colon + 1 + (byte_at(data, colon + 1) == _SPACE), int(np.int64(border))
            if is_last:
                end -= 1 + (byte_at(data, end - 1) == _RETURN)
                if byte_at(data, end) != _CLOSING_BRACE:
                    return False
            verdict = _judge(data, start, end)
            if verdict == _INVALID:
                return False
            respelled[key] |= verdict == _RESPELLED
            before[row, key], after[row, key] = start - 1, start if verdict == _ABSENT else end
            previous, first_previous = border, borders[0, np.uint64(2 * j + 1)]
    return True


@helper
def _end_alike(data: Array, end: int, other_end: int, size: int) -> bool:
    """Whether the `size` bytes before each of two offsets are the same."""
    while size > 8 and word_before(data, end) == word_before(data, other_end):
        end, other_end, size = end - 8, other_end - 8, size - 8
    difference = word_before(data, end) ^ word_before(data, other_end)
    return size <= 8 and not difference >> np.uint64(64 - 8 * size)


@helper
def _judge(data: Array, start: int, end: int) -> int:
    """What a value is. Lists, objects and strings with escapes are left to a parser, as invalid."""
    size, first = end - start, byte_at(data, start)
    if first == _QUOTE:
        odd = 0
        for at in range(start + 1, end - 1):
            byte = byte_at(data, at)
            odd += (byte < _SPACE) | (byte == _QUOTE) | (byte == _BACKSLASH)
        return _VERBATIM if size > 1 and not odd and byte_at(data, end - 1) == _QUOTE else _INVALID
    if first <= _NINE:
        return _judge_number(data, start, end)
    word = int(np.int64(word_before(data, end) >> np.uint64(64 - 8 * size))) if 3 < size < 6 else 0
    if size == 4 and word == _NULL:
        return _ABSENT
    return _VERBATIM if word == (_TRUE if size == 4 else _FALSE) else _INVALID


@helper
def _judge_number(data: Array, start: int, end: int) -> int:
    """By the grammar of RFC 8259. Parsers disagree on the sign of -0, so that is left to one."""
    first = start + (byte_at(data, start) == _MINUS)
    at = _past_digits(data, first)
    if at == first or (byte_at(data, first) == _ZERO and at > first + 1):
        return _INVALID
    if at == end:
        if first > start and byte_at(data, first) == _ZERO:
            return _INVALID
        return _VERBATIM if end - first <= LONGEST else _RESPELLED
    if byte_at(data, at) == _POINT:
        first, at = at + 1, _past_digits(data, at + 1)
    if at > first and (byte_at(data, at) == _LOWER_E or byte_at(data, at) == _UPPER_E):
        first = at + 1 + ((byte_at(data, at + 1) == _MINUS) | (byte_at(data, at + 1) == _PLUS))
        at = _past_digits(data, first)
    return _RESPELLED if first < at == end else _INVALID


@helper
def _past_digits(data: Array, at: int) -> int:
    while _ZERO <= byte_at(data, at) <= _NINE:
        at += 1
    return at


@kernel
def count_objects(data: Array) -> int:
    """The number of lines, if each starts with a brace and ends in LF; or else zero."""
    lines, start = 1, 0
    while start + 64 < len(data):
        feed = equal_mask(data, start, _FEED)
        if feed & ~equal_mask(data, start + 1, _BRACE):
            return 0
        lines, start = lines + count_bits(feed), start + 64
    for at in range(start, len(data) - 1):
        if data[at] == _FEED and data[at + 1] != _BRACE:
            return 0
        lines += data[at] == _FEED
    return lines if data[0] == _BRACE and data[-1] == _FEED else 0


@kernel
def lines_by_colons(data: Array) -> Array:
    """By its number of colons, an offset into the first line that has so many; or else zero."""
    offsets, colons = np.zeros(_COUNTED_COLONS, np.int64), 0
    for start in range(0, len(data) - 63, 64):
        ends, colon = equal_mask(data, start, _FEED), equal_mask(data, start, _COLON)
        while ends:
            through = ends ^ (ends - 1)
            count = (colons + count_bits(colon & through)) % _COUNTED_COLONS
            offsets[count] = offsets[count] or start + count_bits(through) - 1
            ends, colon, colons = ends & ~through, colon & ~through, 0
        colons += count_bits(colon)
    return offsets


@kernel
def split_array(
    data: Array, depth: int, quoted: bool, escaped: bool
) -> tuple[int, int, bool, bool]:
    """Rewrite part of a JSON array in place, so that each element has a line to itself.

    Returns the new size, and the state in which to begin the next part.
    """
    size = 0
    for at in range(len(data)):
        byte = data[at]
        if quoted:
            quoted, escaped = escaped or byte != _QUOTE, not escaped and byte == _BACKSLASH
        elif byte == _QUOTE:
            quoted = True
        elif byte in (_BRACE, _BRACKET):
            depth += 1
            if depth == 1:
                continue
        elif byte in (_CLOSING_BRACE, _CLOSING_BRACKET):
            depth -= 1
        elif depth <= 1 and byte <= _SPACE:
            continue
        if byte in (_FEED, _RETURN):
            byte = _SPACE
        elif not quoted and (depth, byte) in ((1, _COMMA), (0, _CLOSING_BRACKET)):
            byte = _FEED
        data[size], size = byte, size + 1
    return size, depth, quoted, escaped
