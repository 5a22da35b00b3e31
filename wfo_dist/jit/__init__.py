"""Numba compilation, with a disk cache that cannot go stale and whose loss costs only a recompile.

Numba's own cache watches one file for each function and trusts whatever it reads back. Here a kernel is
filed under the digest of every source that it could take code or constants from, with a checksum.

All that this project takes from numba beyond its public interface is in this package. Look here first when
numba changes.
"""

import atexit
import logging
import os
import pickle
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypeVar, cast

import numba
import numpy as np
from filelock import FileLock
from llvmlite import binding as llvm
from llvmlite import ir
from numba import types
from numba.core.caching import NullCache
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import CompileResult
from numba.core.dispatcher import Dispatcher
from numba.core.registry import CPUDispatcher, cpu_target
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.cpython.unsafe import numbers
from numba.cpython.unsafe import tuple as tuples
from xxhash import xxh3_128_digest

from wfo_dist.hashing import digest

Function = TypeVar("Function", bound=Callable[..., Any])

# CPU time that this process has spent compiling or loading kernels, which forecasts leave out.
compiling = SimpleNamespace(seconds=0.0, kernels=0)  # And how many were not in the cache

# For kernels: single instructions, and a tuple with one item replaced, which stays in registers.
leading_zeros, trailing_zeros = numbers.leading_zeros, numbers.trailing_zeros
tuple_setitem = tuples.tuple_setitem

# NumPy's error model drops the zero-division checks that stop loops from vectorising.
_OPTIONS = {"error_model": "numpy", "nogil": True}
# Numba compiles `**` and the like once a process, with the first caller's `fastmath`. That may be a user's
# function, so kernels keep their own, by whether they may reorder their arithmetic.
_subroutines: dict[bool, dict[Any, Any]] = {False: {}, True: {}}
_CHECKSUM_BYTES = 16
_LAYOUT = 2  # Of a cache file. Users' functions are not filed under this file's digest.
_ROOT = Path(__file__).parents[1]
_ENVIRONMENT = re.compile(r"_ZN\d+NumbaEnv")
_IMPORT = re.compile(rb"\nfrom wfo_dist([\w.]*) import (\([^)]*\)|.*)")
_COMPILED_CODE = re.compile(rb"\n(?:from wfo_dist.jit|from numba|import numba|class \w+\(NamedTuple)")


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


def kernel_folders() -> list[str]:
    """Within a cache's root, those that hold the kernels of this very source."""
    packages = {
        path.parent for path in _ROOT.rglob("*.py") if b"kernel\n" in _source(path).replace(b"\r", b"")
    }
    return [_kernel_folder(package) for package in sorted(packages)]


def has_nothing_compiled_beside(kernel: Callable[..., Any]) -> bool:
    """Whether no cache holds any kernel of this one's package."""
    if numba.config.DISABLE_JIT:
        return False
    return not any(any((root / kernel._cache.folder).glob("*.nbc")) for root in cache_roots())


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


class _KernelLibrary(JITCodeLibrary):
    """Makes machine code only for what Python calls. A helper's is never run, since its callers inline it."""

    _is_called = False

    def add_ir_module(self, module: Any) -> None:
        if module.name == "wrapper":  # It only unpacks the arguments, but is the larger part of most kernels.
            self._is_called = True
            for function in module.functions:
                for attribute in () if function.is_declaration else ("noinline", "optnone"):
                    function.attributes.discard("alwaysinline")
                    function.attributes.add(attribute)
        super().add_ir_module(module)

    def _optimize_final_module(self) -> None:
        if self._is_called:
            super()._optimize_final_module()
        else:  # This only inlines. Loops are vectorised once, in the kernel.
            passes, builder = self._codegen._module_pass_manager(loop_vectorize=False, opt=0, cost="cheap")
            passes.run(self._final_module, builder)

    def _optimize_functions(self, module: Any) -> None:
        """Numba sets up its passes for each function that is only declared, too."""
        module.data_layout = self._codegen._data_layout
        for function in module.functions:
            if not function.is_declaration:
                passes, builder = self._codegen._function_pass_manager()
                passes.run(function, builder)

    def _finalize_final_module(self) -> None:
        if not self._is_called:
            # Callers link the module as it is. Numba needs an address for each environment, so only those are built.
            self._finalized = True
            names = [each.name for each in self._get_module_for_linking().global_variables]
            stub = self._codegen._create_empty_module(self.name)
            for name in filter(_ENVIRONMENT.match, names):
                variable = ir.GlobalVariable(stub, ir.IntType(8).as_pointer(), name)
                variable.linkage, variable.initializer = "common", variable.value_type(None)
            self._final_module = llvm.parse_assembly(str(stub))
        super()._finalize_final_module()


@contextmanager
def _kernel_libraries(context: Any, may_reorder: bool) -> Iterator[None]:
    rtsys.initialize(context)  # Its library is called, though not from Python.
    codegen = context.codegen()
    usual = codegen.create_library, context.cached_internal_func
    codegen.create_library = partial(_KernelLibrary, codegen)
    context.cached_internal_func = _subroutines[may_reorder]
    try:
        yield
    finally:
        codegen.create_library, context.cached_internal_func = usual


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


def kernel_sources(package: Path) -> list[Path]:
    """A package's files, and the modules that they take constants or functions from.

    A constant or a compiled helper may be built from other imports, so those are followed in turn.
    """
    followed, others = set(package.glob("*.py")), set[Path]()
    waiting = list(followed)
    while waiting:
        to_follow, to_include = _dependencies(waiting.pop())
        waiting += to_follow - followed
        followed |= to_follow
        others |= to_include
    return sorted(followed | others, key=str)


@cache
def _dependencies(path: Path) -> tuple[set[Path], set[Path]]:
    """The modules that give a file constants or compiled code, and those that give it only plain functions."""
    followed, others = set(), set()
    for file, names in _imports(path):
        if any(map(str.isupper, names)) or _has_compiled_code(file) or _passes_on(file, names):
            followed.add(file)
        elif any(map(str.islower, names)):
            others.add(file)
    return followed, others


def _imports(path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each of this project's modules that a file imports from, with the names that it takes."""
    for module, imported in _IMPORT.findall(_source(path)):
        names = re.findall(r"\w+", imported.decode())
        if (file := _module_file(module.decode())) is None:
            continue
        yield file, names
        if file.name == "__init__.py":  # A module that is imported whole may give any constant.
            modules = filter(None, (_module_file(f"{module.decode()}.{name}") for name in names))
            yield from ((inner, ["ANY"]) for inner in modules)


def _passes_on(path: Path, names: list[str]) -> bool:
    return path.name == "__init__.py" and any(map(str.islower, names))


@cache
def _has_compiled_code(path: Path) -> bool:
    return bool(_COMPILED_CODE.search(_source(path)))


@cache
def _module_file(module: str) -> Path | None:
    path = _ROOT.joinpath(*module.split("."))
    return next(filter(Path.is_file, (path / "__init__.py", path.with_suffix(".py"))), None)


@cache
def _source(path: Path) -> bytes:
    return path.read_bytes()


@cache
def _kernel_folder(package: Path) -> str:
    return f"kernels/{package.name}-{digest([_source(path) for path in kernel_sources(package)])}"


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


@cache
def _lock(folder: str, name: str) -> FileLock:
    return FileLock(cache_root() / folder / f"{name}.lock")


def _cached(function: Function, **options: Any) -> Function:
    if numba.config.DISABLE_JIT:
        return function
    folder = _kernel_folder(Path(function.__code__.co_filename).parent)
    dispatcher = numba.njit(function, no_cfunc_wrapper=True, **_OPTIONS, **options)
    dispatcher._cache = DiskCache(function, folder)
    compile_unlocked, build = dispatcher.compile, dispatcher._compiler.compile

    def build_kernel(*signature: Any) -> Any:
        with _kernel_libraries(dispatcher.targetctx, "fastmath" in options):
            return build(*signature)

    def compile_locked(signature: Any) -> Any:
        with numba.core.compiler_lock.global_compiler_lock, ExitStack() as stack:
            with suppress(OSError):  # The lock only spares other processes from compiling the same code.
                # Workers load the same kernels at the same moment, and hold the lock for a few milliseconds.
                stack.enter_context(_lock(folder, function.__name__).acquire(poll_interval=0.002))
            started, before = time.process_time(), compiling.seconds
            compiled = compile_unlocked(signature)
            compiling.seconds = before + time.process_time() - started
            return compiled

    dispatcher.compile, dispatcher._compiler.compile = compile_locked, build_kernel
    return cast(Function, dispatcher)
