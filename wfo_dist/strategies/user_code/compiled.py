"""Keeps users' numba functions in step with their source.

Numba freezes the constants and helpers that a function uses, and its cache watches only the function's own
file. So each is moved to a cache named after the digest of everything it reaches.
"""

from weakref import WeakKeyDictionary

import numba
from numba.core.caching import NullCache
from numba.core.dispatcher import Dispatcher

from wfo_dist.jit import cache_root
from wfo_dist.strategies.user_code.fingerprint import Fingerprint

_compiled_from: WeakKeyDictionary[Dispatcher, str] = WeakKeyDictionary()


def refresh(functions: list[Dispatcher]) -> None:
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
            previous, numba.config.CACHE_DIR = (
                numba.config.CACHE_DIR,
                str(cache_root() / "user-kernels" / code),
            )
            try:
                function.enable_caching()
            finally:
                numba.config.CACHE_DIR = previous
        _compiled_from[function] = code
