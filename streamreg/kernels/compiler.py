"""How kernels are compiled: every flag is set here.

Full `fastmath` is never used, as it deletes NaN checks and compensated sums.
"""

import gc
import logging
import pickle
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar, cast
from zlib import crc32

import numba
import numpy as np
from llvmlite import binding as llvm
from numba.core import event
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.runtime import rtsys
from numpy.typing import NDArray

if TYPE_CHECKING:
    Array = NDArray[Any]
else:  # msgspec needs a real class, to hand a model file's arrays to a hook.
    Array = np.ndarray
Function = TypeVar("Function", bound=Callable[..., Any])

# A kernel inlines helpers from other files, so an edit to any of these must outdate it.
_SOURCE_FILES = [
    path
    for folder in ("kernels", "families")
    for path in sorted((Path(__file__).parents[1] / folder).rglob("*.py"))
]
_SOURCES = crc32(b"".join(map(Path.read_bytes, _SOURCE_FILES)))
_PYTHON_WRAPPER, _C_WRAPPER = "_ZN7cpython", "cfunc."  # How numba begins their names.
# `_Compiler` changes private steps of numba's, so any other version compiles in its own way.
_TESTED_NUMBA = (0, 68)


class _Cache:
    """numba's disk cache, with a wider key, a checksum and quicker loading.

    It uses numba's private classes. Any failure, whether they have changed or a file is damaged,
    only means that the kernel is compiled again.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _base(self) -> Any:
        """Made on first use: it tries writing to its folder, and a command uses few kernels."""
        from numba.core.caching import FunctionCache

        return FunctionCache(self._function)

    def load_overload(self, *arguments: Any, **options: Any) -> Any:
        with suppress(Exception):
            return self._load(*arguments, **options)
        with suppress(Exception):
            self._base.flush()  # Nothing could be saved into a damaged index.
        return None

    def save_overload(self, *arguments: Any, **options: Any) -> None:
        with suppress(Exception):
            self._save(*arguments, **options)

    def _load(self, signature: Any, context: Any) -> Any:
        saved = self._base._cache_file.load(self._key(signature, context.codegen()))
        if saved is None or saved[0] != _checksum(signature, saved[1]):
            return None
        rtsys.initialize(context)  # numba would import its whole compiler, which takes 0.3 s.
        return self._base._impl.rebuild(context, pickle.loads(saved[1]))

    def _save(self, signature: Any, compiled: Any) -> None:
        from numba.core.serialize import dumps

        if self._base._impl.check_cachable(compiled):
            self._base._impl.locator.ensure_cache_path()
            content = dumps(self._base._impl.reduce(compiled))
            saved = _checksum(signature, content), content
            self._base._cache_file.save(self._key(signature, compiled.codegen), saved)

    def _key(self, signature: Any, codegen: Any) -> Any:
        return self._base._index_key(signature, codegen), _SOURCES, numba.config.BOUNDSCHECK


def _checksum(signature: Any, content: bytes) -> int:
    """It covers the key too, as two processes may give one file's name to different entries."""
    return crc32(content, crc32(str(signature).encode(), _SOURCES))


class _Library(JITCodeLibrary):  # type: ignore[misc]
    """One function's LLVM code, compiled without the steps of numba's that gain nothing."""

    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        """Declarations need none of this, and wrappers are optimized with the final module."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not (
                function.is_declaration or function.name.startswith((_PYTHON_WRAPPER, _C_WRAPPER))
            ):
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _optimize_final_module(self) -> None:
        """Only what Python calls needs machine code: a kernel links in a copy of each helper."""
        module = self._final_module
        if any(function.name.startswith(_PYTHON_WRAPPER) for function in module.functions):
            super()._optimize_final_module()
            return
        for function in module.functions:
            if not function.is_declaration and function.linkage == llvm.Linkage.external:
                function.linkage = "linkonce_odr"  # Several helpers may bring the same one.
        # numba writes to the variable that points to the function's environment, so that is kept.
        kept = (str(each) for each in module.global_variables if "NumbaEnv" in each.name)
        self._shared_module, self._final_module = module, llvm.parse_assembly("\n".join(kept))


class _Compiler(Compiler):  # type: ignore[misc]
    """Compiles a kernel and all that it calls, numba's own functions too, into `_Library`s."""

    def compile_extra(self, function: Callable[..., Any]) -> Any:
        rtsys.initialize(self.state.targetctx)  # numba's runtime has no wrapper, yet must run.
        codegen = self.state.targetctx.codegen()
        with ExitStack() as undo:
            undo.callback(setattr, codegen, "_library_class", codegen._library_class)
            codegen._library_class = _Library
            if gc.isenabled():  # Searching for cycles would be a tenth of the time.
                undo.callback(gc.enable)
                gc.disable()
            return super().compile_extra(function)


def _compile(function: Function, **flags: Any) -> Function:
    flags |= {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    pipeline = _Compiler if numba.version_info.short == _TESTED_NUMBA else Compiler
    dispatcher = numba.njit(function, pipeline_class=pipeline, **flags)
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
        if not self.said and started.data["dispatcher"].__module__.startswith("streamreg."):
            self.said = True
            logging.getLogger("streamreg").info("Compiling kernels; later runs reuse them.")

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
