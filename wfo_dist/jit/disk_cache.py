"""Machine code on disk, whose loss or damage costs only a recompile.

Numba's own cache trusts whatever it reads back, so here each file has a checksum.
"""

import atexit
import logging
import os
import pickle
import shutil
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numba
from llvmlite import binding as llvm
from llvmlite import ir
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from xxhash import xxh3_128_digest

from wfo_dist.hashing import digest

# CPU time that this process has spent compiling or loading kernels, which forecasts leave out.
compiling = SimpleNamespace(seconds=0.0, kernels=0)  # And how many were not in the cache

_CHECKSUM_BYTES = 16
_LAYOUT = 2  # Of a cache file. Users' functions are not filed under this file's digest.


@cache
def cache_root() -> Path:
    """This machine's folder for compiled code: `$WFO_CACHE`, else the user's cache folder.

    Containers often have a read-only home, so the second choice is the user's own temporary folder.
    """
    with suppress(OSError):
        return _writable(_preferred_root())
    with suppress(OSError, AttributeError):  # Windows has no getuid.
        shared = Path(tempfile.gettempdir(), f"wfo_dist-{os.getuid()}")
        shared.mkdir(exist_ok=True, mode=0o700)
        # Its files are run as code, so nobody else may be able to write there.
        if shared.lstat().st_uid == os.getuid() and not shared.lstat().st_mode & 0o022:
            return _writable(shared)
    try:
        private = tempfile.mkdtemp(prefix="wfo_dist-")
    except OSError:
        return _preferred_root()
    atexit.register(shutil.rmtree, private, ignore_errors=True)
    return Path(private)


def cache_roots() -> list[Path]:
    """Where compiled code is looked for. A read-only cache may have been filled earlier."""
    return list(dict.fromkeys([cache_root(), _preferred_root()]))


def write_cached(name: str, content: bytes) -> None:
    path = cache_root() / name
    draft = path.with_suffix(f".{os.urandom(8).hex()}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(content)
        draft.replace(path)
    except OSError as error:
        _warn_once(f"{cache_problem(error)} Until then, every run compiles its code again.")
        with suppress(OSError):
            draft.unlink()


def cache_problem(error: OSError) -> str:
    return (
        f"The cache {cache_root()} cannot be written: {error.strerror}. "
        "Make room there, or set WFO_CACHE to another folder."
    )


class DiskCache(NullCache):
    """A function's machine code, in one file for each signature. `folder` is within the cache's root."""

    def __init__(self, function: Callable[..., Any], folder: str) -> None:
        self._function, self.folder = function, folder

    def load_overload(self, signature: Any, context: Any) -> Any:
        name = self._file_name(signature, context.codegen())
        for root in cache_roots():
            with suppress(OSError):
                content = (root / self.folder / name).read_bytes()
                if xxh3_128_digest(code := content[_CHECKSUM_BYTES:]) == content[:_CHECKSUM_BYTES]:
                    self.prepare(context)
                    return _rebuilt(context, code)
        return None

    def prepare(self, context: Any) -> None:
        # Numba's `context.refresh()` imports its whole compiler and SciPy, which kernels never use.
        rtsys.initialize(context)

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.lifted or compiled.library.has_dynamic_globals:  # It holds this process's addresses.
            return
        code = _serialised(compiled)
        compiling.kernels += self.folder.startswith("kernels/")
        write_cached(
            f"{self.folder}/{self._file_name(signature, compiled.codegen)}", xxh3_128_digest(code) + code
        )

    def _file_name(self, signature: Any, codegen: Any) -> str:
        function = self._function
        place = function.__module__, function.__qualname__, function.__code__.co_firstlineno
        closure = dumps([cell.cell_contents for cell in function.__closure__ or ()])
        platform = codegen.magic_tuple(), sys.implementation.cache_tag, numba.__version__, _LAYOUT
        return f"{function.__name__.strip('<>')}-{digest(place, closure, str(signature), platform)}.nbc"


def _serialised(compiled: Any) -> bytes:
    """Numba parses a function's whole bitcode just to learn its symbols, which is half the time of loading.

    So it gets a module that only names the entry points. The real one is for compiling a caller.
    """
    (name, kind, (machine_code, bitcode)), described, *rest = compiled._reduce()
    entries = (described.mangled_name, described.llvm_cpython_wrapper_name, described.llvm_cfunc_wrapper_name)
    stub = ir.Module()
    for function in compiled.library.get_defined_functions():
        if function.name in entries:
            empty = ir.Function(stub, ir.FunctionType(ir.VoidType(), ()), function.name)
            ir.IRBuilder(empty.append_basic_block()).ret_void()
    library = name, kind, (machine_code, llvm.parse_assembly(str(stub)).as_bitcode())
    return bytes(dumps((bitcode, library, described, *rest)))


def _rebuilt(context: Any, serialised: bytes) -> Any:
    bitcode, *reduced = pickle.loads(serialised)
    compiled = CompileResult._rebuild(context, *reduced)
    compiled.library._get_module_for_linking = cache(partial(llvm.parse_bitcode, bitcode))
    return compiled


def _preferred_root() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111 (Path raises without a home)
    return Path(os.environ.get("WFO_CACHE") or Path(user_cache, "wfo_dist"))


def _writable(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True, mode=0o700)
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"0")  # A full disk still allows an empty file.
    return folder


@cache
def _warn_once(message: str) -> None:
    logging.getLogger("wfo_dist").warning(message)
