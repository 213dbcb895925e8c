import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamreg.terms.numbers import Numbers

NONE = np.empty(0)


def linear_basis(shift):
    return shift, np.zeros(len(shift) + 1, np.int64), np.append(0, np.arange(len(shift)))


def columns_of(rows, rng):
    """Of every type, strided and not: fractions, whole floats, a constant, and a drifting mean."""
    x = rng.normal(5, 2, (rows, 2))
    whole, drift = np.round(10 * x[:, 1]), 1e9 + np.arange(rows)
    typed = [whole.astype(dtype) for dtype in ("int32", "int64", "float32")]
    return [x[:, 0], x[:, 1].copy(), *typed, whole, np.full(rows, 0.1), drift]


@pytest.mark.parametrize("rows", [1, 3, 272, 1001, 4500])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("chosen", [False, True])
def test_products_and_statistics_match_numpy(rows, weighted, chosen):
    rng = np.random.default_rng(rows)
    columns = columns_of(2 * rows, rng)
    positions = np.sort(rng.permutation(2 * rows)[:rows]) if chosen else np.arange(rows)
    numbers = Numbers.of_columns(columns, 2 * rows if chosen else rows)
    numbers = numbers.at(positions) if chosen else numbers
    x, w = np.array(columns)[:, positions], rng.uniform(0.5, 2, rows) if weighted else np.ones(rows)
    weights, shift = w if weighted else NONE, np.array([5, 4, 50, 50, 0, 40, 0.1, 0])

    products = numbers.products(weights, linear_basis(shift))
    terms = np.vstack([np.ones(rows), x - shift[:, None]])
    assert_allclose(products.sum(axis=0), (terms * w) @ terms.T, 1e-11)
    assert numbers.is_described(weights)
    mean, squares, low, high, fractional = numbers.describe(weights)
    assert_allclose(mean, np.average(x, axis=1, weights=w), 1e-13)
    moved = x - x[:, :1]
    expected = (moved - np.average(moved, axis=1, weights=w)[:, None]) ** 2 @ w
    assert_allclose(squares, expected, 1e-12, 1e-25)
    assert_array_equal([low, high], [x.min(axis=1), x.max(axis=1)])
    assert fractional.tolist() == [1, 1, 0, 0, 0, 0, 1, 0]


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 300, 1000])
def test_a_value_that_is_not_finite_shows_in_its_own_column_only(value, row):
    x = np.random.default_rng(0).standard_normal((4, 1001))
    x[2, row], weights = value, np.where(np.arange(1001) == row, 0.0, 1.0)
    (numbers := Numbers.of(x)).products(weights, linear_basis(np.zeros(4)))
    assert np.isfinite(numbers.describe(weights)[1]).tolist() == [True, True, False, True]
