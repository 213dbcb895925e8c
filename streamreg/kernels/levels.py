"""The level index: a hash table from labels to dense codes, in one array of 64-bit words.

    a header | the slots | where each label starts in the text, and where the last ends | the text

A slot holds the top half of a label's hash and its code plus one, or zero if it is free. Collisions
go to the next slot (linear probing), and a match is confirmed on the text, so it is never wrong.
The latest labels may have no slots yet. `hash_latest` must then come before any search.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.hashes import Labels, extent, hash_label, is_plain, last_word, word_at
from streamreg.kernels.intrinsics import array_at, prefetch

UNSEEN, MISSING = -2, -1  # The codes that are not levels.
# The header: the levels held, those of them with no slot yet, the slots, and the most levels.
COUNT, UNHASHED, SLOTS, CAPACITY, HEADER = range(5)

BAND = 64  # Labels whose cache misses are waited for together.
MOST_DIGITS = 20  # Of a 64-bit integer, with any sign.
_CACHED_SLOTS = 1 << 14  # A table this small has no cache misses to wait for.
_CODE = (1 << 32) - 1
_words_at, _bytes_at = array_at("int64"), array_at("uint8")


@helper
def _parts(index: Array) -> tuple[Array, Labels]:
    """The slots, and the labels with the room for more."""
    slots = int(np.int64(index.ctypes.data)) + 8 * HEADER
    offsets = slots + 8 * index[SLOTS]
    text = offsets + 8 * (index[CAPACITY] + 1)
    labels = _bytes_at(text, slots + 8 * (len(index) - HEADER) - text)
    return _words_at(slots, index[SLOTS]), (labels, _words_at(offsets, index[CAPACITY] + 1))


@helper
def _same(a: Labels, i: int, b: Labels, j: int) -> bool:
    (start, size), (other, other_size) = extent(a, i), extent(b, j)
    if size != other_size:
        return False
    same, at = last_word(a[0], start, size) == last_word(b[0], other, size), 0
    while at < size - 8:
        same &= word_at(a[0], start + at) == word_at(b[0], other + at)
        at += 8
    return bool(same)


@helper
def _probe(slots: Array, known: Labels, labels: Labels, i: int, hashed: int) -> int:
    """The slot that holds label i, or the free one that would."""
    for step in range(len(slots)):
        at = (hashed + step) & (len(slots) - 1)
        slot = slots[np.uint64(at)]
        if slot == 0 or (
            slot >> 32 == hashed >> 32 and _same(known, (slot & _CODE) - 1, labels, i)
        ):
            return at
    return -1  # Never, as a third of the slots stay free.


@helper
def _guess(slots: Array, hashed: int) -> int:
    """The code of the first label with the same top half of its hash, or −1."""
    at = hashed & (len(slots) - 1)
    while slots[np.uint64(at)] != 0 and slots[np.uint64(at)] >> 32 != hashed >> 32:
        at = (at + 1) & (len(slots) - 1)
    return int((slots[np.uint64(at)] & _CODE) - 1)


@helper
def code_of(index: Array, labels: Labels, i: int, hashed: int, add: bool) -> int:
    """The code of label i. With `add`, a new label takes the next code, if there is room for it."""
    slots, (text, offsets) = _parts(index)
    at = _probe(slots, (text, offsets), labels, i, hashed)
    if slots[np.uint64(at)]:
        return int((slots[np.uint64(at)] & _CODE) - 1)
    code, start = index[COUNT], labels[1][i]
    size, end = labels[1][i + 1] - start, offsets[code]
    if not add or code == index[CAPACITY] or end + size > len(text):
        return UNSEEN
    for byte in range(size):
        text[end + byte] = labels[0][start + byte]
    offsets[code + 1] = end + size
    slots[at] = (hashed & ~_CODE) | (code + 1)  # Last, so that a reader finds the label whole.
    index[COUNT] = code + 1
    return int(code)


@borrowing_kernel
def look_up(
    index: Array, labels: Labels, chosen: Array, add: bool, codes: Array, scratch: Array
) -> bool:
    """`code_of` for the `chosen` labels, or if that is empty for all.

    Returns whether all that have no code are plain. `scratch` has three rows of BAND integers.
    A large table misses the cache three times for a label: at its slot, its offset and its text.
    So each of these is fetched for a whole band of labels before the next is needed.
    """
    slots, (text, offsets) = _parts(index)
    which, hashes, guesses, plain = scratch[0], scratch[1], scratch[2], True
    for start in range(0, len(codes), BAND):
        count = min(BAND, len(codes) - start)
        for k in range(count):
            which[k] = chosen[start + k] if len(chosen) else start + k
            hashes[k] = hash_label(labels, which[k], 0)
            prefetch(slots, hashes[k] & (len(slots) - 1))
        for k in range(count):
            guesses[k] = guess = _guess(slots, hashes[k])
            prefetch(offsets, guess)
        for k in range(count if len(slots) > _CACHED_SLOTS else 0):
            prefetch(text, offsets[np.uint64(max(guesses[k], 0))])
        for k in range(count):
            code = guesses[k]
            if code < 0 or not _same((text, offsets), code, labels, which[k]):
                code = code_of(index, labels, which[k], hashes[k], add)
                plain = plain and (code >= 0 or is_plain(labels, which[k]))
            codes[np.uint64(start + k)] = code
    return plain


@borrowing_kernel
def hash_latest(index: Array) -> None:
    """Give a slot to each label that has none."""
    slots, known = _parts(index)
    for code in range(index[COUNT] - index[UNHASHED], index[COUNT]):
        ahead = min(code + BAND, index[COUNT] - 1)
        prefetch(slots, hash_label(known, ahead, 0) & (len(slots) - 1))
        hashed = hash_label(known, code, 0)
        at = hashed & (len(slots) - 1)
        while slots[np.uint64(at)]:
            at = (at + 1) & (len(slots) - 1)
        slots[np.uint64(at)] = (hashed & ~_CODE) | (code + 1)
    index[UNHASHED] = 0


@helper
def _write_digits(number: np.uint64, text: Array, start: int) -> int:
    """Returns where they end."""
    ten, end = np.uint64(10), start + 1
    power, tenth = np.uint64(1), number // ten
    while power <= tenth:
        power, end = power * ten, end + 1
    for at in range(end - 1, start - 1, -1):
        text[np.uint64(at)], number = np.uint64(ord("0")) + number % ten, number // ten
    return end


@borrowing_kernel
def spell(numbers: Array, signed: bool, text: Array, offsets: Array) -> None:
    """Write the label of each int64, or unless they are `signed` of the uint64 with its bits."""
    offsets[0] = end = 0
    for i in range(len(numbers)):
        number = numbers[i]
        if signed and number < 0:
            text[end], end, number = ord("-"), end + 1, -number
        offsets[i + 1] = end = _write_digits(np.uint64(number), text, end)


@borrowing_kernel
def add_numbers(index: Array, by_number: Array, numbers: Array) -> int:
    """Each number that is UNSEEN in `by_number` takes the next code, with its digits for a label.

    Returns how many of the numbers it got through before the index was full.
    """
    text, offsets = _parts(index)[1]
    for i in range(len(numbers)):
        if by_number[np.uint64(numbers[i])] == UNSEEN:
            code = index[COUNT]
            if code == index[CAPACITY] or offsets[code] + MOST_DIGITS > len(text):
                return i
            offsets[code + 1] = _write_digits(np.uint64(numbers[i]), text, offsets[code])
            index[UNHASHED] += 1
            index[COUNT] = code + 1
            by_number[np.uint64(numbers[i])] = code
    return len(numbers)


@borrowing_kernel
def truncate(index: Array, count: int) -> None:
    """Remove the latest levels. In this order, no remaining label has probed past their slots."""
    slots, known = _parts(index)
    for code in range(index[COUNT] - 1, count - 1, -1):
        slots[_probe(slots, known, known, code, hash_label(known, code, 0))] = 0
    index[COUNT] = count
