"""Reading the bytes of text one, eight or 64 at a time. No index is checked."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.intrinsics import loader

_load_word = loader("uint64")


@helper
def byte_at(data: Array, at: int) -> int:
    """The index is made unsigned, so that numba does not test it for counting from the end."""
    return int(np.int64(data[np.uint64(at)]))


@helper
def word_before(data: Array, end: int) -> np.uint64:
    """The eight bytes before `end`, the last in the highest bits. Any before `data` are zero."""
    if end >= 8:
        return np.uint64(_load_word(int(np.int64(data.ctypes.data)) + end - 8, 0))
    word, at = np.uint64(0), 0
    while at < end:
        word, at = word >> np.uint64(8) | np.uint64(byte_at(data, at)) << np.uint64(56), at + 1
    return word


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any) -> Any:
    return builder.gep(context.make_array(kind)(context, builder, array).data, [offset])


@intrinsic  # type: ignore[untyped-decorator]
def equal_mask(typing: Any, data: Any, start: Any, byte: Any) -> Any:
    """The mask whose bit i is set if data[start + i] == byte, for i below 64."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        vector = ir.VectorType(ir.IntType(8), 64)
        address = _address(context, builder, data, *arguments[:2])
        loaded = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
        one = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 64)(None))
        return builder.bitcast(builder.icmp_unsigned("==", loaded, wanted), ir.IntType(64))

    return types.int64(data, types.int64, types.uint8), generate


@intrinsic  # type: ignore[untyped-decorator]
def copy_bytes(typing: Any, target: Any, at: Any, data: Any, start: Any, size: Any) -> Any:
    """target[at : at + size] = data[start : start + size], without numba's checks."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        destination = _address(context, builder, target, *arguments[:2])
        source = _address(context, builder, data, *arguments[2:4])
        cgutils.raw_memcpy(builder, destination, source, arguments[4], 1)

    return types.void(target, types.int64, data, types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def count_bits(typing: Any, mask: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.ctpop(arguments[0])

    return types.int64(types.int64), generate


@helper
def between_quotes(quotes: int, quoted: int) -> int:
    """The mask of what lies in quotes, with the opening ones. `quoted` is −1 to start in them.

    See Langdale and Lemire, "Parsing gigabytes of JSON per second" (2019).
    """
    for shift in (1, 2, 4, 8, 16, 32):
        quotes ^= quotes << shift
    return quotes ^ quoted


@kernel
def count_byte(data: Array, byte: int) -> int:
    count, whole = 0, len(data) // 64 * 64
    for start in range(0, whole, 64):
        count += count_bits(equal_mask(data, start, byte))
    for at in range(whole, len(data)):
        count += data[at] == byte
    return count
