"""Machine operations that numba does not expose."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import carray, from_dtype, types
from numba.extending import intrinsic

from streamreg.kernels.compiler import Array, helper


def _fma(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fma(*arguments)

    return types.float64(types.float64, types.float64, types.float64), emit


def _extremum(name: str) -> Callable[[float, float], float]:
    def typed(typing_context: Any, a: Any, b: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            double = arguments[0].type
            shape = ir.FunctionType(double, [double, double])
            function = builder.module.declare_intrinsic(name, [double], shape)
            return builder.call(function, arguments, fastmath=("nnan", "nsz"))

        return types.float64(types.float64, types.float64), emit

    compiled: Callable[[float, float], float] = intrinsic(typed)
    return compiled


def loader(dtype: str) -> Callable[[int, int], float]:
    """A function of an address and an index: the value that lies so many elements past it."""
    element = from_dtype(np.dtype(dtype))

    def typed(typing_context: Any, address: Any, index: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            pointer = builder.inttoptr(arguments[0], context.get_value_type(element).as_pointer())
            return builder.load(builder.gep(pointer, [arguments[1]]), align=1)

        return element(types.int64, types.int64), emit

    compiled: Callable[[int, int], float] = intrinsic(typed)
    return compiled


def _pointer(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], ir.DoubleType().as_pointer())

    return types.CPointer(types.float64)(types.int64), emit


_float_pointer = intrinsic(_pointer)


@helper
def floats_at(address: int, count: int) -> Array:
    values: Array = carray(_float_pointer(address), count)
    return values


fma: Callable[[float, float, float], float] = intrinsic(_fma)
"""a·b + c, rounded once."""

smaller, larger = _extremum("llvm.minnum"), _extremum("llvm.maxnum")
"""min and max of finite numbers. Unlike Python's, a loop over these vectorizes."""
