"""A loss's gradient in one read of the rows: a band is scored and summed while it is in cache.

Dense term m of a band is the values at addresses[m], less centres[m]. That is the column itself
where it can be, and else a row of a tile. Terms are taken four at a time, as memory serves several
streams faster than one, so these arrays are padded with the constant.
"""

import numpy as np

from streamreg.kernels.columns import ADDRESS, STRIDE, TYPE, View, minus, read
from streamreg.kernels.compiler import Array, helper, summing_kernel
from streamreg.kernels.formulas import call_on_band
from streamreg.kernels.intrinsics import floats_at
from streamreg.kernels.terms import Basis, expand

_BAND = 1024
_CACHED_VALUES = 1 << 15  # In the second-level cache.


@summing_kernel
def add_gradient(
    rows: tuple[View, Array, Array, Array],
    basis: Basis,
    blocks: Array,
    formula: tuple[int, float],
    beta: Array,
    scores: Array,
    gradient: Array,
) -> float:
    """Fill `scores`, add Xᵀ·slopes to `gradient`, and return the summed cost.

    `rows` are the numbers, codes, weights and offsets, of which the last two may be empty.
    `formula` is the loss's band address and its parameter.
    """
    (numbers, codes, weights, offsets), (shift, parent, _) = rows, basis
    table, terms, cost = numbers[0], len(parent) - 1, 0.0  # The last dense term is the target.
    in_place = terms == len(table) and _are_plain(numbers, terms - 1)
    size = min(_BAND if in_place else _BAND // 4, _CACHED_VALUES // terms + 64) | 8
    tile, band = np.ones((1 if in_place else terms + 1, size)), np.ones((4, size))
    addresses = np.full(terms + 3, np.int64(tile.ctypes.data))
    centres, coefficients, sums = np.zeros(terms + 3), np.zeros(terms + 3), np.zeros(terms + 3)
    for m in range(1, terms):
        addresses[m] += tile.strides[0] * m
        centres[m], coefficients[m] = shift[m - 1] if in_place else 0.0, beta[m]

    for start in range(0, len(scores), size):
        count = min(size, len(scores) - start)
        score, slope = band[0, :count], band[3, :count]
        if in_place:
            for m in range(1, terms):
                addresses[m] = table[m - 1, ADDRESS] + 8 * start
        else:
            expand(numbers, weights[:0], basis, start, tile)
        _score(addresses, centres, coefficients, score)
        for i in range(count):
            score[i] += beta[0]  # Often the largest, so it is added last.
        for factor, multiplier, first in blocks:
            levels, term = codes[factor, start:], floats_at(addresses[multiplier], count)
            effects, centre = beta[first:], centres[multiplier]
            for i in range(count):
                score[i] += effects[np.uint32(levels[i])] * minus(term[i], centre)
        for i in range(count if len(offsets) else 0):
            score[i] += offsets[np.uint64(start + i)]
        for i in range(count if len(weights) else 0):
            band[2, i] = weights[np.uint64(start + i)]
        read(numbers, len(table) - 1, start, 0.0, band[1, :count])
        cost += call_on_band(formula[0], formula[1], band, count)

        summed = 0.0
        for i in range(count):
            summed, scores[np.uint64(start + i)] = summed + slope[i], score[i]
        sums[0] += summed
        _add_products(addresses, centres, slope, sums)
        for factor, multiplier, first in blocks:
            levels, term = codes[factor, start:], floats_at(addresses[multiplier], count)
            by_level, centre = gradient[first:], centres[multiplier]
            for i in range(count):
                by_level[np.uint32(levels[i])] += slope[i] * minus(term[i], centre)
    for m in range(terms):
        gradient[m] += sums[m]
    return cost


@helper
def _are_plain(numbers: View, columns: int) -> bool:
    """Whether the first columns are float64 values, one after another."""
    table, positions, _ = numbers
    for j in range(columns):
        if table[j, TYPE] != 0 or table[j, STRIDE] != 1:
            return False
    return len(positions) == 0


@summing_kernel
def _score(addresses: Array, centres: Array, coefficients: Array, score: Array) -> None:
    score[:] = 0.0
    for m in range(1, len(addresses) - 3, 4):
        a, b, c, d = _four(addresses, m, len(score))
        (sa, sb, sc, sd), (ka, kb, kc, kd) = centres[m : m + 4], coefficients[m : m + 4]
        for i in range(len(score)):
            part = ka * minus(a[i], sa) + kb * minus(b[i], sb)
            score[i] += part + kc * minus(c[i], sc) + kd * minus(d[i], sd)


@summing_kernel
def _add_products(addresses: Array, centres: Array, slope: Array, sums: Array) -> None:
    for m in range(1, len(addresses) - 3, 4):
        a, b, c, d = _four(addresses, m, len(slope))
        sa, sb, sc, sd = centres[m : m + 4]
        ta = tb = tc = td = 0.0
        for i in range(len(slope)):
            ta, tb = ta + slope[i] * minus(a[i], sa), tb + slope[i] * minus(b[i], sb)
            tc, td = tc + slope[i] * minus(c[i], sc), td + slope[i] * minus(d[i], sd)
        for at, total in enumerate((ta, tb, tc, td)):
            sums[m + at] += total


@helper
def _four(addresses: Array, m: int, count: int) -> tuple[Array, Array, Array, Array]:
    a, b = floats_at(addresses[m], count), floats_at(addresses[m + 1], count)
    return a, b, floats_at(addresses[m + 2], count), floats_at(addresses[m + 3], count)
