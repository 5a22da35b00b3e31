"""A user's module and the user's modules that it imports, as source, with an importer of their own.

Nothing is imported under its real name. So an edited file is always read again, and two studies may each
have a `helpers.py`.
"""

import ast
import builtins
import sys
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import ModuleType
from typing import Any

from wfo_dist.errors import WfoError
from wfo_dist.hashing import digest
from wfo_dist.jit.disk_cache import cache_problem, cache_root
from wfo_dist.strategies.user_code.compiled import deferred_caching
from wfo_dist.strategies.user_code.places import is_library_file


@dataclass(frozen=True)
class ModuleSource:
    path: str
    text: bytes
    is_package: bool = False


Bundle = dict[str, ModuleSource]


def gather(name: str, folders: Sequence[Path], file: Path | None = None) -> Bundle:
    """A module and its imports, found in `folders` or on `sys.path`. Libraries are left out."""
    bundle: Bundle = {}
    wanted, seen = [name], set()
    if file is not None:
        bundle[name] = ModuleSource(str(file), file.read_bytes())
    while wanted:
        name = wanted.pop()
        parent = name.rpartition(".")[0]
        if name in seen:
            continue
        if parent and parent not in seen:
            wanted += [name, parent]
            continue
        seen.add(name)
        source = bundle.get(name) or _find(name, bundle.get(parent), folders)
        if source is not None:
            bundle[name] = source
            package = name if source.is_package else parent
            wanted += _imported_names(ast.parse(source.text, source.path), package)
    return bundle


def _imported_names(tree: ast.AST, package: str) -> Iterator[str]:
    """Every dotted name that the code may import as a module."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")):
            base = resolve_name("." * node.level + (node.module or ""), package or "_").removeprefix("_.")
            yield base
            yield from (alias.name if base == "_" else f"{base}.{alias.name}" for alias in node.names)


def _find(name: str, parent: ModuleSource | None, beside: Sequence[Path]) -> ModuleSource | None:
    package, _, last = name.rpartition(".")
    if package:
        beside = places = [Path(parent.path).parent] if parent and parent.is_package else []
    else:
        places = [] if name == "wfo_dist" else [*beside, *map(Path, sys.path)]
    bare_folder = None
    for place in places:
        for path, is_package in ((place / last / "__init__.py", True), (place / f"{last}.py", False)):
            if path.is_file():
                is_library = place not in beside and is_library_file(str(path))
                if is_library or (is_package and any(path.parent.glob("*.so"))):
                    return None
                return ModuleSource(str(path.absolute()), path.read_bytes(), is_package)
        if bare_folder is None and (place / last).is_dir() and not is_library_file(str(place / last)):
            bare_folder = (place / last).absolute()
    if bare_folder is None:
        return None
    # A folder without __init__.py is a package only if nothing else has its name.
    if not package and (installed := find_spec(name)) and installed.origin:
        return None
    return ModuleSource(str(bare_folder / "__init__.py"), b"", True)


class Importer:
    """Runs a bundle's modules, from copies kept under the bundle's hash."""

    def __init__(self, bundle: Bundle) -> None:
        self._bundle = bundle
        key = digest({name: [source.path, source.text] for name, source in bundle.items()})
        self._prefix, self._folder = f"wfo_user_{key}", cache_root() / "sources" / key
        self._modules: dict[str, ModuleType] = {}
        self._builtins = vars(builtins) | {"__import__": self._import}
        self.originals = {str(self._copy_of(name)): source.path for name, source in bundle.items()}

    def load(self, name: str) -> ModuleType:
        parent, _, last = name.rpartition(".")
        package = self.load(parent) if parent else None
        if name in self._modules:
            return self._modules[name]
        source, copy = self._bundle[name], self._unpack(name)
        module = ModuleType(f"{self._prefix}.{name}")
        # Python 3.15 warns when a traceback passes through a module that has no loader.
        module.__spec__ = ModuleSpec(module.__name__, Loader(), is_package=source.is_package)
        vars(module).update(__file__=source.path, __builtins__=self._builtins)
        module.__package__ = module.__spec__.parent
        if source.is_package:
            module.__path__ = [str(Path(source.path).parent)]
        # dataclasses, pickle and numba all look a module up by name.
        sys.modules.setdefault(self._prefix, ModuleType(self._prefix))
        sys.modules[module.__name__] = self._modules[name] = module
        try:
            with deferred_caching():
                exec(compile(source.text, copy, "exec", dont_inherit=True), vars(module))
        except BaseException:
            del self._modules[name]
            raise
        if package is not None:
            setattr(package, last, module)
        return module

    def _import(
        self, name: str, globals: Any = None, locals: Any = None, fromlist: Sequence[str] = (), level: int = 0
    ) -> Any:
        if level:
            full = resolve_name("." * level + name, globals["__package__"])
            name = full.removeprefix(self._prefix).removeprefix(".")
            if not name:  # `from . import helpers`, beside a file that is in no package.
                for child in self._bundle.keys() & set(fromlist):
                    setattr(sys.modules[self._prefix], child, self.load(child))
                return sys.modules[self._prefix]
        if name not in self._bundle:
            return builtins.__import__(name, globals, locals, fromlist)
        module = self.load(name)
        for child in fromlist or ():
            if f"{name}.{child}" in self._bundle and not hasattr(module, child):
                self.load(f"{name}.{child}")
        return module if fromlist else self.load(name.partition(".")[0])

    def _copy_of(self, name: str) -> Path:
        return self._folder / name / Path(self._bundle[name].path).name

    def _unpack(self, name: str) -> Path:
        path, text = self._copy_of(name), self._bundle[name].text
        try:
            if not path.is_file() or path.read_bytes() != text:
                path.parent.mkdir(parents=True, exist_ok=True)
                with tempfile.NamedTemporaryFile(dir=path.parent, delete=False) as partial:
                    partial.write(text)
                Path(partial.name).replace(path)
        except OSError as error:
            raise WfoError(cache_problem(error)) from None
        return path
