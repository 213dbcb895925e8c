import numpy as np
from numpy.testing import assert_array_equal

from streamreg.kernels.compiler import kernel
from streamreg.kernels.simd import LANES, fused, get, greatest, least, put, total, zeros
from tests.kernels.exact import fractions


@kernel
def every_operation(inputs, number, column, out):
    a, b = get(inputs, 0, column), get(inputs, 1, column)
    results = a + b, a - number, number * b, a / b, least(a, b), greatest(a, number), zeros()
    for row in range(len(results)):
        put(out, row, column, results[row])
    put(out, len(results), column, fused(number, a, b))
    return total(a)


def test_lanes_agree_with_numpy_at_any_alignment():
    rng = np.random.default_rng(0)
    for column in range(LANES + 1):
        inputs, number = rng.normal(size=(2, 2 * LANES)), rng.normal()
        lanes = slice(column, column + LANES)
        inputs[1, column] = -number * inputs[0, column]  # Only a fused sum keeps this rounding.
        a, b = inputs[:, lanes]
        out, expected = np.full((2, 8, 2 * LANES), np.nan)
        expected[:4, lanes] = a + b, a - number, number * b, a / b
        expected[4:7, lanes] = np.minimum(a, b), np.maximum(a, number), 0 * a
        expected[7, lanes] = fractions(number) * fractions(a) + fractions(b)
        assert every_operation(inputs, number, column, out) == (a[0] + a[2]) + (a[1] + a[3])
        assert_array_equal(out, expected)
