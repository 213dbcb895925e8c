"""Double-double arithmetic: a number is an unevaluated sum, high + low, good to about 32 digits.

An array of them has a leading axis of length 2.
"""

import numpy as np

from streamreg.kernels.compiler import Array, helper, kernel, summing_kernel
from streamreg.kernels.intrinsics import fma

Pair = tuple[float, float]


@helper
def two_sum(a: float, b: float) -> Pair:
    """a + b, exactly."""
    total = a + b
    b_part = total - a
    return total, (a - (total - b_part)) + (b - b_part)


@helper
def add(a: float, a_low: float, b: float, b_low: float) -> Pair:
    total, error = two_sum(a, b)
    error += a_low + b_low
    high = total + error
    return high, error - (high - total)


@helper
def add_at(total: Array, i: int | np.uint32, j: int, high: float, low: float) -> None:
    """Add to one entry of a matrix."""
    total[0, i, j], total[1, i, j] = add(total[0, i, j], total[1, i, j], high, low)


@helper
def multiply(a: float, a_low: float, b: float, b_low: float) -> Pair:
    product = a * b
    return product, fma(a, b_low, fma(a_low, b, fma(a, b, -product)))


@helper
def divide(a: float, a_low: float, b: float, b_low: float) -> Pair:
    quotient = a / b
    return two_sum(quotient, (fma(-quotient, b, a) + a_low - quotient * b_low) / b)


@helper
def square_root(a: float) -> Pair:
    root = np.sqrt(a)
    return root, fma(-root, root, a) / (2 * root) if a > 0 else 0.0


@helper
def _split_product(a: float, a_low: float, b: float, b_low: float, grid: float) -> Pair:
    coarse = fma(a, b, grid) - grid
    return coarse, fma(a, b_low, fma(a_low, b, fma(a, b, -coarse)))


@summing_kernel
def dot(a: Array, a_low: Array, b: Array, b_low: Array, count: int, bound: float) -> Pair:
    """The sum of the first `count` products, given that their sizes add up to at most `bound`.

    Each product is split into a multiple of the bound's last bit and a remainder. The multiples
    add exactly in any order, so unlike a chain of compensated sums this loop vectorizes.
    """
    high = low = 0.0
    grid = 3.0 * bound
    for i in range(count):
        coarse, fine = _split_product(a[i], a_low[i], b[i], b_low[i], grid)
        high += coarse
        low += fine
    return two_sum(high, low)


@helper
def add_multiple(
    high: Array, low: Array, other: Array, other_low: Array, count: int, by: float, by_low: float
) -> None:
    for i in range(count):
        product, product_low = multiply(other[i], other_low[i], by, by_low)
        high[i], low[i] = add(high[i], low[i], product, product_low)


@kernel
def add_matrix(total: Array, other: Array, by: float, by_low: float) -> None:
    """Add a multiple of the matrix `other` into the top left corner of `total`."""
    for i in range(other.shape[1]):
        add_multiple(total[0, i], total[1, i], other[0, i], other[1, i], other.shape[2], by, by_low)


@kernel
def shear(matrix: Array, target: Array, source: Array, factor: Array) -> None:
    """In turn for each step k: row target[k] += factor[k] · row source[k]."""
    width = matrix.shape[2]
    for k in range(len(target)):
        t, s = target[k], source[k]
        by, by_low = factor[0, k], factor[1, k]
        add_multiple(matrix[0, t], matrix[1, t], matrix[0, s], matrix[1, s], width, by, by_low)


@kernel
def shear_columns(matrix: Array, target: Array, source: Array, factor: Array) -> None:
    """As `shear`, for columns."""
    for i in range(matrix.shape[1]):
        high, low = matrix[0, i], matrix[1, i]
        for k in range(len(target)):
            t, s = np.uint64(target[k]), np.uint64(source[k])
            part, part_low = multiply(high[s], low[s], factor[0, k], factor[1, k])
            high[t], low[t] = add(high[t], low[t], part, part_low)


@kernel
def apply_symmetric(matrix: Array, vector: Array, product: Array) -> float:
    """Add matrix · vector into `product`, and return vector · product."""
    count = vector.shape[1]
    for i in range(count):
        by, by_low = vector[0, i], vector[1, i]
        if by != 0:
            add_multiple(product[0], product[1], matrix[0, i], matrix[1, i], count, by, by_low)
    high = low = 0.0
    for i in range(count):
        part, part_low = multiply(vector[0, i], vector[1, i], product[0, i], product[1, i])
        high, low = add(high, low, part, part_low)
    return high
