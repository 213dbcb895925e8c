"""A loss's formulas, compiled for arrays and for kernels that take a row at a time.

Each formula has its own copy of the short loops below, which inline it and so can use vector
instructions. The long kernels are compiled once for all losses, and call a formula by its address.
"""

from collections.abc import Callable
from functools import cached_property
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamreg.kernels.compiler import Array, Function, helper, kernel, summing_kernel

Triple = tuple[float, float, float]
RowFunction = Callable[[float, float, float], Triple]

_ARGUMENTS, _RESULT = (types.float64,) * 3, types.UniTuple(types.float64, 3)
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
        self.rows = kernel(self._copy(_rows))
        self.sum_first = summing_kernel(self._copy(_sum_first))
        self.sum_errors = summing_kernel(self._copy(_sum_errors))

    @cached_property
    def address(self) -> int:
        """For `call_formula`. It holds only in this process, so it must never be saved."""
        dispatcher: Any = kernel(self._copy(_row))
        dispatcher.compile(_ARGUMENTS)
        self._compiled = compiled = dispatcher.overloads[_ARGUMENTS]  # It owns the machine code.
        if compiled.signature.return_type != _RESULT:
            raise TypeError(f"{self._function.__qualname__} must return three floats.")
        return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))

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


def _call(typing_context: Any, address: Any, parameter: Any, score: Any, y: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        shape = context.call_conv.get_function_type(_RESULT, _ARGUMENTS)
        function = builder.inttoptr(arguments[0], ir.PointerType(shape))
        return context.call_conv.call_function(
            builder, function, _RESULT, _ARGUMENTS, arguments[1:]
        )[1]

    return _RESULT(types.int64, *_ARGUMENTS), emit


call_formula: Callable[[int, float, float, float], Triple] = intrinsic(_call)
"""In a kernel: the formula at an address, for (parameter, score, y)."""
