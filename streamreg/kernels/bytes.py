"""Reading the bytes of text one, eight or 64 at a time. No index is checked."""

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from streamreg.kernels.compiler import Array, helper, kernel
from streamreg.kernels.intrinsics import loader

SPARE_BYTES = 16

_load_word = loader("uint64")


def in_each_byte(byte: int) -> np.uint64:
    return np.uint64(byte * 0x0101010101010101)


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


def _mask_of(comparison: str) -> Callable[[Array, int, int], int]:
    def typed(typing: Any, data: Any, start: Any, byte: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
            vector = ir.VectorType(ir.IntType(8), 64)
            address = _address(context, builder, data, *arguments[:2])
            loaded = builder.load(builder.bitcast(address, vector.as_pointer()), align=1)
            one = builder.insert_element(vector(None), arguments[2], ir.IntType(32)(0))
            each = builder.shuffle_vector(one, one, ir.VectorType(ir.IntType(32), 64)(None))
            return builder.bitcast(builder.icmp_unsigned(comparison, loaded, each), ir.IntType(64))

        return types.int64(data, types.int64, types.uint8), generate

    compiled: Callable[[Array, int, int], int] = intrinsic(typed)
    return compiled


equal_mask = _mask_of("==")
"""Of `data`, `start` and `byte`: bit i is set if data[start + i] == byte, for i below 64."""

at_most_mask = _mask_of("<=")


@intrinsic  # type: ignore[untyped-decorator]
def _copy(typing: Any, target: Any, at: Any, data: Any, start: Any, size: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        destination = _address(context, builder, target, *arguments[:2])
        source = _address(context, builder, data, *arguments[2:4])
        cgutils.raw_memcpy(builder, destination, source, arguments[4], 1)

    return types.void(target, types.int64, data, types.int64, types.int64), generate


@helper
def copy_short(target: Array, at: int, data: Array, start: int, end: int) -> None:
    """Copy data[start:end] to target[at:]. A short text brings up to `SPARE_BYTES` more with it.

    A copy of a fixed size is one instruction, where any other is a call.
    """
    if end - start <= SPARE_BYTES and start + SPARE_BYTES <= len(data):
        _copy(target, at, data, start, SPARE_BYTES)
    else:
        _copy(target, at, data, start, end - start)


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
