"""Machine operations that numba does not expose."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import from_dtype, types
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


def _value_at(typing_context: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = context.make_array(array)(context, builder, arguments[0]).data
        return builder.load(builder.gep(first, [arguments[1]]), align=1)

    return array.dtype(array, types.int64), emit


value_at: Callable[[Array, int], float] = intrinsic(_value_at)
"""The value that lies so many elements past an array's first, or before it, whatever its length."""


def array_at(dtype: str) -> Callable[[Any, int], Array]:
    """A function of an address and a count: the array that lies there."""
    kind = types.Array(from_dtype(np.dtype(dtype)), 1, "C")

    def typed(typing_context: Any, address: Any, count: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            array = context.make_array(kind)(context, builder)
            data = builder.inttoptr(arguments[0], array.data.type)
            size = context.get_constant(types.intp, np.dtype(dtype).itemsize)
            context.populate_array(
                array, data=data, shape=[arguments[1]], strides=[size], itemsize=size, meminfo=None
            )
            return array._getvalue()

        return kind(types.int64, types.int64), emit

    compiled: Callable[[Any, int], Array] = intrinsic(typed)
    return compiled


floats_at = array_at("float64")


def _prefetch(typing_context: Any, address: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        pointer = builder.inttoptr(arguments[0], ir.IntType(8).as_pointer())
        reading, in_every_cache, as_data = map(ir.IntType(32), (0, 3, 1))
        shape = ir.FunctionType(ir.VoidType(), [pointer.type, *[ir.IntType(32)] * 3])
        function = builder.module.declare_intrinsic("llvm.prefetch", [pointer.type], shape)
        builder.call(function, [pointer, reading, in_every_cache, as_data])

    return types.void(types.int64), emit


prefetch_address: Callable[[int], None] = intrinsic(_prefetch)
"""Start to bring this memory into the cache. Any address is harmless."""


@helper
def prefetch(array: Array, index: int) -> None:
    prefetch_address(int(np.int64(array.ctypes.data)) + array.itemsize * index)


fma: Callable[[float, float, float], float] = intrinsic(_fma)
"""a·b + c, rounded once."""

smaller, larger = _extremum("llvm.minnum"), _extremum("llvm.maxnum")
"""min and max of finite numbers. Unlike Python's, a loop over these vectorizes."""
