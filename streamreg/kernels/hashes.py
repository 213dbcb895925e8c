"""Hashes of rows and labels.

They are our own, as the libraries' may change between versions and move the holdout.
"""

import numpy as np

from streamreg.kernels.compiler import Array, borrowing_kernel, helper, kernel
from streamreg.kernels.intrinsics import loader

Labels = tuple[Array, Array]
"""Strings as Arrow has them: their bytes, and the int64 offsets at which they start and end."""

_load_word = loader("int64")


@helper
def _mix(value: np.uint64) -> np.uint64:
    """The SplitMix64 finalizer (Steele, Lea and Flood, 2014), which is one-to-one."""
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


@kernel
def scramble(keys: Array, seed: int, stream: int) -> Array:
    """Uniform 64-bit numbers that depend only on each key, the seed and the stream's number."""
    salt = _mix(_mix(np.uint64(seed) + np.uint64(1)) + np.uint64(stream))
    out = np.empty_like(keys)
    for i in range(len(keys)):
        out[i] = _mix(keys[i] * np.uint64(0x9E3779B97F4A7C15) + salt)
    return out


@helper
def word_at(text: Array, start: int) -> int:
    """Eight bytes, as one little-endian integer."""
    return int(_load_word(int(np.int64(text.ctypes.data)) + start, 0))


@helper
def last_word(text: Array, start: int, size: int) -> int:
    """A label's last eight bytes, or all of a shorter one.

    A label is read as the whole words that start before these bytes do, and then these.
    """
    if size >= 8:
        return word_at(text, start + size - 8)
    if start + 8 <= len(text):
        return word_at(text, start) & ((1 << 8 * size) - 1)
    word = 0
    while size:
        size -= 1
        word = word << 8 | int(text[start + size])
    return word


@helper
def extent(labels: Labels, i: int) -> tuple[int, int]:
    """Where a label starts, and its size. An unsigned index saves a test for a negative one."""
    start = labels[1][np.uint64(i)]
    return start, labels[1][np.uint64(i + 1)] - start


@helper
def hash_label(labels: Labels, i: int, salt: int) -> int:
    (start, size), at = extent(labels, i), 0
    value = np.uint64(salt) + np.uint64(size) * np.uint64(0x9E3779B97F4A7C15)
    while at < size - 8:
        value = _mix(value ^ np.uint64(word_at(labels[0], start + at)))
        at += 8
    return int(np.int64(_mix(value ^ np.uint64(last_word(labels[0], start, size)))))


@helper
def is_plain(labels: Labels, i: int) -> bool:
    """Whether a label is ASCII with no blank at either end, so that it needs no normalizing."""
    (start, size), text, at = extent(labels, i), labels[0], 0
    bits = last_word(text, start, size)
    while at < size - 8:
        bits |= word_at(text, start + at)
        at += 8
    if size == 0 or np.uint64(bits) & np.uint64(0x8080808080808080):
        return False
    return bool(text[np.uint64(start)] > 32 and text[np.uint64(start + size - 1)] > 32)


@borrowing_kernel
def hash_labels(labels: Labels, chosen: Array, salt: int, normalized: bool, out: Array) -> bool:
    """Hash the `chosen` labels, or if that is empty all. Returns whether every one has a hash.

    Zero stands for none: for an empty label, or for one that is not plain and not `normalized`.
    """
    complete, text = True, labels[0][labels[1][0] : labels[1][-1]]
    normalized = normalized or (len(text) < 64 * len(out) and _is_all_plain(text))
    for k in range(len(out)):
        i = chosen[k] if len(chosen) else k
        is_ready = extent(labels, i)[1] > 0 if normalized else is_plain(labels, i)
        out[k] = hashed = hash_label(labels, i, salt) if is_ready else 0
        complete &= hashed != 0
    return complete


@helper
def _is_all_plain(text: Array) -> bool:
    """Whether it is ASCII with no blank at all. That is far quicker to see than label by label."""
    least = np.int8(127)
    for at in range(len(text)):
        least = min(least, np.int8(text[at]))
    return bool(least > 32)


@helper
def slot_of(hashed: int, bits: int) -> int:
    return int(np.int64(_mix(np.uint64(hashed)) >> np.uint64(64 - bits)))


@borrowing_kernel
def find_slots(hashes: Array, bits: int, out: Array) -> None:
    for i in range(len(hashes)):
        out[i] = slot_of(hashes[i], bits)


@borrowing_kernel
def put_slots(slots: Array, starts: Array, codes: Array, values: Array) -> None:
    """Make an entry of value one from each slot. Those of column i go from starts[i] on."""
    for i in range(slots.shape[1]):
        for k in range(len(slots)):
            at = np.uint64(starts[i] + k)
            codes[at], values[at] = slots[k, i], 1.0


@kernel
def hash_strings(text: Array, offsets: Array, out: Array) -> None:
    """The slower hash that holdouts and folds are drawn from. It is zero for an empty label."""
    for i in range(len(out)):
        value = np.uint64(offsets[i + 1] - offsets[i])
        for position in range(offsets[i], offsets[i + 1]):
            value = _mix(value + np.uint64(text[position]) + np.uint64(1))
        out[i] = value
