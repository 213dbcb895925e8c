import operator

import numpy as np
import pytest

from streamreg.kernels import double
from streamreg.kernels.compiler import kernel
from tests.kernels.exact import assert_digits, fractions, value_of

WIDTHS = [0, 1, 7, 8, 9]


def pairs(*shape, seed=0):
    rng = np.random.default_rng(seed)
    high = rng.normal(size=shape)
    return np.array([high, high * rng.uniform(-1, 1, shape) * 2.0**-54])


@kernel
def arithmetic(a, a_low, b, b_low):
    both = a, a_low, b, b_low
    exact = double.two_sum(a, b), double.square_root(abs(a))
    return exact, (double.add(*both), double.multiply(*both), double.divide(*both))


def test_arithmetic_has_thirty_digits():
    scales = 2.0 ** np.random.default_rng(0).integers(-70, 70, 200)
    for a, b in zip(pairs(200).T, (pairs(200, seed=1) * scales).T, strict=True):
        (total, root), results = arithmetic(*a, *b)
        assert value_of(total) == value_of((a[0], b[0]))
        assert abs(value_of(root) ** 2 / fractions(abs(a[0])) - 1) < 1e-30
        operations = operator.add, operator.mul, operator.truediv
        for result, operation in zip(results, operations, strict=True):
            assert_digits(result, operation(value_of(a), value_of(b)), 30)
    assert arithmetic(0.0, 0.0, 1.0, 0.0)[0][1] == (0, 0)


@pytest.mark.parametrize("count", [0, 1, 31, 32, 33, 256])
def test_dot(count):
    a, b = pairs(256), pairs(256, seed=1)
    bound = np.abs(a[0] * b[0])[:count].sum()
    found = value_of(double.dot(*a, *b, count, bound))
    assert abs(found - sum(value_of(a[:, :count]) * value_of(b[:, :count]))) <= 1e-29 * bound


@pytest.mark.parametrize("width", WIDTHS)
def test_add_matrix_into_a_corner(width):
    total, other, by = pairs(10, 10), pairs(3, width, seed=1), pairs(seed=2)
    expected = value_of(total)
    expected[:3, :width] += value_of(by) * value_of(other)
    double.add_matrix(total, other, *by)
    assert_digits(total, expected, 30)


@pytest.mark.parametrize("width", WIDTHS)
def test_shears_take_their_steps_in_turn(width):
    rows, factor = pairs(3, width), pairs(4, seed=1)
    target, source = np.array([1, 2, 0, 1]), np.array([0, 1, 2, 2])
    expected, columns = value_of(rows), rows.transpose(0, 2, 1).copy()
    for to, origin, by in zip(target, source, value_of(factor), strict=True):
        expected[to] += by * expected[origin]
    double.shear(rows, target, source, factor)
    double.shear_columns(columns, target, source, factor)
    assert_digits(rows, expected, 30)
    assert_digits(columns, expected.T, 30)


@pytest.mark.parametrize("width", WIDTHS)
def test_apply_symmetric(width):
    matrix, vector, product = pairs(width, width), pairs(width, seed=1), pairs(width, seed=2)
    matrix = np.triu(matrix) + np.triu(matrix, 1).transpose(0, 2, 1)
    vector[:, 2:3] = 0
    expected = value_of(product) + value_of(matrix) @ value_of(vector)
    found = double.apply_symmetric(matrix, vector, product)
    assert_digits(product, expected, 30)
    assert found == float(value_of(vector) @ expected)
