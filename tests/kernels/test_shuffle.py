import numpy as np
import pytest
from numpy.testing import assert_array_equal

from streamreg.kernels import shuffle

pytestmark = pytest.mark.parametrize("count", [0, 1, 63, 64, 65, 1000])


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


@pytest.mark.parametrize(("factors", "weighted"), [(0, False), (2, False), (2, True)])
def test_records_hold_their_rows(count, factors, weighted):
    rng = np.random.default_rng(count)
    numbers, (weights, keys) = (rng.integers(-(2**63), 2**63, (size, count)) for size in (3, 2))
    codes = rng.integers(-2, 2**31, (factors, count), np.int32)
    parts = [numbers, codes, weights if weighted else weights[:0], keys]
    words = np.vstack([numbers, codes, *[weights] * weighted, keys])
    first, second = (rng.permutation(count).astype(np.uint32) for _ in range(2))
    shuffle.pack(*parts, first, records := np.zeros((count, len(words)), np.int64))
    assert_array_equal(records, words.T[first])
    shuffle.unpack(records, second, *(found := [np.zeros_like(part) for part in parts]))
    for column, part in zip(found, parts, strict=True):
        assert_array_equal(column, part[..., first[second]] if part.size else part)
