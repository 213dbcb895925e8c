"""Four float64 values in one register, with the usual arithmetic.

On a short loop, such as one over a record's terms, the compiler's own vectorizing spends more on
overlap checks and remainders than on the work. These have neither, and fix the order of every sum.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from streamreg.kernels.compiler import Array, helper

LANES = 4
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


class _Lanes(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, _VECTOR))


def _of_lanes(builder: Any, numbers: Any) -> Any:
    vector = _VECTOR(None)
    for lane, number in enumerate(numbers):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _vector(builder: Any, value: Any) -> Any:
    """A number stands for four of itself."""
    return value if value.type == _VECTOR else _of_lanes(builder, [value] * LANES)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """The arguments begin with an array and an index for each of its axes."""
    kind = signature.args[0]
    array = context.make_array(kind)(context, builder, arguments[0])
    first = cgutils.get_item_pointer(context, builder, kind, array, arguments[1 : 1 + kind.ndim])
    return builder.bitcast(first, _VECTOR.as_pointer())


def _load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.load(_address(context, builder, signature, arguments), align=8)


def _get(typing_context: Any, matrix: Any, row: Any, column: Any) -> Any:
    return _LANES(matrix, types.intp, types.intp), _load


def _get_from(typing_context: Any, vector: Any, start: Any) -> Any:
    return _LANES(vector, types.intp), _load


def _put(typing_context: Any, matrix: Any, row: Any, column: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        builder.store(arguments[3], _address(context, builder, signature, arguments), align=8)

    return types.void(matrix, types.intp, types.intp, _LANES), emit


def _split(typing_context: Any, value: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        values = [builder.extract_element(*arguments, ir.IntType(32)(i)) for i in range(LANES)]
        return context.make_tuple(builder, signature.return_type, values)

    return types.UniTuple(types.float64, LANES)(_LANES), emit


def _join(typing_context: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _of_lanes(builder, arguments)

    return _LANES(*[types.float64] * LANES), emit


def _fused(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.fma.v{LANES}f64")
        return builder.call(function, [_vector(builder, value) for value in arguments])

    return _LANES(_LANES if a == _LANES else types.float64, _LANES, _LANES), emit


def _zeros(typing_context: Any) -> Any:
    return _LANES(), lambda *ignored: _VECTOR(None)


def _define(function: Callable[..., Any], instruction: Callable[[Any, Any, Any], Any]) -> None:
    """Make a function of two numbers work lane by lane."""

    def result_type(a: Any, b: Any) -> Any:
        return _LANES if _LANES in (a, b) else None

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        operands = [
            value if kind == _LANES else context.cast(builder, value, kind, types.float64)
            for kind, value in zip(signature.args, arguments, strict=True)
        ]
        return instruction(builder, *(_vector(builder, value) for value in operands))

    # An `overload` would be shorter, but each use of one is a function to compile.
    type_callable(function)(lambda typing_context: result_type)
    for kinds in ((_Lanes, _Lanes), (_Lanes, types.Number), (types.Number, _Lanes)):
        lower_builtin(function, *kinds)(emit)


def _extremum(name: str) -> Callable[[Any, Any, Any], Any]:
    """The min or max of finite numbers. An `if` would become a masked store, which is slow."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 2)
        function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{LANES}f64")
        return builder.call(function, [a, b], fastmath=("nnan", "nsz"))

    return emit


def least(a: Any, b: Any) -> Any:
    return min(a, b)


def greatest(a: Any, b: Any) -> Any:
    return max(a, b)


_define(operator.add, ir.IRBuilder.fadd)
_define(operator.sub, ir.IRBuilder.fsub)
_define(operator.mul, ir.IRBuilder.fmul)
_define(operator.truediv, ir.IRBuilder.fdiv)
_define(least, _extremum("minnum"))
_define(greatest, _extremum("maxnum"))

get: Callable[[Array, int, int], Any] = intrinsic(_get)
"""matrix[row, column : column + LANES], unchecked."""

get_from: Callable[[Array, int], Any] = intrinsic(_get_from)
"""vector[start : start + LANES], unchecked."""

put: Callable[[Array, int, int, Any], None] = intrinsic(_put)
split: Callable[[Any], tuple[float, ...]] = intrinsic(_split)
join: Callable[[float, float, float, float], Any] = intrinsic(_join)
zeros: Callable[[], Any] = intrinsic(_zeros)

fused: Callable[[Any, Any, Any], Any] = intrinsic(_fused)
"""a·b + c, rounded once."""


@helper
def total(value: Any) -> float:
    a, b, c, d = split(value)
    return (a + c) + (b + d)
