"""Many small reads of files. In Python each would wait to get the GIL back."""

from numba import types

from streamreg.kernels.compiler import Array, kernel

_pread = types.ExternalFunction(
    "pread", types.int64(types.intc, types.uintp, types.uintp, types.int64)
)


@kernel
def read_spans(files: Array, starts: Array, sizes: Array, out: Array) -> bool:
    """Fill `out` with these parts of files, given by descriptor. Returns whether all came whole.

    It needs POSIX.
    """
    filled = 0
    for i in range(len(files)):
        if _pread(files[i], out[filled:].ctypes.data, sizes[i], starts[i]) != sizes[i]:
            return False
        filled += sizes[i]
    return True
