"""Exact arithmetic on arrays, by which the double-double kernels are judged."""

from fractions import Fraction

import numpy as np

fractions = np.vectorize(Fraction, otypes=[object])


def value_of(pairs):
    """The numbers that double-double pairs stand for."""
    return fractions(pairs[0]) + fractions(pairs[1])


def assert_digits(pairs, expected, digits):
    """The error is judged against the largest expected value."""
    error = np.max(np.abs(value_of(pairs) - expected), initial=0)
    assert error <= Fraction(1, 10**digits) * np.max(np.abs(expected), initial=0)
