"""Numbering clusters, and summing their rows' gradients. `terms` explains the arguments."""

import numpy as np

from streamreg.kernels.columns import View
from streamreg.kernels.compiler import Array, borrowing_kernel, kernel
from streamreg.kernels.simd import LANES, fused, get, join, put
from streamreg.kernels.terms import Basis, move_band, new_band, term_of


@borrowing_kernel
def number_keys(keys: Array, slots: Array, known: Array, count: int, codes: Array) -> int:
    """Find each key among the first `count` of the `known`, or add it there. Returns the new count.

    If there is no room for a key, it stops and returns one more than there is room for. The keys
    are hashes. `slots` is a hash table of their codes, or -1, and its length is a power of two.
    """
    mask = np.uint64(len(slots) - 1)
    for i in range(len(keys)):
        at = keys[i] & mask
        while slots[at] >= 0 and known[np.uint32(slots[at])] != keys[i]:
            at = (at + np.uint64(1)) & mask
        if slots[at] < 0:
            if count >= len(known):
                return len(known) + 1
            slots[at], known[count] = count, keys[i]
            count += 1
        codes[i] = slots[at]
    return count


@kernel
def add_by_cluster(
    numbers: View,
    codes: Array,
    basis: Basis,
    blocks: Array,
    vector: Array,
    clusters: Array,
    total: Array,
) -> None:
    """Add each row's terms, times its value in `vector`, to its cluster's row of `total`."""
    band, terms = new_band(numbers, basis), len(basis[1]) - 1
    for start in range(0, len(vector), band[0].shape[1]):
        count, places, by = move_band(numbers, basis, start, band), clusters[start:], vector[start:]
        # Short loops with no branches let the processor wait for many rows of `total` at once.
        for m in range(0, terms - LANES + 1, LANES):
            (a, sa), (b, sb) = term_of(band, m, count), term_of(band, m + 1, count)
            (c, sc), (d, sd) = term_of(band, m + 2, count), term_of(band, m + 3, count)
            for i in range(count):
                four = join(a[i], b[i], c[i], d[i]) - join(sa, sb, sc, sd)
                put(total, places[i], m, fused(by[i], four, get(total, places[i], m)))
        for m in range(terms // LANES * LANES, terms):
            term, centre = term_of(band, m, count)
            for i in range(count):
                total[places[i], m] += by[i] * (term[i] - centre)
        for k in range(len(blocks)):
            levels, offset = codes[blocks[k, 0], start:], blocks[k, 2]
            term, centre = term_of(band, blocks[k, 1], count)
            for i in range(count):
                total[places[i], np.uint64(offset + levels[i])] += by[i] * (term[i] - centre)
