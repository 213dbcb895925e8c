"""exp and log in plain arithmetic, to within two units in the last place.

The C library's are calls, which keep a loop over rows from using vector instructions. With them,
a logistic or Poisson pass spends most of its time there.
"""

import math

import numpy as np

from streamreg.kernels.compiler import helper
from streamreg.kernels.intrinsics import fma

_LN2, _LN2_LOW = math.log(2.0), 2.3190468138462996e-17  # ln 2 is their sum.
_ROUNDER = 1.5 * 2.0**52  # Adding this rounds to a whole number, which then fills the low bits.
_ROUNDER_BITS = np.float64(_ROUNDER).view(np.int64)
_ROOT_HALF_BITS = np.float64(math.sqrt(0.5)).view(np.int64)
_BIAS, _MANTISSA_BITS = 1023, 52
# Taylor's coefficients, the highest first: of eʳ, and of (atanh(s)/s − 1)/s² in s².
_EXP_SERIES = tuple(1.0 / math.factorial(k) for k in range(13, -1, -1))
_ATANH_SERIES = tuple(1.0 / k for k in range(21, 1, -2))


@helper
def _polynomial(coefficients: tuple[float, ...], x: float) -> float:
    total = 0.0
    for coefficient in coefficients:
        total = fma(total, x, coefficient)
    return total


@helper
def _rounded(x: float) -> float:
    return (x + _ROUNDER) - _ROUNDER


@helper
def _power_of_two(whole: float) -> float:
    bits = np.float64(whole + (_ROUNDER + _BIAS)).view(np.int64) << _MANTISSA_BITS
    return float(np.int64(bits).view(np.float64))


@helper
def exp(x: float) -> float:
    """2ᵏ·eʳ, with r within half of ln 2. Two factors of 2ᵏ let it overflow and underflow."""
    x = -750.0 if x < -750.0 else 750.0 if x > 750.0 else x
    k = _rounded(x * (1.0 / _LN2))
    r, half = fma(k, -_LN2_LOW, fma(k, -_LN2, x)), _rounded(0.5 * k)
    return _polynomial(_EXP_SERIES, r) * _power_of_two(half) * _power_of_two(k - half)


@helper
def log(x: float) -> float:
    """Of a positive, finite number: k·ln 2 + ln m, with m from √½ to √2. Zero gives −709."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - _ROOT_HALF_BITS) >> _MANTISSA_BITS
    k = float(np.int64(_ROUNDER_BITS + exponent).view(np.float64)) - _ROUNDER
    f = float(np.int64(bits - (exponent << _MANTISSA_BITS)).view(np.float64)) - 1.0
    s = f / (2.0 + f)  # ln m = 2·atanh(s), and 2s = f − s·f.
    return fma(k, _LN2, f - s * (f - 2.0 * s * s * _polynomial(_ATANH_SERIES, s * s)))


@helper
def log1p(x: float) -> float:
    """log(1 + x), corrected for the rounding of that sum."""
    whole = 1.0 + x
    return log(whole) + (x - (whole - 1.0)) / whole
