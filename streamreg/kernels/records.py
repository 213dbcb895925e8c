"""Finding and checking the records of CSV. Each kind of byte becomes a mask, 64 bytes at a time."""

import numpy as np

from streamreg.kernels.bytes import between_quotes, count_bits, equal_mask
from streamreg.kernels.compiler import Array, kernel

_QUOTE, _FEED, _RETURN, _SPACE, _TAB = b'"\n\r \t'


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
        inside = between_quotes(quote, quoted)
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
