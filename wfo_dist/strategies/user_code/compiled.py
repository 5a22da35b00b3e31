"""Keeps users' numba functions in step with their source, and lets them take the bars' read-only arrays.

Numba freezes the constants and helpers that a function uses, and its cache watches only the function's own
file. So each is moved to a cache named after the digest of everything it reaches.
"""

import sys
from contextlib import AbstractContextManager
from typing import Any
from weakref import WeakKeyDictionary

from wfo_dist.jit import user_functions
from wfo_dist.strategies.user_code.fingerprint import Fingerprint
from wfo_dist.strategies.user_code.places import is_library_file

_compiled_from: WeakKeyDictionary[Any, str] = WeakKeyDictionary()


def refresh(functions: list[Any]) -> None:
    """`functions` must list each one after those that it calls."""
    has_signature = any(map(user_functions.has_signature, functions))
    for function in functions:
        if has_signature:  # One without a signature may pass its arguments on to one with.
            user_functions.accept_read_only_arrays(function)
        code = Fingerprint(function).cache_key
        if _compiled_from.get(function) != code:
            if function.py_func.__module__ not in sys.modules:  # Numba could save its code but never load it.
                user_functions.never_cache(function)
            user_functions.compile_afresh(function, code)
            _compiled_from[function] = code


def deferred_caching() -> AbstractContextManager[None]:
    """Keeps numba's own cache from a user's module while it loads: a signature compiles at once."""
    return user_functions.caching_only(is_library_file)
