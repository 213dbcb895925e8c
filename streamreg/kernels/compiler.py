"""How kernels are compiled: every flag is set here.

Full `fastmath` is never used, as it deletes NaN checks and compensated sums.
"""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numpy.typing import NDArray

if TYPE_CHECKING:
    Array = NDArray[Any]
else:  # msgspec needs a real class, to hand a model file's arrays to a hook.
    Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """numba's disk cache, with two changes."""

    sources = crc32(b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py")))))

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """A kernel inlines helpers from other files, so an edit to any must outdate it."""
        return super()._index_key(signature, codegen), self.sources

    def load_overload(self, signature: Any, context: Any) -> Any:
        """Loading needs only numba's runtime. Its whole compiler takes 0.3 s to import."""
        rtsys.initialize(context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(signature, context)


def _compile(function: Function, **flags: Any) -> Function:
    flags |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    dispatcher = numba.njit(function, **flags)
    with suppress(RuntimeError):  # If no folder is writable, each process compiles for itself.
        dispatcher._cache = _Cache(function)
    return cast(Function, dispatcher)


def kernel(function: Function) -> Function:
    """Compile with exact IEEE arithmetic."""
    return _compile(function)


def summing_kernel(function: Function) -> Function:
    """Compile with leave to reorder sums, which is what lets them use vector instructions."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def borrowing_kernel(function: Function) -> Function:
    """An exact kernel that makes no arrays, so neither it nor its helpers count references."""
    return _compile(function, _nrt=False)


def bound(compiled: Function, *examples: Any) -> Function:
    """A kernel for arguments of just these types. It skips looking at them, a third of a call."""
    dispatcher: Any = compiled
    return cast(Function, dispatcher.compile(tuple(map(numba.typeof, examples))))


def helper(function: Function) -> Function:
    """Compile a small exact function that only kernels call."""
    return cast(
        Function,
        numba.njit(
            function,
            error_model="numpy",
            fastmath=False,
            forceinline=True,
            no_cpython_wrapper=True,
            no_cfunc_wrapper=True,
        ),
    )


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Explains the pause, once, when a kernel is not in the disk cache."""

    said = False

    def on_start(self, started: Any) -> None:
        if not self.said and started.data["dispatcher"].__module__.startswith(__package__):
            self.said = True
            logging.getLogger("streamreg").info("Compiling kernels; later runs reuse them.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
