"""From "file.py:name", "module:name" or an object to something that can be run anywhere."""

import importlib
import inspect
import io
import marshal
import pickle
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, lru_cache
from pathlib import Path
from types import CodeType, ModuleType
from typing import Any

from wfo_dist.errors import NEEDS_SCIKIT_LEARN, StrategyError, StudyError, WfoError, suggestion
from wfo_dist.ledger.identity import built_in_code
from wfo_dist.strategies.user_code.bundle import Bundle, Importer, gather
from wfo_dist.strategies.user_code.compiled import refresh
from wfo_dist.strategies.user_code.fingerprint import Fingerprint
from wfo_dist.strategies.user_code.places import is_library, is_library_file
from wfo_dist.strategies.user_code.portable import Portable

_LRU_CACHED = type(lru_cache(len))


@dataclass(frozen=True, eq=False)
class UserCode:
    """`value` is the user's object, and `code` its permanent identity.

    Results are cached under `cache_key`, which also changes with the libraries that it calls.
    `portable` is set if `code` depends on the version of Python. `reached` is all the user's code that it can run,
    and `packages` the installed ones that it names.
    """

    name: str
    value: Any
    code: str
    cache_key: str
    reached: Sequence[CodeType] = field(repr=False)
    packages: set[str] = field(repr=False)
    _recipe: Callable[[], tuple[Any, ...]] = field(repr=False)
    _originals: Mapping[str, str] = field(default_factory=dict, repr=False)
    portable: str | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        # A worker must store its results where the driver looks for them.
        return *self._recipe(), {"cache_key": self.cache_key}

    @property
    def place(self) -> str:
        """The file and line of the definition."""
        code = getattr(inspect.unwrap(self.value), "__code__", None)
        if code is None:
            return self.name
        return f"{self._originals.get(code.co_filename, code.co_filename)}, line {code.co_firstlineno}"

    def explain(self, error: BaseException) -> str:
        """An exception from this code, with the user's own files and lines that led to it."""
        return _explain(error, self._originals)


def load_user_code(use: Any, base: Path) -> UserCode:
    """Load "file.py:name" (relative to `base`) or "module:name" afresh, or take an object as it is."""
    if not isinstance(use, str):
        return _from_object(use)
    where, colon, name = (part.strip() for part in use.rpartition(":"))
    if not (colon and where and name.isidentifier()):
        raise StudyError(f'Cannot load {use!r}: write "file.py:name" or "module:name".')
    file = (base / Path(where).expanduser()).absolute() if where.endswith(".py") else None
    if file is not None and not file.is_file():
        nearby = suggestion(file.name, (path.name for path in file.parent.glob("*.py")))
        raise StudyError(f"Cannot load {use!r}: there is no file {file}. {nearby}")
    module = file.stem.replace(".", "_") if file else where
    folders = [file.parent, base.absolute()] if file else [base.absolute()]
    bundle = _gather(module, folders, file)
    if module not in bundle:
        return _from_library(module, name)
    while True:
        loaded = _from_bundle(bundle, module, name)
        # Running the file may have put more of the user's folders on sys.path.
        if (fuller := _gather(module, folders, file)).keys() <= bundle.keys():
            return loaded
        bundle |= fuller


def _gather(module: str, folders: list[Path], file: Path | None = None) -> Bundle:
    try:
        return gather(module, folders, file)
    except SyntaxError as error:
        where = (
            f"{error.filename}, line {error.lineno}"
            if error.filename
            else f"{file or module} or a file it imports"
        )
        raise StrategyError(f"{where}: {error.msg}") from error
    except OSError as error:
        raise StudyError(f"Cannot read {error.filename}: {error.strerror}.") from error


def _from_bundle(bundle: Bundle, module: str, name: str) -> UserCode:
    importer = Importer(bundle)
    try:
        value = _member(importer.load(module), name, bundle[module].path)
        found = _identify(value)
    except WfoError:
        raise
    except (Exception, SystemExit) as error:
        failure = _explain(error, importer.originals)
        raise StrategyError(f"Loading {bundle[module].path} failed: {failure}") from error
    recipe = (_restore_bundle, (tuple(bundle.items()), module, name, found.code))
    return UserCode(
        name,
        value,
        found.code,
        found.cache_key,
        found.reached,
        found.packages,
        lambda: recipe,
        importer.originals,
        Portable.code_if_needed(found, value),
    )


@lru_cache(maxsize=16)
def _restore_bundle(sources: Any, module: str, name: str, code: str) -> UserCode:
    return _unchanged(_from_bundle(dict(sources), module, name), code)


def _from_library(module: str, name: str) -> UserCode:
    try:
        value = _member(importlib.import_module(module), name, module)
    except ImportError as error:
        raise StudyError(
            f'Cannot import {module!r}: {error}. For a file, write "{module}.py:{name}".'
        ) from error
    package = module.partition(".")[0]
    found = _identify(value, own=package)
    is_built_in = package == "wfo_dist" and hasattr(type(value), "__wfo_code__")
    code = built_in_code(name) if is_built_in else found.code
    return UserCode(
        name,
        value,
        code,
        found.cache_key,
        found.reached,
        found.packages,
        lambda: (_restore_library, (module, name, code)),
        portable=None if is_built_in else Portable.code_if_needed(found, value),
    )


@lru_cache(maxsize=16)
def _restore_library(module: str, name: str, code: str) -> UserCode:
    return _unchanged(_from_library(module, name), code)


def _from_object(value: Any) -> UserCode:
    name = getattr(value, "__name__", type(value).__name__)
    home = inspect.getmodule(inspect.unwrap(value)) if inspect.isfunction(inspect.unwrap(value)) else None
    if home is not None and is_library(home) and getattr(home, name, None) is value:
        return _from_library(home.__name__, name)
    found = _identify(value)
    recipe = cache(lambda: (_restore_object, (name, _pickle(name, value, found.modules), found.code)))
    return UserCode(
        name,
        value,
        found.code,
        found.cache_key,
        found.reached,
        found.packages,
        recipe,
        portable=Portable.code_if_needed(found, value),
    )


@lru_cache(maxsize=16)
def _restore_object(name: str, pickled: bytes, code: str) -> UserCode:
    found = Fingerprint(value := pickle.loads(pickled))
    return UserCode(
        name, value, code, "", found.reached, found.packages, lambda: (_restore_object, (name, pickled, code))
    )


def _pickle(name: str, value: Any, modules: set[ModuleType]) -> bytes:
    """The object with the user's functions and classes in full, since workers cannot import them."""
    import cloudpickle

    class Pickler(cloudpickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if type(part) is _LRU_CACHED and inspect.getmodule(part) in modules:
                return _cached_again, (part.__wrapped__, part.cache_parameters())
            if type(part) is CodeType:  # cloudpickle would drop the file name that error messages need.
                return marshal.loads, (marshal.dumps(part),)
            return super().reducer_override(part)

    added = [
        module for module in modules if module.__name__ not in cloudpickle.list_registry_pickle_by_value()
    ]
    buffer = io.BytesIO()
    try:
        for module in added:
            cloudpickle.register_pickle_by_value(module)
        Pickler(buffer).dump(value)
    except (pickle.PicklingError, TypeError, RecursionError) as error:
        remedy = 'Put it in a file and name it as "file.py:name".'
        raise StrategyError(f"{name} cannot be sent to workers: {error}. {remedy}") from error
    finally:
        for module in added:
            cloudpickle.unregister_pickle_by_value(module)
    return buffer.getvalue()


def _cached_again(function: Any, options: dict[str, Any]) -> Any:
    return lru_cache(**options)(function)


def _identify(value: Any, own: str | None = None) -> Fingerprint:
    found = Fingerprint(value, own)
    refresh(found.compiled)
    return found


def _unchanged(loaded: UserCode, code: str) -> UserCode:
    if loaded.code != code:
        raise StrategyError(
            f"{loaded.place}: {loaded.name} is not the same on a worker as where the study started. A value "
            "it uses probably comes from the clock, unseeded random numbers, the environment, a file or "
            "another version of a library. Write the value in the code, or make it a parameter."
        )
    return loaded


def _member(module: ModuleType, name: str, where: str) -> Any:
    if not hasattr(module, name):
        known = [key for key, value in vars(module).items() if callable(value) and not key.startswith("_")]
        raise StudyError(f"{where} defines no {name!r}. {suggestion(name, known)}")
    return getattr(module, name)


def _explain(error: BaseException, originals: Mapping[str, str]) -> str:
    message = str(error.args[0] if isinstance(error, KeyError) and error.args else error)
    for copy, original in originals.items():
        message = message.replace(copy, original)
    lines = [f"{type(error).__name__}: {message}"]
    if isinstance(error, ModuleNotFoundError) and str(error.name).partition(".")[0] == "sklearn":
        lines.append(f"  {NEEDS_SCIKIT_LEARN}")
    if isinstance(error, AttributeError) and getattr(error.obj, "__name__", None) == "frame":
        lines.append(f'  Unlike bars.frame, market.frame takes the column: market.frame("{error.name}").')
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if frame.filename in originals or _is_users(frame.filename)]
    for frame in reversed(own[-5:]):
        text = f": {frame.line}" if frame.line else ""
        lines.append(f"  at {originals.get(frame.filename, frame.filename)}, line {frame.lineno}{text}")
    return "\n".join(lines)


def _is_users(filename: str) -> bool:
    return not filename.endswith((".pyx", ".pxi")) and not is_library_file(filename)
