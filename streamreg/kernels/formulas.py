"""A loss's formulas, compiled for arrays and for kernels that take a row at a time.

Each formula has its own copy of the short loops below, which inline it and so can use vector
instructions. The long kernels are compiled once for all losses, and call a formula by its address.
"""

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np
from numba import types

from streamreg.kernels.addresses import address_of, caller
from streamreg.kernels.compiler import Array, Function, helper, kernel, summing_kernel

Triple = tuple[float, float, float]
RowFunction = Callable[[float, float, float], Triple]

_ARGUMENTS, _RESULT = (types.float64,) * 3, types.UniTuple(types.float64, 3)
_BAND_ARGUMENTS = types.float64, types.float64[:, ::1], types.int64
_inlined: RowFunction  # In a copy of a loop, the formula that it was copied for.


def _row(parameter: float, score: float, y: float) -> Triple:
    return _inlined(parameter, score, y)  # noqa: F821


def _rows(parameter: float, score: Array, y: Array, weights: Array) -> Array:
    out = np.empty((3, len(y)))
    for i in range(len(y)):
        weight = weights[i] if len(weights) else 1.0
        a, b, c = _inlined(parameter, score[i], y[i])  # noqa: F821
        out[0, i], out[1, i], out[2, i] = weight * a, weight * b, weight * c
    return out


def _band(parameter: float, band: Array, count: int) -> float:
    scores, y, weights, slopes = band[0], band[1], band[2], band[3]
    total = 0.0
    for i in range(count):
        cost, slope, _ = _inlined(parameter, scores[i], y[i])  # noqa: F821
        total, slopes[i] = total + weights[i] * cost, weights[i] * slope
    return total


def _sum_first(parameter: float, score: Array, y: Array, weights: Array) -> float:
    total = 0.0
    for i in range(len(y)):
        weight = weights[i] if len(weights) else 1.0
        total += weight * _inlined(parameter, score[i], y[i])[0]  # noqa: F821
    return total


def _sum_errors(parameter: float, score: Array, y: Array, weights: Array) -> Triple:
    second = third = residual = 0.0
    for i in range(len(y)):
        weight = weights[i] if len(weights) else 1.0
        prediction, b, c = _inlined(parameter, score[i], y[i])  # noqa: F821
        second, third = second + weight * b, third + weight * c
        residual += weight * (y[i] - prediction)
    return second, third, residual


class Formula:
    """A decorator for a function of (parameter, score, y) that returns three floats.

    `rows` gives a row of weighted values for each of the three. The weighted sums are two loops,
    as each then compiles to only the part of the formula that it needs.
    """

    def __init__(self, function: RowFunction) -> None:
        self._function = function
        self._compiled: list[Any] = []  # They own the machine code at the addresses.
        self.rows = kernel(self._copy(_rows))
        self.sum_first = summing_kernel(self._copy(_sum_first))
        self.sum_errors = summing_kernel(self._copy(_sum_errors))

    @cached_property
    def address(self) -> int:
        """For `call_formula`. It holds only in this process, so it must never be saved."""
        return self._address_of(kernel(self._copy(_row)), _ARGUMENTS, _RESULT)

    @cached_property
    def band_address(self) -> int:
        """For `call_on_band`."""
        return self._address_of(summing_kernel(self._copy(_band)), _BAND_ARGUMENTS, types.float64)

    def _address_of(self, dispatcher: Any, arguments: Any, result: Any) -> int:
        self._compiled.append(dispatcher)
        return address_of(dispatcher, arguments, result)

    def _copy(self, loop: Function) -> Function:
        """The copy is filed under the formula's name and file, so an edit there outdates it.

        It takes the formula's module too, as numba can confuse cached kernels of one full name.
        """
        code = loop.__code__.replace(
            co_filename=self._function.__code__.co_filename,
            co_qualname=f"{self._function.__qualname__}.{loop.__name__}",
        )
        own = {"_inlined": helper(self._function), "__name__": self._function.__module__}
        copy: Any = FunctionType(code, globals() | own)
        return copy  # type: ignore[no-any-return]


call_formula: Callable[[int, float, float, float], Triple] = caller(_ARGUMENTS, _RESULT)
"""In a kernel: the formula at an address, for (parameter, score, y)."""

call_on_band: Callable[[int, float, Array, int], float] = caller(_BAND_ARGUMENTS, types.float64)
"""In a kernel: the summed cost at an address, for (parameter, band, count).

The band's rows are scores, targets and weights, and a fourth that is given the weighted slopes.
"""
