"""Machine operations that numba does not expose."""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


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


def _load(typing_context: Any, address: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], context.get_value_type(types.float64).as_pointer())
        return builder.load(builder.gep(pointer, [arguments[1]]))

    return types.float64(types.int64, types.int64), emit


fma: Callable[[float, float, float], float] = intrinsic(_fma)
"""a·b + c, rounded once."""

load: Callable[[int, int], float] = intrinsic(_load)
"""The float64 that lies `index` elements past `address`."""

smaller, larger = _extremum("llvm.minnum"), _extremum("llvm.maxnum")
"""min and max of finite numbers. Unlike Python's, a loop over these vectorizes."""
