"""Adding an outer product to a packed triangle, which BLAS calls `spr`."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from streamreg.kernels.compiler import Array, helper

Length = tuple[int, ...]
"""A tuple's length is part of its type, so it makes a vector's length known to the compiler."""


def _unrolled(typing_context: Any, flat: Any, at: Any, scale: Any, vector: Any, length: Any) -> Any:
    """The whole triangle as one long vector, which LLVM cuts into the machine's registers."""
    rows, columns = (side.tolist() for side in np.tril_indices(len(length)))
    double, index = ir.DoubleType(), ir.IntType(32)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        def data(position: int) -> Any:
            make = context.make_array(signature.args[position])
            return make(context, builder, arguments[position]).data

        def picked(lanes: Any, places: list[int]) -> Any:
            return builder.shuffle_vector(lanes, lanes, ir.VectorType(index, len(places))(places))

        if not rows:
            return
        plain = scaled = ir.VectorType(double, len(length))(None)
        for a in map(index, range(len(length))):
            value = builder.load(builder.gep(data(3), [a]))
            plain = builder.insert_element(plain, value, a)
            scaled = builder.insert_element(scaled, builder.fmul(arguments[2], value), a)
        products = builder.fmul(picked(scaled, rows), picked(plain, columns))
        triangle = builder.bitcast(builder.gep(data(0), [arguments[1]]), products.type.as_pointer())
        builder.store(builder.fadd(builder.load(triangle, align=8), products), triangle, align=8)

    return types.void(flat, types.int64, types.float64, vector, length), emit


_add_unrolled: Callable[[Array, int, float, Array, Length], None] = intrinsic(_unrolled)


@helper
def add_outer_product(flat: Array, at: int, scale: float, vector: Array, length: Length) -> None:
    """Add scale·v·vᵀ to the lower triangle that starts at `at`, and is stored row by row.

    `length` is as long as the vector, or else empty. The sums are the same either way.
    """
    if len(length):
        _add_unrolled(flat, at, scale, vector, length)
        return
    for a in range(len(vector)):
        scaled = scale * vector[a]
        for b in range(a + 1):
            flat[np.uint64(at + b)] += scaled * vector[b]
        at += a + 1
