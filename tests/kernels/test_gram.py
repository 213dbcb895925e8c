import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamreg.kernels import gram
from streamreg.kernels.products import sum_products
from tests.kernels.designs import LENGTHS, NONE, Example
from tests.kernels.exact import assert_digits, fractions, value_of


@pytest.mark.parametrize("rows", LENGTHS)
@pytest.mark.parametrize("columns", [2, 3, 4, 5])  # Every remainder of the blocks and the lanes.
@pytest.mark.parametrize("weighted", [False, True])
def test_sums_in_float64(rows, columns, weighted):
    example = Example(rows, columns)
    lead, weights = (np.sqrt(example.weights), example.weights) if weighted else (NONE, 1)
    dense, levels = example.matrices()
    total, _ = sum_products(example.view, lead, example.basis)
    by_level = np.empty((2, len(levels), len(dense)))
    gram.sum_by_level(example.view, lead, example.basis, example.codes, example.blocks, by_level)
    assert_allclose(total.sum(0), (dense * weights) @ dense.T, 1e-13, 1e-11)
    assert_allclose(by_level.sum(0), (levels * weights) @ dense.T, 1e-13, 1e-11)


@pytest.mark.parametrize("rows", LENGTHS)
def test_sums_in_double_double(rows):
    example = Example(rows)
    weights = example.weights if rows % 2 else NONE
    dense, levels = example.matrices(fractions)
    weighted = dense * fractions(weights) if len(weights) else dense
    total, by_level = np.zeros((2, len(dense), len(dense))), np.zeros((2, len(levels), len(dense)))
    arguments = example.view, weights, example.basis
    gram.add_products_precisely(*arguments, total)
    gram.sum_by_level_precisely(*arguments, example.codes, example.blocks, by_level)
    assert_digits(total, dense @ weighted.T, 28)
    assert_digits(by_level, levels @ weighted.T, 28)


@pytest.mark.parametrize("rows", [0, 1, 57])
@pytest.mark.parametrize("columns", [[], [1], [0, 1]])
@pytest.mark.parametrize("weighted", [False, True])
def test_add_cross_sums(rows, columns, weighted):
    example, total = Example(rows), np.zeros((2, 3, 2))
    dense, levels = example.matrices(fractions)
    values = dense[0] * fractions(example.weights) if weighted else dense[0]
    for column in columns:
        values = values * dense[1 + column]
    weights, chosen = example.weights if weighted else NONE, np.array(columns, np.int64)
    gram.add_cross_sums(example.view, weights, example.shift, chosen, *example.codes, total)
    assert_digits(total, (levels[:3] * values) @ levels[3:5].T, 29)


def test_add_sums_loses_nothing():
    total, sums = np.array([np.ones((3, 3)), np.zeros((3, 3))]), 1e-20 * np.arange(9).reshape(3, 3)
    gram.add_sums(total, sums)
    assert (value_of(total) == 1 + fractions(sums)).all()
