import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from streamreg.kernels import columns

LENGTHS = [0, 1, 1023, 1024, 1025]
NONE = np.empty(0)


def view_of(arrays, positions=None):
    kinds = [columns.TYPES.index(array.dtype) for array in arrays]
    table = [
        (array.ctypes.data, array.strides[0] // array.itemsize, kind, columns.reader_of(kind))
        for array, kind in zip(arrays, kinds, strict=True)
    ]
    if positions is None:
        return np.array(table), np.empty(0, np.int64), len(arrays[0])
    return np.array(table), positions, len(positions)


@pytest.fixture(params=["contiguous", "strided", "reversed", "chosen"])
def laid_out(request):
    """Makes a view of a column of each type, and the matrix that it stands for."""
    alive = []

    def make(count):
        rng = np.random.default_rng(count)
        stored = [rng.normal(50, 900, 3 * count).astype(kind) for kind in columns.TYPES]
        alive.append(stored)
        if request.param == "chosen":
            positions = rng.permutation(3 * count)[:count]
            return view_of(stored, positions), np.array(stored, float)[:, positions]
        step = {"contiguous": 1, "strided": 3, "reversed": -1}[request.param]
        arrays = [array[::step][:count] for array in stored]
        return view_of(arrays), np.array(arrays, float)

    return make


@pytest.mark.parametrize("count", LENGTHS)
def test_gather(laid_out, count):
    view, expected = laid_out(count)
    columns.gather(view, out := np.full(expected.shape, np.nan))
    assert_array_equal(out, expected)


def test_read_from_a_row_on_less_a_shift(laid_out):
    view, expected = laid_out(20)
    for column, values in enumerate(expected):
        out = np.zeros(9)
        columns.read(view, column, 13, 0.25, out[1:8])
        assert_array_equal(out, [0, *values[13:] - 0.25, 0])


@pytest.mark.parametrize("count", LENGTHS)
def test_deal(laid_out, count):
    view, expected = laid_out(count)
    order = np.random.default_rng(0).permutation(count).astype(np.uint32)
    starts = np.array([0, count // 3, count // 3, count])
    columns.deal(view, order, starts, out := np.full(expected.size, np.nan))
    hands = [expected[:, hand].ravel() for hand in np.split(order, starts[1:-1])]
    assert_array_equal(out, np.concatenate(hands))


@pytest.mark.parametrize("count", LENGTHS[1:])  # No rows have no mean.
@pytest.mark.parametrize("weighted", [False, True])
def test_describe(laid_out, count, weighted):
    view, values = laid_out(count)
    weights = np.random.default_rng(0).uniform(0.1, 2, count) if weighted else np.ones(count)
    found = columns.describe(view, weights if weighted else NONE, weights.sum())
    mean = np.average(values, axis=1, weights=weights)
    assert_allclose(found[:2], [mean, (values - mean[:, None]) ** 2 @ weights], 1e-11, 1e-10)
    assert_array_equal(found[2:], [values.min(1), values.max(1), (values % 1).any(1)])


def test_describe_survives_a_first_value_far_from_the_mean():
    values, weights = np.array([0.0, *[1e9 + 1, 1e9 - 1] * 600]), np.array([0.0, *[1] * 1200])
    found = columns.describe(view_of([values]), weights, 1200.0)
    assert_allclose(found[:2, 0], [1e9, 1200], rtol=1e-15)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("row", [0, 1023, 1024])
def test_describe_marks_a_value_that_is_not_finite(bad, row):
    values = np.ones((2, 1025))
    values[0, row] = bad
    assert_array_equal(columns.describe(view_of(values), NONE, 1025.0)[1], [np.nan, 0])
