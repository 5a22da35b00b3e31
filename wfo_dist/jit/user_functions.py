"""Users' own numba functions: compiling them again, caching them safely, and passing them read-only arrays."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher

from wfo_dist.jit.disk_cache import DiskCache


class _UserCache(DiskCache):
    def prepare(self, context: Any) -> None:
        context.refresh()  # A user's function may call any of numba's helpers, such as BLAS.


class _DeferredCache(NullCache):
    """Marks a function with `cache=True` until its digest is known."""


class _CopyingDispatcher(CPUDispatcher):
    """Passes copies of read-only arrays, since `float64[:]` in a signature means a writable array."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        named = {name: _writable_copy(value) for name, value in named.items()}
        return super().__call__(*map(_writable_copy, arguments), **named)


def _writable_copy(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_writable_copy, value))
    return value.copy("K") if isinstance(value, np.ndarray) and not value.flags.writeable else value


def has_signature(function: Any) -> bool:
    """Whether a user's numba function was declared with its types."""
    return not function._can_compile


def accept_read_only_arrays(function: Any) -> None:
    if type(function) is CPUDispatcher:
        function.__class__ = _CopyingDispatcher


def never_cache(function: Any) -> None:
    function._cache = NullCache()


def compile_afresh(function: Any, key: str) -> None:
    """Drop what a user's numba function has compiled. With `cache=True`, its cache is now named `key`."""
    if type(function._cache) is not NullCache:
        function._cache = _UserCache(function.py_func, f"user-kernels/{key}")
    # A worker that has unpickled this identifier before would reuse what it compiled then.
    function._MemoMixin__uuid = None
    if not function.overloads:
        return
    # Numba's own `recompile` would forget the return type that a signature gives.
    is_lazy = function._can_compile
    signatures = [] if is_lazy else [compiled.signature for compiled in function.overloads.values()]
    function._make_finalizer()()
    function._reset_overloads()
    function._can_compile = True
    try:
        for signature in signatures:
            function.compile(signature)
    finally:
        function._can_compile = is_lazy


@contextmanager
def caching_only(is_allowed: Callable[[str], bool]) -> Iterator[None]:
    """Keeps numba's own cache from functions in other files, until `compile_afresh` gives them ours."""
    enable = Dispatcher.enable_caching

    def defer(function: Any) -> None:
        if is_allowed(function.py_func.__code__.co_filename):
            enable(function)
        else:
            function._cache = _DeferredCache()

    Dispatcher.enable_caching = defer  # type: ignore[method-assign, assignment]
    try:
        yield
    finally:
        Dispatcher.enable_caching = enable  # type: ignore[method-assign]
