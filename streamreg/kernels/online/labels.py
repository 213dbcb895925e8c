"""One record's labels, as text in which a zero byte ends each.

These kernels decline a label that might need normalizing, and leave it to the encoder.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.entries import LARGEST, merge_repeats
from streamreg.kernels.hashes import Labels, hash_label, is_plain, slot_of
from streamreg.kernels.intrinsics import array_at, prefetch
from streamreg.kernels.levels import COUNT, HEADER, SLOTS, UNSEEN, code_of
from streamreg.kernels.online.records import point_to

# Of a level index: where it is, how many levels were just added, and the hash that is looked up.
ADDRESS, LENGTH, ADDED, HASH, INDEX_FIELDS = range(5)
SALT, KEYS = range(2)  # Of a column that is in a bag.

_DECLINED = UNSEEN - 1
_words_at = array_at("int64")


@helper
def _split(text: Array, starts: Array, count: int) -> bool:
    """Find where the labels start, and say whether there are just this many."""
    found = 0
    for at in range(len(text)):
        if text[np.uint64(at)] == 0:
            if found == count:
                return False
            found += 1
            starts[2 * found - 1], starts[2 * found] = at, at + 1
    return found == count


@helper
def _code(indexes: Array, which: int, labels: Labels, i: int, add: bool) -> int:
    index = _words_at(indexes[which, ADDRESS], indexes[which, LENGTH])
    before, hashed = index[COUNT], indexes[which, HASH]
    code = code_of(index, labels, i, hashed, False)
    if code == UNSEEN:
        if not is_plain(labels, i):
            return _DECLINED
        code = code_of(index, labels, i, hashed, add)
        indexes[which, ADDED] += index[COUNT] - before
    return _DECLINED if add and code == UNSEEN else code


@kernel
def code_categories(text: bytes, indexes: Array, add: bool, codes: Array, starts: Array) -> int:
    """Look up each label in its own index. Returns how many levels were added, or −1 to decline."""
    labels, added = (np.frombuffer(text, np.uint8), starts), 0
    indexes[:, ADDED] = 0
    if not _split(labels[0], starts, len(codes)):
        return -1
    for k in range(len(codes)):  # So that the cache misses are waited for together.
        index = _words_at(indexes[k, ADDRESS], indexes[k, LENGTH])
        indexes[k, HASH] = hash_label(labels, 2 * k, 0)
        prefetch(index, HEADER + (indexes[k, HASH] & (index[SLOTS] - 1)))
    for k in range(len(codes)):
        codes[k] = _code(indexes, k, labels, 2 * k, add)
        if codes[k] == _DECLINED:
            return -1
        added += indexes[k, ADDED]
    return added


@kernel
def code_bag(
    text: bytes,
    columns: Array,
    index: Array,
    bits: int,
    add: bool,
    given: Array,
    starts: Array,
    codes: Array,
    values: Array,
    bag: Array,
) -> bool:
    """Point a record's `bag` to the entries of these keys, hashed if there are `bits`.

    `given` holds the keys' values. The three arrays after it are for this kernel to fill.
    """
    index[:, ADDED] = 0
    labels, count, k = (np.frombuffer(text, np.uint8), starts), columns[:, KEYS].sum(), 0
    if not _split(labels[0], starts, count):
        return False
    for column in columns:
        for _ in range(column[KEYS]):
            values[k] = given[k]
            if not abs(values[k]) <= LARGEST or (bits and not is_plain(labels, 2 * k)):
                return False
            if values[k] == 0:
                codes[k] = UNSEEN
            elif bits:
                codes[k] = slot_of(hash_label(labels, 2 * k, column[SALT]), bits)
            else:
                index[0, HASH] = hash_label(labels, 2 * k, 0)
                codes[k] = _code(index, 0, labels, 2 * k, add)
            if codes[k] == _DECLINED:
                return False
            k += 1
    entries = np.array([0, count]), codes, values
    merge_repeats(entries)
    point_to(entries, bag)
    return True
