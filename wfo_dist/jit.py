"""Numba compilation with a disk cache that cannot go stale or be torn by two processes.

Numba's own cache watches one file per function and takes no lock. Here the folder is named
after every source in the function's package, so a kernel may call only that package's
kernels and inline helpers.
"""

import os
import tempfile
import time
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
from filelock import FileLock
from numba.core.runtime import rtsys

from wfo_dist.hashing import digest

Function = TypeVar("Function", bound=Callable[..., Any])

# CPU time that this process has spent compiling or loading kernels, which forecasts leave out.
compiling = SimpleNamespace(seconds=0.0)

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
    return cast(Function, numba.njit(function, **options, **_OPTIONS))


@cache
def cache_root() -> Path:
    """This machine's folder for compiled code: `$WFO_CACHE`, else the user's cache folder."""
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    root = Path(os.environ.get("WFO_CACHE") or user_cache / "wfo_dist")
    try:
        root.mkdir(parents=True, exist_ok=True, mode=0o700)
        tempfile.TemporaryFile(dir=root).close()
    except OSError:  # Containers often have a read-only home.
        return Path(tempfile.mkdtemp(prefix="wfo_dist-"))
    return root


@cache
def _package_cache(package: Path) -> tuple[Path, FileLock]:
    sources = [path.read_bytes() for path in sorted(package.glob("*.py"))]
    key = digest(sources, Path(__file__).read_bytes(), numba.__version__)
    folder = cache_root() / "kernels" / f"{package.name}-{key}"
    folder.mkdir(parents=True, exist_ok=True)
    return folder, FileLock(folder / "lock")


def _cached(function: Function, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    folder, lock = _package_cache(Path(function.__code__.co_filename).parent)
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder)
    try:
        dispatcher = numba.njit(function, cache=True, no_cfunc_wrapper=True, **_OPTIONS, **options)
    finally:
        numba.config.CACHE_DIR = previous
    compile_unlocked = dispatcher.compile

    def compile_locked(signature: Any) -> Any:
        with numba.core.compiler_lock.global_compiler_lock, lock:
            started, before = time.process_time(), compiling.seconds
            compiled = compile_unlocked(signature)
            compiling.seconds = before + time.process_time() - started
            return compiled

    def load_without_compiler(signature: Any, context: Any) -> Any:
        # Numba would first import its whole compiler and SciPy: a third of a second that cached code never uses.
        rtsys.initialize(context)
        return dispatcher._cache._load_overload(signature, context)

    dispatcher.compile = compile_locked
    if hasattr(dispatcher._cache, "_load_overload"):
        dispatcher._cache.load_overload = load_without_compiler
    return cast(Function, dispatcher)
