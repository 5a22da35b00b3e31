"""The decorators that compile kernels with numba, through a disk cache that cannot go stale.

All that this project takes from numba beyond its public interface is in this package. Look here first when
numba changes.
"""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
from numba import types
from numba.core.registry import cpu_target
from numba.core.runtime import rtsys
from numba.cpython.unsafe import numbers
from numba.cpython.unsafe import tuple as tuples

from wfo_dist.jit.disk_cache import DiskCache, cache_root, cache_roots, compiling
from wfo_dist.jit.libraries import kernel_libraries
from wfo_dist.jit.sources import kernel_folder
from wfo_dist.locks import locked

Function = TypeVar("Function", bound=Callable[..., Any])

# For kernels: single instructions, and a tuple with one item replaced, which stays in registers.
leading_zeros, trailing_zeros = numbers.leading_zeros, numbers.trailing_zeros
tuple_setitem = tuples.tuple_setitem

# NumPy's error model drops the zero-division checks that stop loops from vectorising.
_OPTIONS = {"error_model": "numpy", "nogil": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls. Arithmetic stays in the order written."""
    return _cached(function)


def summing_kernel(function: Function) -> Function:
    """As `kernel`, but sums may be reordered to vectorise: the last bits depend on the CPU."""
    return _cached(function, fastmath={"reassoc", "contract"})


def lean_kernel(function: Function) -> Function:
    """As `kernel`, but it cannot allocate, and so counts no references when it passes arrays to helpers."""
    return _cached(function, _nrt=False)


def inline(function: Function) -> Function:
    """Compile a helper that only kernels call, into each of its callers."""
    options = {"forceinline": True, "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    helper = numba.njit(function, **options, **_OPTIONS)
    if not numba.config.DISABLE_JIT:
        # Numba would compile it again for each constant that it is given. Inlining folds constants anyway.
        typed = helper.get_call_template
        helper.get_call_template = lambda kinds, named: typed(tuple(map(types.unliteral, kinds)), named)
    return cast(Function, helper)


def start_runtime() -> None:
    """What numba otherwise does before it loads the first kernel."""
    rtsys.initialize(cpu_target.target_context)


def has_nothing_compiled_beside(kernel: Callable[..., Any]) -> bool:
    """Whether no cache holds any kernel of this one's package."""
    if numba.config.DISABLE_JIT:
        return False
    return not any(any((root / kernel._cache.folder).glob("*.nbc")) for root in cache_roots())


def _cached(function: Function, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    folder = kernel_folder(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS, **options)
    dispatcher._cache = DiskCache(function, folder)
    compile_unlocked, build = dispatcher.compile, dispatcher._compiler.compile

    def build_kernel(*signature: Any) -> Any:
        with kernel_libraries(dispatcher.targetctx, "fastmath" in options):
            return build(*signature)

    def compile_locked(signature: Any) -> Any:
        lock = cache_root() / folder / f"{function.__name__}.lock"  # Other processes wait, and then load it.
        with numba.core.compiler_lock.global_compiler_lock, locked(lock):
            started, before = time.process_time(), compiling.seconds
            compiled = compile_unlocked(signature)
            compiling.seconds = before + time.process_time() - started
            return compiled

    dispatcher.compile, dispatcher._compiler.compile = compile_locked, build_kernel
    return cast(Function, dispatcher)
