"""Finding and checking the records of CSV and NDJSON, 64 bytes at a time.

Each kind of byte becomes a 64-bit mask, and a running XOR of the quotes marks what lies between
them, as in Langdale and Lemire, "Parsing gigabytes of JSON per second" (2019).
"""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamreg.kernels.compiler import Array, kernel

_QUOTE, _FEED, _RETURN, _SPACE, _TAB, _COLON, _COMMA, _BACKSLASH = b'"\n\r \t:,\\'
_BRACE, _CLOSING_BRACE, _BRACKET, _CLOSING_BRACKET = b"{}[]"
_COUNTED_COLONS = 2**12


@intrinsic  # type: ignore[untyped-decorator]
def equal_mask(typing: Any, data: Any, start: Any, byte: Any) -> Any:
    """The mask whose bit i is set if data[start + i] == byte, for i below 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        address = builder.bitcast(builder.gep(array.data, [arguments[1]]), vector.as_pointer())
        one = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 64)(None))
        found = builder.icmp_unsigned("==", builder.load(address, align=1), wanted)
        return builder.bitcast(found, ir.IntType(64))

    return types.int64(data, types.int64, types.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@kernel
def scan_records(data: Array, separator: int, named: int, width: int) -> tuple[int, int, int]:
    """The bytes, records and line feeds of the whole, tidy records that `data` starts with.

    A tidy record has `width` fields, of which only the first `named` may be filled and one must
    be; it ends in LF or CRLF, and its quotes enclose whole fields. If the separator is a space,
    no field is empty and there is no tab between fields.
    """
    last = np.zeros(64, np.uint8)  # The bytes left over, padded so that they can be loaded.
    for i in range(len(data) % 64):
        last[i] = data[len(data) // 64 * 64 + i]
    size = rows = feeds = feeds_seen = separators = filled = 0
    quoted = after_close = after_return = 0  # What the previous 64 bytes ended with.
    after_border = after_gap = 1
    for start in range(0, len(data), 64):
        text, at, real = data, start, -1
        if start + 64 > len(data):
            text, at, real = last, 0, (1 << (len(data) - start)) - 1
        quote, feed = equal_mask(text, at, _QUOTE), equal_mask(text, at, _FEED)
        between, carriage = equal_mask(text, at, separator), equal_mask(text, at, _RETURN)
        inside = quote
        for shift in (1, 2, 4, 8, 16, 32):
            inside ^= inside << shift
        inside ^= quoted
        blank = equal_mask(text, at, _SPACE) | equal_mask(text, at, _TAB)
        content = ~(quote | feed | carriage | blank | (between & ~inside))
        ends, between, close = feed & ~inside, between & ~inside, quote & ~inside
        border = ends | between | close
        stray = quote & inside & ~(border << 1 | after_border)
        stray |= (close << 1 | after_close) & ~(quote | between | feed | carriage)
        stray |= (carriage << 1 | after_return) & ~feed
        if separator == _SPACE:
            gap = ends | between
            stray |= blank & ~inside & ~between | (gap | carriage) & (gap << 1 | after_gap)
            after_gap = gap >> 63 & 1
        if stray & real:
            return size, rows, feeds
        quoted, after_border = inside >> 63, border >> 63 & 1
        after_close, after_return = close >> 63 & 1, carriage >> 63 & 1
        while ends:
            through = ends ^ (ends - 1)  # The bits up to and including the first end.
            if (
                separators + count_bits(between & through) != width - 1
                or not filled | content & through
            ):
                return size, rows, feeds
            stop = start + count_bits(through)
            end = stop - 2 - (data[stop - 2] == _RETURN)
            for extra in range(width - named):
                if data[end - extra] != separator:
                    return size, rows, feeds
            size, rows, feeds = stop, rows + 1, feeds_seen + count_bits(feed & through)
            separators = filled = 0
            ends, between, content = ends & ~through, between & ~through, content & ~through
        separators += count_bits(between)
        filled |= content
        feeds_seen += count_bits(feed)
    return size, rows, feeds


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
