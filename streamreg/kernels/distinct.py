"""Counting distinct keys in fixed memory, by distinct sampling (Gibbons, 2001).

A sketch holds the keys whose hash starts with `depth` zero bits, each with its exact count. At
depth zero that is every key. When it is full it goes one deeper, which drops half of its keys. So
its size times 2^depth estimates the number of distinct keys, whatever order they came in.

Keys are 64-bit integers, or the bits of floats.
"""

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.hashes import slot_of
from streamreg.kernels.intrinsics import prefetch

Sketch = tuple[Array, Array, Array]
"""Its size and depth; a key and a count for each entry; a hash table of entries' codes plus one."""

SIZE, DEPTH = range(2)
KEY, COUNT = range(2)
_GROUP = 64  # Keys that are tested together, as the bits of one word.
_AHEAD = 2048  # What lies so many keys on is fetched meanwhile, for the caller's next band.
_HALF = 2**32 - 1
_NEGATIVE_ZERO = -(2**63)


@helper
def _key_at(keys: Array, i: int) -> int:
    key: int = keys[np.uint64(i)]
    return 0 if key == _NEGATIVE_ZERO else key


@helper
def _is_sampled(key: int, depth: int) -> bool:
    """By a multiplicative hash of each half, as vector units multiply only 32 bits at a time.

    The second multiplier is even, which drops a float's sign, so both zeros pass or fail alike.
    """
    hashed = ((key & _HALF) * 0x85EBCA6B + (key >> 32 & _HALF) * 0xC2B2AE36) & _HALF
    return hashed <= _HALF >> depth


@helper
def _probe(entries: Array, slots: Array, key: int) -> np.uint64:
    """The slot that holds the key, or the free one that would."""
    at = np.uint64(slot_of(key, 16) & (len(slots) - 1))
    while slots[at] and entries[np.uint64(slots[at] - 1), KEY] != key:
        at = (at + np.uint64(1)) & np.uint64(len(slots) - 1)
    return at


@borrowing_kernel
def deepen(sketch: Sketch, depth: int) -> None:
    state, entries, slots = sketch
    slots[:], size = 0, 0
    for code in range(state[SIZE]):
        entries[size, KEY], entries[size, COUNT] = entries[code, KEY], entries[code, COUNT]
        size += _is_sampled(entries[code, KEY], depth)
    for code in range(size):
        slots[_probe(entries, slots, entries[code, KEY])] = code + 1
    state[SIZE], state[DEPTH] = size, depth


@helper
def _add(sketch: Sketch, key: int, weight: int) -> int:
    """Count a key and return its code; or −1, if making room for it has left it unsampled."""
    state, entries, slots = sketch
    found = slots[_probe(entries, slots, key)]
    if found:
        entries[np.uint64(found - 1), COUNT] += weight
        return int(found - 1)
    while _is_sampled(key, state[DEPTH]):
        code: int = state[SIZE]
        if code < len(entries):
            entries[code, KEY], entries[code, COUNT] = key, weight
            slots[_probe(entries, slots, key)] = state[SIZE] = code + 1
            return code
        deepen(sketch, state[DEPTH] + 1)
    return -1


@borrowing_kernel
def count(sketch: Sketch, keys: Array, weights: Array, codes: Array) -> None:
    """Count each key once, or with its weight if there are `weights`.

    `codes` gets each key's entry, which means something only if the depth is still zero after.
    """
    for start in range(0, len(keys), _GROUP):
        depth, group = sketch[0][DEPTH], keys[start : start + _GROUP]
        if not depth or len(weights):
            for i in range(start, start + len(group)):
                weight = weights[np.uint64(i)] if len(weights) else 1
                codes[np.uint64(i)] = _add(sketch, _key_at(keys, i), weight)
            continue
        for i in range(start + _AHEAD, start + _AHEAD + _GROUP, 8):
            prefetch(keys, i)
        sampled = 0
        for i in range(len(group)):  # This vectorizes, and in a deep sketch is nearly all the work.
            sampled |= int(_is_sampled(group[i], depth)) << i
        while sampled:
            _add(sketch, _key_at(group, trailing_zeros(sampled)), 1)
            sampled &= sampled - 1
