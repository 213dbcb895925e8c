import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamreg.kernels import shuffle
from streamreg.terms.numbers import Numbers

pytestmark = pytest.mark.parametrize("count", [0, 1, 127, 128, 129, 1000])


@pytest.mark.parametrize("bits", [1, 7, 12])
def test_sorting_is_stable(count, bits):
    rng = np.random.default_rng(count)
    values = np.append(rng.integers(0, 2**64, 300, np.uint64), np.array([0, 2**64 - 1], np.uint64))
    hashes = rng.choice(values, count)
    buckets = (hashes >> np.uint64(64 - bits)).astype(np.int64)
    order, starts = shuffle.order_by_top_bits(hashes, bits)
    assert_array_equal(order, np.argsort(buckets, kind="stable"))
    assert_array_equal(starts, [0, *np.bincount(buckets, minlength=2**bits).cumsum()])
    shuffle.finish_sorting(hashes, order)
    assert_array_equal(order, np.argsort(hashes, kind="stable"))


@pytest.mark.parametrize(("factors", "weighted"), [(0, False), (2, False), (3, True)])
def test_records_hold_their_rows(count, factors, weighted):
    rng = np.random.default_rng(count)
    numbers, weights = rng.normal(size=(3, count)), rng.random(count * weighted)
    codes = rng.integers(-2, 2**31, (factors, count), np.int32)
    keys = rng.integers(0, 2**64, count, np.uint64)
    first = rng.permutation(count).astype(np.uint32)
    records = np.empty((count, 3 + weighted + (factors + 1) // 2 + 1))
    extras = weights.reshape(int(weighted), count)
    shuffle.pack((columns := Numbers.of(numbers)).view, extras, codes, keys, first, records)
    assert_array_equal(Numbers.of_records(records, 3).matrix, columns.matrix[:, first])
    assert_array_equal(records.view(np.uint64)[:, -1], keys[first])
    if weighted:
        assert_array_equal(records[:, 3], weights[first])
    found = np.zeros_like(codes)
    shuffle.unpack_codes(records.view(np.int32), 2 * (3 + weighted), found)
    assert_array_equal(found, codes[:, first])
