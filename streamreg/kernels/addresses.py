"""Calling one kernel from another by its address.

An ordinary call copies the callee into each caller, to be compiled again there. A call by address
copies nothing, and can choose its callee at run time.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic


def address_of(dispatcher: Any, arguments: Any, result: Any) -> int:
    """Where a kernel's code for these types lies. That holds in this process, while it lives."""
    dispatcher.compile(arguments)
    compiled = dispatcher.overloads[arguments]
    if compiled.signature.return_type != result:
        raise TypeError(f"{dispatcher.__qualname__} must return {result}.")
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))


def caller(kinds: Any, result: Any) -> Any:
    """For use in kernels: a function of an address, and of three arguments for the code there."""

    def typed(typing_context: Any, address: Any, first: Any, second: Any, third: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            shape = context.call_conv.get_function_type(result, kinds)
            callee = builder.inttoptr(arguments[0], ir.PointerType(shape))
            return context.call_conv.call_function(builder, callee, result, kinds, arguments[1:])[1]

        return result(types.int64, *kinds), emit

    return intrinsic(typed)
