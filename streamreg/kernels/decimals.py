"""Decimal text to float64, correctly rounded. Whatever is in doubt is left to the caller.

A band of numbers is read at once, eight bytes of each at a time, in short loops that the compiler
vectorizes. For the arithmetic on a word of digits, see Lemire, "Number parsing at a gigabyte per
second" (2021).
"""

from fractions import Fraction

import numpy as np

from streamreg.kernels.bytes import byte_at, count_bits, in_each_byte, word_before
from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.intrinsics import fma

BAND = 256  # The most numbers that are read at once.

# The workspace has a value for each number from each of these offsets. As they are constants, the
# compiler knows that the parts do not overlap.
START, END, _NEGATIVE, _WORD, _POINTS, _EXPONENT = range(0, 6 * BAND, BAND)
_HIGH, _LOW, _SCALE, _SCALE_LOW, WORKSPACE_SIZE = range(6 * BAND, 11 * BAND, BAND)

LONGEST = 24  # The most bytes in a number, without its sign and its exponent.
_MOST_EXPONENT = 64
_PLUS, _MINUS, _ZERO, _NINE, _LOWER_E, _UPPER_E = b"+-09eE"
_ONES, _ZEROS, _PAST_NINE = map(in_each_byte, (1, _ZERO, 0x80 - 10))
_LETTER_BITS = 0x0040404040000000  # Set by any letter where an exponent's e may be.
_FLOAT_BITS = np.float64(2.0**52).view(np.uint64)
_POWERS = [Fraction(10) ** exponent for exponent in range(-_MOST_EXPONENT, _MOST_EXPONENT + 1)]
# Each power is the sum of two floats. The first row is for words that are not plain numbers.
_SCALES = np.array([(np.nan, 0), *((float(p), float(p - Fraction(float(p)))) for p in _POWERS)])


@borrowing_kernel
def read_decimals(data: Array, point: int, work: Array, values: Array) -> None:
    """Read a word such as -1.25 or 3e-8 into each of `values`. `point` is the decimal mark.

    Word i runs from `work[START + i]` to `work[END + i]`. Any other word gives NaN, as does a
    number that is too long or too extreme to be rounded with certainty.
    """
    floats, count = work.view(np.float64), min(len(values), BAND)
    longest = _strip_signs_and_exponents(data, work, count)
    for i in range(count):
        work[_POINTS + i] = work[_HIGH + i] = work[_LOW + i] = 0
    for later_bytes in range((min(longest, LONGEST) - 1) // 8 * 8, -1, -8):
        for i in range(count if longest > 8 else 0):  # Or else the only word is there already.
            work[_WORD + i] = word_before(data, work[END + i] - later_bytes)
        for i in range(count):
            size = work[END + i] - later_bytes - work[START + i]
            _append_word(work, floats, i, _last_digits(np.uint64(work[_WORD + i]), size), point)
    for i in range(count):  # Each exponent becomes a row of `_SCALES`.
        size, points = work[END + i] - work[START + i], work[_POINTS + i]
        is_plain = (points <= 1) & (points < size) & (size <= LONGEST)
        is_plain &= abs(work[_EXPONENT + i]) <= _MOST_EXPONENT
        work[_EXPONENT + i] = (work[_EXPONENT + i] + _MOST_EXPONENT + 1) * is_plain
    for i in range(count):
        row = np.uint64(work[_EXPONENT + i])
        floats[_SCALE + i], floats[_SCALE_LOW + i] = _SCALES[row, 0], _SCALES[row, 1]
    for i in range(count):
        scale, scale_low = floats[_SCALE + i], floats[_SCALE_LOW + i]
        value = _rounded_product(floats[_HIGH + i], floats[_LOW + i], scale, scale_low)
        values[i] = -value if work[_NEGATIVE + i] else value


@helper
def _strip_signs_and_exponents(data: Array, work: Array, count: int) -> int:
    """Narrow each number to its digits and point, load its last word, and return the most bytes."""
    for i in range(count):
        work[_NEGATIVE + i] = byte_at(data, work[START + i])
        work[_WORD + i] = word_before(data, work[END + i])
    letters = longest = 0
    for i in range(count):
        first = work[_NEGATIVE + i]
        work[START + i] += (first == _MINUS) | (first == _PLUS)
        work[_NEGATIVE + i], work[_EXPONENT + i] = first == _MINUS, 0
        letters |= work[_WORD + i] & _LETTER_BITS
    for i in range(count if letters else 0):
        if work[_WORD + i] & _LETTER_BITS:
            end, exponent = _split_exponent(data, work[START + i], work[END + i])
            work[END + i], work[_EXPONENT + i] = end, exponent
            work[_WORD + i] = word_before(data, end)
    for i in range(count):
        longest = max(longest, work[END + i] - work[START + i])
    return longest


@helper
def _split_exponent(data: Array, start: int, end: int) -> tuple[int, int]:
    """Where a suffix such as e-8 starts, and its value. Without one, they are `end` and zero."""
    at, exponent, scale = end - 1, 0, 1
    while at > start and scale < 1000 and _ZERO <= byte_at(data, at) <= _NINE:
        exponent += scale * (byte_at(data, at) - _ZERO)
        at, scale = at - 1, 10 * scale
    if scale == 1:
        return end, 0
    sign = byte_at(data, at)
    at -= (sign == _MINUS) | (sign == _PLUS)
    if at <= start or (byte_at(data, at) != _LOWER_E and byte_at(data, at) != _UPPER_E):
        return end, 0
    return at, -exponent if sign == _MINUS else exponent


@helper
def _last_digits(word: np.uint64, size: int) -> np.uint64:
    """Its last `size` bytes with each digit turned into its value, and zeros before them."""
    half = np.uint64(32 - 4 * min(max(size, 0), 8))  # One shift could not clear all 64 bits.
    return (word ^ _ZEROS) >> half >> half << half << half


@helper
def _append_word(work: Array, floats: Array, i: int, digits: np.uint64, point: int) -> None:
    """Write these digits after those of number i, which are kept exactly as high + low.

    A word with any other byte than digits and one point counts as two points.
    """
    marks = ((digits + _PAST_NINE) | digits) >> np.uint64(7) & _ONES  # 1 in each byte but a digit.
    has_point = marks != 0
    marked = (marks << np.uint64(8)) - marks
    leading = marks - np.uint64(has_point)  # The bytes before the point, which move up over it.
    trailing = ~(leading | marked)
    points = _ONES * np.uint64(point ^ _ZERO)
    is_odd = ((digits ^ points) & marked | marks & leading) != 0
    are_decimals = has_point | (work[_POINTS + i] != 0)
    work[_EXPONENT + i] -= (count_bits(np.int64(trailing)) >> 3) * are_decimals
    work[_POINTS + i] += has_point + is_odd

    number = _value_of(digits & trailing | (digits & leading) << np.uint64(8))
    high, scale = floats[_HIGH + i], 1e7 if has_point else 1e8
    shifted = high * scale
    floats[_HIGH + i] = total = shifted + number
    lost = fma(high, scale, -shifted) + (number - (total - shifted))
    floats[_LOW + i] = fma(floats[_LOW + i], scale, lost)


@helper
def _value_of(digits: np.uint64) -> float:
    """The number that eight digits spell."""
    twos = _join_neighbours(digits, 8, 10, 0x00FF00FF00FF00FF)
    fours = _join_neighbours(twos, 16, 100, 0x0000FFFF0000FFFF)
    eight = _join_neighbours(fours, 32, 10_000, 0x00000000FFFFFFFF)
    # AVX2 cannot convert 64-bit integers, so it becomes the last bits of the float 2^52.
    return float(np.uint64(eight | _FLOAT_BITS).view(np.float64) - 2.0**52)


@helper
def _join_neighbours(numbers: np.uint64, bits: int, scale: int, mask: int) -> np.uint64:
    left, right = numbers & np.uint64(mask), numbers >> np.uint64(bits) & np.uint64(mask)
    return left * np.uint64(scale) + right


@helper
def _rounded_product(high: float, low: float, scale: float, scale_low: float) -> float:
    """(high + low) · (scale + scale_low), or NaN if that is all but halfway between two floats.

    It is worked out to about 100 bits, and accepted if both ends of its margin of error round
    alike: see Ziv, "Fast evaluation of elementary mathematical functions" (1991).
    """
    product = high * scale
    rest = fma(high, scale, -product) + (high * scale_low + low * scale)
    margin = product * 2.0**-96 * (scale != 1)  # A whole number has no error.
    value: float = product + (rest + margin)
    return value if value == product + (rest - margin) else np.nan
