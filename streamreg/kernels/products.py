"""XᵀX of the dense terms in float64, and the columns' statistics, from one read of the rows.

A tile of rows is gathered, checked and multiplied while it is in the cache, and meanwhile the next
tile's values are on their way from memory. `terms` explains the arguments.
"""

from typing import Any

import numpy as np

from streamreg.kernels.columns import (
    ADDRESS,
    FRACTIONAL,
    HIGH,
    LOW,
    MEAN,
    SQUARES,
    Span,
    View,
    has_cancelled,
    has_fraction,
    is_in_place,
    locate,
    read,
)
from streamreg.kernels.compiler import Array, borrowing_kernel, helper
from streamreg.kernels.double import add_at
from streamreg.kernels.intrinsics import floats_at, larger, prefetch_address, smaller
from streamreg.kernels.simd import LANES, fused, get, get_from, greatest, least, put, total, zeros
from streamreg.kernels.terms import Basis, multiply_out

_TILE = 272  # With a power of two, the terms of one row would compete for a place in the cache.
_RUN = 2048  # About this many rows are summed in float64 before they join the double-double total.


def sum_products(numbers: View, lead: Array, basis: Basis) -> tuple[Array, Array]:
    """The double-double sums of products of the terms, and the table that `describe` would give.

    A column's SQUARES are NaN if its figures cannot be had from the products: it has a value that
    is not finite, or its mean is far from its shift. `describe` must then be asked.
    """
    width, columns = len(basis[1]), len(numbers[0])
    padded = (width + 1) // 3 * 3 + 1  # The constant, and then the other terms in threes.
    tile, partial = _aligned(padded, _TILE), _aligned(padded, LANES * padded)
    products, table = np.zeros((2, width, width)), np.zeros((5, columns))
    ranges = np.empty((columns, 2 * LANES))
    _sum_products(numbers, lead, basis, tile, partial, ranges, products, table)
    return products, table


def _aligned(rows: int, columns: int) -> Array:
    """A matrix of zeros that starts at a cache line, so that no vector straddles two."""
    flat = np.zeros(rows * columns + 8)
    first = -flat.ctypes.data % 64 // 8
    return flat[first : first + rows * columns].reshape(rows, columns)


@borrowing_kernel
def _sum_products(
    numbers: View,
    lead: Array,
    basis: Basis,
    tile: Array,
    partial: Array,
    ranges: Array,
    products: Array,
    table: Array,
) -> None:
    """`partial` has LANES running sums for each product, and `ranges` as many lows and highs."""
    rows, size = numbers[2], tile.shape[1]
    for j in range(len(ranges)):
        put(ranges, j, 0, zeros() + np.inf)
        put(ranges, j, LANES, zeros() - np.inf)
    for start in range(0, rows, size):
        count = min(size, rows - start)
        for j in range(len(ranges)):
            m = _term_of(basis, j)
            if is_in_place(numbers, j):
                values = floats_at(numbers[0][j, ADDRESS] + 8 * start, count)
            else:
                values = tile[m, :count]
                read(numbers, j, start, 0.0, values)
            if not table[FRACTIONAL, j]:
                table[FRACTIONAL, j] = has_fraction(numbers, j, values)
            _shift(values, basis[0][j], tile, m, ranges, j)
        multiply_out(lead, basis, start, count, tile)
        for i in range(count, size):
            for m in range(len(tile)):
                tile[m, i] = 0.0
        _add_tile(tile, partial, numbers, start + size)
        if start % _RUN + size >= _RUN or start + size >= rows:
            _empty_into(products, partial)
    _describe(products, basis, ranges, table)


@helper
def _term_of(basis: Basis, column: int) -> int:
    return 1 + column if column < len(basis[0]) - 1 else len(basis[1]) - 1


@helper
def _shift(values: Array, shift: float, tile: Array, m: int, ranges: Array, j: int) -> None:
    """Put the shifted values in row m of the tile, and widen row j of `ranges` to hold them."""
    low, high, whole = get(ranges, j, 0), get(ranges, j, LANES), len(values) // LANES * LANES
    for i in range(0, whole, LANES):
        four = get_from(values, i)
        low, high = least(low, four), greatest(high, four)
        put(tile, m, i, four - shift)
    for i in range(whole, len(values)):
        low, high = least(low, values[i]), greatest(high, values[i])
        tile[m, i] = values[i] - shift
    put(ranges, j, 0, low)
    put(ranges, j, LANES, high)


@helper
def _add_tile(tile: Array, partial: Array, numbers: View, following: int) -> None:
    """Add the tile's products. Each block also prefetches a column, from row `following` on."""
    column = 0
    for a in range(1, len(tile), 3):
        for b in range(1, a + 1, 3):
            ahead = locate(numbers, min(column, len(numbers[0]) - 1), following, tile.shape[1])
            if b < a:
                _add_block(tile, a, b, partial, ahead)
            else:
                _add_diagonal_block(tile, a, partial, ahead)
            column += 1


@helper
def _add_block(tile: Array, a: int, b: int, partial: Array, ahead: Span) -> None:
    """Three terms times three others. The nine sums stay in registers."""
    s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = zeros()
    for i in range(0, tile.shape[1], LANES):
        prefetch_address(ahead[0] + i * ahead[1])
        a0, a1, a2 = get(tile, a, i), get(tile, a + 1, i), get(tile, a + 2, i)
        b0, b1, b2 = get(tile, b, i), get(tile, b + 1, i), get(tile, b + 2, i)
        s00, s01, s02 = fused(a0, b0, s00), fused(a0, b1, s01), fused(a0, b2, s02)
        s10, s11, s12 = fused(a1, b0, s10), fused(a1, b1, s11), fused(a1, b2, s12)
        s20, s21, s22 = fused(a2, b0, s20), fused(a2, b1, s21), fused(a2, b2, s22)
    for k, sums in enumerate(((s00, s01, s02), (s10, s11, s12), (s20, s21, s22))):
        for n in range(3):
            _add(partial, a + k, b + n, sums[n])


@helper
def _add_diagonal_block(tile: Array, a: int, partial: Array, ahead: Span) -> None:
    """Three terms times each other make only six sums, which leaves room for the constant's."""
    s00 = s10 = s11 = s20 = s21 = s22 = c0 = c1 = c2 = weight = zeros()
    for i in range(0, tile.shape[1], LANES):
        prefetch_address(ahead[0] + i * ahead[1])
        a0, a1, a2, c = get(tile, a, i), get(tile, a + 1, i), get(tile, a + 2, i), get(tile, 0, i)
        s00, s10, s11 = fused(a0, a0, s00), fused(a1, a0, s10), fused(a1, a1, s11)
        s20, s21, s22 = fused(a2, a0, s20), fused(a2, a1, s21), fused(a2, a2, s22)
        c0, c1, c2 = fused(a0, c, c0), fused(a1, c, c1), fused(a2, c, c2)
        weight = fused(c, c, weight)
    _add(partial, a, a, s00)
    _add(partial, a + 1, a, s10)
    _add(partial, a + 1, a + 1, s11)
    _add(partial, a + 2, a, s20)
    _add(partial, a + 2, a + 1, s21)
    _add(partial, a + 2, a + 2, s22)
    _add(partial, a, 0, c0)
    _add(partial, a + 1, 0, c1)
    _add(partial, a + 2, 0, c2)
    if a == 1:
        _add(partial, 0, 0, weight)


@helper
def _add(partial: Array, a: int, b: int, sums: Any) -> None:
    put(partial, a, LANES * b, get(partial, a, LANES * b) + sums)


@helper
def _empty_into(products: Array, partial: Array) -> None:
    """Move the running sums into the double-double total."""
    for a in range(products.shape[1]):
        for b in range(a + 1):
            add_at(products, a, b, total(get(partial, a, LANES * b)), 0.0)
            products[0, b, a], products[1, b, a] = products[0, a, b], products[1, a, b]
            put(partial, a, LANES * b, zeros())


@helper
def _describe(products: Array, basis: Basis, ranges: Array, table: Array) -> None:
    """A column's mean and squares follow from its products with the constant and with itself."""
    for j in range(len(ranges)):
        m = _term_of(basis, j)
        move = products[0, m, 0] / products[0, 0, 0]
        squares = products[0, m, m] - move * products[0, m, 0]
        table[MEAN, j] = basis[0][j] + move
        table[SQUARES, j] = np.nan if has_cancelled(squares, products[0, m, m]) else squares
        table[LOW, j], table[HIGH, j] = np.inf, -np.inf
        for lane in range(LANES):
            table[LOW, j] = smaller(table[LOW, j], ranges[j, lane])
            table[HIGH, j] = larger(table[HIGH, j], ranges[j, LANES + lane])
