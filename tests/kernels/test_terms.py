import numpy as np
import pytest
from numpy.testing import assert_allclose

from streamreg.kernels import terms
from streamreg.kernels.clusters import add_by_cluster
from streamreg.kernels.levels import MISSING, UNSEEN
from streamreg.terms.numbers import Numbers
from tests.kernels.designs import LENGTHS, NONE, Example
from tests.kernels.exact import assert_digits, fractions, value_of

pytestmark = pytest.mark.parametrize("rows", LENGTHS)


def test_expand_fills_the_last_tile(rows):
    example, start = Example(rows), rows // terms.TILE * terms.TILE
    for lead, by in [(NONE, 1), (example.weights, example.weights)]:
        tile = np.empty((example.width, terms.TILE))
        assert terms.expand(example.view, lead, example.basis, start, tile) == rows - start
        assert_allclose(tile[:, : rows - start], (example.matrices()[0] * by)[:, start:], 1e-15)


def test_expand_precisely(rows):
    example, start = Example(rows), max(0, rows - 9)
    tile = np.empty((2, example.width, terms.TILE))
    count = terms.expand_precisely(example.view, example.weights, example.basis, start, tile)
    assert count == rows - start
    root = value_of(tile[:, 0, :count])
    assert (abs(root**2 - fractions(example.weights[start:])) < 1e-30).all()
    assert_digits(tile[:, :, :count], example.matrices(fractions)[0][:, start:] * root, 30)


def test_predict_with_unseen_and_missing_levels(rows):
    example, unseen = Example(rows), np.array([0.5, -2, 7])
    example.codes[0, 3::7], example.codes[1, 5::11] = UNSEEN, MISSING
    dense, levels = example.matrices()
    beta = np.random.default_rng(0).normal(size=len(dense) + len(levels))
    expected = beta[: len(dense) - 1] @ dense[:-1] + beta[len(dense) :] @ levels
    expected[3::7] += 0.5 + 7 * dense[1, 3::7]
    expected[5::11] = np.nan
    found = terms.predict(example.view, example.codes, example.basis, example.blocks, beta, unseen)
    assert_allclose(found, expected, atol=1e-13)


def test_add_transposed(rows):
    example = Example(rows)
    matrix, vector = np.vstack(example.matrices()), example.weights
    total = np.ones(len(matrix))
    terms.add_transposed(example.view, example.codes, example.basis, example.blocks, vector, total)
    assert_allclose(total, 1 + matrix @ vector, 1e-12)


@pytest.mark.parametrize("count", [1, 3, 100])
def test_add_by_cluster(rows, count):
    example, rng = Example(rows, 5), np.random.default_rng(count)
    which, matrix = rng.integers(0, count, rows), np.vstack(example.matrices())
    matrix[example.width - 1] = 0  # The target has no coefficient.
    total = np.ones((count, len(matrix)))
    arguments = example.view, example.codes, example.basis, example.blocks, example.weights
    add_by_cluster(*arguments, which.astype(np.uint32), total)
    assert_allclose(total, 1 + ((which == np.c_[:count]) * example.weights) @ matrix.T, 1e-11)


@pytest.mark.parametrize("columns", [1, 2, 3, 4, 9])  # Every remainder of a group of four terms.
def test_plain_columns_are_read_in_place(rows, columns):
    rng, rows = np.random.default_rng(columns), 8 * rows
    values, shift = rng.normal(3, 1, (columns + 1, rows)), rng.normal(3, 1, columns + 1)
    basis = shift, np.zeros(columns + 2, np.int64), np.append(0, np.arange(columns + 1))
    codes, blocks = rng.integers(0, 2, (1, rows), np.int32), np.array([[0, 1, columns + 2]])
    dense = np.vstack([np.ones(rows), (values - shift[:, None])[:-1], np.zeros(rows)])
    matrix = np.vstack([dense, (codes == np.c_[:2]) * dense[1]])
    beta, numbers = rng.standard_normal(len(matrix)), Numbers.of(values)
    arguments = numbers.view, codes, basis, blocks
    scores = terms.predict(*arguments, beta, np.zeros(1))
    assert_allclose(scores, beta @ matrix, 0, 1e-13)
    total = np.zeros((2, len(matrix)))
    add_by_cluster(*arguments, scores, codes[0].view(np.uint32), total)
    assert_allclose(total, ((codes == np.c_[:2]) * scores) @ matrix.T, 0, 1e-9)
