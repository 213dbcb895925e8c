"""Python's float is correctly rounded, so the kernel must give its very bits, or else give up."""

import random
import re
from decimal import Decimal, localcontext

import numpy as np
import pytest

from streamreg.kernels.decimals import BAND, END, START, WORKSPACE_SIZE, read_decimals


def read(words, point="."):
    values, work = np.empty(len(words)), np.empty(WORKSPACE_SIZE, np.int64)
    for first in range(0, len(words), BAND):
        band = [word.encode() for word in words[first : first + BAND]]
        sizes = np.array([len(word) for word in band])
        work[END : END + len(band)] = ends = np.cumsum(sizes + 1) - 1
        work[START : START + len(band)] = ends - sizes
        data = np.frombuffer(b"\n".join([*band, b""]), np.uint8)
        read_decimals(data, ord(point), work, values[first : first + BAND])
    return values


def bits(numbers):
    return np.asarray(numbers, np.float64).view(np.int64).tolist()


@pytest.mark.parametrize("spelling", ["{!r}", "{:.6f}", "{:+.0f}", "{:.18e}", "{:.3E}", "{:.19g}"])
def test_numbers_as_programs_write_them(spelling):
    rng = np.random.default_rng(0)
    numbers = rng.normal(size=20_000) * 10.0 ** rng.integers(-30, 14, 20_000)
    words = [spelling.format(number) for number in numbers.tolist()]
    assert bits(read(words)) == bits([*map(float, words)])


def test_numbers_at_and_beside_halfway_are_right_or_given_up():
    rng, words = np.random.default_rng(1), []
    with localcontext(prec=200):
        for low in rng.uniform(1, 10, 5000) * 10.0 ** rng.integers(-20, 22, 5000):
            halfway = (Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2
            words += [f"{halfway:.{digits}e}" for digits in (16, 18, 22)]
    values = read(words)
    known = ~np.isnan(values)
    assert bits(values[known]) == bits(np.array([*map(float, words)])[known])
    assert 0.8 < known.mean() < 1


def test_whole_numbers_halfway_between_floats_go_to_the_even_one():
    words = [str(2**power + 2 ** (power - 53) * odd) for power in range(53, 79) for odd in (1, 3)]
    assert bits(read(words)) == bits([*map(float, words)])


def test_exactly_the_plain_words_are_read():
    rng = random.Random(2)
    letters, weights = "0123456789.-+eE,/:x é", [6] * 10 + [5, 3, 1, 3] + [1] * 7
    words = ["".join(rng.choices(letters, weights, k=rng.randrange(12))) for _ in range(30_000)]
    plain = re.compile(r"[-+]?(?=\.?\d)\d*\.?(\d*)(?:[eE]([-+]?\d{1,3}))?")
    expected = [
        float(word) if found and abs(int(found[2] or 0) - len(found[1])) <= 64 else np.nan
        for word, found in zip(words, map(plain.fullmatch, words), strict=True)
    ]
    values = read(words)
    given_up = np.isnan(values) & ~np.isnan(expected)
    assert all("e" in word.lower() for word in np.array(words)[given_up])  # As 1e23, a tie.
    assert given_up.sum() < 10 < 10_000 < np.isfinite(values).sum()
    np.testing.assert_array_equal(values[~given_up], np.array(expected)[~given_up])


def test_limits_and_the_decimal_comma():
    assert np.isnan(read(["1" * 25, "1e65", "1e-65", "1e0001", "inf", "nan", "1,5"])).all()
    assert bits(read(["-0", "1" * 24, "5.", ".5"])) == bits([-0.0, float("1" * 24), 5, 0.5])
    np.testing.assert_array_equal(read(["1,5", "1.5", "-2,5e1"], ","), [1.5, np.nan, -25])
