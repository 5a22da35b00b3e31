"""A digest of an object and of everything of the user's that it can reach."""

import dis
import os
import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import MISSING, fields, is_dataclass
from enum import Enum
from functools import cache, cached_property
from importlib import metadata
from inspect import unwrap
from itertools import islice
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any, cast

import numpy as np
from numba.extending import is_jitted

import wfo_dist
from wfo_dist import indicators
from wfo_dist.hashing import digest
from wfo_dist.indicators.memo import is_pandas
from wfo_dist.ledger.identity import built_in_code, public_code
from wfo_dist.strategies.user_code.hidden_state import hidden_behind, hidden_in, is_estimator
from wfo_dist.strategies.user_code.places import is_library, is_library_file
from wfo_dist.strategies.user_code.reading import watch_if_reader
from wfo_dist.strategies.user_code.syntax import describe_code, nested_code

# Upgrading what the engine itself runs on does not make every trial a new one.
_UNVERSIONED = {"wfo_dist", "numpy", "pandas", "scipy", "numba", "sklearn", *sys.stdlib_module_names}
_CALLED_FILES = (
    "strategies/built_ins.py",
    "strategies/bars.py",
    "models/definition.py",
    "models/forecaster.py",
)
_LONGEST_NAME = 100  # Of a variable or a module
_MISSING_CODE = "8b9710b2912010eb63db506a12e41b50"  # Its digest before Python 3.15 changed its class
_BOOKKEEPING = re.compile(
    r"_abc_impl|__(doc|module|dict|weakref|qualname|name|firstlineno|static_attributes|annotat\w+|slotnames"
    r"|dataclass_\w+|orig_bases|parameters|file|path|spec|loader|package|cached|builtins|warningregistry"
    r"|repr|replace|match_args|pydantic_\w+|signature)__"
)


class Fingerprint:
    """`code` is the digest. `modules`, `reached` and `compiled` are the user's modules, code and numba functions in it.

    Library code, from `packages`, counts by name, except in the package `own`. `code` is a permanent identity, so
    what goes into it must never change: tests/ledger/test_identity.py pins it.
    """

    def __init__(self, value: Any, own: str | None = None) -> None:
        self._own = None if own in _UNVERSIONED or hasattr(value, "get_params") else own
        self._seen: dict[int, tuple[Any, Any]] = {}
        self.modules: set[ModuleType] = set()
        self.reached: list[CodeType] = []
        self.compiled: list[Any] = []
        self.packages: set[str] = set()
        self._texts: set[str] = set()
        self.code = digest(self._describe(value))
        self._hidden = self._describe_hidden()

    @property
    def cache_key(self) -> str:
        """As `code`, but it also follows hidden state, the library's own source and the versions of packages."""
        packages = {"numpy", "numba", "pandas", *self.packages} - {"wfo_dist", *sys.stdlib_module_names}
        if "sklearn" in packages:
            packages.add("scipy")
        versions = {package: _installed_version(package) for package in packages}
        return digest(self.code, self._hidden, _library_source(), versions, sys.version_info[:2])

    def _describe_hidden(self) -> list[Any]:
        """It comes after `code`, which depends on the order in which values are first seen."""
        found, done = self._each(hidden_behind(self.reached, self._texts)), 0
        while waiting := list(islice(self._seen.values(), done, None)):
            done += len(waiting)
            found += self._each(part for value, _ in waiting if (part := hidden_in(value)) is not None)
        return found

    def _describe(self, value: Any) -> Any:
        if type(value) is str and len(value) < _LONGEST_NAME:
            self._texts.add(value)
        if value is None or type(value) in (bool, int, float, complex, str):
            return repr(value)
        if isinstance(value, bytes):
            return [value]
        if value is MISSING:
            return _MISSING_CODE
        if type(value).__name__ == "lazy_import":  # The name stands for it until its first use.
            return self._describe(value.resolve())
        if id(value) not in self._seen:
            self._seen[id(value)] = (value, "a cycle")
            self._seen[id(value)] = (value, _offered_code(value) or digest(self._content(value)))
        return self._seen[id(value)][1]

    def _content(self, value: Any) -> Any:
        if isinstance(value, type):
            return self._class(value)
        if isinstance(value, ModuleType):
            return self._module(value)
        if isinstance(value, FunctionType):
            return self._function(value)
        if is_jitted(value):
            content = [self._describe(value.py_func), self._describe([value.targetoptions, value.locals])]
            if not is_library_file(value.py_func.__code__.co_filename):
                self.compiled.append(value)
            return content
        if hasattr(type(value), "__wfo_code__"):
            return self._describe(value.__wfo_code__())
        return [self._describe(type(value)), self._state(value)]

    def _state(self, value: Any) -> Any:
        if isinstance(value, np.ndarray | np.generic):
            return self._each(value.ravel().tolist()) if value.dtype.hasobject else np.asarray(value)
        if is_pandas(value):
            labels = value.columns.to_numpy() if value.ndim == 2 else None
            return self._each([value.to_numpy(), value.index.to_numpy(), labels])
        if type(value) in (list, tuple):
            return self._each(value)
        if isinstance(value, set | frozenset):
            return sorted(map(digest, self._each(sorted(value, key=repr))))
        if type(value) is dict:
            return self._each([part for item in value.items() for part in item])
        if isinstance(value, Enum):
            return self._each([value.name, value.value])
        if isinstance(value, MethodType):
            return self._each([value.__func__, value.__self__])
        if isinstance(value, property):
            return self._each([value.fget, value.fset])
        if isinstance(value, cached_property):
            return self._describe(value.func)
        if isinstance(value, BuiltinFunctionType | np.ufunc):
            owner = getattr(value, "__self__", None)
            if isinstance(value, np.ufunc) and not hasattr(np, value.__name__):
                self.packages.add("scipy")  # Its special functions name no module.
            return [value.__name__, None if _is_shared_generator(owner) else self._describe(owner)]
        if is_estimator(type(value)):
            learned = {name: part for name, part in vars(value).items() if re.fullmatch(r"[^_].*_", name)}
            return self._members(self._settings(value) | learned)
        if hasattr(value, "__wrapped__") and self._is_library(type(value)):
            return self._describe(value.__wrapped__)
        return self._pickled(value)

    def _settings(self, estimator: Any) -> dict[str, Any]:
        return dict(estimator.get_params(deep=False))

    def _pickled(self, value: Any) -> Any:
        """The parts that pickle would store. Locks, open files and the like count by type alone."""
        try:
            parts = value.__reduce_ex__(4)
        except Exception:
            return self._members(value if isinstance(value, Mapping) else getattr(value, "__dict__", {}))
        if isinstance(parts, str):
            return parts
        return self._each([list(part) if isinstance(part, Iterator) else part for part in parts[1:]])

    def _function(self, function: FunctionType) -> Any:
        cells = []
        for cell in function.__closure__ or ():
            with suppress(ValueError):  # Not yet assigned.
                cells.append(cell.cell_contents)
        scope = function.__globals__
        if is_library_file(function.__code__.co_filename) and not self._is_own(scope.get("__name__")):
            return self._library_function(function, cells)
        self._note_module(scope.get("__name__"))
        names, imports = _references(function.__code__)
        self.packages.update(name.partition(".")[0] for name, _, level in imports if not level)
        for code in nested_code(function.__code__):
            self.reached.append(code)
            watch_if_reader(code, names)
        if names & {"globals", "eval", "exec"}:
            names = set(scope)
        used = {name: scope[name] for name in names if name in scope and not _BOOKKEEPING.fullmatch(name)}
        attributes = {name: part for name, part in vars(function).items() if not name.startswith("__")}
        return [
            describe_code(function.__code__),
            self._each([function.__defaults__, function.__kwdefaults__, *cells]),
            self._members(used),
            self._members(attributes),
            self._each(_import_all(function, imports)),
            *_environment_read(function.__code__),
        ]

    def _library_function(self, function: FunctionType, cells: list[Any]) -> Any:
        """Known by name, though a library's decorator may hold the user's function and settings."""
        inner = getattr(function, "__wrapped__", None)
        if inner is None:
            return [self._name(function), self._each(cells)]
        if self._is_library(inner):
            return self._name(function)
        self.packages.add(package := function.__globals__["__name__"].partition(".")[0])
        if package == "wfo_dist":  # It only memoises.
            return self._describe(inner)
        return [function.__code__.co_name, self._each([inner, *cells])]

    def _class(self, kind: type) -> Any:
        if type(kind).__name__ == "JitClassType":  # Numba derives it from the class as written.
            return self._each(kind.__bases__)
        if self._is_library(kind):
            return self._name(kind)
        self._note_module(kind.__module__)
        members = dict(vars(kind))
        if is_dataclass(kind):  # Each version of Python writes its methods differently.
            members = {name: member for name, member in members.items() if not _is_generated(member)}
            members["fields"] = [
                (f.name, f.init, f.compare, f.default, f.default_factory) for f in fields(kind)
            ]
        return [kind.__name__, self._each(kind.__bases__), self._members(members)]

    def _module(self, module: ModuleType) -> Any:
        if is_library(module) and not self._is_own(module.__name__):
            self.packages.add(module.__name__.partition(".")[0])
            return [module.__name__, _version(module.__name__)]
        self._note_module(module.__name__)
        return self._members(vars(module))

    def _each(self, values: Any) -> list[Any]:
        return [self._describe(value) for value in values]

    def _members(self, members: Mapping[Any, Any]) -> dict[str, Any]:
        names = sorted((name for name in members if not _BOOKKEEPING.fullmatch(str(name))), key=str)
        return {str(name): self._describe(members[name]) for name in names}

    def _name(self, value: Any) -> Any:
        # Libraries move their classes between private modules, so only the package counts.
        package = str(value.__module__).partition(".")[0]
        self.packages.add(package)
        public = [part for part in str(value.__module__).split(".") if not part.startswith("_")]
        return [package if package in _UNVERSIONED else public, value.__qualname__, _version(package)]

    def _is_library(self, value: Any) -> bool:
        name = getattr(value, "__module__", None)
        module = sys.modules.get(name or "")
        return module is not None and is_library(module) and not self._is_own(name)

    def _is_own(self, module: str | None) -> bool:
        return self._own is not None and f"{module}.".startswith(f"{self._own}.")

    def _note_module(self, name: str | None) -> None:
        module = sys.modules.get(name or "")
        if module is not None and not is_library(module):
            self.modules.add(module)


def _offered_code(value: Any) -> str | None:
    """The digest of a built-in, a library indicator or the like, which goes by its name alone."""
    if not callable(value) or not str(home := getattr(value, "__module__", "")).startswith("wfo_dist."):
        return None
    # A user's wrapper may have copied the name.
    if getattr(sys.modules.get(home), name := getattr(value, "__name__", ""), None) is not value:
        return None
    if hasattr(type(value), "__wfo_code__"):
        return built_in_code(name, called=True)
    return public_code(name) if name in indicators.__all__ or name in wfo_dist.__all__ else None


@cache
def _library_source() -> str:
    """The files of this package whose code a rule can call."""
    package = Path(wfo_dist.__file__).parent
    files = [
        *sorted(package.glob("indicators/*.py")),
        *sorted(package.glob("strategies/portfolios/*.py")),
        *(package / name for name in _CALLED_FILES),
    ]
    return digest([file.read_bytes() for file in files])


def _installed_version(package: str) -> Any:
    module = sys.modules.get(package)
    if module is not None and not is_library(module):
        return None
    return str(getattr(module, "__version__", None) or _distribution_version(package))


@cache
def _distribution_version(package: str) -> Any:
    """For a package that is not loaded yet, or that does not say."""
    with suppress(metadata.PackageNotFoundError):
        return metadata.version({"sklearn": "scikit-learn"}.get(package, package))
    if package not in sys.modules:
        return None
    return sorted(map(metadata.version, metadata.packages_distributions().get(package, ())))


def _version(module: str) -> str | None:
    package = module.partition(".")[0]
    return None if package in _UNVERSIONED else str(getattr(sys.modules.get(package), "__version__", None))


def _is_generated(member: Any) -> bool:
    return isinstance(member, FunctionType) and unwrap(member).__code__.co_filename == "<string>"


def _is_shared_generator(owner: Any) -> bool:
    """`random.random` and `np.random.rand` are methods of one generator, seeded anew in each process."""
    return type(owner).__name__ in ("Random", "RandomState")


def _references(code: CodeType) -> tuple[set[str], list[tuple[str, Any, int]]]:
    """The global names that a function reads, and the arguments of the imports inside it."""
    names, imports = set(), []
    for inner in nested_code(code):
        steps = [step for step in dis.get_instructions(inner) if step.opname != "EXTENDED_ARG"]
        for place, step in enumerate(steps):
            if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"):
                names.add(step.argval)
            elif step.opname == "IMPORT_NAME":
                imports.append((step.argval, steps[place - 1].argval, steps[place - 2].argval))
    return names, imports


def _environment_read(code: CodeType) -> list[tuple[str, str]]:
    """The variables that a function which looks at the environment names, with their values."""
    parts = list(nested_code(code))
    if not any({"environ", "getenv"}.intersection(part.co_names) for part in parts):
        return []
    named = {constant for part in parts for constant in part.co_consts if isinstance(constant, str)}
    return sorted((name, value) for name, value in os.environ.items() if name in named)


def _import_all(function: FunctionType, imports: list[tuple[str, Any, int]]) -> list[Any]:
    """The modules that a function imports when it runs, without loading heavy libraries to find out."""
    modules = []
    for name, fromlist, level in imports:
        if level or name.partition(".")[0] not in _UNVERSIONED:
            with suppress(ImportError):
                load = cast(Any, function).__builtins__["__import__"]
                modules.append(load(name, function.__globals__, None, fromlist, level))
    return modules
