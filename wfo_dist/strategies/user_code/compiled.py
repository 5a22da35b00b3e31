"""Keeps users' numba functions in step with their source.

Numba freezes the constants and helpers that a function uses, and its cache watches only the function's own
file. So each is moved to a cache named after the digest of everything it reaches.
"""

from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import numba
from filelock import FileLock
from numba.core.caching import NullCache

from wfo_dist.jit import cache_root
from wfo_dist.strategies.user_code.fingerprint import Fingerprint

_compiled_from: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def refresh(functions: list[Any]) -> None:
    """`functions` must list each one after those that it calls."""
    for function in functions:
        code = Fingerprint(function).code
        if _compiled_from.get(function) == code:
            continue
        was_cached = not isinstance(function._cache, NullCache)
        function._cache = NullCache()
        if function.overloads:
            function.recompile()
        if was_cached:
            _cache_in(function, cache_root() / "user-kernels" / code)
        # A worker that has unpickled this identifier before would reuse what it compiled then.
        function._MemoMixin__uuid = None
        _compiled_from[function] = code


def _cache_in(function: Any, folder: Path) -> None:
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        function.enable_caching()
    finally:
        numba.config.CACHE_DIR = previous
    # Two processes that save at once could file their code under each other's signature.
    cache, lock = function._cache, FileLock(folder / "lock")
    cache.save_overload, cache.load_overload = lock(cache.save_overload), lock(cache.load_overload)
